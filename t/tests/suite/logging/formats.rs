//! The bytes of a record.

use std::io::Write;

use base64::Engine;
use ngx_kafka_testkit::{Rng, awkward_bytes, pick, seeded};
use ngx_kafka_tests::http::{self, Client, send_raw};
use ngx_kafka_tests::{free_port, require_kafka, wait_until};
use serde_json::{Value, json};

use crate::fixtures::scene::{Scene, texts};

/// Reads the counters early, so that nginx's own variables hold stale values.
pub const SERVER: &str = "
    server {
        listen 127.0.0.1:@PORT@;
        set $early '$bytes_sent $body_bytes_sent $status $request_length $request_time $msec $uri';
        location / { return 200 'some body'; }
        location /moved { rewrite ^ /elsewhere; }
        location /gone { return 444; }
        location /slow { limit_rate 1; limit_rate_after 1; return 200 'more than the client waits for'; }
    }";

pub fn generated_request(rng: &mut Rng) -> Vec<u8> {
    let mut field = |forbidden: &[u8]| {
        let mut bytes = awkward_bytes(rng, 70);
        bytes.retain(|byte| !forbidden.contains(byte));
        bytes
    };
    let controls: Vec<u8> = (0..=b' ').chain([0x7f]).collect();
    let query = field(&controls);
    let agent = field(b"\0\r\n");
    let referer = field(b"\0\r\n");
    let encoded: String = field(b"\0").iter().map(|byte| format!("%{byte:02x}")).collect();
    let start = pick(rng, &["GET /", "GET /moved", "HEAD /", "GET /gone"]);
    let head = [
        start.as_bytes(),
        encoded.as_bytes(),
        b"?",
        &query,
        b" HTTP/1.1\r\nHost: a\r\nUser-Agent: ",
        &agent,
    ];
    let mut request = head.concat();
    if rng.bool() {
        request
            .extend([b"\r\nAuthorization: Basic dXMiZXI6cHc=\r\nReferer: ", &referer[..]].concat());
    }
    request.extend(b"\r\n\r\n");
    match rng.u8(..12) {
        0 => request = awkward_bytes(rng, 100),
        1 => request = b"GET /old\r\n".into(),
        2 => request.truncate(rng.usize(1..request.len())),
        3 => request = request.repeat(2),
        _ => {}
    }
    request
}

/// Sends generated requests; each byte value in a URI, a header and a method; and a client that
/// leaves.
pub fn send_awkward_requests(scene: &Scene) {
    let port = scene.nginx.port;
    let mut rng = seeded();
    (0..1500).for_each(|_| drop(send_raw(port, &generated_request(&mut rng))));
    for byte in 0..=255 {
        let around =
            |before: &str, after: &str| [before.as_bytes(), &[byte], after.as_bytes()].concat();
        send_raw(port, &around("GET /a", "b HTTP/1.0\r\n\r\n"));
        send_raw(port, format!("GET /a%{byte:02x}b HTTP/1.0\r\n\r\n").as_bytes());
        send_raw(port, &around("GET / HTTP/1.0\r\nUser-Agent: a", "b\r\n\r\n"));
        send_raw(port, &around("G", "T / HTTP/1.0\r\n\r\n"));
    }
    http::connect(port).write_all(b"GET /slow HTTP/1.0\r\n\r\n").unwrap();
    wait_until("the client that left", || {
        scene.nginx.folder().text("access.log").contains("/slow")
    });
}

#[test]
fn lines_equal_access_logs_byte_for_byte() {
    require_kafka!();
    let line = "'$remote_addr $remote_user [$time_local] $time_iso8601 $msec \"$request\" ${status}x '
        '$bytes_sent $body_bytes_sent $request_length $request_time $pipe $uri $args' '|$http_user_agent|'
        '$http_referer|$http_absent|$sent_http_content_type|$upstream_status|$connection_requests é\\t'";
    let mut http = String::from(
        "access_log access.log combined; kafka_topic @TOPIC@ format=combined partition=3;",
    );
    for (partition, escape) in ["default", "json", "none"].iter().enumerate() {
        http += &format!(
            "log_format {escape} escape={escape} {line}; access_log {escape}.log {escape};
             kafka_format {escape} escape={escape} {line};
             kafka_topic @TOPIC@ format={escape} partition={partition};"
        );
    }
    let mut scene = Scene::start(4, "", &(http + SERVER));
    send_awkward_requests(&scene);

    let records = scene.finish();
    for (partition, file) in
        ["default.log", "json.log", "none.log", "access.log"].iter().enumerate()
    {
        let log = scene.nginx.folder().read(file);
        let mut rest = &log[..];
        let mut count = 0;
        for record in records.iter().filter(|record| record.partition == partition as u32) {
            let line = rest.split_off(..rest.len().min(record.value.len() + 1)).unwrap();
            assert_eq!(
                format!("{}\\n", record.value.escape_ascii()),
                line.escape_ascii().to_string()
            );
            count += 1;
        }
        assert!(rest.is_empty() && count > 2400, "{file}: {count} records");
    }
}

#[test]
fn every_request_gives_valid_json() {
    require_kafka!();
    let types = ["string", "number", "numbers", "json", "base64", "no_query"];
    let fields = types.map(|kind| {
        format!("{kind}.agent $http_user_agent {kind}; {kind}.line $request {kind}; {kind}.cut $uri$args {kind} max=9;")
    });
    let http = format!(
        "kafka_json all {{ {} }}
         access_log access.log; log_format raw escape=none '$request'; access_log raw.log raw;
         kafka_topic @TOPIC@ format=all partition=0; kafka_topic @TOPIC@ partition=1; {SERVER}",
        fields.concat()
    );
    let mut scene = Scene::start(2, "", &http);
    send_awkward_requests(&scene);

    let records = scene.finish();
    let requests = scene.nginx.folder().text("access.log").lines().count();
    assert_eq!(records.len(), 2 * requests);
    let parsed: Vec<Value> =
        records.iter().map(|it| serde_json::from_str(it.text()).unwrap()).collect();
    let mut lines = Vec::<u8>::new();
    for record in &parsed[..requests] {
        let text = |kind: &str| record[kind]["line"].as_str().unwrap_or_default();
        let line = base64::engine::general_purpose::STANDARD.decode(text("base64")).unwrap();
        assert_eq!(text("string"), String::from_utf8_lossy(&line));
        lines.extend(line.iter().chain(b"\n"));
    }
    assert!(lines == scene.nginx.folder().read("raw.log"), "base64 lost bytes");
    assert!(parsed[requests..].iter().all(|record| record["status"].is_u64()));
}

#[test]
fn each_json_type_gives_its_value() {
    require_kafka!();
    let http = r#"
        kafka_json typed {
            text "$request_method $uri"; absent $http_absent; a.number $arg_n number; a.bad $uri number;
            dotted\.name 007 number; list $http_list numbers; body $http_body json; broken $http_broken json;
            binary $uri base64; a.path $request_uri no_query; short $http_name max=4;
        }
        kafka_topic @TOPIC@ format=typed;"#;
    let mut scene = Scene::serving(1, "", http);
    let request = "GET /p?n=000&token=x HTTP/1.1\r\nHost: a\r\nList: 0.004, 0.010 : -\r\n\
                   Body: {\"a\": [1]}\r\nBroken: {\"a\"\r\nName: Zoë€\r\n\r\n";
    Client::new(scene.nginx.port).send(request.as_bytes());
    let expected =
        r#"{"text":"GET /p","absent":null,"a":{"number":0,"bad":null,"path":"/p"},"dotted.name":7,"#
            .to_owned()
            + r#""list":[0.004,0.010,null],"body":{"a": [1]},"broken":"{\"a\"","binary":"L3A=","short":"Zoë"}"#;
    assert_eq!(texts(&scene.finish()), [expected]);
}

#[test]
fn a_json_body_of_several_lines_gives_a_record_of_one() {
    require_kafka!();
    let http = "kafka_json wrapped { body $kafka_body json; }
        server { listen 127.0.0.1:@PORT@; location / { kafka_pass @TOPIC@ format=wrapped; } }";
    let mut scene = Scene::start(1, "", http);
    let body = b"{\r\n  \"a\": 1\r\n}\n";
    assert_eq!(ngx_kafka_tests::http::request(scene.nginx.port, "POST /", "", body).status, 200);
    assert_eq!(texts(&scene.finish()), [r#"{"body":{  "a": 1}}"#]);
}

#[test]
fn the_predefined_json_is_the_default() {
    require_kafka!();
    let dead = free_port();
    let live = free_port();
    let http = format!(
        "kafka_topic @TOPIC@ header=time:$kafka_time header=map:$mapped;
         map '' $mapped {{ default $kafka_time; }}
         log_format sizes '$bytes_sent $request_length'; access_log access.log sizes;
         upstream pair {{ server 127.0.0.1:{dead}; server 127.0.0.1:{live} backup; }}
         server {{ listen 127.0.0.1:{live}; kafka_topic off; access_log off; return 200 ok; }}
         server {{ listen 127.0.0.1:@PORT@; location / {{ proxy_pass http://pair; }} }}"
    );
    let mut scene = Scene::start(1, "", &http);
    Client::new(scene.nginx.port)
        .send(b"GET /a?b HTTP/1.1\r\nHost: site\r\nUser-Agent: test\r\n\r\n");

    let record = scene.finish().remove(0);
    let parsed: Value = serde_json::from_str(record.text()).unwrap();
    let sizes: Vec<u64> =
        scene.nginx.folder().text("access.log").split_whitespace().flat_map(str::parse).collect();
    let seconds = format!("@{}.{:03}", record.timestamp / 1000, record.timestamp % 1000);
    let date =
        std::process::Command::new("date").args(["-ud", &seconds, "+%FT%T.%3NZ"]).output().unwrap();
    let time = str::from_utf8(&date.stdout).unwrap().trim();
    let expected = json!({
        "time": time, "remote_addr": "127.0.0.1", "host": "site", "method": "GET", "uri": "/a?b",
        "protocol": "HTTP/1.1", "referer": null, "user_agent": "test",
        "upstream_addr": format!("127.0.0.1:{dead}, 127.0.0.1:{live}"),
        "status": 200, "bytes_sent": sizes[0], "request_length": sizes[1],
        "request_time": parsed["request_time"].as_f64().unwrap(), "upstream_status": [502, 200],
        "upstream_response_time": ([0, 1].map(|at| parsed["upstream_response_time"][at].as_f64().unwrap())),
    });
    assert_eq!(parsed.to_string(), expected.to_string());
    assert_eq!(record.headers, format!("time={time},map={time}"));
}

#[test]
fn a_users_format_replaces_a_predefined_one() {
    require_kafka!();
    let http = "kafka_topic @TOPIC@; kafka_topic @TOPIC@ format=combined;
                kafka_format json mine; kafka_json combined { also mine; }";
    let mut scene = Scene::serving(1, "", http);
    scene.nginx.get("/");
    assert_eq!(texts(&scene.finish()), ["mine", r#"{"also":"mine"}"#]);
}
