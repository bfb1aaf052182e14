//! `kafka_redact` and `kafka_headers`.

use std::fs;

use ngx_kafka_testkit::seeded;
use ngx_kafka_tests::origin::Origin;
use ngx_kafka_tests::{Setup, http, require_kafka};
use serde_json::{Value, json};

use super::parsed;
use super::planted::{self, has_secret};
use crate::fixtures::scene::{Scene, texts};

#[test]
fn no_planted_secret_reaches_kafka_or_a_log_file() {
    require_kafka!();
    let origin = Origin::start(b"ok".into());
    let http = format!(
        "kafka_redact $dropped $request_uri query drop=pw,token,ключ;
         kafka_redact $kept $args query keep=q,page;
         kafka_redact $body $kafka_request_body json drop=pw,token,ключ;
         kafka_headers $headers request drop=x-key,host,content-length,connection;
         kafka_json safe {{ dropped $dropped; kept $kept; body $body; headers $headers json; }}
         log_format safe escape=none '$dropped $kept $body $headers';
         underscores_in_headers on;
         server {{ listen 127.0.0.1:@PORT@; kafka_capture request=200;
             access_log access.log safe; kafka_topic @TOPIC@ format=safe key=$kept header=body:$body;
             location / {{ proxy_pass http://127.0.0.1:{}; }} }}",
        origin.port
    );
    let mut scene = Scene::start(1, "", &http);
    let mut rng = seeded();
    let mut expected = Vec::new();
    for _ in 0..400 {
        let (query, redacted) = planted::query(&mut rng);
        let headers: String =
            planted::headers(&mut rng).lines().map(|it| format!("{it}\r\n")).collect();
        // The padding moves the capture's end to any place in the body.
        let body = " ".repeat(rng.usize(..199)) + &planted::json(&mut rng);
        let response =
            http::request(scene.nginx.port, &format!("POST /a?{query}"), &headers, body.as_bytes());
        // nginx refuses a second Authorization, and logs the request all the same.
        expected.push((format!("/a?{redacted}"), response.status == 200));
    }

    let records = scene.finish();
    let mut found = Vec::new();
    for (record, value) in records.iter().zip(parsed(&records)) {
        let fields =
            ["dropped", "kept", "body"].map(|name| value[name].as_str().unwrap_or_default());
        let rest = format!("{} {}", value["headers"], record.headers);
        let key = record.key.as_deref().unwrap_or_default();
        assert!(!fields.iter().chain([&&*rest]).any(|it| has_secret(it.as_bytes())), "{record:?}");
        assert!(!has_secret(key), "{record:?}");
        found.push((fields[0].to_owned(), value["body"].is_string()));
    }
    // A refused request is logged when its connection closes, which may be after the next one.
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    let log = scene.nginx.folder().read("access.log");
    assert!(log.len() > 20_000 && !has_secret(&log));
}

#[test]
fn each_line_of_a_body_is_redacted_for_itself() {
    require_kafka!();
    let http = "kafka_redact $safe $kafka_body json drop=pw; kafka_redact $network $http_ip ip;
        kafka_format line escape=none '$network $safe';
        server { listen 127.0.0.1:@PORT@; location / { kafka_pass @TOPIC@ split=lines format=line; } }";
    let mut scene = Scene::start(1, "", http);
    let long = "x".repeat(3000);
    let body = format!("pw=1\n{{\"pw\":1,\"a\":1}}\n{{\"a\":\"{long}\",\"pw\":2}}\npw=3\n[4]");
    let response =
        http::request(scene.nginx.port, "POST /", "IP: 2001:db8::1\r\n", body.as_bytes());
    assert_eq!(response.status, 200);
    let third = format!(r#"{{"a":"{long}","pw":"REDACTED"}}"#);
    let expected =
        ["", r#"{"pw":"REDACTED","a":1}"#, &third, "", "[4]"].map(|it| format!("2001:db8:: {it}"));
    assert_eq!(texts(&scene.finish()), expected);
}

#[test]
fn a_value_may_join_variables_and_a_new_key_counts_from_a_reload() {
    let http = "kafka_redact $pair '$arg_a, $arg_b' ip v4=16;
        kafka_redact $hashed 'what do ya ${arg_a} for nothing?' hash key_file=hash.key;
        kafka_redact $unset $arg_absent hash key_file=hash.key;
        log_format unset $unset;
        server { listen 127.0.0.1:@PORT@; access_log access.log unset; return 200 '$pair|$hashed'; }";
    let mut nginx = Setup::new(http).file("hash.key", "\u{feff}Jefe\r\n").start();
    let port = nginx.port;
    let get =
        |query: &str| http::request(port, &format!("GET /?{query}"), "", b"").text().to_owned();
    assert!(get("a=192.0.2.1&b=::ffff:10.1.2.3").starts_with("192.0.0.0, 10.1.0.0|"));
    // This is the second case of RFC 4231.
    assert_eq!(get("a=want"), "|5bdcc146bf60754e6a042426089575c7");
    assert!(nginx.log().contains("short enough to be guessed") && !nginx.log().contains("Jefe"));

    nginx.folder().write("hash.key", "another key, long enough");
    nginx.reload();
    let changed = get("a=want");
    assert!(changed.len() == 33 && !changed.contains("5bdcc146"), "{changed}");
    nginx.stop();
    assert_eq!(nginx.folder().text("access.log"), "-\n-\n-\n");
}

#[test]
fn a_responses_headers_are_those_that_the_client_gets() {
    require_kafka!();
    let origin = Origin::start(b"ok".into());
    let http = format!(
        "kafka_headers $headers response; kafka_format headers escape=none $headers;
         server {{ listen 127.0.0.1:@PORT@; kafka_topic @TOPIC@ format=headers; root @FOLDER@;
             set $early $headers; charset utf-8;
             add_header X-Twice 1; add_header x-twice 2; add_header Set-Cookie secret;
             location /moved {{ return 302 /elsewhere; }}
             location /proxied {{ proxy_pass http://127.0.0.1:{}; }} }}",
        origin.port
    );
    let mut scene = Scene::start(1, "", &http);
    fs::write(scene.nginx.folder().path().join("file"), "text").unwrap();
    let lines = ["GET /file", "GET /moved", "GET /proxied"];
    let responses = lines.map(|line| http::request(scene.nginx.port, line, "", b""));
    let records = parsed(&scene.finish());
    assert_eq!(records.len(), responses.len());
    for (record, response) in records.iter().zip(responses) {
        let mut expected = json!({});
        for (name, value) in response.head.lines().filter_map(|line| line.split_once(": ")) {
            let name = name.to_lowercase();
            if !["server", "date", "connection", "set-cookie"].contains(&name.as_str()) {
                expected[name] = Value::from(value);
            }
        }
        expected["x-twice"] = "1, 2".into();
        assert_eq!(record, &expected);
    }
}
