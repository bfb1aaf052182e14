//! Brokers that are healthy, but take from no time to five seconds over an answer.

use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_store::StoredRecord;

use crate::scene::{flow, to, warm, world};
use crate::world::{DRAFT, Draft, World};

const LATENCIES: [Millis; 7] = [0, 100, 400, 600, 1300, 2500, 5000];
const STORED: StoredRecord = StoredRecord {
    topic: b"t",
    partition: None,
    is_hash: false,
    is_trusted: true,
    is_awaited: false,
    timestamp: 0,
    key: None,
    value: None,
    headers: Vec::new(),
};

fn connections(world: &World) -> Vec<ConnectionId> {
    world.network.sockets.keys().map(|&(_, connection)| connection).collect()
}

fn assert_untroubled(world: &mut World, before: Vec<ConnectionId>) {
    world.assert_all_delivered();
    assert_eq!(world.notices, []);
    assert_eq!((world.producer.inner.stats().retries, connections(world)), (0, before));
}

#[test]
fn a_slow_broker_is_not_taken_for_stuck_though_the_leaders_keep_changing() {
    for latency in LATENCIES {
        let mut world = warm(Config { metadata_max_age: 500, ..Config::default() });
        let before = connections(&world);
        world.cluster.rules.produce_latency = latency;
        world.cluster.rules.spreads_load = true;
        flow(&mut world, 60_000, [Draft { awaited: false, ..to(0) }, DRAFT]);
        assert_untroubled(&mut world, before);
    }
}

#[test]
fn live_records_at_any_latency_leave_the_way_open_for_a_backlog_and_are_not_spooled() {
    let spooling = ExportLimits {
        scope: ExportScope::Overdue { after: 2000, is_exiting: false },
        write_size: 1 << 20,
        room: 1 << 30,
        room_for_stalled: 1 << 30,
    };
    for latency in LATENCIES {
        let mut world = world(Config::default());
        world.cluster.rules.latency = latency;
        let drafts = [0, 1, 2].map(|partition| Draft { awaited: false, ..to(partition) });
        flow(&mut world, 1000 + 10 * latency, drafts);
        for _ in 0..200 {
            flow(&mut world, 50, drafts);
            let producer = &mut world.producer.inner;
            let now = world.now;
            for partition in [None, Some(0)] {
                assert_eq!(producer.flow(&STORED, partition, now), Flow::Open, "{latency} ms");
            }
            assert!(producer.is_flowing(now) && producer.brokers(now).all(|(_, is_up)| is_up));
            assert_eq!(producer.export(spooling, now), [], "{latency} ms");
        }
        world.assert_all_delivered();
    }
}

#[test]
fn one_slow_broker_among_fast_ones_is_neither_starved_nor_reported() {
    let mut world = warm(Config::default());
    let before = connections(&world);
    for round in 0..600 {
        // Each partition's records take their turn, and only those of the first are slow.
        for partition in 0..BROKERS as u32 {
            world.cluster.rules.produce_latency = if partition == 0 { 3000 } else { 0 };
            flow(&mut world, 30, [to(partition)]);
        }
        let flow = world.producer.inner.flow(&STORED, Some(0), world.now);
        assert!(flow == Flow::Open || round < 100, "round {round}");
    }
    assert_untroubled(&mut world, before);
}

#[test]
fn a_frozen_leader_that_was_slow_is_still_left_long_before_the_request_timeout() {
    for latency in LATENCIES {
        let mut world = warm(Config { request_timeout: 600_000, ..Config::default() });
        world.cluster.rules.produce_latency = latency;
        flow(&mut world, 20_000, [to(0)]);
        world.cluster.brokers[0].is_frozen = true;
        world.cluster.fence(0);
        assert!(world.drain() < 5000 + 6 * latency, "{latency} ms");
    }
}

#[test]
fn one_late_answer_does_not_keep_a_later_outage_from_the_spool() {
    let scope = ExportScope::Overdue { after: 2000, is_exiting: false };
    let limits =
        ExportLimits { scope, write_size: 1 << 20, room: 1 << 30, room_for_stalled: 1 << 30 };
    let (mut world, logged) = (warm(Config::default()), Draft { awaited: false, ..to(0) });
    world.cluster.rules.produce_latency = 20_000;
    world.offer(logged).unwrap();
    world.drain();
    world.cluster.rules.produce_latency = 0;
    assert!(world.producer.inner.round_trip() < 100);

    world.cluster.brokers[0].is_frozen = true;
    flow(&mut world, 3000, [logged]);
    assert_ne!(world.producer.inner.export(limits, world.now), []);
}
