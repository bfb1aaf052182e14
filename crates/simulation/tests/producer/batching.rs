//! When batches leave, and how full and how evenly.

use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::seeded;

use crate::scene::{BUFFER, flow, to, warm, world};
use crate::world::{Draft, World};

#[test]
fn send_rate_holds_the_stricter_limit_and_serves_every_broker() {
    for (bytes, in_place_from, expected) in
        [(None, None, 2000), (Some(12_000), None, 1000), (Some(12_000), Some(0), 1000)]
    {
        let send_rate = SendRate { bytes, records: Some(200) };
        let mut world = world(Config { send_rate, in_place_from, ..Config::default() });
        flow(&mut world, 10_000, [to(0), to(1), to(2)]);
        let counts = world.cluster.counts("t");
        assert!(
            (expected * 85 / 100..=expected * 102 / 100).contains(&counts.iter().sum()),
            "{counts:?}"
        );
        assert!(counts.iter().all(|count| count * 4 > expected), "{counts:?}");
        world.assert_all_delivered();
    }
}

#[test]
fn a_high_level_compresses_a_backlog_over_many_events() {
    for (codec, level, slice) in
        [(Codec::Zstd, 22, 6 * 1024), (Codec::Gzip, 9, 24 * 1024), (Codec::Lz4, 12, 24 * 1024)]
    {
        let mut world = warm(Config {
            compression: Some(Compression { codec, level: Some(level) }),
            ..Config::default()
        });
        (0..800).for_each(|_| assert!(world.offer(Draft { len: 1000, ..to(0) }).is_ok()));
        world.advances = 0;
        world.assert_all_delivered();
        assert!(world.advances > 800_000 / slice, "{codec:?}: {} events", world.advances);
    }
}

#[test]
fn batch_size_ends_the_linger_at_once_unless_it_is_spread_thinly() {
    for (partitions, records, is_at_once) in [(64, 128, true), (256, 256, false), (256, 512, true)]
    {
        let config = Config { linger: 60_000, batch_size: 16 * 1024, ..Config::default() };
        let mut world = World::new(config, BUFFER, seeded());
        world.cluster.create_topic("t", partitions as usize);
        world.offer(to(0)).unwrap();
        world.drain();
        world.run_for(1000);
        for record in 0..records {
            world.offer(Draft { awaited: false, ..to(record % partitions) }).unwrap();
        }
        let wait = world.producer.inner.deadline().saturating_sub(world.now);
        assert_eq!(wait, if is_at_once { 0 } else { 20 }, "{records} in {partitions}");
        assert!(world.drain() < 1000);
    }
}

#[test]
fn a_long_backlog_leaves_all_partitions_evenly_and_a_lone_one_in_whole_requests() {
    const RECORDS: usize = 12_000;
    // Returns what each of one broker's partitions has when the first of them has anything.
    let first_counts = |partitions: usize| {
        let mut world = World::new(Config::default(), 16 * BUFFER, seeded());
        world.cluster.create_topic("t", partitions * BROKERS);
        let indexes = || (0..partitions).map(|at| at * BROKERS);
        world.offer(to(1)).unwrap();
        world.drain();
        for index in indexes().cycle().take(RECORDS) {
            world.offer(Draft { awaited: false, len: 900, ..to(index as u32) }).unwrap();
        }
        let counts = |world: &World| {
            let all = world.cluster.counts("t");
            indexes().map(|index| all[index]).collect::<Vec<_>>()
        };
        while counts(&world).iter().all(|&count| count == 0) {
            world.run_for(1);
        }
        let first = counts(&world);
        world.drain();
        assert_eq!(counts(&world).iter().sum::<usize>(), RECORDS);
        first
    };
    let spread = first_counts(10);
    assert!(spread.iter().all(|&count| count < 600), "{spread:?}");
    assert!(first_counts(1)[0] > 1000);
}

#[test]
fn a_long_backlog_keeps_five_full_requests_in_flight() {
    for partitions in [5, 6, 7, 10, 13, 100] {
        let mut world = World::new(Config::default(), 16 * BUFFER, seeded());
        world.cluster.create_topic("t", partitions * BROKERS);
        world.offer(to(0)).unwrap();
        world.drain();
        world.cluster.brokers.iter_mut().for_each(|broker| broker.is_frozen = true);
        for index in (0..partitions).cycle().take(6_000) {
            let draft = Draft { awaited: false, len: 2000, ..to((index * BROKERS) as u32) };
            world.offer(draft).unwrap();
        }
        world.run_for(900);
        let sent = world.producer.inner.stats().sent_bytes;
        assert!(sent > 4_700_000, "{sent} bytes for {partitions} partitions");
    }
}

#[test]
fn values_that_stay_in_the_ring_are_counted_as_copied_ones_are() {
    for compression in [None, Some(Compression { codec: Codec::Lz4, level: None })] {
        for in_place_from in [None, Some(0)] {
            let mut world = warm(Config { compression, in_place_from, ..Config::default() });
            world.offer(Draft { len: 100_000, ..to(0) }).unwrap();
            world.assert_all_delivered();
            let Stats { record_bytes, sent_bytes, .. } = *world.producer.inner.stats();
            assert!((100_000..101_000).contains(&record_bytes), "{record_bytes}");
            assert_eq!(sent_bytes < record_bytes / 10, compression.is_some(), "{sent_bytes}");
        }
    }
}
