//! The counts by topic.

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::{Nginx, Setup, free_port, require_kafka, unique, wait_until};
use serde_json::{Map, Value};

use crate::fixtures::pass::{assert_refusal, gateway, post};
use crate::fixtures::scene::{Door, cluster};
use crate::fixtures::storage::SPOOL;

fn topics(nginx: &Nginx) -> Map<String, Value> {
    nginx.status("default").0["topics"].as_object().unwrap().clone()
}

/// Each of `counts` is a topic, a path in its counts, and what stands there.
#[track_caller]
fn wait_for_topics(nginx: &Nginx, counts: &[(&str, &str, usize)]) {
    let path = |(topic, path, count): &(_, _, _)| (format!("topics.{topic}.{path}"), *count);
    let paths: Vec<_> = counts.iter().map(path).collect();
    let counts: Vec<_> = paths.iter().map(|(path, count)| (&path[..], *count)).collect();
    let status = nginx.wait_for_counts(&counts);
    let sum = |name| -> usize {
        topics(nginx).keys().map(|topic| status.get(&format!("topics.{topic}.{name}"))).sum()
    };
    assert_eq!(sum("delivered"), status.get("delivered"), "{status:?}");
    assert_eq!(sum("failed"), status.get("refused") + status.get("dropped"), "{status:?}");
}

#[test]
fn each_topic_has_its_own_losses_in_both_styles() {
    let fake = FakeBroker::start();
    let filler = "x".repeat(2000);
    let http = cluster(&fake.server.address(), "max_request_size 1k;")
        + &format!("kafka_format large {filler}; kafka_topic unused if=$arg_never;")
        + "kafka_topic a format=large; kafka_topic b format=large; kafka_topic b format=id;
           kafka_topic $uri format=id;";
    let mut nginx = Setup::serving(http).with_status().workers(2).start();
    assert!(topics(&nginx).keys().eq(["", "a", "b", "unused"]));
    send_numbered(nginx.port, 0..10);
    nginx.reload();
    send_numbered(nginx.port, 10..20);
    wait_for_topics(
        &nginx,
        &[
            ("a", "failed.too_large", 20),
            ("a", "delivered", 0),
            ("b", "failed.too_large", 20),
            ("b", "delivered", 20),
            ("", "failed.invalid_topic", 20),
        ],
    );
    let metrics = nginx.metrics();
    for line in [
        "delivered_total{cluster=\"default\",topic=\"b\"} 20",
        "failed_total{cluster=\"default\",topic=\"a\",reason=\"too_large\"} 20",
        "failed_total{cluster=\"default\",topic=\"\",reason=\"invalid_topic\"} 20",
        "waiting{cluster=\"default\",topic=\"unused\"} 0",
    ] {
        assert!(metrics.contains(&format!("nginx_kafka_topic_records_{line}\n")), "{line}");
    }
}

#[test]
fn names_from_requests_get_two_hundred_places_over_all_workers_and_reloads() {
    let fake = FakeBroker::start();
    let http = |more: &str| {
        cluster(&fake.server.address(), "max_topics 50; linger 0;")
            + &format!("kafka_topic t$arg_id format=id; {more}")
            + "server { listen 127.0.0.1:@PORT@ reuseport; return 204; }"
    };
    let mut nginx = Setup::new(http("")).with_status().workers(3).start();
    let send = |nginx: &Nginx, names: std::ops::Range<usize>| {
        for first in names.step_by(25) {
            let expected = nginx.status("default").get("delivered") + 100;
            (0..4).for_each(|_| send_numbered(nginx.port, first..first + 25));
            nginx.wait_for_counts(&[("delivered", expected)]);
        }
    };
    send(&nginx, 0..250);
    nginx.reconfigure(&http("kafka_topic t0 if=$arg_never; kafka_topic late if=$arg_never;"));
    wait_until("the new literal topic", || topics(&nginx).contains_key("late"));
    send(&nginx, 250..300);
    wait_for_topics(&nginx, &[("", "delivered", 400), ("t0", "delivered", 4)]);
    let topics = topics(&nginx);
    assert_eq!(topics.len(), 202);
    assert!((0..200).all(|number| topics[&format!("t{number}")]["delivered"] == 4));
}

#[test]
fn a_name_that_kafka_does_not_know_gets_no_place() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open();
    let nginx = door.setup("topic_timeout 0;").start();
    let mut client = Client::new(nginx.port);
    (0..300).for_each(|_| _ = client.get(&format!("/?topic={}", unique("-made-up"))));
    wait_for_topics(&nginx, &[("", "failed.unknown_topic", 300)]);
    assert!(topics(&nginx).keys().eq(["", &door.topic]));
}

#[test]
fn waiting_records_count_once_in_memory_in_a_dead_workers_buffer_and_on_disk() {
    require_kafka!();
    let mut door = Door::new(3);
    let topic = door.topic.clone();
    let send = |nginx: &Nginx, numbers| {
        send_numbered(nginx.port, numbers);
        nginx.get("/?topic=-other");
    };
    let expect = |nginx: &Nginx, waiting, others| {
        wait_for_topics(nginx, &[(&topic, "waiting", waiting), ("", "waiting", others)]);
    };
    let mut nginx = door.setup("drain_timeout 0;").start();
    send(&nginx, 0..100);
    expect(&nginx, 100, 1);
    // The worker has no time to list these itself.
    send(&nginx, 100..200);
    nginx.kill_worker(nginx.workers()[0]);
    send(&nginx, 200..300);
    expect(&nginx, 300, 3);

    nginx.reconfigure(&door.http(&format!("{SPOOL} topic_timeout 0;")));
    nginx.wait_for_counts(&[("spooled", 303)]);
    expect(&nginx, 300, 3);
    nginx.kill_all();
    nginx.start_again();
    expect(&nginx, 300, 3);
    door.drain(&nginx);
    wait_for_topics(&nginx, &[(&topic, "delivered", 300), (&topic, "waiting", 0)]);

    // What has been replayed is no longer listed beside what is spooled later.
    door.shut();
    (0..5).for_each(|_| _ = nginx.get("/?topic=-other"));
    nginx.wait_for_counts(&[("spooled", 5)]);
    expect(&nginx, 0, 5);
}

#[test]
fn a_refused_body_counts_all_its_records_for_its_topic_under_one_reason() {
    let locations = "location /full { kafka_pass full split=lines ack=buffer; }
                     location /late { kafka_pass late split=lines timeout=50ms; }";
    let nginx = gateway(&format!("127.0.0.1:{}", free_port()), "buffer 4k;", locations).start();
    assert_refusal(&post(&nginx, "/full", "line\n".repeat(500)), 413, "too_large");
    assert_refusal(&post(&nginx, "/late", "line\n".repeat(3)), 503, "timeout");
    wait_for_topics(
        &nginx,
        &[
            ("full", "failed.too_large", 500),
            ("full", "failed", 500),
            ("late", "failed.timeout", 3),
        ],
    );
}

#[test]
fn what_is_lost_with_a_removed_cluster_counts_without_a_topic() {
    let brokers = format!("127.0.0.1:{}", free_port());
    let http = cluster(&brokers, "drain_timeout 0;") + "kafka_topic t;";
    let mut nginx = Setup::serving(http).with_status().start();
    send_numbered(nginx.port, 0..7);
    nginx.reconfigure(&format!("kafka_cluster other {{ brokers {brokers}; }}"));
    wait_for_topics(&nginx, &[("", "failed.shutdown", 7), ("t", "waiting", 0)]);
}
