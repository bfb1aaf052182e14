//! The producer is rebuilt from its ring after panics at random fail points.
#![cfg(debug_assertions)]

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::rc::Rc;

use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_store::{Plain, fail_point};
use ngx_kafka_testkit::{Rng, pick, seeded};

use crate::world::{DRAFT, Draft, Injected, World};

#[test]
fn a_panic_anywhere_costs_no_record_and_every_duplicate_is_counted() {
    let mut rng = seeded();
    let reached = Rc::<RefCell<BTreeSet<_>>>::default();
    for _ in 0..200 {
        let mut dice = rng.fork();
        let points = reached.clone();
        fail_point::set_hook(Some(Box::new(move |point| {
            // Only `Recovery` can count what a panic between two frees has left uncounted.
            if point != "free" && dice.u32(..if point == "commit" { 400 } else { 60 }) == 0 {
                points.borrow_mut().insert(point);
                resume_unwind(Box::new(Injected));
            }
        })));
        let mut world = load(&mut rng);
        fail_point::set_hook(None);
        world.drain();
        world.run_for(600_000);
        check(&world);
    }
    let expected = ["answer", "commit", "delivered", "dispatch", "metadata", "move", "published"];
    assert_eq!(reached.take(), expected.into());
}

/// One topic is missing until the end, so that its records have to move within the ring.
fn load(rng: &mut Rng) -> World {
    let config = Config { linger: 5, auto_create_topics: AutoCreate::Off, ..Config::default() };
    let mut world = World::new(config, 64 * 1024, rng.fork());
    ["t", "v"].iter().for_each(|topic| world.cluster.create_topic(topic, BROKERS));
    for _ in 0..200 {
        for _ in 0..rng.u8(..8) {
            let key = [rng.u8(..4)];
            let _ = world.offer(Draft {
                topic: pick(rng, &["t", "t", "t", "t", "v", "v", "v", "late"]),
                key: rng.bool().then_some(&key),
                awaited: rng.u8(..8) == 0,
                ..DRAFT
            });
        }
        if rng.u8(..40) == 0 {
            world.break_sockets(rng.usize(..BROKERS));
        }
        world.run_for(pick(rng, &[1, 10, 300]));
    }
    world.cluster.create_topic("late", 1);
    world
}

fn check(world: &World) {
    let mut copies = vec![0; world.sent.len()];
    let stored = world.cluster.logs.values().flat_map(|log| &log.records);
    stored.for_each(|&number| copies[number as usize] += 1);
    for (number, (sent, &copies)) in world.sent.iter().zip(&copies).enumerate() {
        let allowed = match sent.outcome {
            None if !sent.awaited => 1..=u32::MAX,
            None => panic!("record {number} has no outcome"),
            Some(Ok(_)) => 1..=1,
            Some(Err(failure)) => 0..=u32::from(failure.maybe_written),
        };
        assert!(allowed.contains(&copies), "record {number} is there {copies} times");
    }
    let stats = world.producer.inner.stats();
    assert!(copies.iter().filter(|&&it| it > 1).count() as u64 <= stats.maybe_duplicated);
    let failed: u64 = stats.refused.iter().chain(&stats.dropped).sum();
    assert_eq!((stats.offered, world.drops()), (stats.delivered + failed, 0));
    assert!(world.network.sockets.is_empty(), "a connection was left open");
}

#[test]
fn a_panic_in_rendering_costs_only_its_own_record() {
    let mut world = crate::scene::warm(Config::default());
    // More headers than Kafka's count can say make the content panic.
    let content = Plain { headers: &vec![(&b""[..], &b""[..]); 70_000], ..Plain::default() };
    let (topic, placement) = (Topic::Given(b"t"), Placement::Automatic);
    let offer = Offer { topic, placement, timestamp: 0, sender: Sender::Leaving };
    world.offer(DRAFT).unwrap();
    assert_eq!(world.producer.inner.offer(&offer, &content, world.now), Err(Reason::Lost));
    assert!(world.drain() < 1000);
    assert_eq!(world.notices_with("internal error in rendering: at most 65,535 headers"), 1);
    assert_eq!(world.producer.inner.stats().delivered, world.sent.len() as u64);
}
