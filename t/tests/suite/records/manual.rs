//! The configurations of `docs/records.md` do what the page says.

use std::fs;
use std::process::Command;

use ngx_kafka_tests::origin::Origin;
use ngx_kafka_tests::{Setup, http, project_root, require_kafka};
use serde_json::{Value, json};

use super::decoded::{decode, require_otlp_classes};
use super::{TRACE_ID, TRACEPARENT, output_of, parsed};
use crate::fixtures::scene::Scene;

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// Returns the blocks of that language under the heading, with `@TOPIC@` for their topic.
pub fn blocks(heading: &str, language: &str) -> Vec<String> {
    let page = fs::read_to_string(project_root().join("docs/records.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    let blocks =
        section.split("```").filter_map(|it| it.strip_prefix(language)?.strip_prefix('\n'));
    blocks.map(|it| it.replace("access-log", "@TOPIC@").replace("otlp_logs", "@TOPIC@")).collect()
}

/// Runs the section's configuration on one request, in which each secret is `s3cret`.
pub fn run(heading: &str) -> Scene {
    let origin = Origin::start(b"ok".into());
    let http = format!(
        "{} server {{ listen 127.0.0.1:@PORT@; location / {{ proxy_pass http://127.0.0.1:{}; }} }}",
        blocks(heading, "nginx")[0],
        origin.port
    );
    let mut scene = Scene::start_with(1, "", &http, |http| Setup::new(http).file("hash.key", KEY));
    let headers = format!(
        "Cookie: session=s3cret\r\nX-Api-Key: s3cret\r\nReferer: /b?code=s3cret\r\n\
         X-Forwarded-For: 192.0.2.77, 2001:db8:a::1\r\ntraceparent: {TRACEPARENT}\r\n"
    );
    let body = br#"{"user":{"name":"a","Password":"s3cret"}}"#;
    http::request(scene.nginx.port, "POST /a?page=2&token=s3cret&TOKEN=s3cret", &headers, body);
    scene.nginx.stop();
    scene
}

fn record_of(heading: &str) -> Value {
    let scene = run(heading);
    parsed(&scene.wait_for_records(1)).remove(0)
}

#[test]
fn each_task_gives_the_record_that_it_promises() {
    require_kafka!();
    let masked = record_of("Mask addresses");
    assert_eq!(masked["remote_addr"], "127.0.0.0");
    assert_eq!(masked["forwarded_for"], json!(["192.0.0.0", "2001:db8::"]));

    let command = format!("printf %s s3cret | openssl dgst -sha256 -hmac {KEY} -r");
    let digest = output_of(Command::new("sh").args(["-c", &command]));
    assert_eq!(record_of("Count users"), json!({ "visitor": digest[..32], "path": "/a" }));

    let safe = record_of("Keep tokens");
    let uri = "/a?page=2&token=REDACTED&TOKEN=REDACTED";
    assert_eq!(json!([safe["uri"], safe["referer"]]), json!([uri, "/b?code=REDACTED"]));

    let body = json!({ "user": { "name": "a", "Password": "REDACTED" } });
    assert_eq!(record_of("Keep passwords")["body"], body);

    let headers = record_of("Log headers");
    assert_eq!(headers["request"]["traceparent"], TRACEPARENT);
    assert_eq!(headers["response"], json!({ "content-type": "text/plain" }));

    let ecs = record_of("Feed Elasticsearch");
    assert_eq!(json!([ecs["source"], ecs["url"]["original"]]), json!([{ "ip": "127.0.0.0" }, uri]));
    for record in [safe, headers, ecs] {
        assert!(!record.to_string().contains("s3cret"), "{record}");
    }

    let traced = run("Pass a trace").wait_for_records(1);
    assert_eq!(traced[0].headers, format!("traceparent={TRACEPARENT}"));
    assert_eq!(parsed(&traced)[0]["trace_id"], TRACE_ID);
}

#[test]
fn the_example_for_opentelemetry_has_nothing_personal() {
    require_otlp_classes!();
    let record = decode(&run("Feed OpenTelemetry").wait_for_records(1)).remove(0);
    assert_eq!(record["resource"]["service.name"], "shop");
    assert_eq!(record["attributes"]["client.address"], "127.0.0.0");
    assert_eq!(record["attributes"]["nginx.upstream_status"], 200);
    assert!(!record.to_string().contains("s3cret"), "{record}");
}
