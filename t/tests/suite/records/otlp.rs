//! `kafka_otlp` and the predefined `otlp`.

use ngx_kafka_testkit::{awkward_bytes, seeded};
use ngx_kafka_tests::http::{self, send_raw};
use serde_json::{Value, json};

use super::decoded::{decode, require_otlp_classes};
use super::ecs::{SERVER, first_facts, send_samples, send_sessions};
use super::{SPAN_ID, TRACE_ID, hostname, parsed, planted};
use crate::fixtures::scene::Scene;
use crate::logging::formats;

#[test]
fn the_predefined_record_has_the_conventions_names_and_types() {
    require_otlp_classes!();
    let mut scene = Scene::start(1, "", &format!("kafka_topic @TOPIC@ format=otlp; {SERVER}"));
    send_samples(&scene);
    let records = scene.finish();
    let decoded = decode(&records);

    let facts = first_facts(&scene);
    let nanos = format!("{}000000", records[0].timestamp);
    let expected = json!({
        "timeUnixNano": nanos, "observedTimeUnixNano": nanos,
        "severityNumber": 9, "severityText": "INFO", "body": "GET /a%20b",
        "traceId": TRACE_ID, "spanId": SPAN_ID, "flags": 1,
        "resource": { "service.name": "nginx", "host.name": hostname() }, "scope": "ngx_kafka",
        "attributes": {
            "client.address": "127.0.0.1", "client.port": facts["port"],
            "server.address": "site", "server.port": scene.nginx.port,
            "network.protocol.version": "1.1",
            "http.request.id": facts["id"], "http.request.method": "GET",
            "http.request.size": facts["received"], "http.request.header.referer": ["/a, b"],
            "http.response.status_code": 200, "http.response.size": facts["sent"],
            "http.response.body.size": 4,
            "url.scheme": "http", "url.path": "/a%20b", "url.query": "x=1&X-Amz-Signature=REDACTED",
            "user_agent.original": "test", "nginx.request_time": facts["time"],
        },
    });
    assert_eq!(decoded[0], expected);

    let summary = |record: &Value| {
        let attributes = &record["attributes"];
        let method =
            [&attributes["http.request.method"], &attributes["http.request.method_original"]];
        json!([
            record["severityText"],
            record["body"],
            method,
            attributes["error.type"],
            record["traceId"]
        ])
    };
    let expected = [
        json!(["ERROR", "PURGE /broken", ["_OTHER", "PURGE"], "503", null]),
        json!(["WARN", null, ["_OTHER", null], null, null]),
        json!(["INFO", "GET /local", ["GET", null], null, null]),
    ];
    assert_eq!(decoded[1..].iter().map(summary).collect::<Vec<_>>(), expected);
    assert_eq!(decoded[3]["attributes"].get("client.port"), None);
}

#[test]
fn a_session_has_a_record_too() {
    require_otlp_classes!();
    let (records, port) = send_sessions("otlp");
    let decoded = decode(&records);
    let attributes = &decoded[0]["attributes"];
    let expected = json!({
        "client.address": "127.0.0.1", "client.port": attributes["client.port"].as_u64().unwrap(),
        "server.port": port, "network.transport": "tcp",
        "nginx.connection": attributes["nginx.connection"].as_u64().unwrap(), "nginx.status": 200,
        "nginx.bytes_received": 0, "nginx.bytes_sent": 9,
        "nginx.session_time": attributes["nginx.session_time"].as_f64().unwrap(),
    });
    assert_eq!(attributes, &expected);
    assert_eq!(decoded[0]["timeUnixNano"], format!("{}000000", records[0].timestamp));
    let summary =
        |it: &Value| json!([it["severityText"], it["body"], it["attributes"]["network.transport"]]);
    let expected = json!([
        ["INFO", "TCP session", "tcp"],
        ["INFO", "UDP session", "udp"],
        ["ERROR", "TCP session", "tcp"]
    ]);
    assert_eq!(decoded.iter().map(summary).collect::<Value>(), expected);
}

#[test]
fn a_request_of_any_bytes_is_decoded() {
    require_otlp_classes!();
    let http = format!(
        "access_log access.log; kafka_topic @TOPIC@ format=otlp partition=0;
         kafka_topic @TOPIC@ format=ecs partition=1; {}",
        formats::SERVER
    );
    let mut scene = Scene::start(2, "", &http);
    formats::send_awkward_requests(&scene);
    let records = scene.finish();
    let (otlp, ecs) = records.split_at(scene.nginx.folder().text("access.log").lines().count());
    assert!(otlp.len() == ecs.len() && otlp.len() > 2400);
    for (otlp, ecs) in decode(otlp).iter().zip(parsed(ecs)) {
        let attributes = &otlp["attributes"];
        assert_eq!(attributes["user_agent.original"], ecs["user_agent"]["original"]);
        assert_eq!(
            attributes["http.request.header.referer"][0],
            ecs["http"]["request"]["referrer"]
        );
        assert_eq!(attributes["url.path"], ecs["url"]["path"]);
        assert_eq!(attributes["url.query"], ecs["url"]["query"]);
        assert_eq!(attributes["http.response.size"], ecs["http"]["response"]["bytes"]);
    }
}

#[test]
fn each_type_gives_the_value_that_it_has_in_json() {
    require_otlp_classes!();
    let types = "string,strings,number,numbers,last_number,boolean,json,base64,no_query,\
                 string max=5,json omit_empty,number scale=0.5";
    let mut fields = Vec::new();
    for (index, field_type) in types.split(',').enumerate() {
        fields.push(format!("whole{index} $kafka_body {field_type};"));
        fields.push(format!("joined{index} $http_absent$kafka_body {field_type};"));
        fields.push(format!("constant{index} '1, 2' {field_type};"));
    }
    // After so long a key, a length takes more than a byte.
    fields.extend((108..130).map(|len| format!("{} $server_port$http_absent;", "s".repeat(len))));
    fields.extend((108..130).map(|len| format!("{} $request_length number;", "n".repeat(len))));
    let each = |part: &str| fields.iter().map(|it| format!("{part} {it}")).collect::<String>();
    let http = format!(
        "kafka_json j {{ {} }} kafka_otlp o {{ {} {} body $kafka_body json; }}
         server {{ listen 127.0.0.1:@PORT@;
             location /j {{ kafka_pass @TOPIC@ format=j partition=0 ack=buffer; }}
             location /o {{ kafka_pass @TOPIC@ format=o partition=1 ack=buffer; }} }}",
        each(""),
        each("attribute"),
        each("resource"),
    );
    let mut scene = Scene::start(2, "", &http);
    let mut rng = seeded();
    let samples =
        ["", "0", "-5", "0.25", "1e3", "9223372036854775807", "502, - : 200", "null", " {} "];
    let mut bodies: Vec<Vec<u8>> = samples.map(Into::into).into();
    bodies.push(
        br#" { "a" : [ 1 , -2.5 , null , true , [ ] , { "\u00e9\ud83d\ude00" : "\n\u0000" } ] } "#
            .into(),
    );
    bodies.extend((100..130).chain([16_384]).map(|len| vec![b'x'; len]));
    bodies.extend((0..200).map(|_| [b"x", &awkward_bytes(&mut rng, 300)[..]].concat()));
    // The parser gives each name once, which the decoder insists on.
    let unique = |text: String| serde_json::from_str::<Value>(&text).unwrap().to_string().into();
    bodies.extend((0..50).map(|_| unique(planted::json(&mut rng))));
    for body in &bodies {
        for line in ["POST /j", "POST /o"] {
            assert_eq!(http::request(scene.nginx.port, line, "", body).status, 202);
        }
    }
    let deep = "{\"a\":".repeat(64) + "1" + &"}".repeat(64);
    send_raw(scene.nginx.port, &http::encode("POST /o", "", deep.as_bytes()));

    let records = scene.finish();
    let (json, otlp) = records.split_at(bodies.len());
    let otlp = decode(otlp);
    for (mut json, otlp) in parsed(json).into_iter().zip(&otlp) {
        assert_eq!(otlp["body"], json["whole6"]);
        json.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_eq!(otlp["attributes"], json);
        assert_eq!(otlp["resource"], json);
    }
    let inner = (0..24).fold(&otlp[bodies.len()]["body"], |value, _| &value["a"]);
    assert_eq!(inner, &deep[5 * 24..deep.len() - 24]);
}
