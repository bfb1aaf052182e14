//! `extends=`, the types and options for upstream lists, and optional headers.

use std::collections::BTreeSet;

use ngx_kafka_tests::http;
use ngx_kafka_tests::{Setup, free_port, require_kafka};
use serde_json::json;

use super::{SPAN_ID, TRACE_ID, TRACEPARENT, parsed};
use crate::fixtures::scene::{Scene, texts};

#[test]
fn a_format_extends_one_that_is_predefined_or_defined_later() {
    require_kafka!();
    let http = "kafka_json last extends=first without=b.x,gone { a 2 number; b.z 3; new $uri; }
        kafka_json first { a 1; b.x 1; b.y 1; gone.c 1; gone.d 1; gone_not 1; }
        kafka_json json extends=json without=time,host { status $status; }
        kafka_json same extends=json {}
        kafka_topic @TOPIC@ format=last; kafka_topic @TOPIC@; kafka_topic @TOPIC@ format=same;";
    let mut scene = Scene::serving(1, "", http);
    scene.nginx.get("/page");
    let records = scene.finish();
    let [last, json, same] = texts(&records)[..] else { panic!("{records:?}") };
    assert_eq!(last, r#"{"a":2,"b":{"y":"1","z":"3"},"gone_not":"1","new":"/page"}"#);
    assert!(json.starts_with(r#"{"remote_addr":"127.0.0.1","method":"GET""#), "{json}");
    assert!(json.contains(r#""upstream_addr":null,"status":"204","bytes_sent":"#), "{json}");
    assert_eq!(json, same);
}

#[test]
fn a_retry_gives_lists_and_their_last_numbers() {
    require_kafka!();
    let [dead, live] = [(); 2].map(|()| free_port());
    let http = format!(
        "kafka_json tried {{
             upstream.addresses $upstream_addr strings omit_empty;
             upstream.status    $upstream_status last_number omit_empty;
             upstream.seconds   $upstream_response_time numbers omit_empty;
             upstream.micros    $upstream_response_time numbers scale=1000000 omit_empty;
             is_complete $request_completion boolean; is_tls $https boolean;
         }}
         upstream pair {{ server 127.0.0.1:{dead}; server 127.0.0.1:{live} backup; }}
         server {{ listen 127.0.0.1:{live}; return 200 ok; }}
         server {{ listen 127.0.0.1:@PORT@; kafka_topic @TOPIC@ format=tried;
             location / {{ proxy_pass http://pair; }} location /own {{ return 204; }} }}"
    );
    let mut scene = Scene::start(1, "", &http);
    scene.nginx.get("/");
    scene.nginx.get("/own");
    let records = parsed(&scene.finish());
    let seconds = &records[0]["upstream"]["seconds"];
    let micros = [0, 1].map(|at| (seconds[at].as_f64().unwrap() * 1e6).round() as u64);
    let addresses = [dead, live].map(|port| format!("127.0.0.1:{port}"));
    let upstream =
        json!({ "addresses": addresses, "status": 200, "seconds": seconds, "micros": micros });
    assert_eq!(records[0]["upstream"], upstream);
    assert_eq!(records[1].get("upstream"), None);
    assert_eq!(json!([records[0]["is_complete"], records[0]["is_tls"]]), json!([true, false]));
}

#[test]
fn an_optional_header_is_left_out_when_it_is_empty() {
    require_kafka!();
    let headers = "optional_header=trace:$kafka_trace_id header=always:$arg_a \
                   optional_header=span:$span optional_header=line:$line";
    let http = format!(
        "map '' $span {{ default $kafka_span_id; }} map $kafka_body $line {{ yes 1; }}
         server {{ listen 127.0.0.1:@PORT@;
             location /log {{ kafka_topic @TOPIC@ {headers}; return 204; }}
             location /pass {{ kafka_pass @TOPIC@ split=lines {headers}; }} }}"
    );
    let mut scene = Scene::start(1, "", &http);
    let port = scene.nginx.port;
    http::request(port, "GET /log?a=1", &format!("traceparent: {TRACEPARENT}\r\n"), b"");
    http::request(port, "GET /log", "traceparent: 00-invalid\r\n", b"");
    assert_eq!(http::request(port, "POST /pass?a=2", "", b"no\nyes\nno").status, 200);
    let headers: Vec<_> = scene.finish().into_iter().map(|record| record.headers).collect();
    let all = format!("trace={TRACE_ID},always=1,span={SPAN_ID}");
    assert_eq!(headers, [&all, "always=", "always=2", "always=2,line=1", "always=2"]);
}

#[test]
fn a_request_has_one_id_whoever_asks_first_and_no_other_has_it() {
    require_kafka!();
    let http = "kafka_format id_first $request_id; kafka_format mapped $mapped;
        map '' $mapped { default $request_id; } log_format id $request_id; access_log off;
        server { listen 127.0.0.1:@PORT@ reuseport;
            kafka_topic @TOPIC@ format=id_first partition=0;
            kafka_topic @TOPIC@ format=mapped partition=1;
            location / { return 204; } location /early { access_log access.log id; return 204; } }";
    let mut scene = Scene::start_with(2, "", http, |http| Setup::new(http).workers(2));
    for round in 0..300 {
        scene.nginx.get(if round % 10 == 0 { "/early" } else { "/" });
    }
    let records = scene.finish();
    let [ours, mapped] =
        [&records[..300], &records[300..]].map(|it| BTreeSet::from_iter(texts(it)));
    assert!(ours.len() == 300 && ours == mapped);
    let log = scene.nginx.folder().text("access.log");
    assert_eq!(log.lines().filter(|id| ours.contains(id)).count(), 30);
    assert!(ours.iter().all(|id| id.len() == 32));
    // Chance leaves out a digit at some place once in 500,000 runs, and two far more rarely.
    for place in 0..32 {
        let digits = BTreeSet::from_iter(ours.iter().map(|id| id.as_bytes()[place]));
        assert!(digits.len() >= 15 && digits.iter().all(|it| b"0123456789abcdef".contains(it)));
    }
}
