//! Topic names that requests make up.

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;

use crate::scene::{flow, to, warm};
use crate::world::{DRAFT, Draft, World};

fn offer_missing(world: &mut World, names: std::ops::Range<usize>) -> usize {
    let offer = |name| world.offer(Draft { topic: &format!("v{name}"), len: 1, ..DRAFT });
    names.map(offer).filter(Result::is_err).count()
}

#[test]
fn missing_topics_cost_a_real_one_no_record_whether_or_not_kafka_has_answered_about_them() {
    for (pause, latency) in [(0, 0), (1000, 0), (0, 5000), (20_000, 5000)] {
        let mut world = warm(Config { topic_timeout: 3_600_000, ..Config::default() });
        world.cluster.create_topic("v-real", 1);
        world.cluster.rules.latency = latency;
        assert_eq!(offer_missing(&mut world, 0..3000), 0);
        world.run_for(pause);
        (0..1000).for_each(|_| assert!(world.offer(Draft { topic: "v-real", ..DRAFT }).is_ok()));
        world.run_for(60_000);
        assert_eq!(world.cluster.counts("v-real"), [1000]);
        // Only as many make way as have to.
        let dropped = world.producer.inner.stats().dropped[Reason::UnknownTopic as usize];
        assert!((2000..=2001).contains(&dropped) && world.drops() == dropped, "{dropped}");
    }
}

#[test]
fn topics_that_may_be_described_but_not_written_make_way_too() {
    let config = Config { max_topics: 5, topic_timeout: 3_600_000, ..Config::default() };
    let mut world = warm(config);
    (0..6).for_each(|name| world.cluster.create_topic(&format!("v{name}"), 1));
    world.cluster.rules.error_rate = 100;
    world.cluster.rules.errors = vec![29];
    offer_missing(&mut world, 0..5);
    world.run_for(1000);
    assert_eq!(offer_missing(&mut world, 5..6), 0);
}

#[test]
fn names_are_bounded_while_kafka_cannot_answer_and_when_they_are_all_real() {
    let config = Config { max_topics: 5, ..Config::default() };
    let mut world = World::new(config.clone(), 16 << 20, ngx_kafka_testkit::seeded());
    assert_eq!(offer_missing(&mut world, 0..10_105), 100);

    let mut world = warm(config);
    (0..6).for_each(|name| world.cluster.create_topic(&format!("v{name}"), 1));
    world.cluster.rules.produce_latency = 10_000;
    offer_missing(&mut world, 0..5);
    world.run_for(1000);
    assert_eq!(offer_missing(&mut world, 5..6), 1);
    world.drain();
    assert_eq!(offer_missing(&mut world, 5..6), 0);
    world.assert_all_delivered();
}

/// Each is asked about once for its first record, and then as its own backoff has it.
#[test]
fn a_new_name_does_not_have_all_the_missing_ones_looked_up_again() {
    let config = Config { max_topics: 100_000, topic_timeout: 10_000, ..Config::default() };
    let mut world = World::new(config, 16 << 20, ngx_kafka_testkit::seeded());
    world.cluster.create_topic("t", 1);
    world.offer(to(0)).unwrap();
    for start in (0..10_000).step_by(100) {
        offer_missing(&mut world, start..start + 100);
        world.run_for(100);
    }
    world.drain();
    assert_eq!(world.drops(), 10_000);
    assert!(world.cluster.lookups < 15 * 10_000, "{} lookups", world.cluster.lookups);
    assert!(world.cluster.requests[&(Api::Metadata as i16)] < 400);
}

#[test]
fn a_steady_flood_of_missing_names_keeps_no_real_topic_from_a_distant_broker() {
    for (latency, names_per_step) in [(100, 1200), (500, 300), (1300, 100)] {
        let mut world = World::new(Config::default(), 16 << 20, ngx_kafka_testkit::seeded());
        world.cluster.create_topic("t", 1);
        world.offer(to(0)).unwrap();
        world.drain();
        world.cluster.rules.latency = latency;
        for step in 0..300 {
            offer_missing(&mut world, step * names_per_step..(step + 1) * names_per_step);
            let topic = &format!("v-real{step}");
            world.cluster.create_topic(topic, 1);
            assert!(world.offer(Draft { topic, ..DRAFT }).is_ok(), "{latency} ms, step {step}");
            world.run_for(100);
        }
    }
}

#[test]
fn real_topics_that_came_in_one_burst_return_to_max_topics() {
    let config = Config { max_topics: 5, ..Config::default() };
    let mut world = World::new(config, 16 << 20, ngx_kafka_testkit::seeded());
    (0..500).for_each(|name| world.cluster.create_topic(&format!("v{name}"), 1));
    assert_eq!(offer_missing(&mut world, 0..500), 0);
    world.drain();
    world.run_for(1000);
    world.assert_all_delivered();
    // Only those that were forgotten are looked up again.
    let before = world.cluster.lookups;
    offer_missing(&mut world, 0..500);
    world.drain();
    assert!(world.cluster.lookups >= before + 495);
}

#[test]
fn unknown_names_from_requests_do_not_silence_a_real_outage() {
    let mut world = warm(Config { topic_timeout: 3_600_000, ..Config::default() });
    (0..500).for_each(|name| {
        assert!(world.offer(Draft { topic: &format!("v{name}"), ..DRAFT }).is_ok())
    });
    world.run_for(25_000);
    world.kill(0);
    // The broker is tried again, and found down, only after the first backoff.
    flow(&mut world, 2 * Config::default().retry_backoff.first, [to(0)]);
    assert_eq!(world.notices_with("broker 0 at 127.0.0.1:9092: "), 1);
    assert!(world.notices.len() <= 16);
}
