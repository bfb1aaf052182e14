//! Requests that wait, and clients that leave, leave nothing behind.

use std::io::Write;
use std::process::{self, Command};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{connect, encode};
use ngx_kafka_tests::process::{SIGCONT, SIGSTOP, count_open};
use ngx_kafka_tests::{Folder, Setup, free_port, memcheck, require_kafka, wait_for, wait_until};

use crate::fixtures::pass::*;
use crate::fixtures::scene::{Door, assert_exactly_once, texts};

/// Keeps the bytes in use in a file. The resident size says less: a heap need not shrink.
const HEAP_METER: &str = r#"
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static void *report(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (int file = open(FOLDER "/heap", O_WRONLY | O_CREAT, 0644);; usleep(20000)) {
        struct mallinfo2 heap = mallinfo2();
        char text[32];
        pwrite(file, text, sprintf(text, "%20zu", heap.uordblks + heap.hblkhd), 0);
    }
}
__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, 0, report, 0);
}
"#;

#[test]
fn ten_thousand_wait_at_once_and_their_memory_returns() {
    require_kafka!();
    const COUNT: usize = 10_000;
    let mut limit = Command::new("prlimit");
    limit.args(["--nofile=16000:", "--pid", &process::id().to_string()]);
    assert!(limit.status().unwrap().success(), "this test needs 16,000 descriptors");
    let mut door = Door::new(3);
    let meter = Folder::new("heap");
    let locations = format!("location / {{ kafka_pass {} timeout=1h; }}", door.topic);
    let nginx = gateway(&door.address, "", &locations)
        .events("worker_connections 12000;")
        .workers(0)
        .under(&meter.preload(HEAP_METER))
        .start();
    let heap = || wait_for("the meter", || meter.text("heap").trim().parse::<usize>().ok());
    let wait_together = || {
        let mut streams = Vec::new();
        for number in 0..COUNT {
            streams.push(begin(&nginx, "/", number.to_string()));
            // Keeps within the listener's backlog.
            if streams.len() % 250 == 0 {
                nginx.wait_for_counts(&[("buffered", streams.len())]);
            }
        }
        streams
    };
    nginx.wait_for_counts(&[("buffered", 0)]);
    // The meter's next figure is of an nginx that has started.
    meter.write("heap", "");
    let before = heap();
    println!("{before} bytes in use at first");
    let assert_returns = |slack: usize| {
        nginx.wait_for_counts(&[("buffered", 0)]);
        wait_until("the memory to return", || heap() < before + slack);
        println!("{} after", heap());
    };

    let leaving = wait_together();
    wait_until("the meter to notice", || heap() > before + 10_000_000);
    println!("{} while waiting", heap());
    drop(leaving);
    assert_returns(300_000);
    let staying = wait_together();
    door.open();
    staying.into_iter().for_each(|stream| assert_eq!(answer(&stream).status, 200));
    // The producer keeps its buffers for batches and for the connection.
    assert_returns(2_000_000);
    assert_exactly_once(&door.kafka.read(&door.topic), COUNT);
}

#[test]
fn a_client_that_has_left_before_its_request_is_read_is_not_waited_for() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = format!("location / {{ kafka_pass {} timeout=1h; }}", door.topic);
    let mut nginx = gateway(&door.address, "", &locations).workers(0).start();
    nginx.signal(SIGSTOP);
    drop(begin(&nginx, "/", "gone"));
    nginx.signal(SIGCONT);
    nginx.wait_for_counts(&[("refused", 1), ("buffered", 0)]);
    door.open();
    assert_eq!(post(&nginx, "/", "here").status, 200);
    assert_eq!(texts(&door.drain(&nginx)), ["here"]);
}

/// A connection's first request in HTTP/2, and the frame that cancels it.
fn http2(target: &str, body: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let headers = [&[0x83, 0x86, 1, 1, b'a', 4, target.len() as u8], target.as_bytes()].concat();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let request = [preface, frame(4, 0, 0, &[]), frame(1, 4, 1, &headers), frame(0, 1, 1, body)];
    (request.concat(), frame(3, 0, 1, &[0, 0, 0, 8]))
}

#[test]
fn a_client_that_leaves_at_any_step_is_clean_under_valgrind() {
    let sink = FakeBroker::old();
    let second = free_port();
    let each = "split=lines key=$first header=line:$same";
    let http = format!(
        "kafka_cluster {{ brokers {}; drain_timeout 0; }}
         kafka_cluster down {{ brokers 127.0.0.1:{}; drain_timeout 0; }}
         map $kafka_body $same {{ default $kafka_body; }} map $kafka_body $first {{ ~^(.) $1; }}
         log_format late '$status $same $first $kafka_body $kafka_error'; access_log late.log late;
         server {{
             listen 127.0.0.1:@PORT@; listen 127.0.0.1:{second} http2; client_body_buffer_size 1k;
             location /quick {{ kafka_pass t {each} timeout=1h; }}
             location /slow {{ kafka_pass slow-t {each} timeout=1h; }}
             location /mute {{ kafka_pass mute-t {each} timeout=1h; }}
             location /down {{ kafka_pass t {each} timeout=1h cluster=down; }}
             location /again {{ kafka_pass t timeout=1ms cluster=down; error_page 503 = @down; }}
             location @down {{ kafka_pass t timeout=1h cluster=down; }}
             location /mirror {{ mirror /brief; kafka_pass t timeout=1h cluster=down; }}
             location /brief {{ kafka_pass t timeout=100ms cluster=down; }}
         }}",
        sink.server.address(),
        free_port()
    );
    let mut nginx = memcheck::checked(Setup::new(http).with_status()).start();
    let long = format!("a\n{}\n", "b".repeat(5000));
    assert_eq!(post_with(&nginx, "/quick", GZIP, gzip(&long)).status, 200);
    assert_eq!(post(&nginx, "/quick", &long).status, 200);
    assert_refusal(&post(&nginx, "/brief", &long), 503, "timeout");
    let sockets = || count_open(nginx.master(), "socket:");
    let before = sockets();
    let counts = |name| nginx.status("default").get(name) + nginx.status("down").get(name);

    for target in ["/quick", "/slow", "/down", "/again", "/mirror", "/mute"] {
        let whole = encode(&format!("POST {target}"), "", long.as_bytes());
        let (frames, cancel) = http2(target, b"a\nb");
        let leave = |port, bytes: &[u8], last: &[u8]| {
            let offered = counts("offered");
            let mut stream = connect(port);
            stream.write_all(bytes).unwrap();
            wait_until("the records", || counts("offered") >= offered + 2);
            stream.write_all(last).unwrap();
            stream
        };
        leave(nginx.port, &whole, b"");
        leave(second, &frames, b"");
        let _open = leave(second, &frames, &cancel);
        wait_until("the withdrawal", || nginx.status("down").get("buffered") == 0);
        for len in [10, whole.len() - long.len(), whole.len() - 4500, whole.len() - 1, whole.len()]
        {
            connect(nginx.port).write_all(&whole[..len]).unwrap();
        }
        connect(second).write_all(&frames[..frames.len() - 1]).unwrap();
    }
    // One may be an attempt to reach the cluster that is down.
    wait_until("the connections to close", || sockets() <= before + 1);
    wait_until("the withdrawal", || nginx.status("down").get("buffered") == 0);
    // A request that was still there would keep nginx from stopping.
    memcheck::assert_clean(&mut nginx);
    assert!(nginx.folder().text("late.log").contains("499 "));
}
