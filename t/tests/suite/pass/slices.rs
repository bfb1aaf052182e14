//! A body that takes several events is written whole or not at all, whatever comes between them.

use std::io::{Read, Write};
use std::net::TcpStream;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::faults::Faults;
use ngx_kafka_tests::http::{self, Response};
use ngx_kafka_tests::process::{SIGHUP, SIGTERM};
use ngx_kafka_tests::{Nginx, free_port, require_debug_module, require_kafka, wait_until};

use crate::fixtures::pass::*;
use crate::fixtures::scene::{Door, assert_exactly_once, assert_ordered, numbers};
use crate::fixtures::storage;

const RECORDS: usize = 20_000;
const LOCATIONS: &str = "client_max_body_size 0; access_log order.log;
     location /broker { kafka_pass T split=json timeout=1h; }
     location /buffer { kafka_pass T split=json ack=buffer; }
     location /hasty { kafka_pass T split=json timeout=1s; }
     location /other { kafka_pass T-other ack=buffer; }";

/// Its records are the numbers from 0 on. The white space makes it take several slices to read.
fn body() -> String {
    (0..RECORDS).map(|number| format!("{number:<200}")).collect()
}

struct Stage {
    door: Door,
    faults: Faults,
    nginx: Nginx,
}

impl Stage {
    fn start(settings: &str) -> Self {
        let mut door = Door::new(1);
        door.open();
        let setup = gateway(&door.address, settings, &LOCATIONS.replace('T', &door.topic));
        let (faults, nginx) = Faults::start(setup);
        Self { door, faults, nginx }
    }

    /// Returns the client's connection and the worker, which is blocked in a slice.
    fn send_until(&self, target: &str, point: &str) -> (TcpStream, u32) {
        self.faults.hang_at(point);
        let stream = begin(&self.nginx, target, body());
        (stream, self.faults.wait_for_hang(point))
    }

    /// The counts must balance too, and say that nothing was dropped.
    #[track_caller]
    fn assert_written(&mut self, count: usize) {
        let records = self.door.drain(&self.nginx);
        assert_eq!(records.len(), count);
        assert_exactly_once(&records, count);
        assert_ordered(&records);
        self.nginx.wait_for_counts(&[("delivered", count), ("dropped", 0)]);
    }

    fn wait_for_the_end_of(&self, target: &str) {
        wait_until("the request to end", || self.nginx.folder().text("order.log").contains(target));
    }
}

#[test]
fn a_kill_between_slices_leaves_all_or_none() {
    require_kafka!();
    require_debug_module!();
    for (point, written) in [("reading", 0), ("queueing", 0), ("confirmed", RECORDS)] {
        let mut stage = Stage::start("spool spool after=10ms;");
        let (mut stream, worker) = stage.send_until("/buffer", point);
        stage.nginx.kill_worker(worker);
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "{point}: there was an answer");
        stage.assert_written(written);
        let refused = stage.nginx.status("default").get("refused.shutdown");
        assert_eq!(refused > 0, point == "queueing", "{point}");
    }
}

#[test]
fn a_client_that_leaves_between_slices_leaves_all_or_none() {
    require_kafka!();
    require_debug_module!();
    for (target, point, written) in [
        ("/broker", "reading", 0),
        ("/broker", "queueing", 0),
        ("/broker", "confirmed", RECORDS),
        ("/buffer", "reading", RECORDS),
    ] {
        let mut stage = Stage::start("");
        drop(stage.send_until(target, point));
        stage.faults.release(point);
        stage.wait_for_the_end_of(target);
        stage.assert_written(written);
        // The next body gets its turn.
        assert_eq!(post(&stage.nginx, "/broker", body()).status, 200);
    }
}

#[test]
fn a_client_that_leaves_later_takes_back_all_or_none() {
    require_kafka!();
    require_debug_module!();
    let mut stage = Stage::start("max_request_size 10k;");
    stage.door.shut();
    let stream = begin(&stage.nginx, "/broker", body());
    stage.nginx.wait_for_counts(&[("buffered", RECORDS)]);
    // This waits for its turn, so once it is answered the first is waiting for Kafka.
    assert_refusal(&post(&stage.nginx, "/broker", body() + "]"), 400, "invalid_json");
    drop(stream);
    stage.nginx.wait_for_counts(&[("buffered", 0), ("refused", RECORDS)]);

    let stream = begin(&stage.nginx, "/broker", body());
    stage.nginx.wait_for_counts(&[("buffered", RECORDS)]);
    assert_refusal(&post(&stage.nginx, "/broker", body() + "]"), 400, "invalid_json");
    stage.faults.hang_at("published");
    stage.door.open();
    stage.faults.wait_for_hang("published");
    drop(stream);
    stage.faults.release("published");
    stage.assert_written(RECORDS);
}

#[test]
fn a_body_goes_to_the_spool_although_its_first_batch_has_no_answer() {
    require_kafka!();
    require_debug_module!();
    let mut stage = Stage::start("spool spool after=10ms;");
    // With a connection at hand, the first batch leaves while the rest is still being moved.
    assert_eq!(post(&stage.nginx, "/broker", RECORDS.to_string()).status, 200);
    let (stream, _) = stage.send_until("/buffer", "published");
    stage.door.shut();
    stage.faults.release("published");
    assert_eq!(answer(&stream).status, 202);
    stage.nginx.wait_for_counts(&[("spooled", RECORDS)]);
    assert_exactly_once(&stage.door.drain(&stage.nginx), RECORDS + 1);
}

#[test]
fn a_client_that_leaves_takes_back_nothing_once_any_partition_has_been_sent_to() {
    require_debug_module!();
    const FEW: usize = 2000;
    let broker = FakeBroker::old();
    let locations = "access_log order.log;
         location / { kafka_pass mute-t split=json key=$kafka_index timeout=1h; }";
    let (_faults, nginx) =
        Faults::start(gateway(&broker.server.address(), "drain_timeout 0;", locations));
    // This keeps the partition of the body's first record busy.
    let _small = begin(&nginx, "/", "0");
    wait_until("the first batch", || broker.received().records == 1);
    let large = begin(&nginx, "/large", "0 ".repeat(FEW));
    nginx.wait_for_counts(&[("buffered", 1 + FEW)]);
    // This waits for its turn, and takes more events than the withdrawal would.
    let take_a_turn = || {
        let invalid = " ".repeat(1_000_000) + "]";
        assert_refusal(&post(&nginx, "/", invalid), 400, "invalid_json");
    };
    take_a_turn();
    drop(large);
    wait_until("the request to end", || nginx.folder().text("order.log").contains("/large"));
    take_a_turn();
    // Nothing more is sent to a broker once it is found to be slow.
    let refused = nginx.status("default").get("refused");
    assert!(refused == 0 || refused == FEW, "{refused} were taken back");
}

#[test]
fn a_timeout_between_slices_is_503_and_writes_nothing() {
    require_kafka!();
    require_debug_module!();
    let mut stage = Stage::start("");
    let (stream, _) = stage.send_until("/hasty", "queueing");
    // The worker is blocked, so only the time itself can be waited for.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    stage.faults.release("queueing");
    assert_refusal(&answer(&stream), 503, "timeout");
    stage.nginx.wait_for_counts(&[("refused.timeout", RECORDS)]);
    stage.assert_written(0);
}

#[test]
fn a_reload_between_slices_lets_the_body_finish() {
    require_kafka!();
    require_debug_module!();
    for (target, status) in [("/broker", 200), ("/buffer", 202)] {
        let mut stage = Stage::start("");
        let (stream, _) = stage.send_until(target, "queueing");
        stage.nginx.signal(SIGHUP);
        // Each round lets one slice pass.
        while !stage.nginx.log().contains("gracefully shutting down") {
            stage.faults.hang_at("queueing");
            stage.faults.release("queueing");
            stage.faults.wait_for_hang("queueing");
        }
        stage.faults.release("queueing");
        assert_eq!(answer(&stream).status, status);
        stage.assert_written(RECORDS);
    }
}

#[test]
fn a_fast_stop_between_slices_leaves_all_or_none() {
    require_kafka!();
    require_debug_module!();
    for point in ["queueing", "confirmed"] {
        let mut stage = Stage::start("spool spool;");
        let _stream = stage.send_until("/buffer", point);
        stage.nginx.signal(SIGTERM);
        stage.faults.release(point);
        stage.nginx.wait();
        stage.nginx.start_again();
        // The counts say nothing of the spool until the new worker has read its directory.
        wait_until("the spool to be replayed", || storage::files(&stage.nginx).is_empty());
        let written = stage.door.drain(&stage.nginx).len();
        assert!(written == RECORDS || (written == 0 && point == "queueing"), "{point}: {written}");
    }
}

#[test]
fn a_panic_between_slices_is_503_and_writes_nothing() {
    require_kafka!();
    require_debug_module!();
    let mut stage = Stage::start("");
    let (stream, _) = stage.send_until("/buffer", "queueing");
    stage.faults.panic_at("commit");
    stage.faults.release("queueing");
    assert_refusal(&answer(&stream), 503, "lost");
    stage.faults.wait_for_panic(&stage.nginx, "commit");
    assert_eq!(post(&stage.nginx, "/broker", body()).status, 200);
    assert_exactly_once(&stage.door.drain(&stage.nginx), RECORDS);
}

#[test]
fn a_small_request_is_served_between_slices_and_each_answer_has_its_own_places() {
    require_kafka!();
    require_debug_module!();
    let mut stage = Stage::start("");
    let mut small = http::connect(stage.nginx.port);
    let (large, _) = stage.send_until("/broker?large", "queueing");
    small
        .write_all(&http::encode("POST /broker?small", "", RECORDS.to_string().as_bytes()))
        .unwrap();
    stage.faults.release("queueing");
    let offsets = |response: Response| -> Vec<usize> {
        let places = json(&response)["records"].as_array().unwrap().clone();
        places.iter().map(|it| it["offset"].as_u64().unwrap() as usize).collect()
    };
    assert_eq!(offsets(answer(&small)), [0]);
    assert!(offsets(answer(&large)).into_iter().eq(1..=RECORDS));
    let written = numbers(&stage.door.drain(&stage.nginx));
    assert!(written.into_iter().eq([RECORDS].into_iter().chain(0..RECORDS)));
}

#[test]
fn a_last_record_that_is_refused_takes_all_with_it() {
    require_kafka!();
    let mut door = Door::new(1);
    let locations = LOCATIONS.replace('T', &door.topic);
    let settings = "buffer 2500k; max_request_size 10k;";
    let nginx = gateway(&door.address, settings, &locations).log_level("error").start();
    let numbered = |count| (0..count).map(|number| format!("{number} ")).collect::<String>();
    let too_long = format!("{}\"{}\"", numbered(RECORDS), "x".repeat(20_000));
    assert_refusal(&post(&nginx, "/buffer", too_long), 413, "too_large");
    assert_refusal(&post(&nginx, "/buffer", numbered(5 * RECORDS)), 413, "too_large");
    assert_eq!(post(&nginx, "/buffer", numbered(RECORDS)).status, 202);
    assert_refusal(&post(&nginx, "/broker", numbered(RECORDS)), 503, "buffer_full");
    let refused = [("refused.too_large", 6 * RECORDS + 1), ("refused.buffer_full", RECORDS)];
    nginx.wait_for_counts(&refused);
    assert_exactly_once(&door.drain(&nginx), RECORDS);
}

#[test]
fn mirrors_and_an_error_page_each_get_all_of_a_large_body() {
    require_kafka!();
    let mut scene = scene(
        3,
        "",
        &format!("kafka_cluster down {{ brokers 127.0.0.1:{}; }}", free_port()),
        "client_max_body_size 0;
         location / {
             mirror /broker; mirror /buffer; error_page 503 = @next;
             kafka_pass t split=json cluster=down timeout=200ms;
         }
         location @next { kafka_pass @TOPIC@ split=json partition=0 timeout=1h; }
         location /broker { internal; kafka_pass @TOPIC@ split=json partition=1 timeout=1h; }
         location /buffer { internal; kafka_pass @TOPIC@ split=json partition=2 ack=buffer; }",
    );
    assert_eq!(post(&scene.nginx, "/", body()).status, 200);
    scene.wait_for_records(3 * RECORDS);
    assert!(numbers(&scene.finish()).into_iter().eq((0..3).flat_map(|_| 0..RECORDS)));
}
