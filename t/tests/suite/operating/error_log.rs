//! `kafka_error_log`

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{Client, Load, request, send_numbered, send_raw};
use ngx_kafka_tests::kafka::{self, Admin};
use ngx_kafka_tests::process;
use ngx_kafka_tests::{Folder, Nginx, Setup, free_port, lua, require_kafka, wait_for, wait_until};
use serde_json::Value;

use crate::fixtures::scene::*;

/// `/missing/...` makes an error, and anything else is answered with 204.
const SERVER: &str = "server {
    listen 127.0.0.1:@PORT@; server_name web;
    location / { return 204; }
    location /missing/ { root @FOLDER@; }
}";
/// A filler comes again only after more bytes than lz4 looks back, so lines keep their size on disk.
const FLOOD: &str = "location /flood { content_by_lua_block {
    local fillers = {}
    for i = 0, 49 do
        local letters = {}
        for at = 1, tonumber(ngx.var.arg_size) do letters[at] = string.char(math.random(97, 122)) end
        fillers[i] = table.concat(letters)
    end
    for i = 1, tonumber(ngx.var.arg_lines) do ngx.log(ngx.ERR, 'flood ', i, ' ', fillers[i % 50]) end
} } location / { kafka_topic @ACCESS@ format=id; return 204; }";
/// This filler makes the longest line there is: 2 kB in nginx, and 4 kB in OpenResty.
const LONGEST: usize = 5_000;
/// This one makes a line of about 2 kB in both.
const LONG: usize = 1_900;

fn json(kafka: &Admin, topic: &str, count: usize) -> Vec<Value> {
    let records = kafka.wait_for_records(topic, count);
    records.iter().map(|record| serde_json::from_slice(&record.value).unwrap()).collect()
}

fn flooding(door: &Door, settings: &str, errors: &str) -> Nginx {
    let http = cluster(&door.address, &format!("retry_backoff 20ms max=200ms; {settings}"))
        + &format!("kafka_error_log {errors} format=raw;");
    let setup = lua::setup(&[], &http, &FLOOD.replace("@ACCESS@", &door.topic));
    setup.with_status().log_level("notice").start()
}

#[test]
fn the_topic_has_the_files_lines_through_a_kill_a_reload_and_an_outage() {
    require_kafka!();
    let mut door = Door::new(2);
    door.open();
    let errors = door.kafka.new_topic(3);
    let [stream, closed] = [free_port(), free_port()];
    let http = cluster(&door.address, "retry_backoff 20ms max=200ms; spool spool after=200ms;")
        + &format!(
            "kafka_topic {} format=id; kafka_error_log {errors} notice format=raw;
             proxy_cache_path cache keys_zone=cache:64k;
             server {{
                 listen 127.0.0.1:@PORT@; error_log error.log notice; root @FOLDER@/missing;
                 location = / {{ error_page 404 = @quiet; index none; }}
                 location @quiet {{ return 204; }}
             }}",
            door.topic
        );
    let main = format!(
        "stream {{ server {{
             listen 127.0.0.1:{stream}; error_log error.log notice; proxy_pass 127.0.0.1:{closed};
         }} }}"
    );
    let setup = Setup::new(http).with_module("ngx_stream").main(&main);
    let mut nginx = setup.workers(2).with_status().start();
    let load = Load::start(nginx.port, 4, Duration::from_millis(1), 200_000);
    let go_on = || {
        send_raw(stream, b"");
        load.wait_for_more(500);
    };
    go_on();
    door.shut();
    go_on();
    nginx.wait_for_log("cannot connect");
    for worker in nginx.workers() {
        if fs::read_to_string(format!("/proc/{worker}/cmdline")).unwrap().contains("worker") {
            nginx.kill_worker(worker);
        }
    }
    go_on();
    nginx.reload();
    go_on();
    door.open();
    go_on();
    let requests = load.stop();

    // nginx writes the first before our hook has run, and the second straight to a file.
    let is_missed = |line: &str| line.ends_with("event method") || line.ends_with(": exit");
    let log = nginx.log();
    let file: BTreeSet<_> = log.lines().filter(|line| !is_missed(line)).collect();
    let topic = wait_for("the topic to catch up", || {
        let records = door.kafka.read(&errors);
        let topic: BTreeSet<_> = texts(&records).into_iter().map(String::from).collect();
        file.iter().all(|line| topic.contains(*line)).then_some(topic)
    });
    let parts = ["signal 9", "(SIGHUP)", "cache manager", "bytes from/to", "cannot connect"];
    for part in parts {
        assert!(file.iter().any(|line| line.contains(part)), "{part}");
    }
    assert!(file.len() > requests / 2, "{} lines for {requests} requests", file.len());
    // Each of the two kills may have come between the queue and the file.
    let log = nginx.log();
    let file: BTreeSet<_> = log.lines().collect();
    assert!(topic.iter().filter(|line| !file.contains(&line[..])).count() <= 2);
    assert_eq!(nginx.status("default").get("dropped"), 0);
}

#[test]
fn json_has_a_lines_parts_whatever_its_bytes_and_files_get_what_they_got() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let closed = free_port();
    let http = cluster(&kafka.brokers(), "")
        + &format!(
            "kafka_error_log $topic info field=pod:$pod field=at:a:$hostname key=$hostname;
             kafka_env $topic TOPIC default={topic}; kafka_env $pod POD default=web-0;
             server {{
                 listen 127.0.0.1:@PORT@; server_name web; keepalive_timeout 0;
                 location /missing/ {{ root @FOLDER@; error_log quiet.log crit; }}
                 location /up {{ proxy_pass http://127.0.0.1:{closed}; error_log own.log; }}
             }}"
        );
    let mut nginx = Setup::new(http).events("debug_connection 127.0.0.2;").start();
    request(nginx.port, "GET /up?a", "Referer: x\", upstream: \"forged\r\n", b"");
    request(nginx.port, "GET /missing/%0a%22%ff", "Referer: x\", upstream: \"forged\r\n", b"");
    send_raw(nginx.port, b"nonsense\r\n\r\n");
    let worker = nginx.workers()[0];
    nginx.stop();

    let lines = json(&kafka, &topic, 3);
    let find = |text: &str| {
        let has_text = |line: &&Value| line["message"].as_str().unwrap().contains(text);
        lines.iter().find(has_text).unwrap_or_else(|| panic!("no {text} in {lines:?}"))
    };
    let refused = find("Connection refused");
    let names = "time level pid connection message client server request upstream host pod at";
    assert!(refused.as_object().unwrap().keys().eq(names.split(' ')), "{refused}");
    for (name, value) in [
        ("level", "error"),
        ("client", "127.0.0.1"),
        ("server", "web"),
        ("request", "GET /up?a HTTP/1.1"),
        ("upstream", &format!("http://127.0.0.1:{closed}/up?a")),
        ("pod", "web-0"),
    ] {
        assert_eq!(refused[name], value);
    }
    assert!(refused["pid"] == worker && refused["connection"].is_u64());
    assert!(find("/missing/\n\"\u{fffd}").get("upstream").is_none());
    assert_eq!(find("invalid method")["level"], "info");
    assert!(find("start worker process")["connection"].is_null());
    assert!(lines.iter().all(|line| line["level"] != "debug"));
    let key = kafka.read(&topic)[0].key.clone().unwrap();
    assert_eq!(refused["at"].as_str().unwrap().as_bytes(), [b"a:", &key[..]].concat());

    assert_eq!(nginx.folder().text("quiet.log"), "");
    assert_eq!(nginx.folder().text("own.log").lines().count(), 1);
    assert!(!nginx.log().contains("[info]") && !nginx.log().contains("[error]"));
    assert_eq!(nginx.log_lines("no worker was left to ship").len(), 1);
}

#[test]
fn a_burst_of_ten_thousand_of_the_longest_lines_in_one_event_loses_none() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open();
    let errors = door.kafka.new_topic(1);
    let nginx = flooding(&door, "", &errors);
    assert_eq!(nginx.get(&format!("/flood?lines=10000&size={LONGEST}")), 200);
    let records = door.kafka.wait_for_records(&errors, 10_000);
    assert_eq!(texts(&records), nginx.log_lines("flood"));
    nginx.wait_for_counts(&[("offered", 10_000), ("delivered", 10_000)]);
    let worker = nginx.workers()[0];
    wait_until("the memory to go", || process::status(worker, "RssShmem") < 6 * 1024);
}

/// Four threads write through the cycle's log, which is its third field, as another module's might.
const THREADS: &str = r#"
    #include <pthread.h>
    extern void **ngx_cycle __attribute__((weak));
    void ngx_log_error_core(long level, void *log, int error, const char *format, ...) __attribute__((weak));
    static void *write_lines(void *thread) {
        for (long line = 0; line < 500; line++)
            ngx_log_error_core(4, ngx_cycle[2], 0, "from thread %l: %l", (long) thread, line);
        return 0;
    }
    void log_from_threads(void) {
        pthread_t threads[4];
        for (long it = 0; it < 4; it++) pthread_create(&threads[it], 0, write_lines, (void *) it);
        for (long it = 0; it < 4; it++) pthread_join(threads[it], 0);
    }"#;

#[test]
fn lines_from_several_threads_at_once_are_all_shipped() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let http = cluster(&kafka.brokers(), "") + &format!("kafka_error_log {topic} format=raw;");
    let location = "location / { content_by_lua_block {
        local ffi = require('ffi')
        ffi.cdef('void log_from_threads(void)')
        ffi.C.log_from_threads()
    } }";
    let folder = Folder::new("threads");
    let setup = lua::setup(&[], &http, location).log_level("notice");
    let nginx = setup.under(&folder.preload(THREADS)).start();
    assert_eq!(nginx.get("/"), 200);
    let records = kafka.wait_for_records(&topic, 2000);
    let lines = nginx.log_lines("from thread");
    assert_eq!(BTreeSet::from_iter(texts(&records)), lines.iter().map(String::as_str).collect());
}

#[test]
fn a_flood_in_an_outage_is_counted_and_leaves_room_for_other_records() {
    require_kafka!();
    for (settings, requests) in
        [("buffer 1m;", 9_000), ("buffer 256k; spool spool max_size=1m after=0;", 12_000)]
    {
        let mut door = Door::new(1);
        let errors = door.kafka.new_topic(1);
        let nginx = flooding(&door, settings, &errors);
        assert_eq!(nginx.get(&format!("/flood?lines=17000&size={LONGEST}")), 200);
        let report = nginx.wait_for_log("the error log's queue is full");
        let lost = nginx.dropped("buffer_full");
        assert!((500..1000).contains(&lost), "{report}");
        wait_until("the lines to take their share", || {
            let status = nginx.status("default");
            status.get("buffer_bytes") + status.get("spool_bytes") > 100_000
        });
        for start in (0..requests).step_by(500) {
            send_numbered(nginx.port, start..start + 500);
            wait_until("the spool to keep up", || {
                !settings.contains("spool") || nginx.status("default").get("buffer_bytes") < 128_000
            });
        }
        let status = nginx.status("default");
        assert!(status.get("buffered") + status.get("spooled") < requests + 100, "{status:?}");

        door.open();
        assert_exactly_once(&door.kafka.wait_for_records(&door.topic, requests), requests);
        wait_until("the queue", || door.kafka.count_records(&errors) >= 17_000 - lost);
        let status = nginx.wait_for_counts(&[("buffered", 0), ("spooled", 0)]);
        assert!(status.get("dropped.buffer_full") >= lost, "{status:?}");
        assert_eq!(status.get("refused"), 0);
        if !settings.contains("spool") {
            wait_until("the topic to tell of the loss", || {
                texts(&door.kafka.read(&errors)).iter().any(|line| line.contains("queue is full"))
            });
        }
    }
}

#[test]
fn reloads_in_an_outage_give_lines_no_more_of_the_buffer() {
    require_kafka!();
    let mut door = Door::new(1);
    let errors = door.kafka.new_topic(1);
    let mut nginx = flooding(&door, "buffer 1m; drain_timeout 0;", &errors);
    assert_eq!(nginx.get(&format!("/flood?lines=500&size={LONG}")), 200);
    let buffered = |nginx: &Nginx| nginx.status("default").get("buffered");
    wait_until("the lines to take their share", || buffered(&nginx) > 50);
    for _ in 0..3 {
        let before = buffered(&nginx);
        nginx.reload();
        wait_until("the new worker to take a line", || buffered(&nginx) > before);
    }
    assert!(buffered(&nginx) < 70, "{:?}", nginx.status("default"));

    door.open();
    wait_until("every line", || {
        let records = door.kafka.read(&errors);
        texts(&records).iter().filter(|line| line.contains("flood ")).count() == 500
    });
}

#[test]
fn a_line_that_waits_for_room_is_counted_once() {
    require_kafka!();
    let mut door = Door::new(1);
    let errors = door.kafka.new_topic(1);
    // At this level the outage's own lines do not get ahead of the long one.
    let http = cluster(&door.address, "buffer 4k; retry_backoff 20ms max=200ms;")
        + &format!("kafka_error_log {errors} crit format=raw;");
    let locations = FLOOD.replace("@ACCESS@", &door.topic).replace("ngx.ERR", "ngx.CRIT");
    let locations = format!("error_log flood.log; {locations}");
    let nginx = lua::setup(&[], &http, &locations).with_status().start();
    let mut sent = 0;
    while nginx.status("default").get("buffer_bytes") < 2300 {
        send_numbered(nginx.port, sent..sent + 1);
        sent += 1;
    }
    assert_eq!(nginx.get(&format!("/flood?lines=1&size={LONG}")), 200);
    let age = || nginx.status("default").0["oldest_record_age_seconds"].as_f64().unwrap();
    let written_at = age();
    wait_until("the line to be tried", || age() > written_at + 1.0);

    door.open();
    let status = nginx.wait_for_counts(&[("delivered", sent + 1)]);
    assert_eq!((status.get("offered"), status.get("refused")), (sent + 1, 0));
    assert_eq!(status.get(&format!("topics.{errors}.failed")), 0);
}

#[test]
fn a_line_from_the_masters_signal_handler_has_the_present_time() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let http = cluster(&kafka.brokers(), "") + &format!("kafka_error_log {topic}; {SERVER}");
    let mut nginx = Setup::new(http).start();
    // Meanwhile the master sleeps, and its cached time falls behind.
    nginx.get("/missing/");
    kafka.wait_for_records(&topic, 1);
    let killed_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    nginx.kill_worker(nginx.workers()[0]);
    let line = wait_for("the master's line", || {
        kafka.read(&topic).into_iter().find(|line| line.text().contains("exited on signal 9"))
    });
    assert!(line.timestamp >= killed_at, "{line:?} {killed_at}");
}

#[test]
fn lines_about_refused_lines_are_not_shipped() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    // Each line is too large, and so would be the line that says so.
    let filler = "x".repeat(1000);
    let http = cluster(&kafka.brokers(), "max_request_size 1k;")
        + &format!("kafka_error_log {topic} field=filler:{filler}; {SERVER}");
    let mut nginx = Setup::new(http).with_status().start();
    nginx.get("/missing/");
    nginx.wait_for_log("(too_large)");
    nginx.stop();
    assert_eq!(nginx.dropped("too_large"), 1);
    assert_eq!(nginx.log_lines("no worker was left"), [""; 0]);
}

#[test]
fn other_workers_step_in_and_stream_alone_can_ship_a_failed_reload() {
    let fake = FakeBroker::start();
    let main = format!(
        "stream {{ kafka_cluster {{ brokers {}; }} kafka_error_log errors; }}",
        fake.server.address()
    );
    let mut nginx = Setup::new(SERVER).with_module("ngx_stream").main(&main).workers(2).start();
    let first = *nginx.workers().iter().min().unwrap();
    nginx.freeze_worker(first);
    assert_eq!(Client::new(nginx.port).get("/missing/"), 404);
    nginx.reconfigure("nonsense;");
    wait_until("both lines", || fake.records("errors") == 2);
    nginx.kill_worker(first);
}

#[test]
fn mistakes_are_named() {
    for (directive, expected) in [
        ("", "kafka_error_log topic [level]"),
        ("a/b", "invalid topic \"a/b\""),
        ("t debug", "\"info\", \"notice\""),
        ("t warn error", "[format=name]"),
        ("t format=combined", "\"json\""),
        ("t key=$uri", "no variables but $hostname"),
        ("t field=a", "name:value"),
        ("t field=level:x", "duplicate field \"level\""),
        ("t format=raw field=a:b", "no place for"),
        ("t cluster=other", "unknown cluster"),
        ("t; kafka_error_log u", "duplicate \"kafka_error_log\""),
    ] {
        let http = format!("kafka_cluster {{ brokers a; }}\nkafka_error_log {directive};\n");
        let message = Setup::new(http).test().unwrap_err();
        assert!(message.contains(expected) && message.contains("http.conf:2"), "{message}");
    }
    let block = "kafka_cluster { brokers a; } kafka_error_log t;";
    let both = Setup::new(block).with_module("ngx_stream").main(&format!("stream {{ {block} }}"));
    assert!(both.test().unwrap_err().contains("duplicate \"kafka_error_log\""));
}
