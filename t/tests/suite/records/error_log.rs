//! The formats `ecs` and `otlp` of `kafka_error_log`.

use ngx_kafka_tests::http::Client;
use ngx_kafka_tests::kcat::Record;
use ngx_kafka_tests::{free_port, require_kafka};
use serde_json::{Value, json};

use super::decoded::{decode, require_otlp_classes};
use super::{hostname, parsed};
use crate::fixtures::scene::Scene;

/// Returns the scene, with the records of nginx's start and of a request whose upstream is down,
/// and the upstream's URL.
pub fn fail_request(format: &str) -> (Scene, Vec<Record>, String) {
    let upstream = format!("http://127.0.0.1:{}", free_port());
    let http = format!(
        "kafka_error_log @TOPIC@ notice format={format} field=service.name:shop;
         server {{ listen 127.0.0.1:@PORT@; server_name shop; location / {{ proxy_pass {upstream}; }} }}"
    );
    let mut scene = Scene::start(1, "", &http);
    let request = b"GET /a?\xff HTTP/1.1\r\nHost: site\r\n\r\n";
    assert_eq!(Client::new(scene.nginx.port).send(request), 502);
    let records = scene.finish();
    (scene, records, upstream + "/a?\u{fffd}")
}

/// Returns the worker's id, the connection's number and the message, from the file.
fn failure(scene: &Scene) -> (u64, u64, String) {
    let line = scene.nginx.wait_for_log("while connecting to upstream");
    let (pid, rest) = line.split_once("] ").unwrap().1.split_once('#').unwrap();
    let (connection, message) = rest.split_once(": *").unwrap().1.split_once(' ').unwrap();
    (pid.parse().unwrap(), connection.parse().unwrap(), message.into())
}

#[test]
fn a_line_becomes_a_record_of_ecs() {
    require_kafka!();
    let (scene, records, upstream) = fail_request("ecs");
    let (pid, connection, message) = failure(&scene);
    let records = parsed(&records);
    let of_level = |level| records.iter().find(|it| it["log"]["level"] == level).unwrap();
    let expected = json!({
        "@timestamp": of_level("error")["@timestamp"].as_str().unwrap(), "ecs": { "version": "9.4.0" },
        "host": { "hostname": hostname() }, "event": { "kind": "event", "dataset": "nginx.error" },
        "log": { "level": "error" }, "message": message, "process": { "pid": pid },
        "labels": { "connection": connection.to_string() },
        "source": { "address": "127.0.0.1" }, "server": { "address": "shop" },
        "http": { "request": { "method": "GET" } },
        "url": { "original": "/a?\u{fffd}", "domain": "site" }, "destination": { "address": upstream },
        "service": { "name": "shop" },
    });
    assert_eq!(of_level("error"), &expected);
    let names: Vec<_> = of_level("notice").as_object().unwrap().keys().collect();
    assert_eq!(
        names,
        ["@timestamp", "ecs", "host", "event", "log", "message", "process", "service"]
    );
}

#[test]
fn a_line_becomes_a_record_of_otlp() {
    require_otlp_classes!();
    let (scene, records, upstream) = fail_request("otlp");
    let (pid, connection, message) = failure(&scene);
    let decoded = decode(&records);
    let is_error = |record: &Value| record["severityText"] == "error";
    let position = decoded.iter().position(is_error).unwrap();
    let nanos = format!("{}000000", records[position].timestamp);
    let expected = json!({
        "timeUnixNano": nanos, "observedTimeUnixNano": nanos,
        "severityNumber": 17, "severityText": "error", "body": message,
        "resource": { "service.name": "shop", "host.name": hostname() }, "scope": "ngx_kafka",
        "attributes": {
            "process.pid": pid, "nginx.connection": connection, "client.address": "127.0.0.1",
            "nginx.server": "shop", "nginx.request": "GET /a?\u{fffd} HTTP/1.1",
            "server.address": "site", "nginx.upstream_addr": upstream,
        },
    });
    assert_eq!(decoded[position], expected);
    assert_eq!(
        json!([decoded[0]["severityText"], decoded[0]["severityNumber"]]),
        json!(["notice", 10])
    );
}
