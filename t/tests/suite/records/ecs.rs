//! The predefined `ecs`, and the requests and sessions that the other formats are tried on too.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::process::Command;

use ngx_kafka_tests::http::send_raw;
use ngx_kafka_tests::kcat::Record;
use ngx_kafka_tests::{Setup, free_port, kafka, require_kafka};
use serde_json::{Value, json};

use super::{SPAN_ID, TRACE_ID, TRACEPARENT, hostname, output_of, parsed};
use crate::fixtures::scene::Scene;

/// Its `access.log` has what a test cannot know beforehand.
pub const SERVER: &str = r#"
    log_format facts '{"id":"$request_id","port":"$remote_port","received":$request_length,'
        '"sent":$bytes_sent,"time":$request_time,"now":"$kafka_time"}';
    server {
        listen 127.0.0.1:@PORT@; listen unix:@FOLDER@/socket; access_log access.log facts;
        location / { rewrite ^ /elsewhere?other=1; }
        location /elsewhere { return 200 body; }
        location /broken { return 503; }
    }"#;

/// Sends a request with every field, one that fails, one that is none, and one by a Unix socket.
pub fn send_samples(scene: &Scene) {
    let full = format!(
        "GET /a%20b?x=1&X-Amz-Signature=s HTTP/1.1\r\nHost: site\r\nUser-Agent: test\r\n\
         Referer: /a, b\r\nAuthorization: Basic dXNlcjpwdw==\r\nTraceParent: {TRACEPARENT}\r\n\r\n"
    );
    let twice = format!("traceparent: {TRACEPARENT}\r\n").repeat(2);
    for request in [full, format!("PURGE /broken HTTP/1.0\r\n{twice}\r\n"), "nonsense\r\n".into()] {
        send_raw(scene.nginx.port, request.as_bytes());
    }
    let mut socket = UnixStream::connect(scene.nginx.folder().path().join("socket")).unwrap();
    socket.write_all(b"GET /local HTTP/1.0\r\ntraceparent: 00-1-2-01\r\n\r\n").unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
}

/// Returns the records of a TCP session, a UDP session and a failed one, and the first two's port.
pub fn send_sessions(format: &str) -> (Vec<Record>, u16) {
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let [port, broken, dead] = [(); 3].map(|()| free_port());
    let stream = format!(
        "stream {{
             kafka_cluster {{ brokers {}; }} kafka_topic {topic} format={format};
             kafka_redact $network $remote_addr ip v4=8;
             kafka_json masked extends=ecs without=source {{ source.ip $network; }}
             server {{ listen 127.0.0.1:{port}; listen 127.0.0.1:{port} udp; return $network; }}
             server {{ listen 127.0.0.1:{broken}; proxy_pass 127.0.0.1:{dead}; }}
         }}",
        kafka.brokers()
    );
    let mut nginx = Setup::serving("").with_module("ngx_stream").main(&stream).start();
    assert_eq!(send_raw(port, b""), b"127.0.0.0");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"ping", ("127.0.0.1", port)).unwrap();
    kafka.wait_for_records(&topic, 2);
    send_raw(broken, b"");
    nginx.stop();
    (kafka.read(&topic), port)
}

#[test]
fn a_request_has_every_field_that_it_has_a_value_for() {
    require_kafka!();
    let mut scene = Scene::start(1, "", &format!("kafka_topic @TOPIC@ format=ecs; {SERVER}"));
    send_samples(&scene);
    let records = parsed(&scene.finish());
    let facts = first_facts(&scene);
    let expected = json!({
        "@timestamp": facts["now"], "ecs": { "version": "9.4.0" }, "host": { "hostname": hostname() },
        "event": {
            "kind": "event", "category": ["web"], "type": ["access"], "dataset": "nginx.access",
            "duration": (facts["time"].as_f64().unwrap() * 1e9).round() as u64,
        },
        "source": { "address": "127.0.0.1", "ip": "127.0.0.1", "port": facts["port"] },
        "server": { "port": scene.nginx.port },
        "http": {
            "version": "1.1",
            "request": { "id": facts["id"], "method": "GET", "bytes": facts["received"], "referrer": "/a, b" },
            "response": { "status_code": 200, "bytes": facts["sent"], "body": { "bytes": 4 } },
        },
        "url": {
            "scheme": "http", "domain": "site", "original": "/a%20b?x=1&X-Amz-Signature=s",
            "path": "/a%20b", "query": "x=1&X-Amz-Signature=s",
        },
        "user_agent": { "original": "test" }, "user": { "name": "user" },
        "trace": { "id": TRACE_ID }, "span": { "id": SPAN_ID },
    });
    assert_eq!(records[0], expected);

    for record in &records[1..] {
        assert!(["user_agent", "user", "trace", "span"].iter().all(|it| record.get(it).is_none()));
        assert!(!record.to_string().contains("null"), "{record}");
    }
    assert_eq!(records[2]["url"], json!({ "scheme": "http" }));
    assert_eq!(records[3]["source"], json!({ "address": "unix:" }));
    assert_eq!(records[3].get("server"), None);
}

/// Returns the first line of [`SERVER`]'s log.
pub fn first_facts(scene: &Scene) -> Value {
    let log = scene.nginx.folder().text("access.log");
    let mut facts: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    facts["port"] = facts["port"].as_str().unwrap().parse::<u16>().unwrap().into();
    facts
}

#[test]
fn http_2_has_its_version_and_its_headers() {
    require_kafka!();
    let port = free_port();
    let http = format!(
        "kafka_headers $in request keep=cookie; kafka_headers $out response;
         kafka_json both extends=ecs {{ in $in json; out $out json; }}
         server {{ listen 127.0.0.1:{port} http2; kafka_topic @TOPIC@ format=both; return 200 body; }}"
    );
    let mut scene = Scene::serving(1, "", &http);
    let url = format!("http://127.0.0.1:{port}/a?b");
    let options =
        ["--noproxy", "*", "--http2-prior-knowledge", "-H", "Cookie: a=1", "-H", "Cookie: b=2"];
    assert_eq!(output_of(Command::new("curl").args(options).arg(url)), "body");
    let record = parsed(&scene.finish()).remove(0);
    assert_eq!(json!([record["http"]["version"], record["url"]["query"]]), json!(["2", "b"]));
    assert_eq!(record["in"], json!({ "cookie": "a=1; b=2" }));
    assert_eq!(record["out"], json!({ "content-length": "4", "content-type": "text/plain" }));
}

#[test]
fn a_session_has_its_fields_and_can_be_masked() {
    require_kafka!();
    let (records, port) = send_sessions("masked");
    let records = parsed(&records);
    let tcp = &records[0];
    let expected = json!({
        "@timestamp": tcp["@timestamp"].as_str().unwrap(), "ecs": { "version": "9.4.0" },
        "host": { "hostname": hostname() },
        "event": {
            "kind": "event", "category": ["network"], "type": ["connection"], "dataset": "nginx.stream",
            "code": "200", "duration": tcp["event"]["duration"].as_u64().unwrap(),
        },
        "labels": { "connection": tcp["labels"]["connection"].as_str().unwrap() },
        "network": { "transport": "tcp" }, "source": { "ip": "127.0.0.0" },
        "server": { "port": port }, "destination": { "bytes": 9 },
    });
    assert_eq!(tcp, &expected);
    assert_eq!(records[1]["network"]["transport"], "udp");
    assert_eq!(records[2]["event"]["code"], "502");
    assert!(records[2]["destination"]["address"].as_str().unwrap().starts_with("127.0.0.1:"));
}
