//! What the producer believes of topics, leaders and the cluster, and when it asks again.

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;
use ngx_kafka_simulation::{BROKERS, Cluster};
use ngx_kafka_testkit::seeded;

use crate::scene::{BUFFER, flow, to, warm, world};
use crate::world::{DRAFT, Draft, World};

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
