//! The parameters of `kafka_pass`, and its table of answers.

use std::io::Write;
use std::time::Instant;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{connect, encode, request};
use ngx_kafka_tests::kafka;
use ngx_kafka_tests::process::{SIGCONT, SIGSTOP};
use ngx_kafka_tests::{Setup, free_port, require_kafka, unique, wait_until};
use serde_json::json;

use crate::fixtures::pass::*;
use crate::fixtures::scene::{Door, texts};

#[test]
fn a_mistake_in_the_configuration_is_named_with_its_line() {
    for (settings, directives, expected) in [
        ("", "kafka_pass", "kafka_pass"),
        ("", "kafka_pass a/b", "\"a/b\""),
        ("", "kafka_pass t ack=all", "\"broker\" or \"buffer\""),
        ("", "kafka_pass t ack=broker ack=buffer", "duplicate"),
        ("", "kafka_pass t split=words", "\"lines\" or \"json\""),
        ("", "kafka_pass t respond=201", "\"json\", \"204\", \"gif\" or \"200\""),
        ("", "kafka_pass t timeout=soon", "\"soon\""),
        ("", "kafka_pass t timeout=0", "\"0\""),
        ("", "kafka_pass t ack=buffer timeout=1s", "\"ack=broker\""),
        ("", "kafka_pass t if=$arg_a", "respond=json|204|gif"),
        ("", "kafka_pass t format=missing", "\"missing\""),
        ("", "kafka_pass t cluster=missing", "\"missing\""),
        ("", "kafka_pass t key=$missing", "missing"),
        ("", "kafka_pass t; kafka_pass u", "one \"kafka_pass\""),
        ("", "} kafka_pass t; location /b { return 204", "not allowed here"),
        ("acks 0;", "kafka_pass t", "\"acks 0\""),
    ] {
        let location = server(&format!("location / {{ {directives}; }}"));
        let http = format!("kafka_cluster {{ brokers 127.0.0.1; {settings} }}\n{location}");
        let message = Setup::new(http).test().expect_err(directives);
        assert!(message.contains(expected) && message.contains("http.conf:2"), "{message}");
    }
    let location = "location / { kafka_pass t ack=BUFFER split=Lines respond=GIF; }";
    gateway("127.0.0.1", "acks 0;", location).test().unwrap();
}

#[test]
fn a_success_says_where_the_records_are() {
    require_kafka!();
    let mut scene = scene(
        3,
        "linger 1h;",
        "log_format last '$status $kafka_partition $kafka_offset $kafka_error'; access_log last.log last;",
        "location /one { kafka_pass @TOPIC@ partition=$arg_p key=$arg_k header=via:$uri header=a:b:c; }
         location /lines { kafka_pass @TOPIC@ partition=2 split=lines cluster=default; }
         location /buffer { kafka_pass @TOPIC@ partition=0 split=lines ack=buffer; }
         location /quiet { kafka_pass @TOPIC@ partition=2 respond=204; }
         location /if { if ($arg_on) { kafka_pass @TOPIC@ partition=2; } }",
    );
    let nginx = &scene.nginx;
    let topic = &scene.topic;
    let bytes: Vec<u8> = (0..=255).collect();
    // An answer at all shows that nothing lingers.
    let one = post(nginx, "/one?p=1&k=key", &bytes);
    let expected = json!({"topic": topic, "records": [{"partition": 1, "offset": 0}]});
    assert_eq!((one.status, json(&one)), (200, expected));
    assert_eq!(request(nginx.port, "PUT /one?p=1", "", b"put\n").status, 200);
    let places = json!([{"partition": 2, "offset": 0}, {"partition": 2, "offset": 1}]);
    assert_eq!(json(&post(nginx, "/lines", "a\nb\n"))["records"], places);
    assert_eq!(post(nginx, "/quiet", "c").status, 204);
    assert_eq!(post(nginx, "/if?on=1", "d").status, 200);
    assert_refusal(&post(nginx, "/quiet", ""), 400, "empty_body");
    let queued = post(nginx, "/buffer", "x\ny");
    assert_eq!((queued.status, json(&queued)), (202, json!({"topic": topic, "queued": 2})));

    let mut records = scene.finish();
    let first = records.remove(2);
    assert_eq!((first.value, first.key), (bytes, Some(b"key".into())));
    assert_eq!((&*first.headers, &records[2].key), ("via=/one,a=b:c", &None));
    assert_eq!(texts(&records), ["x", "y", "put\n", "a", "b", "c", "d"]);
    assert_eq!(
        scene.nginx.folder().text("last.log"),
        "200 1 0 -\n200 1 1 -\n200 2 1 -\n204 2 2 -\n200 2 3 -\n400 - - empty_body\n202 - - -\n"
    );
}

#[test]
fn the_format_the_key_and_headers_are_evaluated_for_each_line() {
    require_kafka!();
    let mut scene = scene(
        1,
        "",
        r#"kafka_json wrapped { method $request_method; event $kafka_body json; }
           map $kafka_body $user { '~"user":"(\w+)"' $1; } map $user $known { '' no; default yes; }"#,
        "location / { kafka_pass @TOPIC@ split=lines format=wrapped key=$user header=known:$known; }",
    );
    assert_eq!(post(&scene.nginx, "/", "{\"user\":\"a\"}\nplain\n{\"user\":\"b\"}").status, 200);
    assert_eq!(scene.nginx.get("/"), 200);
    let refused = request(scene.nginx.port, "DELETE /", "", b"");
    assert_eq!(refused.header("Allow"), Some("GET, POST, PUT"));
    let records = scene.finish();
    let seen: Vec<_> =
        records.iter().map(|it| (it.text(), it.key.as_deref(), &*it.headers)).collect();
    let expected = [
        (r#"{"method":"POST","event":{"user":"a"}}"#, Some(&b"a"[..]), "known=yes"),
        (r#"{"method":"POST","event":"plain"}"#, None, "known=no"),
        (r#"{"method":"POST","event":{"user":"b"}}"#, Some(b"b"), "known=yes"),
        (r#"{"method":"GET","event":""}"#, None, "known=no"),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn a_refused_request_writes_nothing() {
    require_kafka!();
    let mut scene = scene(
        1,
        "max_request_size 10k; buffer 64k;",
        "",
        "location /one { kafka_pass @TOPIC@ partition=$arg_p timeout=1m; }
         location /lines { kafka_pass @TOPIC@ split=lines; }
         location /buffer { kafka_pass @TOPIC@ split=lines ack=buffer; }
         location /small { client_max_body_size 10; kafka_pass @TOPIC@; }",
    );
    let nginx = &scene.nginx;
    for method in ["GET", "DELETE", "PATCH", "OPTIONS"] {
        let response = request(nginx.port, &format!("{method} /one"), "", b"body");
        assert_refusal(&response, 405, "method_not_allowed");
        assert_eq!(response.header("Allow"), Some("POST, PUT"));
    }
    for coding in ["br", "compress", "gzip, gzip", "gzip\r\nContent-Encoding: zstd"] {
        let response = post_with(nginx, "/one", &format!("Content-Encoding: {coding}\r\n"), "a");
        assert_refusal(&response, 415, "unsupported_encoding");
    }
    assert_refusal(&post(nginx, "/one", ""), 400, "empty_body");
    assert_refusal(&post(nginx, "/one?p=x", "a"), 400, "invalid_topic");
    assert_refusal(&post(nginx, "/one?p=7", "a"), 404, "unknown_topic");
    assert_refusal(&post(nginx, "/one", "a".repeat(11_000)), 413, "too_large");
    for target in ["/lines", "/buffer"] {
        assert_refusal(&post(nginx, target, "\n \r\n"), 400, "empty_body");
        let one_long_line = format!("a\nb\n{}\nc", "x".repeat(11_000));
        for body in [one_long_line, "a\n".repeat(20_000), "a".repeat(70_000)] {
            assert_refusal(&post(nginx, target, body), 413, "too_large");
        }
    }
    let own = post(nginx, "/small", "more than ten bytes");
    assert_eq!((own.status, own.header("Content-Type")), (413, Some("text/html")));
    assert_eq!(post(nginx, "/lines", "good").status, 200);
    nginx.wait_for_counts(&[("delivered", 1), ("buffered", 0), ("dropped", 0)]);
    assert_eq!(texts(&scene.finish()), ["good"]);
}

#[test]
fn what_kafka_refuses_is_502_or_413_and_a_part_is_504() {
    require_kafka!();
    let kafka = kafka::shared();
    let compacted = unique("compacted");
    let small = unique("small");
    kafka.create_topic(&compacted, 1, &[("cleanup.policy", "compact")]);
    kafka.create_topic(&small, 1, &[("max.message.bytes", "1000")]);
    let location = "location / { kafka_pass $arg_topic split=lines timeout=1m; }";
    let nginx = gateway(&kafka.brokers(), "", location).log_level("info").start();
    // A compacted topic takes no record without a key.
    assert_refusal(&post(&nginx, &format!("/?topic={compacted}"), "a\nb"), 502, "rejected");
    let target = format!("/?topic={small}");
    let long = "x".repeat(2000);
    assert_refusal(&post(&nginx, &target, &long), 413, "too_large");
    let part = post(&nginx, &target, format!("a\n{long}"));
    assert_refusal(&part, 504, "too_large");
    let outcomes =
        json!([{"partition": 0, "offset": 0}, {"error": "too_large", "maybe_written": false}]);
    assert_eq!(json(&part)["records"], outcomes);
    assert_eq!((kafka.read(&compacted).len(), texts(&kafka.read(&small))), (0, vec!["a"]));

    // The answer leaves out the broker's words, so the log has them, whichever line failed.
    let causes = || nginx.log().matches("kafka_pass: topic").count();
    assert_eq!(causes(), 3);
    assert_refusal(&post(&nginx, &target, format!("{long}\nb")), 504, "too_large");
    assert_eq!(causes(), 4);
}

#[test]
fn a_request_that_was_sent_and_not_answered_is_504() {
    let sink = FakeBroker::old();
    let location = "location / { kafka_pass mute-t timeout=200ms; }";
    let nginx = gateway(&sink.server.address(), "", location).start();
    // On a busy machine, the first may time out before there is a connection.
    let response = ngx_kafka_tests::wait_for("a record to be sent", || {
        Some(post(&nginx, "/", "a")).filter(|it| it.status != 503)
    });
    assert_refusal(&response, 504, "timeout");
    assert_eq!(json(&response)["records"], json!([{"error": "timeout", "maybe_written": true}]));
}

#[test]
fn in_an_outage_503_is_never_written_and_202_always() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = "location /broker { kafka_pass T split=lines timeout=50ms; }
                     location /buffer { kafka_pass T ack=buffer; }"
        .replace('T', &door.topic);
    let nginx = gateway(&door.address, "buffer 64k;", &locations).start();
    assert_refusal(&post(&nginx, "/broker", "a\nb"), 503, "timeout");
    let body = |number| format!("{number} {}", ".".repeat(1000));
    let taken = (0..100).take_while(|&it| post(&nginx, "/buffer", body(it)).status == 202).count();
    for target in ["/buffer", "/broker"] {
        assert_refusal(&post(&nginx, target, body(999)), 503, "buffer_full");
    }
    assert!(taken > 20);
    assert_eq!(texts(&door.drain(&nginx)), (0..taken).map(body).collect::<Vec<_>>());
}

#[test]
fn a_body_without_room_is_503_only_if_an_empty_buffer_would_take_it() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = format!("location / {{ kafka_pass {} ack=buffer split=lines; }}", door.topic);
    let nginx = gateway(&door.address, "buffer 64k;", &locations).log_level("error").start();
    let lines = |count: usize, len: usize| format!("{}\n", "x".repeat(len)).repeat(count);
    let fits = lines(30, 1000);
    let mut refused = 0;
    let mut assert_refused = |body: &str, status, reason| {
        let name = format!("refused.{reason}");
        let count = body.lines().count();
        let before = nginx.status("default").get(&name);
        assert_refusal(&post(&nginx, "/", body), status, reason);
        refused += count;
        nginx.wait_for_counts(&[(&name, before + count), ("refused", refused)]);
    };
    // Each is smaller than the buffer, and its records are not.
    let never = [lines(62, 1000), lines(5000, 1)];
    never.iter().for_each(|body| assert_refused(body, 413, "too_large"));
    assert_eq!(post(&nginx, "/", lines(50, 1000)).status, 202);
    never.iter().for_each(|body| assert_refused(body, 413, "too_large"));
    assert_refused(&fits, 503, "buffer_full");
    // Not even its first line has room.
    assert_refused(&lines(1, 15_000), 503, "buffer_full");

    assert_eq!(door.drain(&nginx).len(), 50);
    for body in [fits, lines(1, 15_000)] {
        assert_eq!(post(&nginx, "/", body).status, 202);
        door.drain(&nginx);
    }
    never.iter().for_each(|body| assert_refused(body, 413, "too_large"));
    assert_eq!(door.drain(&nginx).len(), 81);
}

#[test]
fn a_worker_whose_cluster_could_not_start_answers_503_shutdown() {
    const NO_SEED: &str = "#include <errno.h>
        long getrandom(void *out, unsigned long len, unsigned flags) {
            errno = EIO;
            return len == 16 && flags == 0 ? -1 : (long) len;
        }";
    let sink = FakeBroker::old();
    let folder = ngx_kafka_tests::Folder::new("seed");
    let locations = "location /broker { kafka_pass t; kafka_topic t; }
                     location /buffer { kafka_pass t ack=buffer; }";
    let setup = gateway(&sink.server.address(), "", locations);
    let mut nginx = setup.under(&folder.preload(NO_SEED)).start();
    for target in ["/broker", "/buffer"] {
        assert_refusal(&post(&nginx, target, "a"), 503, "shutdown");
    }
    nginx.wait_for_counts(&[("refused.shutdown", 2), ("dropped.shutdown", 1)]);
    nginx.stop();
    assert_eq!(sink.records("t"), 0);
    // Any other alert still fails the test.
    let alert = nginx.wait_for_log("this worker will drop all records");
    nginx.folder().write("error.log", nginx.log().replace(&alert, ""));
}

#[test]
fn a_request_waits_ten_seconds_by_default() {
    let nginx =
        gateway(&format!("127.0.0.1:{}", free_port()), "", "location / { kafka_pass t; }").start();
    let start = Instant::now();
    assert_refusal(&post(&nginx, "/", "a"), 503, "timeout");
    assert!(start.elapsed().as_secs() >= 9);
}

#[test]
fn requests_that_come_together_share_a_batch() {
    let broker = FakeBroker::start();
    let location = "location / { kafka_pass t partition=0 timeout=1m; }";
    let mut nginx = gateway(&broker.server.address(), "", location).workers(0).start();
    let streams = [(); 50].map(|()| connect(nginx.port));
    let request = encode("POST /", "", &[b'a'; 500]);
    for mut stream in &streams {
        stream.write_all(&request).unwrap();
        assert_eq!(answer(stream).status, 200);
    }
    assert!(broker.received().largest_request < 1000);
    nginx.signal(SIGSTOP);
    streams.iter().for_each(|mut stream| stream.write_all(&request).unwrap());
    nginx.signal(SIGCONT);
    streams.iter().for_each(|stream| assert_eq!(answer(stream).status, 200));
    assert!(broker.received().largest_request > 24 * 500);
}

#[test]
fn only_what_nobody_waits_for_is_adopted() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = "location /broker { kafka_pass T timeout=1h; }
                     location /buffer { kafka_pass T ack=buffer; }"
        .replace('T', &door.topic);
    let mut nginx = gateway(&door.address, "", &locations).start();
    let _waiting = begin(&nginx, "/broker", "awaited");
    assert_eq!(post(&nginx, "/buffer", "queued").status, 202);
    nginx.wait_for_counts(&[("buffered", 2)]);
    nginx.kill_worker(nginx.workers()[0]);
    assert_eq!(texts(&door.drain(&nginx)), ["queued"]);
    nginx.wait_for_counts(&[("delivered", 1), ("refused.shutdown", 1), ("dropped", 0)]);
}

#[test]
fn only_what_nobody_waits_for_is_spooled() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = "location /broker { kafka_pass T timeout=1h; }
                     location /buffer { kafka_pass T ack=buffer split=lines; }"
        .replace('T', &door.topic);
    let mut nginx = gateway(&door.address, "spool spool after=10ms;", &locations).start();
    let _waiting = begin(&nginx, "/broker", "awaited");
    nginx.wait_for_counts(&[("buffered", 1)]);
    assert_eq!(post(&nginx, "/buffer", "a\nb").status, 202);
    nginx.wait_for_counts(&[("spooled", 2), ("buffered", 1)]);
    nginx.signal(ngx_kafka_tests::process::SIGTERM);
    nginx.wait();
    nginx.start_again();
    door.open();
    door.kafka.wait_for_records(&door.topic, 2);
    assert_eq!(texts(&door.drain(&nginx)), ["a", "b"]);
}

#[test]
fn a_name_from_the_request_stays_text_and_creates_nothing() {
    require_kafka!();
    let kafka = kafka::shared();
    let missing = unique("missing");
    let topic = kafka.new_topic(1);
    let locations = "location ~ ^/to/([^/]*)$ { kafka_pass $1 key=$http_key timeout=1m; }
                     location ~ ^/soon/(.*) { kafka_pass $1 timeout=100ms; }";
    let setup = gateway(&kafka.brokers(), "topic_timeout 500ms;", locations);
    let nginx = setup.log_level("info").start();
    let long = "n".repeat(250);
    for name in ["", "__consumer_offsets", "a%22b", "a%0Aforged", "%ff%1b", "%25s%25n", &long] {
        assert_refusal(&post(&nginx, &format!("/to/{name}"), "a"), 400, "invalid_topic");
    }
    assert_refusal(&post(&nginx, &format!("/to/{missing}"), "a"), 404, "unknown_topic");
    wait_until("a 404 at the timeout", || {
        post(&nginx, &format!("/soon/{missing}-too"), "a").status == 404
    });
    assert!(kafka.partitions(&missing).is_empty());
    let keyed = post_with(&nginx, &format!("/to/{topic}"), "Key: \"}%s\\\r\n", "a");
    assert_eq!(json(&keyed)["topic"], *topic);
    assert_eq!(kafka.read(&topic)[0].key.as_deref(), Some(&b"\"}%s\\"[..]));
    let log = nginx.log();
    assert!(!log.contains("\nforged") && !log.contains('\x1b'), "{log}");
}
