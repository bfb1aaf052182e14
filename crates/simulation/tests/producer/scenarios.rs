//! Single faults, where it matters how soon or how evenly the producer responds.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;
use ngx_kafka_simulation::{BROKERS, Cluster, POISON};
use ngx_kafka_testkit::seeded;

use crate::world::{DRAFT, Draft, World};

pub const BUFFER: usize = 1024 * 1024;

type Breakdown = fn(&mut World);

/// Topic `t` has a partition on each broker.
pub fn world(config: Config) -> World {
    let mut world = World::new(config, BUFFER, seeded());
    world.cluster.create_topic("t", BROKERS);
    world
}

pub fn to(partition: u32) -> Draft<'static> {
    Draft { placement: Placement::Partition(partition), awaited: true, ..DRAFT }
}

/// The producer has a connection to every broker.
pub fn warm(config: Config) -> World {
    let mut world = world(config);
    (0..BROKERS as u32).for_each(|partition| assert!(world.offer(to(partition)).is_ok()));
    world.drain();
    world.run_for(5000);
    world
}

/// Offers the drafts every 10 ms, and returns how many of each were refused.
pub fn flow<const N: usize>(world: &mut World, millis: Millis, drafts: [Draft; N]) -> [usize; N] {
    let mut refused = [0; N];
    for _ in 0..millis / 10 {
        refused
            .iter_mut()
            .zip(drafts)
            .for_each(|(count, it)| *count += usize::from(world.offer(it).is_err()));
        world.run_for(10);
    }
    refused
}

#[test]
fn every_version_that_is_offered_decodes_with_an_independent_codec() {
    let mut seen = BTreeSet::new();
    for max in 0..=13 {
        let mut world = world(Config::default());
        world.cluster.create_topic("v", 2);
        world.cluster.rules.versions = [max.max(3), max.max(1), max.min(4), max.min(5)];
        // The batch's length takes one, two and three bytes in flexible versions.
        for len in [1, 40, 1000, 16_300, 16_400] {
            flow(
                &mut world,
                10,
                [Draft { len, ..to(0) }, Draft { topic: "v", key: Some(b"k"), ..to(1) }],
            );
            world.assert_all_delivered();
        }
        seen.append(&mut world.cluster.seen);
    }
    let apis = [Api::Produce, Api::Metadata, Api::ApiVersions, Api::InitProducerId];
    assert_eq!(
        seen,
        apis.iter().flat_map(|&api| api.versions().map(move |it| (api as i16, it))).collect()
    );
}

#[test]
fn brokers_are_served_at_once_over_connections_that_are_kept() {
    let mut world = warm(Config::default());
    let attempts = world.network.attempts.len();
    world.cluster.brokers[0].is_frozen = true;
    flow(&mut world, 10, [to(0), to(1), to(2)]);
    assert_eq!(world.cluster.counts("t"), [1, 2, 2]);
    world.cluster.revive(0);
    flow(&mut world, 100_000, [to(0), to(1), to(2)]);
    world.assert_all_delivered();
    assert_eq!((world.network.attempts.len(), world.network.sockets.len()), (attempts, BROKERS));
}

#[test]
fn a_hint_is_followed_at_once_and_older_metadata_does_not_undo_it() {
    let mut world = warm(Config::default());
    for broker in 0..BROKERS {
        world.cluster.brokers[broker].stale = Some(world.cluster.view.clone());
    }
    world.cluster.topic("t").partitions[0].elect(Some(1));
    let before = world.cluster.requests[&(Api::Produce as i16)];
    flow(&mut world, 1000, [to(0)]);
    assert_eq!(world.cluster.counts("t")[0], 101);
    assert_eq!(world.cluster.requests[&(Api::Produce as i16)] - before, 101);
}

#[test]
fn a_lagging_broker_takes_a_new_partition_away_only_where_topics_have_no_ids() {
    let keyed = Draft { placement: Placement::Hash(3), ..DRAFT };
    for (metadata_version, warnings) in [(10, 0), (9, 1)] {
        let mut world = world(Config { metadata_max_age: 500, ..Config::default() });
        world.cluster.rules.versions[1] = metadata_version;
        world.cluster.fence(0);
        let before_growth = world.cluster.view.clone();
        world.cluster.revive(0);
        world.cluster.add_partition("t");
        world.offer(keyed).unwrap();
        world.drain();

        // The others forget the new partition and its leader, which goes down.
        world.kill(0);
        (1..BROKERS).for_each(|it| world.cluster.brokers[it].stale = Some(before_growth.clone()));
        world.offer(keyed).unwrap();
        world.run_for(10_000);
        assert!(world.cluster.undercounts["t"] >= 5);
        assert_eq!(world.notices_with("no longer has partition 3"), warnings);

        (0..BROKERS).for_each(|broker| world.cluster.revive(broker));
        world.drain();
        world.assert_all_delivered();
        assert_eq!(world.cluster.counts("t")[3], 2 - warnings);
    }
}

#[test]
fn a_frozen_leader_is_left_as_soon_as_it_is_replaced() {
    let mut world = warm(Config { request_timeout: 600_000, ..Config::default() });
    world.cluster.brokers[0].is_frozen = true;
    flow(&mut world, 3000, [to(0)]);
    world.cluster.fence(0);
    assert!(world.drain() < 5000);
    world.cluster.revive(0);
    world.run_for(10_000);
    world.assert_all_delivered();
}

#[test]
fn a_half_open_socket_ends_at_the_request_timeout() {
    for acks in [Acks::All, Acks::None] {
        let mut world = warm(Config { acks, ..Config::default() });
        world
            .network
            .sockets
            .values_mut()
            .filter(|it| it.broker == Some(0))
            .for_each(|it| it.is_half_open = true);
        flow(&mut world, 10, [to(0)]);
        assert!((29_000..34_000).contains(&world.drain()));
        assert_eq!(
            world.notices_with("broker 0 at 127.0.0.1:9092: no answer within \"request_timeout\""),
            1
        );
        assert_eq!(world.cluster.counts("t")[0], if acks == Acks::All { 2 } else { 1 });
    }
}

#[test]
fn when_all_known_brokers_are_gone_the_configured_name_is_looked_up_again() {
    let mut world = warm(Config::default());
    for broker in 0..BROKERS {
        world.kill(broker);
        world.cluster.brokers[broker].address.set_ip(IpAddr::from([127, 9, 9, broker as u8]));
        world.cluster.revive(broker);
    }
    flow(&mut world, 10, [to(0), to(1), to(2)]);
    assert!(world.drain() < 2000);
    world.assert_all_delivered();
}

#[test]
fn another_cluster_at_the_same_addresses_is_asked_for_its_own_producer_id() {
    let mut world = warm(Config::default());
    (0..BROKERS).for_each(|broker| world.kill(broker));
    world.cluster = Cluster::new();
    world.cluster.id = 2;
    world.cluster.create_topic("takes-the-old-id", 0);
    world.cluster.create_topic("t", BROKERS);
    flow(&mut world, 10, [to(0)]);
    world.drain();
    assert_eq!((world.cluster.counts("t"), world.cluster.next_producer_id), (vec![1, 0, 0], 1));
    assert_eq!(world.notices_with("led to cluster \"1\", but broker"), 1);
    assert_eq!(world.notices_with("belongs to cluster \"2\""), 1);
}

#[test]
fn configured_addresses_are_tried_in_shuffled_order() {
    let mut rng = seeded();
    let mut firsts = BTreeSet::new();
    for _ in 0..100 {
        let brokers = ["127.0.0.1", "127.0.0.2", "127.0.0.3"].map(|it| it.parse().unwrap()).into();
        let mut world = World::new(Config { brokers, ..Config::default() }, BUFFER, rng.fork());
        flow(&mut world, 10, [DRAFT]);
        firsts.insert(world.network.attempts[0].1);
    }
    assert_eq!(firsts.len(), 3);
}

#[test]
fn an_outage_is_retried_with_backoff_and_logged_at_its_start_now_and_then_and_at_its_end() {
    let mut world = warm(Config::default());
    world.kill(0);
    world.run_for(1000);
    world.network.attempts.clear();
    flow(&mut world, 10, [to(0)]);
    world.run_for(100_000);
    let pauses: Vec<_> =
        world.network.attempts.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(
        pauses[0] <= 101
            && pauses[..5].is_sorted()
            && pauses[5..].iter().all(|it| (1600..=2001).contains(it)),
        "{pauses:?}"
    );
    assert!(pauses[5..].iter().any(|&pause| pause != pauses[5]));

    world.cluster.revive(0);
    world.assert_all_delivered();
    let texts: Vec<_> = world.notices.iter().map(|(_, text)| text.as_str()).collect();
    assert_eq!(texts.len(), 5, "{texts:#?}");
    assert_eq!(texts[0], "broker 0 at 127.0.0.1:9092: cannot connect: reset");
    assert!(
        texts[1].contains("messages suppressed")
            && texts[4].starts_with("broker 0 at 127.0.0.1:9092 recovered after")
    );
}

#[test]
fn a_throttle_is_waited_out_without_timing_out() {
    let mut world = warm(Config { request_timeout: 1000, ..Config::default() });
    world.cluster.rules.throttle_ms = 5000;
    let before = world.cluster.requests[&(Api::Produce as i16)];
    flow(&mut world, 20_000, [to(0)]);
    world.assert_all_delivered();
    assert_eq!(world.cluster.requests[&(Api::Produce as i16)] - before, 5);
    assert_eq!(world.notices, []);
}

#[test]
fn idempotence_falls_back_with_one_warning_unless_it_was_asked_for() {
    for is_offered in [true, false] {
        let start = |idempotence| {
            let mut world = world(Config { idempotence, ..Config::default() });
            world.cluster.rules.producer_id_error = 31;
            world.cluster.rules.versions[3] = if is_offered { 5 } else { -1 };
            flow(&mut world, 1000, [DRAFT]);
            world.run_for(10_000);
            world
        };
        let mut world = start(IdempotenceMode::Preferred);
        world.assert_all_delivered();
        assert_eq!((world.notices.len(), world.notices_with("continuing without it")), (1, 1));

        let mut world = start(IdempotenceMode::Required);
        assert_eq!(world.cluster.counts("t"), [0; 3]);
        assert_eq!(world.notices_with("gives no producer id"), 1);
        world.cluster.rules.producer_id_error = 0;
        world.cluster.rules.versions[3] = 5;
        (0..BROKERS).for_each(|broker| world.break_sockets(broker));
        world.assert_all_delivered();
    }
}

#[test]
fn a_rejected_record_fails_alone_even_after_a_lost_reply() {
    for produce in [7, 13] {
        let mut world = world(Config::default());
        world.cluster.rules.versions[0] = produce;
        flow(&mut world, 1000, [to(0)]);
        world.cluster.brokers[0].is_frozen = true;
        (0..40).for_each(|at| {
            assert!(
                world
                    .offer(Draft { filler: if at % 10 == 0 { POISON } else { b'.' }, ..to(0) })
                    .is_ok()
            )
        });
        world.run_for(10);
        world.break_sockets(0);
        world.cluster.revive(0);
        world.drain();
        world.audit(None);
        assert!(world.sent.iter().all(|sent| sent.outcome.unwrap().is_err() == sent.is_poison));
    }
}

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
fn what_is_stuck_gets_half_the_ring_and_holds_up_nothing_else() {
    let cases: [(Breakdown, Draft); 4] = [
        (|world| world.kill(0), to(0)),
        (|world| world.cluster.brokers[0].is_frozen = true, to(0)),
        (|world| world.cluster.topic("t").partitions[0].lacks_replicas = true, to(0)),
        (|_| {}, Draft { topic: "missing", ..to(0) }),
    ];
    for (break_down, stuck) in cases {
        let mut world = warm(Config { auto_create_topics: AutoCreate::Off, ..Config::default() });
        break_down(&mut world);
        let refused =
            flow(&mut world, 100_000, [Draft { len: 1000, ..stuck }, Draft { len: 1000, ..to(1) }]);
        assert!(refused[0] > 9000 && refused[1] == 0, "{refused:?}");
        assert_eq!(world.cluster.counts("t")[1], 10_001);
        assert!((BUFFER * 49 / 100..=BUFFER / 2).contains(&world.producer.inner.buffered().bytes));

        world.cluster.revive(0);
        world.cluster.topic("t").partitions[0].lacks_replicas = false;
        world.cluster.create_topic("missing", 1);
        world.assert_all_delivered();
    }
}

#[test]
fn alone_what_is_stuck_may_fill_the_ring_but_later_records_of_others_still_pass() {
    let mut world = warm(Config::default());
    world.kill(0);
    flow(&mut world, 20_000, [Draft { len: 1000, ..to(0) }]);
    assert!(world.producer.inner.buffered().bytes > BUFFER * 9 / 10);
    assert_eq!(flow(&mut world, 20_000, [Draft { len: 1000, ..to(1) }]), [0]);
    assert_eq!(world.cluster.counts("t")[1], 2001);
}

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
fn topic_timeout_counts_only_while_the_cluster_answers() {
    for is_forbidden in [false, true] {
        let mut world = warm(Config::default());
        if is_forbidden {
            world.cluster.create_topic("v", 1);
            world.cluster.topic("v").is_forbidden = true;
        }
        flow(&mut world, 10, [Draft { topic: "v", ..to(0) }]);
        world.run_for(10_000);
        (0..BROKERS).for_each(|broker| world.kill(broker));
        world.run_for(600_000);
        (0..BROKERS).for_each(|broker| world.cluster.revive(broker));
        assert!((14_000..28_000).contains(&world.drain()));
        let reason = if is_forbidden { Reason::NotAuthorized } else { Reason::UnknownTopic };
        assert_eq!(
            world.sent.last().unwrap().outcome,
            Some(Err(Failure { reason, maybe_written: false }))
        );
    }
}

#[test]
fn after_an_idle_spell_keys_are_placed_by_fresh_metadata() {
    let mut world = warm(Config::default());
    world.run_for(86_400_000);
    (0..4).for_each(|_| world.cluster.add_partition("t"));
    (0..=255).for_each(|key| assert!(world.offer(Draft { key: Some(&[key]), ..DRAFT }).is_ok()));
    world.assert_all_delivered();
    assert!(world.cluster.counts("t").iter().all(|&count| count > 10));
    assert_eq!(world.notices, []);
}

#[test]
fn the_outage_of_a_broker_that_leaves_the_cluster_gets_its_last_line() {
    let mut world = warm(Config::default());
    world.kill(0);
    flow(&mut world, 1000, [to(0)]);
    world.cluster.fence(0);
    world.assert_all_delivered();
    world.run_for(5000);
    assert_eq!(world.notices_with("broker 127.0.0.1:9092 was given up by the cluster after"), 1);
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

#[test]
fn a_few_large_stuck_records_leave_room_for_many_small_ones() {
    let mut world = warm(Config::default());
    world.kill(0);
    flow(&mut world, 5000, [Draft { len: 10_000, ..to(0) }]);
    let small = Draft { len: 1, awaited: false, ..to(1) };
    assert_eq!(flow(&mut world, 1000, [small; 30]), [0; 30]);
}

#[test]
fn a_topic_that_is_known_to_be_missing_is_held_to_half_even_when_it_comes_fast() {
    let config = Config { auto_create_topics: AutoCreate::Off, linger: 5, ..Config::default() };
    let mut world = warm(config);
    let refused = flow(&mut world, 3000, [Draft { topic: "missing", len: 15_000, ..DRAFT }, to(1)]);
    assert!(refused[1] == 0 && world.producer.inner.buffered().bytes <= BUFFER / 2);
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

#[test]
fn after_a_long_outage_records_are_placed_by_fresh_metadata_and_in_order() {
    let mut world = World::new(Config::default(), 16 * BUFFER, seeded());
    world.cluster.create_topic("t", 1);
    world.offer(to(0)).unwrap();
    world.drain();
    (0..BROKERS).for_each(|broker| world.kill(broker));
    let first = Draft { awaited: false, ..to(0) };
    world.offer(first).unwrap();
    world.run_for(2 * world.config.metadata_max_age);

    world.cluster.add_partition("t");
    (0..20).for_each(|key| _ = world.offer(Draft { key: Some(&[key]), ..DRAFT }).unwrap());
    // More than one event places, so that new ones come while some still have no partition.
    (0..10_000).for_each(|_| _ = world.offer(first).unwrap());
    (0..BROKERS).for_each(|broker| world.cluster.revive(broker));
    for _ in 0..5_000 {
        world.now += 1;
        world.turn();
        world.offer(first).unwrap();
    }
    world.assert_all_delivered();
    assert!(world.cluster.counts("t")[1] > 0);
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
