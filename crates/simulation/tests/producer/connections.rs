//! Connections to brokers: how they are kept, given up and retried, and what is logged of that.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::seeded;

use crate::scene::{BUFFER, flow, to, warm, world};
use crate::world::{DRAFT, Draft, World};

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
fn a_throttle_is_waited_out_without_timing_out() {
    let mut world = warm(Config { request_timeout: 1000, ..Config::default() });
    world.cluster.rules.throttle_ms = 5000;
    let before = world.cluster.requests[&(Api::Produce as i16)];
    flow(&mut world, 20_000, [to(0)]);
    world.assert_all_delivered();
    assert_eq!(world.cluster.requests[&(Api::Produce as i16)] - before, 5);
    assert_eq!(world.notices, []);
}
