//! JSON bodies, their encodings, and the parameters that real senders need.

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::{Setup, require_kafka};
use serde_json::json;

use crate::fixtures::pass::*;
use crate::fixtures::scene::{cluster, texts};

const LOCATIONS: &str = "location /json { kafka_pass @TOPIC@ split=json encoding=$arg_encoding; }
     location /batch { kafka_pass @TOPIC@ split=json path=/data/batch; }
     location /buffer { kafka_pass @TOPIC@ split=json ack=buffer; }
     location /whole { kafka_pass @TOPIC@ validate=json; }
     location /lines { kafka_pass @TOPIC@ split=lines validate=json; }";

#[test]
fn every_form_and_encoding_of_a_body_gives_the_same_records() {
    require_kafka!();
    let mut scene = scene(1, "", "", LOCATIONS);
    let expected = [r#"{"a":"é \n","b":[1.50,null]}"#, "\"x\""];
    let [first, second] = expected;
    let pretty = "\u{feff}[\r\n  {\r\n\t\"a\" : \"é \\n\",\r\n\t\"b\": [ 1.50, null ]\r\n  },\r\n  \"x\"\r\n]\r\n";
    let clean = format!("[{first},{second}]");
    let mut bodies = 0;
    let mut send = |target: &str, headers: &str, body: &[u8]| {
        let response = post_with(&scene.nginx, target, headers, body);
        assert_eq!(json(&response)["records"].as_array().map(Vec::len), Some(2), "{response:?}");
        bodies += 1;
    };
    for body in [&clean, pretty, &format!("{first}\n{second}\n"), &format!("{first}{second}")] {
        for kind in ["application/json", "text/plain", "application/x-www-form-urlencoded"] {
            send("/json", &format!("Content-Type: {kind}\r\n"), body.as_bytes());
        }
    }
    send(
        "/batch",
        "",
        format!(r#"{{"batch":[0], "data": {{"batch": {clean}}}, "z":1}}"#).as_bytes(),
    );
    send("/lines", "", format!("\u{feff}{first}\r\n\r\n{second}").as_bytes());
    for name in ENCODINGS {
        let body = compress(name, pretty);
        send("/json", &format!("Content-Encoding: {}\r\n", name.to_uppercase()), &body);
        send(&format!("/json?encoding={name}"), "Content-Encoding: br\r\n", &body);
    }
    assert_eq!(post(&scene.nginx, "/whole", format!("\u{feff}{first}")).status, 200);
    assert_eq!(texts(&scene.finish()), [expected.repeat(bodies), vec![first]].concat());
}

#[test]
fn bad_json_is_refused_with_its_place_and_writes_nothing() {
    require_kafka!();
    let mut scene = scene(1, "", "", LOCATIONS);
    let nginx = &scene.nginx;
    let late = format!("[{}\n}}]", "1,".repeat(50_000));
    for (target, body, error, message) in [
        ("/json", "[1,2,\n{\"a\":", "invalid_json", "ends too soon at line 2, column 6"),
        ("/buffer", &late, "invalid_json", "expected a value at line 2, column 1"),
        ("/whole", "{\"a\":", "invalid_json", "ends too soon at line 1, column 6"),
        ("/whole", "{} {}", "invalid_json", "nothing after the value at line 1, column 4"),
        ("/lines", "{}\n\n{\"a\":\n1}", "invalid_json", "within a value at line 3, column 6"),
        ("/batch", "[1]", "missing_array", "at \"/data/batch\", but the body has nothing there"),
        ("/batch", r#"{"data":{"batch":{}}}"#, "missing_array", "the value there is not one"),
        ("/json", " \r\n", "empty_body", "no record"),
        ("/whole", "", "empty_body", "no record"),
    ] {
        let response = post(nginx, target, body);
        assert_refusal(&response, 400, error);
        assert!(json(&response)["message"].as_str().unwrap().contains(message), "{response:?}");
    }
    assert_refusal(&post(nginx, "/json", b"[\"caf\xe9\"]"), 400, "invalid_json");
    let utf_16: Vec<u8> = "[1]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refusal(&post(nginx, "/json", utf_16), 415, "unsupported_encoding");
    assert_refusal(&post(nginx, "/json?encoding=br", "[1]"), 415, "unsupported_encoding");
    for name in ENCODINGS {
        let mut body = compress(name, "[1,2,3]");
        // Snappy's blocks have no magic number to be named by.
        if name != "snappy" {
            let response = post(nginx, "/json", &body);
            assert!(response.status == 415 && response.text().contains(name), "{response:?}");
        }
        body.pop();
        let response = post(nginx, &format!("/json?encoding={name}"), body);
        assert_refusal(&response, 400, &format!("invalid_{name}"));
    }

    let empty = post(nginx, "/batch", r#"{"data":{"batch":[]}}"#);
    assert_eq!((empty.status, json(&empty)), (200, json!({"topic": scene.topic, "records": []})));
    let empty = post(nginx, "/buffer", "[ ]");
    assert_eq!((empty.status, json(&empty)), (202, json!({"topic": scene.topic, "queued": 0})));
    assert_eq!(scene.finish(), []);
}

/// The caps are the kernel's: a worker that went over one would be killed.
#[test]
fn many_bombs_at_once_are_refused_within_a_cap_on_memory_and_processor_time() {
    let sink = FakeBroker::old();
    let locations = "client_max_body_size 0; location / { kafka_pass t split=json encoding=$arg_e timeout=1h; }";
    let nginx = gateway(&sink.server.address(), "buffer 64m;", locations)
        .under(&["prlimit", "--data=200000000", "--cpu=10"])
        .start();
    let spaces = vec![b' '; 65 << 20];
    // The header of this frame asks for a window of 2 GB.
    let window = b"\x28\xb5\x2f\xfd\0\xa8\x09\0\x001".to_vec();
    let mut bombs = vec![
        ("zstd", window, 413, "window"),
        ("", "[".repeat(1_000_000).into(), 400, "nested over 128 deep"),
        ("", format!("[{}{{}}]", "{},".repeat(1_000_000)).into(), 413, "100000 records"),
    ];
    bombs.extend(ENCODINGS.map(|name| (name, compress(name, &spaces), 413, "the body is over")));
    let twice = bombs.iter().chain(&bombs);
    let sent: Vec<_> =
        twice.map(|it| (begin(&nginx, &format!("/?e={}", it.0), &it.1), it)).collect();
    for (stream, (name, _, status, message)) in sent {
        let response = answer(&stream);
        assert!(
            response.status == *status && response.text().contains(message),
            "{name}: {response:?}"
        );
    }
    assert_eq!(sink.records("t"), 0);
}

/// The cap has room for the body, and not for a copy of its field.
#[test]
fn no_key_is_made_of_a_value_that_is_too_large_for_a_record() {
    let sink = FakeBroker::old();
    let http = cluster(&sink.server.address(), "buffer 64m;")
        + "kafka_field $id /id;"
        + &server(
            "client_max_body_size 0; location / { kafka_pass t split=json key=$id timeout=1h; }",
        );
    let nginx = Setup::new(http).with_status().under(&["prlimit", "--data=120000000"]).start();
    let body = compress("zstd", format!(r#"{{"id":"\n{}"}}"#, "x".repeat(60 << 20)));
    assert_refusal(&post_with(&nginx, "/", "Content-Encoding: zstd\r\n", body), 413, "too_large");
    nginx.wait_for_counts(&[("refused.too_large", 1)]);
}

#[test]
fn fields_and_the_index_are_each_records_own_and_stay_text() {
    require_kafka!();
    let http = r#"kafka_json wrapped { index $kafka_index number; id $id; tags $tags json; kind $kind; }
                  kafka_field $id /user/id; kafka_field $tags /tags;
                  map $id $kind { "" nobody; default somebody; }
                  log_format after '$id $kafka_index'; access_log after.log after;"#;
    let locations = "location / { kafka_pass @TOPIC@ split=json format=wrapped key=$id header=at:$kafka_index; }";
    let mut scene = scene(1, "", http, locations);
    let body = r#"[{"user": {"id": "$host\"\n\u00e9%s"}, "tags": ["a", 1]}, {"user": {"id": null}},
                   {"user": {"id": 7.0}}]"#;
    // The second body takes several slices.
    for times in [1, 3000] {
        assert_eq!(post(&scene.nginx, "/", body.repeat(times)).status, 200);
    }
    let records = scene.finish();
    assert_eq!(records.len(), 3 + 9000);
    for (index, record) in records[..3].iter().enumerate().chain(records[3..].iter().enumerate()) {
        let (id, tags, kind) = [
            (Some("$host\"\né%s"), json!(["a", 1]), "somebody"),
            (None, json!(null), "nobody"),
            (Some("7.0"), json!(null), "somebody"),
        ][index % 3]
            .clone();
        let value: serde_json::Value = serde_json::from_slice(&record.value).unwrap();
        assert_eq!(value, json!({"index": index, "id": id, "tags": tags, "kind": kind}));
        assert_eq!(record.key.as_deref(), id.map(str::as_bytes));
        assert_eq!(record.headers, format!("at={index}"));
    }
    assert_eq!(scene.nginx.folder().text("after.log"), "- -\n- -\n");
}

#[test]
fn headers_are_copied_by_prefix_but_never_over_a_configured_one() {
    require_kafka!();
    let locations =
        "location /ce { kafka_pass @TOPIC@ split=lines copy_headers=CE-:ce_ header=ce_via:us; }
                     location /same { kafka_pass @TOPIC@ copy_headers=x-; }
                     location /bare { kafka_pass @TOPIC@ copy_headers=x-:; }";
    let mut scene = scene(1, "", "", locations);
    let headers =
        "Ce-Id: %C3%A9%2520\r\nce-VIA: them\r\nCookie: c\r\nX-A: %20\r\nx-a: 2\r\nx-: 3\r\n";
    for target in ["/ce", "/same", "/bare"] {
        assert_eq!(post_with(&scene.nginx, target, headers, "a\nb").status, 200);
    }
    let many = "ce-a: 1\r\n".repeat(257);
    assert_refusal(&post_with(&scene.nginx, "/ce", &many, "a"), 413, "too_large");
    let long = format!("ce-a: {}\r\n", "x".repeat(4000));
    let repeated = post_with(&scene.nginx, "/ce", &long, "a\n".repeat(1000));
    assert!(repeated.status == 413 && repeated.text().contains("repeat"), "{repeated:?}");
    let headers: Vec<_> = scene.finish().into_iter().map(|it| it.headers).collect();
    let ce = "ce_via=us,ce_id=é%20";
    assert_eq!(headers, [ce, ce, "x-a=%20,x-a=2,x-=3", "a=%20,a=2"]);
}

#[test]
fn respond_200_answers_with_an_empty_message_of_the_requests_type() {
    const PROTOBUF: &str = "application/x-protobuf";
    let sink = FakeBroker::old();
    let locations = "location /broker { kafka_pass t respond=200; }
                     location /buffer { kafka_pass t respond=200 ack=buffer; }
                     location /named { kafka_pass $arg_t split=json; }";
    let mut nginx = gateway(&sink.server.address(), "", locations).start();
    for target in ["/broker", "/buffer"] {
        let response = post(&nginx, target, "a");
        assert_eq!((response.status, json(&response)), (200, json!({})));
        for body in ["a", ""] {
            let response =
                post_with(&nginx, target, &format!("Content-Type: {PROTOBUF}\r\n"), body);
            let seen = (response.status, response.header("Content-Type"), response.text());
            assert_eq!(seen, (200, Some(PROTOBUF), ""));
        }
        assert_eq!(json(&post(&nginx, target, ""))["code"], "empty_body");
    }
    // The answer would repeat the name, though no record has been made that checks it.
    assert_refusal(&post(&nginx, "/named?t=a\"b", "[]"), 400, "invalid_topic");
    nginx.stop();
    assert_eq!(sink.records("t"), 4);
}

#[test]
fn a_mistake_in_these_parameters_is_named_with_its_line() {
    for (http, parameters, expected) in [
        ("", "path=/a", "needs \"split=json\""),
        ("", "split=json path=a", "JSON Pointer"),
        ("", "validate=xml", "\"json\""),
        ("", "encoding=br", "gzip, deflate, zstd or snappy"),
        ("", "encoding=$missing", "missing"),
        ("", "copy_headers=:a", "prefix:new"),
        ("", "copy_headers=a copy_headers=b", "duplicate"),
        ("", "when_down=drop", "\"wait\" or \"refuse\""),
        ("kafka_field $a;", "", "$name /pointer"),
        ("kafka_field a /a;", "", "a variable"),
        ("kafka_field $a a.b;", "", "JSON Pointer"),
        ("kafka_field $host /a;", "", "duplicate"),
    ] {
        let location = server(&format!("location / {{ kafka_pass t {parameters}; }}"));
        let http = format!("{}{http} {location}", cluster("127.0.0.1", ""));
        let message = Setup::new(http).test().expect_err(expected);
        assert!(message.contains(expected) && message.contains("http.conf:3"), "{message}");
    }
}
