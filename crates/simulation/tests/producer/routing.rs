//! Which partition a record goes to.

use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::seeded;

use crate::scene::{Breakdown, flow, warm, world};
use crate::world::{DRAFT, Draft, World};

#[test]
fn in_a_backlog_a_record_with_a_key_or_a_partition_does_not_follow_the_keyless_ones() {
    let (mut world, mut rng) = (world(Config::default()), seeded());
    let partitioner = world.config.partitioner;
    let mut expected = Vec::new();
    // No event runs meanwhile, so all of them wait for the metadata together.
    for _ in 0..300 {
        let (key, index) = ([rng.u8(..)], rng.u32(..BROKERS as u32));
        let (draft, partition) = match rng.u8(..4) {
            0 => (Draft { key: Some(&key), ..DRAFT }, Some(partitioner.hash(&key))),
            1 => (Draft { placement: Placement::Partition(index), ..DRAFT }, Some(index)),
            _ => (Draft { placement: Placement::Automatic, key: None, ..DRAFT }, None),
        };
        assert!(world.offer(draft).is_ok());
        expected.push(partition.map(|it| it as usize % BROKERS));
    }
    world.assert_all_delivered();
    for (&(_, partition), log) in &world.cluster.logs {
        for &number in &log.records {
            assert!(expected[number as usize].is_none_or(|it| it == partition), "record {number}");
        }
    }
}

#[test]
fn keyless_records_avoid_a_partition_while_it_is_down_and_return_to_it() {
    let breakdowns: [Breakdown; 4] = [
        |world| world.kill(0),
        |world| world.cluster.brokers[0].is_frozen = true,
        |world| world.cluster.topic("t").partitions[0].elect(None),
        |world| world.cluster.topic("t").partitions[0].lacks_replicas = true,
    ];
    for break_down in breakdowns {
        let mut world = warm(Config::default());
        break_down(&mut world);
        flow(&mut world, 60_000, [DRAFT]);
        let counts = world.cluster.counts("t");
        assert!(counts[1] + counts[2] > 5900 && counts[1].abs_diff(counts[2]) < 30, "{counts:?}");

        world.cluster.revive(0);
        world.cluster.topic("t").partitions[0].lacks_replicas = false;
        flow(&mut world, 30_000, [DRAFT]);
        assert!(world.cluster.counts("t")[0] > 900);
        world.assert_all_delivered();
    }
}

#[test]
fn records_that_keep_coming_do_not_outrun_their_routing() {
    let mut world = World::new(Config::default(), 16 << 20, seeded());
    world.cluster.create_topic("t", 1);
    let draft = Draft { len: 1, ..DRAFT };
    (0..5000).for_each(|_| _ = world.offer(draft).unwrap());
    while world.producer.inner.stats().delivered == 0 {
        world.now += 1;
        world.turn();
    }
    for _ in 0..150 {
        (0..2500).for_each(|_| _ = world.offer(draft).unwrap());
        world.now += 50;
        world.turn();
    }
    assert!(world.producer.inner.buffered().records < 50_000);
}
