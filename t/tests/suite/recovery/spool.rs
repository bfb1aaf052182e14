//! The promises that take a spool.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ngx_kafka_tests::http::{Client, Load, send_numbered};
use ngx_kafka_tests::process::{self, SIGQUIT, SIGTERM};
use ngx_kafka_tests::{Nginx, free_port, require_kafka, wait_for, wait_until};

use crate::fixtures::pass::{assert_refusal, gateway, post};
use crate::fixtures::scene::*;
use crate::fixtures::storage::{SPOOL, files, incompressible, send_incompressible, send_paced};

#[test]
fn nothing_is_written_while_kafka_keeps_up_and_a_lost_reply_duplicates_nothing() {
    require_kafka!();
    let mut door = Door::new(3);
    door.open();
    let mut nginx = door.setup("spool spool after=1h;").start();
    let modified =
        |nginx: &Nginx| nginx.folder().path().join("spool").metadata().unwrap().modified().unwrap();
    let before = modified(&nginx);
    door.proxy.as_ref().unwrap().cut_a_reply();
    send_numbered(nginx.port, 0..3000);
    nginx.reload();
    send_numbered(nginx.port, 3000..6000);
    nginx.wait_for_counts(&[("delivered", 6000), ("retries", 1), ("spool_bytes", 0)]);
    nginx.stop();
    assert_exactly_once(&door.kafka.read(&door.topic), 6000);
    assert_eq!(modified(&nginx), before);
}

/// A machine that stalls for `after` is one on which Kafka has not kept up, so that run is repeated.
#[test]
fn with_the_default_after_nothing_is_written_while_kafka_keeps_up() {
    require_kafka!();
    const AFTER: Duration = Duration::from_secs(2);
    let mut door = Door::new(3);
    door.open();
    let nginx = door.setup("spool spool;").start();
    let mut sent = 0;
    let modified = || nginx.folder().path().join("spool").metadata().unwrap().modified().unwrap();
    wait_until("twice that time without a stall", || {
        wait_until("an empty spool", || files(&nginx).is_empty());
        let before = modified();
        let start = Instant::now();
        while start.elapsed() < 2 * AFTER {
            let round = Instant::now();
            send_numbered(nginx.port, sent..sent + 200);
            sent += 200;
            nginx.wait_for_counts(&[("delivered", sent)]);
            if round.elapsed() > AFTER * 3 / 4 {
                return false;
            }
        }
        assert_eq!(modified(), before);
        true
    });

    // Nor is anything written before its time, which counts from nginx's cached clock.
    door.shut();
    let start = Instant::now();
    send_numbered(nginx.port, sent..sent + 1);
    nginx.wait_for_counts(&[("spooled", 1)]);
    assert!(start.elapsed() > AFTER * 9 / 10);
}

#[test]
fn the_heap_that_an_outage_took_is_given_back() {
    require_kafka!();
    assert_heap_returns(SPOOL, "spooled");
    assert_heap_returns("buffer 64m; compression lz4;", "buffered");
}

/// `backlog` is the count of the records that wait.
fn assert_heap_returns(settings: &str, backlog: &str) {
    let mut door = Door::new(4);
    door.open();
    let locations = format!(
        "client_body_buffer_size 128k; location / {{ kafka_pass {} ack=buffer split=lines; }}",
        door.topic
    );
    let nginx = gateway(&door.address, settings, &locations).start();
    let heap = || process::status(nginx.workers()[0], "RssAnon");
    assert_eq!(post(&nginx, "/", "first").status, 202);
    nginx.wait_for_counts(&[("delivered", 1)]);
    let before = heap();

    door.shut();
    let body = format!("{}\n", ".".repeat(199)).repeat(500);
    for round in 1..=4 {
        (0..60).for_each(|_| assert_eq!(post(&nginx, "/", &body).status, 202));
        nginx.wait_for_counts(&[(backlog, round * 30_000)]);
    }
    door.open();
    nginx.wait_for_counts(&[("delivered", 120_001), ("spool_bytes", 0)]);
    println!("{before} kB before, and {} kB once delivered", heap());
    wait_until("the heap to shrink", || heap() < before + 768);
    println!("{} kB at rest", heap());
}

#[test]
fn an_outage_longer_than_the_ring_loses_nothing_and_is_replayed_beside_live_traffic() {
    require_kafka!();
    let mut door = Door::new(4);
    door.open();
    let nginx =
        door.setup(&format!("{SPOOL} buffer 512k;")).workers(2).user("nobody nogroup").start();
    send_numbered(nginx.port, 0..100);
    // The batch whose reply is lost must be repeated exactly.
    door.proxy.as_ref().unwrap().cut_a_reply();
    send_numbered(nginx.port, 100..200);
    wait_until("the cut", || door.proxy.as_ref().unwrap().has_cut());
    door.shut();
    send_paced(&nginx, 200..30_000);
    wait_until("the spool to have them", || nginx.status("default").get("spooled") >= 29_800);
    let status = nginx.wait_for_counts(&[("offered", 30_000), ("dropped", 0)]);
    assert!(
        status.get("spool_bytes") > 3_000_000
            && status.0["oldest_record_age_seconds"].as_f64().unwrap() > 0.0
    );
    let folder = nginx.folder().path().join("spool").metadata().unwrap();
    assert!(folder.mode() & 0o777 == 0o700 && (folder.uid() != 0 || !process::is_root()));
    assert!(files(&nginx).iter().all(|file| file.metadata().unwrap().mode() & 0o777 == 0o600));

    door.open();
    send_paced(&nginx, 30_000..32_000);
    let records = door.drain(&nginx);
    assert_exactly_once(&records, 32_000);
    let mut stamped: Vec<_> =
        numbers(&records).into_iter().zip(records.iter().map(|it| it.timestamp)).collect();
    stamped.sort();
    assert!(
        stamped[1000].1 < stamped[29_000].1 && stamped[29_000].1 <= stamped[31_000].1,
        "timestamps are kept"
    );
    nginx.wait_for_counts(&[
        ("delivered", 32_000),
        ("recovered", 0),
        ("oldest_record_age_seconds", 0),
    ]);
    assert_eq!(files(&nginx), [""; 0].map(PathBuf::from));
}

#[test]
fn the_replay_keeps_to_send_rate_and_lets_live_records_go_first() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = door.setup(&format!("{SPOOL} send_rate records=1000;")).start();
    send_numbered(nginx.port, 0..20_000);
    nginx.wait_for_counts(&[("spooled", 20_000), ("spool_limit_bytes", 1 << 30)]);
    // With nothing in memory, only the files can tell an age.
    nginx.stop();
    nginx.start_again();
    wait_until("their age", || nginx.status("default").get("oldest_record_age_seconds") > 0);

    let start = Instant::now();
    let delivered = || nginx.status("default").get("delivered");
    door.open();
    wait_until("a part of the replay", || delivered() >= 2000);
    // A second's worth may go at once.
    assert!(delivered() as f64 <= 1000.0 * (start.elapsed().as_secs_f64() + 1.1));
    send_numbered(nginx.port, 20_000..20_001);
    let ahead = delivered();
    let place = wait_for("the live record", || {
        numbers(&door.kafka.read(&door.topic)).iter().position(|&number| number == 20_000)
    });
    assert!(place < ahead + 3000, "{place} after {ahead}");
}

#[test]
fn a_full_spool_counts_what_it_cannot_take_and_keeps_to_its_size() {
    require_kafka!();
    let mut door = Door::new(2);
    let nginx = door.setup("spool spool max_size=1m after=0; buffer 64k;").workers(2).start();
    let mut sent = 0;
    wait_until("the spool to fill", || {
        send_incompressible(&nginx, sent..sent + 2000);
        sent += 2000;
        nginx.status("default").get("dropped.spool_full") > 0
    });
    let on_disk: u64 = files(&nginx).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((900_000..=1 << 20).contains(&on_disk), "{on_disk}");
    nginx.wait_for_log("(spool_full)");
    let records = door.drain(&nginx);
    nginx.wait_for_counts(&[
        ("offered", sent),
        ("delivered", records.len()),
        ("dropped", sent - records.len()),
    ]);
}

#[test]
fn every_kind_of_stop_with_kafka_down_is_made_good_by_the_next_start() {
    require_kafka!();
    let mut door = Door::new(3);
    let mut nginx =
        door.setup("spool spool after=1h; drain_timeout 100ms;").workers(2).upgradable().start();
    for (round, signal) in [SIGQUIT, SIGTERM].into_iter().enumerate() {
        send_numbered(nginx.port, round * 5000..(round + 1) * 5000);
        nginx.signal(signal);
        nginx.wait();
        nginx.start_again();
        nginx.wait_for_counts(&[
            ("offered", 0),
            ("recovered", (round + 1) * 5000),
            ("spooled", (round + 1) * 5000),
        ]);
    }
    send_numbered(nginx.port, 10_000..15_000);
    nginx.upgrade();
    nginx.wait_for_counts(&[("offered", 0), ("recovered", 15_000)]);
    assert_exactly_once(&door.drain(&nginx), 15_000);
    assert_eq!([nginx.log_lines("dropped"), nginx.log_lines("spool \"")].concat(), [""; 0]);
}

#[test]
fn the_batch_whose_reply_never_came_is_spooled_with_its_numbers() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open();
    let mut nginx = ngx_kafka_tests::Setup::new(door.http(SPOOL).replace("20ms max=200ms", "1h"))
        .with_status()
        .start();
    door.proxy.as_ref().unwrap().cut_a_reply();
    send_numbered(nginx.port, 0..10);
    nginx.wait_for_counts(&[("retries", 1)]);
    door.shut();
    send_numbered(nginx.port, 10..500);
    nginx.wait_for_counts(&[("buffered", 0), ("spooled", 500)]);
    nginx.signal(SIGTERM);
    nginx.wait();
    door.open();
    nginx.start_again();
    nginx.wait_for_counts(&[("recovered", 500)]);
    assert_exactly_once(&door.drain(&nginx), 500);
}

#[test]
fn with_every_process_killed_what_was_synced_is_delivered() {
    require_kafka!();
    let mut door = Door::new(3);
    let mut nginx = door.setup("spool spool;").workers(2).start();
    send_numbered(nginx.port, 0..3000);
    nginx.wait_for_counts(&[("spooled", 3000)]);
    nginx.kill_all();
    nginx.start_again();
    nginx.wait_for_counts(&[("recovered", 3000)]);
    assert_exactly_once(&door.drain(&nginx), 3000);
}

#[test]
fn a_worker_killed_during_the_replay_duplicates_nothing() {
    require_kafka!();
    let mut door = Door::new(2);
    let mut nginx = door.setup(&format!("{SPOOL} buffer 256k; send_rate records=20000;")).start();
    send_paced(&nginx, 0..30_000);
    nginx.wait_for_counts(&[("spooled", 30_000)]);
    nginx.reload();
    door.open();
    wait_until("a part of the replay", || nginx.status("default").get("delivered") > 12_000);
    nginx.kill_worker(nginx.workers()[0]);
    assert_exactly_once(&door.drain(&nginx), 30_000);
    nginx.wait_for_counts(&[("offered", 30_000), ("delivered", 30_000), ("recovered", 0)]);
}

#[test]
fn a_stalled_topic_takes_half_of_the_spool_and_holds_up_no_other() {
    require_kafka!();
    let mut door = Door::new(2);
    let missing = format!("{}-missing", door.topic);
    let http = door
        .http("spool spool max_size=2m after=100ms; buffer 256k; auto_create_topics off;")
        + &format!(
            "server {{ listen 127.0.0.1:@PORT@; server_name missing; kafka_topic {missing} format=long; return 204; }}"
        );
    let nginx = ngx_kafka_tests::Setup::new(http).with_status().start();
    let mut client = Client::new(nginx.port);
    let mut stalled = 0;
    let mut send_stalled = |count: usize| {
        for _ in 0..count {
            client.send(&incompressible(stalled, "missing"));
            stalled += 1;
        }
        stalled
    };
    // In an outage both go to disk, the stalled one first.
    send_stalled(500);
    nginx.wait_for_counts(&[("spooled", 500)]);
    send_numbered(nginx.port, 100_000..100_500);
    nginx.wait_for_counts(&[("spooled", 1000)]);
    door.open();
    nginx.wait_for_counts(&[("delivered", 500), ("spooled", 500)]);

    let load = Load::start(nginx.port, 1, Duration::from_millis(2), 100_000);
    wait_until("the others to flow", || nginx.status("default").get("delivered") > 500);
    wait_until("its share to fill", || {
        send_stalled(1000);
        nginx.status("default").get("dropped.spool_full") > 0
    });
    assert!(nginx.status("default").get("spool_bytes") <= 1 << 20);
    let flowing = load.stop();
    door.kafka.create_topic(&missing, 1, &[]);
    let records = door.drain(&nginx);
    assert_eq!((assert_none_lost(&records, flowing), records.len()), (0, flowing + 500));
    nginx.wait_for_counts(&[("dropped", send_stalled(0) - door.kafka.read(&missing).len())]);
}

#[test]
fn a_stalled_topic_is_spooled_before_its_time_rather_than_refused() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open();
    let http = door.http("spool spool after=1h; buffer 1m; auto_create_topics off;")
        + &format!(
            "server {{ listen 127.0.0.1:@PORT@; server_name missing; kafka_topic {}-missing format=long; return 204; }}",
            door.topic
        );
    let nginx = ngx_kafka_tests::Setup::new(http).with_status().start();
    let mut client = Client::new(nginx.port);
    let mut sent = 0;
    wait_until("the stalled topic to reach the spool twice", || {
        for number in 0..200 {
            client.send(&incompressible(200 * sent + number, "missing"));
        }
        send_numbered(nginx.port, sent..sent + 1);
        sent += 1;
        nginx.wait_for_counts(&[("delivered", sent), ("dropped", 0)]).get("spool_bytes") > 1 << 20
    });
}

#[test]
fn a_killed_workers_records_go_to_a_spool_that_is_over_half_full() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx =
        door.setup("spool spool max_size=2m after=1h; buffer 1m; drain_timeout 100ms;").start();
    send_paced(&nginx, 0..10_000);
    nginx.stop();
    nginx.start_again();
    assert!(nginx.wait_for_counts(&[("spooled", 10_000)]).get("spool_bytes") > 1 << 20);
    send_numbered(nginx.port, 10_000..11_000);
    nginx.wait_for_counts(&[("buffered", 1000)]);
    nginx.kill_worker(nginx.workers()[0]);
    nginx.wait_for_log("adopting 1000 records");
    nginx.stop();
    nginx.start_again();
    nginx.wait_for_counts(&[("spooled", 11_000)]);
    assert_exactly_once(&door.drain(&nginx), 11_000);
}

#[test]
fn kafka_pass_answers_503_when_the_buffer_and_the_spool_are_full() {
    let brokers = format!("127.0.0.1:{}", free_port());
    let locations = "location / { kafka_pass t ack=buffer; }";
    let nginx =
        gateway(&brokers, "spool spool max_size=1m after=0; buffer 256k;", locations).start();
    let (mut last, mut rng) = (None, ngx_kafka_testkit::seeded());
    wait_until("the spool to fill", || {
        let mut responses = (0..20).map(|_| post(&nginx, "/", [(); 4000].map(|()| rng.u8(..))));
        last = responses.find(|it| it.text().contains("spool_full"));
        last.is_some()
    });
    assert_refusal(&last.unwrap(), 503, "spool_full");
}
