//! The examples in `nginx-conf/gateway`.

use std::fs;

use ngx_kafka_tests::http::request;
use ngx_kafka_tests::kafka::{self, Admin};
use ngx_kafka_tests::{Nginx, Setup, project_root, require_kafka, unique, wait_for};
use serde_json::Value;

use crate::fixtures::pass::*;
use crate::fixtures::scene::{Scene, texts};

/// A topic with these settings refuses every record that has no key.
pub const REFUSING: &[(&str, &str)] = &[("cleanup.policy", "compact")];

pub struct Example {
    pub kafka: Admin,
    /// They stand for the example's own, in the order given.
    pub topics: Vec<String>,
    pub nginx: Nginx,
}

impl Example {
    pub fn start(name: &str, own_topics: &[&str], settings: &[(&str, &str)]) -> Self {
        let kafka = kafka::shared();
        let mut http = fs::read_to_string(project_root().join("nginx-conf/gateway").join(name))
            .unwrap()
            .replace("127.0.0.1:9092", &kafka.brokers())
            .replace("listen 4318", "listen 8080")
            .replace("listen 8080", "access_log statuses.log status; listen 127.0.0.1:@PORT@");
        let topics: Vec<_> = own_topics.iter().map(|own| unique(own)).collect();
        for (own, topic) in own_topics.iter().zip(&topics) {
            kafka.create_topic(topic, 1, settings);
            http = http.replace(&format!("kafka_pass {own} "), &format!("kafka_pass {topic} "));
        }
        let setup = Setup::new(format!("log_format status $status; {http}"));
        let nginx = setup.file("tokens.map", "\"~^Bearer s3cret$\" shop;").start();
        Self { kafka, topics, nginx }
    }

    /// Stops nginx, and returns the status of every request that it has had.
    pub fn statuses(&mut self) -> Vec<u16> {
        self.nginx.stop();
        self.nginx.folder().text("statuses.log").lines().map(|it| it.parse().unwrap()).collect()
    }
}

fn example(name: &str, own_topic: &str) -> Scene {
    let Example { kafka, mut topics, nginx } = Example::start(name, &[own_topic], &[]);
    Scene { kafka, topic: topics.remove(0), nginx }
}

#[test]
fn the_collector_authenticates_limits_and_serves_browsers() {
    require_kafka!();
    let mut scene = example("collector.conf", "events");
    let nginx = &scene.nginx;
    let origin = "Origin: https://www.example.com\r\n";
    let known = format!("{origin}Authorization: Bearer s3cret\r\n");
    let preflight = request(nginx.port, "OPTIONS /events", origin, b"");
    assert!(preflight.header("Access-Control-Allow-Headers").unwrap().contains("Authorization"));
    for (response, status) in [
        (preflight, 204),
        (post_with(nginx, "/events", origin, "no"), 401),
        (post_with(nginx, "/events", &known.replace("s3cret", "S3CRET"), "no"), 401),
        (post_with(nginx, "/events", &known, ""), 400),
        (post_with(nginx, "/events", &known, "a\nb\n"), 200),
    ] {
        let allowed = response.header("Access-Control-Allow-Origin");
        assert_eq!((response.status, allowed), (status, Some("https://www.example.com")));
    }
    let stranger = request(nginx.port, "OPTIONS /events", "Origin: https://example.net\r\n", b"");
    assert_eq!(stranger.header("Access-Control-Allow-Origin"), None);
    wait_for("the rate limit", || {
        (0..500).find(|_| post_with(nginx, "/events", &known, "").status == 429)
    });
    let records = scene.finish();
    assert_eq!((texts(&records), &*records[0].headers), (vec!["a", "b"], "sender=shop"));
}

#[test]
fn the_pixel_and_the_beacon_record_a_view() {
    require_kafka!();
    let mut scene = example("pixel.conf", "views");
    let pixel = request(scene.nginx.port, "GET /pixel.gif?page=home", "User-Agent: a\r\n", b"");
    assert_eq!((pixel.status, pixel.header("Content-Type")), (200, Some("image/gif")));
    assert_eq!(pixel.header("Cache-Control"), Some("no-store"));
    assert!(pixel.body.starts_with(b"GIF89a\x01\0\x01\0") && pixel.body.ends_with(b";"));
    // `navigator.sendBeacon` sends a string, and nothing, in this way.
    for body in [r#"{"seconds":3}"#, ""] {
        let headers = "Content-Type: text/plain;charset=UTF-8\r\n";
        assert_eq!(post_with(&scene.nginx, "/beacon", headers, body).status, 204);
    }
    let views: Vec<Value> =
        scene.finish().iter().map(|it| serde_json::from_slice(&it.value).unwrap()).collect();
    assert_eq!(views.len(), 3);
    assert!(views[0]["query"] == "page=home" && views[0]["user_agent"] == "a", "{views:?}");
    assert_eq!(views[1]["data"]["seconds"], 3);
}

#[test]
fn the_shapes_that_vector_and_fluent_bit_send_arrive_once() {
    require_kafka!();
    let mut scene = example("shippers.conf", "shipped-logs");
    let event = |number| format!(r#"{{"date":1700000000.5,"log":"{number} {}"}}"#, "x".repeat(900));
    let events: Vec<_> = (0..10_000).map(event).collect();
    let mut expected = Vec::new();
    let mut send = |events: &[String], kind: &str, encoding: &str, body: String| {
        let headers = format!("Content-Type: {kind}\r\nContent-Encoding: {encoding}\r\n");
        let response = post_with(&scene.nginx, "/logs", &headers, compress(encoding, body));
        assert_eq!(response.status, 204, "{headers}");
        expected.extend_from_slice(events);
    };
    let few = &events[..3];
    for encoding in ["identity"].into_iter().chain(ENCODINGS) {
        send(few, "application/json", encoding, format!("[{}]", few.join(",")));
        send(few, "application/x-ndjson", encoding, few.join("\n") + "\n");
        send(few, "application/json", encoding, few.concat());
    }
    // This is about as large as Vector's batches get.
    send(&events, "application/json", "snappy", format!("[{}]", events.join(",")));
    assert!(texts(&scene.finish()) == expected);
}

/// `./build.sh senders` has the real ones send.
#[test]
fn each_senders_example_delivers_and_makes_a_final_refusal_one_that_is_not_retried() {
    require_kafka!();
    let batch = r#"{"batch": [{"event": "a"}], "sentAt": "2026-01-01T00:00:00Z"}"#;
    let protobuf = "Content-Type: application/x-protobuf\r\n";
    let event = "ce-specversion: 1.0\r\n";
    for (name, topic, target, headers, body, status, value) in [
        ("segment.conf", "segment-events", "/v1/batch", "", batch, 200, r#"{"event":"a"}"#),
        ("otlp.conf", "otlp_logs", "/v1/logs", protobuf, "\n\0", 200, "\n\0"),
        ("cloudevents.conf", "cloud-events", "/events", event, "a\"b", 204, "a\"b"),
        ("shippers.conf", "shipped-logs", "/logs", "", "[1]", 204, "1"),
    ] {
        let mut scene = example(name, topic);
        assert_eq!(post_with(&scene.nginx, target, headers, body).status, status, "{name}");
        if !headers.is_empty() {
            assert_eq!(post(&scene.nginx, target, body).status, 415, "{name}");
        }
        assert_eq!(texts(&scene.finish()), [value]);
        let refusing = Example::start(name, &[topic], REFUSING);
        assert_eq!(post_with(&refusing.nginx, target, headers, body).status, 400, "{name}");
    }
}
