//! Rings that outlive their workers, without a spool.

use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Nginx, require_kafka, wait_until};

use crate::fixtures::scene::*;
use crate::fixtures::storage::shared_memory;

fn wait_for_workers(nginx: &Nginx, count: usize) {
    wait_until("old workers to go and new ones to come", || nginx.workers().len() == count);
}

#[test]
fn a_killed_workers_records_are_delivered_even_if_its_adopter_is_killed_too() {
    require_kafka!();
    let mut door = Door::new(3);
    let mut nginx = door.setup("").start();
    for round in 1..=3 {
        send_numbered(nginx.port, (round - 1) * 10_000..round * 10_000);
        nginx.wait_for_counts(&[("buffered", round * 10_000)]);
        nginx.kill_worker(nginx.workers()[0]);
        wait_until("adoption", || {
            nginx.log_lines("adopting 10000 records").len() == round * (round + 1) / 2
        });
    }
    assert!(shared_memory(&nginx) > 5_000_000);
    let records = door.drain(&nginx);
    assert_exactly_once(&records, 30_000);
    nginx.wait_for_counts(&[
        ("offered", 30_000),
        ("delivered", 30_000),
        ("recovered", 0),
        ("dropped", 0),
    ]);
    wait_until("the pages to be freed", || shared_memory(&nginx) < 2_500_000);
}

#[test]
fn a_batch_that_awaits_its_retry_at_a_kill_is_not_duplicated() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open();
    let mut nginx = door.setup("").start();
    nginx.reconfigure(&door.http("").replace("20ms max=200ms", "1h"));
    nginx.wait_for_log("exited with code 0");
    door.proxy.as_ref().unwrap().cut_a_reply();
    send_numbered(nginx.port, 0..10);
    nginx.wait_for_counts(&[("retries", 1)]);
    send_numbered(nginx.port, 10..1000);
    nginx.wait_for_counts(&[("buffered", 1000)]);
    nginx.kill_worker(nginx.workers()[0]);
    assert_exactly_once(&door.drain(&nginx), 1000);
}

#[test]
fn stacked_reloads_with_kafka_down_lose_nothing_whatever_they_change() {
    require_kafka!();
    let mut door = Door::new(3);
    let mut nginx = door.setup("drain_timeout 100ms;").workers(2).start();
    let changes = [(3, "buffer 1m;"), (1, "buffer 64m;"), (1, "nonsense 1;"), (2, "buffer 128k;")];
    for (round, (workers, settings)) in changes.into_iter().enumerate() {
        send_numbered(nginx.port, round * 2000..(round + 1) * 2000);
        let old = nginx.workers();
        nginx.set_workers(workers);
        nginx.reconfigure(&door.http(&format!("{settings} drain_timeout 100ms;")));
        if settings.starts_with("nonsense") {
            // The worker that replaces this one starts from a master whose last reload failed.
            nginx.wait_for_log("unknown setting");
            nginx.kill_worker(old[0]);
        }
        wait_until("the old workers to go", || !nginx.workers().iter().any(|id| old.contains(id)));
        wait_for_workers(&nginx, workers);
    }
    nginx.wait_for_counts(&[("offered", 8000), ("buffered", 8000)]);
    assert_exactly_once(&door.drain(&nginx), 8000);
    nginx.wait_for_counts(&[("delivered", 8000), ("dropped", 0), ("recovered", 0)]);
}

#[test]
fn a_missing_topic_among_the_adopted_holds_up_no_other() {
    require_kafka!();
    let mut door = Door::new(2);
    let mut nginx = door.setup("topic_timeout 1h;").start();
    (0..50).for_each(|id| assert_eq!(nginx.get(&format!("/?topic=-late&id={id}")), 204));
    send_numbered(nginx.port, 0..1000);
    nginx.wait_for_counts(&[("buffered", 1050)]);
    nginx.kill_worker(nginx.workers()[0]);
    door.open();
    nginx.wait_for_counts(&[("delivered", 1000), ("buffered", 50)]);
    let late = format!("{}-late", door.topic);
    door.kafka.create_topic(&late, 1, &[]);
    assert_exactly_once(&door.drain(&nginx), 1000);
    assert_exactly_once(&door.kafka.read(&late), 50);
}

#[test]
fn a_removed_clusters_records_are_logged_and_counted() {
    require_kafka!();
    let door = Door::new(1);
    let mut nginx = door.setup("drain_timeout 0;").start();
    send_numbered(nginx.port, 0..300);
    nginx.reconfigure(&door.http("").replace("kafka_cluster {", "kafka_cluster renamed {"));
    nginx.wait_for_log(
        "dropped 300 records (shutdown): the cluster is no longer in the configuration",
    );
    nginx.wait_for_counts(&[("offered", 300), ("dropped.shutdown", 300), ("buffered", 0)]);
}

#[test]
fn a_graceful_stop_delivers_what_a_killed_worker_left_and_the_master_counts_what_it_cannot() {
    require_kafka!();
    let mut door = Door::new(1);
    for is_open in [false, true] {
        let mut nginx = door.setup(if is_open { "" } else { "drain_timeout 100ms;" }).start();
        send_numbered(nginx.port, 0..300);
        nginx.wait_for_counts(&[("buffered", 300)]);
        nginx.kill_worker(nginx.workers()[0]);
        nginx.wait_for_counts(&[("buffered", 300)]);
        if is_open {
            door.open();
        }
        nginx.stop();
        assert_eq!(nginx.dropped("shutdown"), if is_open { 0 } else { 300 });
    }
    assert_exactly_once(&door.kafka.read(&door.topic), 300);
}
