//! The event loop does not pay for freeing a large body's temporary file.

use std::fs;
use std::io::Write;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::process::count_open;
use ngx_kafka_tests::{Folder, http, wait_until};

use crate::fixtures::pass::*;

/// Notes who closes a descriptor of one of nginx's temporary files, or one that is closed already.
const SPY: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int close(int descriptor) {
    typeof(&close) next = dlsym(RTLD_NEXT, "close");
    char link[40], path[400] = "";
    sprintf(link, "/proc/thread-self/fd/%d", descriptor);
    int is_body = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/bodies/");
    int result = next(descriptor);
    if (is_body || (result < 0 && errno == EBADF && descriptor >= 0)) {
        int notes = open(FOLDER "/closed", O_WRONLY | O_CREAT | O_APPEND, 0666);
        dprintf(notes, "%s;", !is_body ? "again" : gettid() == getpid() ? "loop" : "thread");
        next(notes);
    }
    return result;
}
"#;

const LOCATIONS: &str = "client_max_body_size 0; client_body_temp_path bodies;
     location / { kafka_pass t split=json; }
     location /clean { kafka_pass t split=json; client_body_in_file_only clean; }
     location /again { kafka_pass t split=json; error_page 400 = @again; }
     location /proxy { kafka_pass t split=json; error_page 400 = @proxy; }
     location @again { kafka_pass t split=lines; }
     location @proxy { rewrite ^ /end break; proxy_pass http://127.0.0.1:@PORT@; }
     location /end { return 204; }";

#[test]
fn a_large_bodys_file_is_closed_once_by_a_thread_however_its_request_ends() {
    let (sink, spy) = (FakeBroker::start(), Folder::new("spy"));
    let setup = gateway(&sink.server.address(), "", LOCATIONS);
    let nginx = setup.workers(0).under(&spy.preload(SPY)).start();
    let mut expected = String::new();
    let mut assert_closed_by = |closers: &str| {
        expected += closers;
        wait_until("the file to be closed", || spy.text("closed").len() >= expected.len());
        assert_eq!(spy.text("closed"), expected);
        assert_eq!(count_open(nginx.master(), "/bodies/"), 0);
        assert_eq!(fs::read_dir(nginx.folder().path().join("bodies")).unwrap().count(), 0);
    };
    let padded =
        |value: &str, lines: usize| value.to_owned() + &format!("\n{:999}", "").repeat(lines);
    let (valid, invalid) = (padded("1", 5_000), padded("]", 5_000));

    for (target, body, status, closers) in [
        ("/", &valid, 200, "thread;"),
        ("/", &invalid, 400, "thread;"),
        ("/", &padded("1", 100), 200, "loop;"),
        ("/clean", &valid, 200, "loop;thread;"),
        ("/again", &invalid, 200, "thread;"),
        // The proxy closes the file itself, and the module must not close it again.
        ("/proxy", &invalid, 204, "loop;"),
    ] {
        assert_eq!(post(&nginx, target, body).status, status, "{target}");
        assert_closed_by(closers);
    }

    let head = "POST / HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n";
    let chunk = format!("{head}{:x}\r\n{valid}\r\n", valid.len());
    let mut stream = http::connect(nginx.port);
    stream.write_all(format!("{chunk}0\r\n\r\n").as_bytes()).unwrap();
    assert_eq!(answer(&stream).status, 200);
    assert_closed_by("thread;");

    // This client leaves before the end of its body.
    http::connect(nginx.port).write_all(chunk.as_bytes()).unwrap();
    assert_closed_by("thread;");
}
