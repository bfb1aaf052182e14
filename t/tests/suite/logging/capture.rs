//! `kafka_capture`.

use std::fs;
use std::io::{BufReader, Write};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use ngx_kafka_tests::certificates::Certificates;
use ngx_kafka_tests::http::{self, Response};
use ngx_kafka_tests::kcat::Record;
use ngx_kafka_tests::origin::Origin;
use ngx_kafka_tests::{
    Folder, Nginx, Setup, free_port, kafka, memcheck, project_root, require_kafka,
};
use serde_json::{Value, json};

use crate::fixtures::scene::Scene;

const BODIES: &str = "
    kafka_json bodies { request $kafka_request_body base64; response $kafka_response_body base64; }
    kafka_topic @TOPIC@ format=bodies key=$host$http_x_case;";

/// Servers by name, with their limits.
const SERVERS: [(&str, &str, Option<[usize; 2]>); 3] = [
    ("off", "off", None),
    ("whole", "request=1m response=16m", Some([usize::MAX; 2])),
    ("cut", "request=20001 response=33333", Some([20_001, 33_333])),
];

const LOCATIONS: &str = "
    root @FOLDER@; sendfile on; proxy_http_version 1.1;
    location /memory { client_body_buffer_size 1m; proxy_buffers 64 8k; proxy_pass http://origin; }
    location /file { client_body_in_file_only clean; proxy_pass http://origin; }
    location /unbuffered { proxy_request_buffering off; proxy_buffering off; proxy_pass http://origin; }
    location /cached {
        proxy_cache cache; proxy_cache_key $host$uri; proxy_cache_valid 1h; proxy_pass http://origin;
        add_header X-Cache $upstream_cache_status;
    }
    location /gzip { gzip on; gzip_types *; proxy_pass http://origin; }
    location /gzip-file { gzip on; gzip_types *; alias @FOLDER@/static; }
    location /direct { directio 512; alias @FOLDER@/static; }
    location /threads { aio threads; alias @FOLDER@/static; }
    location /tried { try_files /missing /static; }
    location /failing { error_page 502 = @rescue; proxy_pass http://@DEAD@; }
    location @rescue { proxy_pass http://origin; }
    location /replaced { error_page 502 =200 /static; proxy_pass http://@DEAD@; }
    location /page { ssi on; ssi_types *; }
    location /edited { sub_filter_types *; sub_filter ex EX; addition_types *; add_after_body /static; return 200 text; }
    location /packed { gzip_static always; }
    location /guarded { auth_request /guard; mirror /guard; proxy_pass http://origin; }
    location /guard { return 200 'not for the client'; }
    location /text { return 200 text; }";

/// Every byte value, in an order that does not repeat, so that a misplaced piece shows.
fn noise(seed: u32, len: usize) -> Vec<u8> {
    let next = |it: &u32| Some(it.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(seed), next).map(|it| (it >> 24) as u8).take(len).collect()
}

/// The request's and the response's.
fn bodies(record: &Record) -> [Option<Vec<u8>>; 2] {
    let value: Value = serde_json::from_slice(&record.value).unwrap();
    ["request", "response"].map(|it| Some(BASE64_STANDARD.decode(value[it].as_str()?).unwrap()))
}

/// Returns the head, without its date, and the decoded body.
fn curl(folder: &Folder, url: &str, options: &str) -> (String, Vec<u8>) {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sSk", "--noproxy", "*", "--max-time", "120", "-D", "head", url]);
    let output = curl.args(options.split_whitespace()).current_dir(folder.path()).output().unwrap();
    assert!(output.status.success(), "{url}: {}", String::from_utf8_lossy(&output.stderr));
    let head = folder.text("head").to_lowercase();
    (head.split_inclusive('\n').filter(|it| !it.starts_with("date:")).collect(), output.stdout)
}

#[test]
fn bodies_are_captured_as_sent_and_arrive_as_without_capture() {
    require_kafka!();
    check_every_mode("http", "", |setup| setup);
}

#[test]
fn every_mode_works_over_tls() {
    require_kafka!();
    let certificates = Certificates::generate();
    check_every_mode("https", &certificates.presenting("server"), |setup| setup);
}

#[test]
fn every_mode_is_clean_under_valgrind() {
    require_kafka!();
    memcheck::assert_clean(&mut check_every_mode("http", "", memcheck::checked));
}

/// Returns nginx, which has stopped.
fn check_every_mode(scheme: &str, tls: &str, adapt: fn(Setup) -> Setup) -> Nginx {
    let (ssl, http2) =
        if scheme == "https" { ("ssl", "http2") } else { ("", "http2-prior-knowledge") };
    let sent = noise(1, 100_000);
    let answer = noise(2, 150_000);
    let origin = Origin::start(answer.clone());
    let http2_port = free_port();
    let mut http = format!(
        "{BODIES} {tls} proxy_cache_path cache keys_zone=cache:1m;
         upstream origin {{ server 127.0.0.1:{}; }}",
        origin.port
    );
    for (name, capture, _) in SERVERS {
        http += &format!(
            "server {{ listen 127.0.0.1:@PORT@ {ssl}; listen 127.0.0.1:{http2_port} {ssl} http2;
                       server_name {name}; kafka_capture {capture}; {LOCATIONS} }}"
        );
    }
    let http = http.replace("@DEAD@", &format!("127.0.0.1:{}", free_port()));
    let page = "a<!--# include virtual='/memory' -->b<!--# include virtual='/static' -->c";
    let mut scene = Scene::start_with(1, "", &http, |http| {
        adapt(Setup::new(http)).file("sent", &sent).file("static", &answer).file("page", page)
    });
    let edited = [b"tEXt", &answer[..]].concat();
    scene.nginx.folder().write("packed.gz", &sent);
    let joined = [b"a", &answer[..], b"b", &answer, b"c"].concat();

    const POST: &str = "--data-binary @sent";
    const CHUNKS: &str = "--data-binary @sent -H Transfer-Encoding:chunked";
    // The target, curl's options, what the response's head must have, and its body.
    let cases: &[(&str, &str, &str, &[u8])] = &[
        ("/memory", POST, "content-length: 150000", &answer),
        ("/memory?chunked", CHUNKS, "", &answer),
        ("/memory", "--data-binary @sent -H Expect:100-continue", "", &answer),
        ("/file", POST, "", &answer),
        ("/file?chunked", CHUNKS, "", &answer),
        ("/unbuffered", POST, "", &answer),
        ("/unbuffered?chunked", CHUNKS, "", &answer),
        ("/static", "", "content-length: 150000", &answer),
        ("/static", "-r 1000-99999", " 206", &answer[1000..100_000]),
        ("/direct", "", "", &answer),
        ("/threads", "", "", &answer),
        ("/cached/@", "", "x-cache: miss", &answer),
        ("/cached/@", "", "x-cache: hit", &answer),
        ("/gzip", "--data-binary @sent --compressed", "content-encoding: gzip", &answer),
        ("/gzip-file", "--compressed", "content-encoding: gzip", &answer),
        ("/tried", "", "", &answer),
        ("/failing", POST, "", &answer),
        ("/replaced", POST, "", &answer),
        ("/page", "", "", &joined),
        ("/edited", "", "", &edited),
        ("/packed", "", "content-encoding: gzip", &sent),
        ("/guarded", POST, "", &answer),
        ("/text", "", "", b"text"),
    ];
    let mut expected = Vec::new();
    for (port, version) in [(scene.nginx.port, "http1.1"), (http2_port, http2)] {
        for (number, &(target, options, sign, response)) in cases.iter().enumerate() {
            let case = format!("/{version}/{number}{target}");
            let url = format!("{scheme}://127.0.0.1:{port}{}", target.replace('@', version));
            let request = options.contains("@sent").then_some(&sent[..]);
            let mut without = None;
            for (name, _, limits) in SERVERS {
                let options = format!("{options} --{version} -H Host:{name} -H X-Case:{case}");
                let (head, body) = curl(scene.nginx.folder(), &url, &options);
                assert!(head.contains(sign) && body == response, "{name}{case}: {head}");
                let (heads, received): (Vec<_>, Vec<_>) =
                    origin.take().into_iter().map(|it| (it.head, it.body)).unzip();
                assert!(received.iter().all(|it| it == request.unwrap_or_default()), "{case}");
                let heads = (head, heads);
                assert_eq!(without.get_or_insert(heads.clone()), &heads, "{name}{case}");

                let cut = |body: Option<&[u8]>, which: usize| {
                    Some(body?[..body?.len().min(limits?[which])].to_vec())
                };
                expected.push((format!("{name}{case}"), [cut(request, 0), cut(Some(response), 1)]));
            }
        }
    }
    let records = scene.finish();
    assert_eq!(records.len(), expected.len());
    for (key, expected) in expected {
        let found = bodies(records.iter().find(|it| it.key == Some(key.clone().into())).unwrap());
        let lengths = found.each_ref().map(|it| it.as_ref().map(Vec::len));
        assert!(found == expected, "{key}: other bodies, of lengths {lengths:?}");
    }
    scene.nginx
}

#[test]
fn a_response_that_waits_in_a_temporary_file_is_captured() {
    require_kafka!();
    let answer = noise(3, 4_000_000);
    let origin = Origin::start(answer.clone());
    let http = format!(
        "{BODIES} kafka_capture response=700000; sendfile on;
         server {{ listen 127.0.0.1:@PORT@ sndbuf=32k; location / {{ proxy_pass http://127.0.0.1:{}; }} }}",
        origin.port
    );
    let mut scene = Scene::start(1, "", &http);
    let mut stream = http::connect(scene.nginx.port);
    stream.write_all(&http::encode("POST /", "", b"not asked for")).unwrap();
    scene.nginx.wait_for_log("an upstream response is buffered to a temporary file");
    assert!(Response::read(&mut BufReader::new(stream)).unwrap().body == answer);
    assert!(bodies(&scene.finish()[0]) == [None, Some(answer[..700_000].to_vec())]);
}

#[test]
fn the_variables_hold_what_came_by_and_work_in_other_directives() {
    require_kafka!();
    let origin = Origin::start(b"answer".into());
    let http = format!(
        "kafka_format both '$uri $kafka_request_body $kafka_response_body';
         log_format both '$uri $kafka_request_body $kafka_response_body';
         kafka_topic @TOPIC@ format=both; access_log access.log both;
         upstream origin {{ server 127.0.0.1:{}; }}
         kafka_capture request=4 response=6;
         server {{
             listen 127.0.0.1:@PORT@;
             location / {{ proxy_pass http://origin; }}
             location /if {{ if ($request_method) {{ proxy_pass http://origin; }} }}
             location /limited {{ limit_except GET {{ allow all; }} proxy_pass http://origin; }}
             location /off {{ kafka_capture off; proxy_pass http://origin; }}
             location /one {{ kafka_capture request=1; proxy_pass http://origin; }}
             location /unread {{ return 204; }}
             location /main {{ log_subrequest on; auth_request /sub; proxy_pass http://origin; }}
             location /sub {{ log_subrequest on; return 200 sub; }}
         }}",
        origin.port
    );
    let mut scene = Scene::start(1, "", &http);
    let cases = [
        ("POST /exact", "1234", "/exact 1234 answer"),
        ("POST /longer", "12345", "/longer 1234 answer"),
        ("POST /escaped", "\"\n", "/escaped \\x22\\x0A answer"),
        ("POST /empty", "", "/empty  answer"),
        ("HEAD /head", "1", "/head 1 -"),
        ("POST /if", "12", "/if 12 answer"),
        ("POST /limited", "12", "/limited 12 answer"),
        ("POST /off", "12", "/off - -"),
        ("POST /one", "12", "/one 1 -"),
        ("POST /unread", "12", "/unread - -"),
        ("POST /main", "12", "/sub - -\n/main 12 answer"),
    ];
    // All on one connection, where no request may inherit from the one before it.
    let mut stream = http::connect(scene.nginx.port);
    for (line, body, _) in cases {
        stream.write_all(&http::encode(line, "", body.as_bytes())).unwrap();
    }
    let lines = cases.map(|it| it.2).join("\n") + "\n";
    scene.wait_for_records(lines.lines().count());

    let cut_short = http::encode("POST /left", "", b"1234");
    http::send_raw(scene.nginx.port, &cut_short[..cut_short.len() - 2]);
    let lines = lines + "/left 12 -\n";
    assert_eq!(
        scene.finish().iter().map(|it| format!("{}\n", it.text())).collect::<String>(),
        lines
    );
    assert_eq!(scene.nginx.folder().text("access.log"), lines);
}

#[test]
fn files_are_read_only_where_responses_are_captured() {
    let spy = Folder::new("spy");
    let launcher = spy.preload(
        r#"#define _GNU_SOURCE
           #include <dlfcn.h>
           #include <unistd.h>
           ssize_t pread64(int file, void *to, size_t len, off64_t at) {
               __typeof__(pread64) *next = dlsym(RTLD_NEXT, "pread64");
               if (len == 12345) write(2, "the file is read\n", 17);
               return next(file, to, len, at);
           }"#,
    );
    let http = "sendfile on; server {
        listen 127.0.0.1:@PORT@;
        location /unset { alias @FOLDER@/static; }
        location /request { kafka_capture request=1k; alias @FOLDER@/static; }
        location /on {
            kafka_capture response=1k; alias @FOLDER@/static;
            location /on/off { kafka_capture off; alias @FOLDER@/static; }
        }
    }";
    let nginx = Setup::new(http).file("static", noise(4, 12_345)).under(&launcher).start();
    for (target, reads) in [("/unset", 0), ("/request", 0), ("/on/off", 0), ("/on", 1)] {
        assert_eq!(nginx.get(target), 200);
        assert_eq!(nginx.log_lines("the file is read").len(), reads, "{target}");
    }
}

#[test]
fn a_filter_runs_only_if_some_location_needs_it() {
    let origin = Origin::start(b"answer".into());
    let callgrind = ["valgrind", "-q", "--tool=callgrind", "--callgrind-out-file=@FOLDER@/calls"];
    for (capture, expected) in [
        ("off", [false; 3]),
        ("request=1k", [true, false, false]),
        ("response=1k", [false, true, true]),
    ] {
        let http = format!(
            "server {{ listen 127.0.0.1:@PORT@; kafka_capture {capture};
                       location / {{ proxy_pass http://127.0.0.1:{}; }} }}",
            origin.port
        );
        let mut nginx = Setup::new(http).workers(0).under(&callgrind).start();
        assert_eq!(http::request(nginx.port, "POST /", "", b"body").text(), "answer");
        nginx.stop();
        let calls = nginx.folder().text("calls");
        let has_run = |name| calls.contains(&format!("filters::on_{name}"));
        assert_eq!(["request_body", "header", "body"].map(has_run), expected, "{capture}");
    }
}

#[test]
fn the_audit_example_logs_bodies_and_keeps_secrets_out() {
    require_kafka!();
    let kafka = kafka::shared();
    let origin = Origin::start(br#"{"id":7}"#.into());
    let issuer = Origin::start(br#"{"token":"s3cret"}"#.into());
    let example =
        fs::read_to_string(project_root().join("nginx-conf/capture/audit-log.conf")).unwrap();
    let run = |origin: &Origin, requests: &[(&str, &str)]| -> Vec<Value> {
        let topic = kafka.new_topic(1);
        let http = example
            .replace("8080", "127.0.0.1:@PORT@")
            .replace("127.0.0.1:3000", &format!("127.0.0.1:{}", origin.port))
            .replace("127.0.0.1:9092", &kafka.brokers())
            .replace("api-audit", &topic);
        let mut nginx = Setup::new(http).start();
        let headers =
            "Authorization: Bearer s3cret\r\nCookie: a=s3cret\r\nAccept-Encoding: gzip\r\n";
        for (line, body) in requests {
            assert_eq!(http::request(nginx.port, line, headers, body.as_bytes()).status, 200);
            assert!(!origin.take()[0].head.contains("gzip"));
        }
        nginx.stop();
        let records = kafka.read(&topic);
        assert!(records.iter().all(|it| !it.text().contains("s3cret")), "{records:?}");
        let parse = |it: &Record| serde_json::from_slice::<Value>(&it.value).unwrap();
        let brief = |it: Value| json!([it["request"]["body"], it["response"]["body"]]);
        records.iter().map(parse).map(brief).collect()
    };
    let requests = [
        ("POST /orders?key=s3cret", r#"{"item":"tea"}"#),
        ("POST /auth/login", "pin=s3cret"),
        ("PUT /users/1", r#"{"Password":"s3cret","name":"a"}"#),
        ("POST /form", "password=s3cret"),
        ("PUT /keys", r#"{"newPassword":"s3cret","refresh_token":"s3cret"}"#),
    ];
    let expected = json!([
        [{"item": "tea"}, {"id": 7}],
        [null, null],
        [{"Password": "REDACTED", "name": "a"}, {"id": 7}],
        [null, {"id": 7}],
        [{"newPassword": "REDACTED", "refresh_token": "REDACTED"}, {"id": 7}],
    ]);
    assert_eq!(Value::from(run(&origin, &requests)), expected);
    assert_eq!(run(&issuer, &[("POST /keys", "{}")]), [json!([{}, {"token": "REDACTED"}])]);
}
