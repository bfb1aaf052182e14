//! Senders who would rather be told than wait: `attempts`, and `withdraw`.

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::*;
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::{pick, seeded};

use crate::world::{DRAFT, Draft, World};

const NOT_ENOUGH_REPLICAS: i16 = 19;
const BACKOFF: Millis = 100;

fn limited(attempts: u32) -> Config {
    Config {
        attempts: Some(attempts),
        idempotence: IdempotenceMode::Off,
        retry_backoff: Backoff { first: BACKOFF, max: BACKOFF },
        connect_timeout: 1000,
        request_timeout: 1000,
        ..Config::default()
    }
}

fn to(partition: u32) -> Draft<'static> {
    Draft { placement: Placement::Partition(partition), awaited: true, ..DRAFT }
}

/// Topic `t` has a partition on each broker.
fn cold(config: Config) -> World {
    let mut world = World::new(config, 1024 * 1024, seeded());
    world.cluster.create_topic("t", BROKERS);
    world
}

/// Every partition has a record.
fn warm(config: Config) -> World {
    let mut world = cold(config);
    (0..BROKERS as u32).for_each(|partition| assert!(world.offer(to(partition)).is_ok()));
    world.drain();
    world
}

fn produces(world: &World) -> usize {
    world.cluster.requests[&(Api::Produce as i16)]
}

/// Sends a record that fails. Returns whether it may have been written, and how long that took.
fn fail(world: &mut World, draft: Draft) -> (bool, Millis) {
    world.offer(draft).unwrap();
    let millis = world.drain();
    world.audit(None);
    (world.sent.last().unwrap().outcome.unwrap().unwrap_err().maybe_written, millis)
}

fn withdraw(world: &mut World, number: usize, serial: u64) -> Option<Failure> {
    let failure = world.producer.call(|it| it.withdraw(serial));
    if let Some(Failure { maybe_written: false, .. }) = failure {
        world.sent[number].outcome = failure.map(Err);
    }
    failure
}

#[test]
fn each_record_gets_its_attempts_with_a_backoff_between() {
    for attempts in 1..5 {
        let mut world = warm(limited(attempts));
        world.cluster.rules.error_rate = 100;
        world.cluster.rules.errors = vec![NOT_ENOUGH_REPLICAS];
        for _ in 0..2 {
            let before = produces(&world);
            let (_, millis) = fail(&mut world, to(0));
            assert_eq!(produces(&world) - before, attempts as usize);
            assert!(millis >= Millis::from(attempts - 1) * BACKOFF * 4 / 5);
        }
    }
}

#[test]
fn a_record_that_arrives_between_attempts_is_not_given_up_with_the_earlier_ones() {
    let mut world = warm(limited(2));
    world.cluster.rules.error_rate = 100;
    world.cluster.rules.errors = vec![NOT_ENOUGH_REPLICAS];
    world.offer(to(0)).unwrap();
    world.run_for(BACKOFF / 2);
    world.offer(to(0)).unwrap();
    while world.sent[BROKERS].outcome.is_none() {
        world.run_for(1);
    }
    world.cluster.rules.error_rate = 0;
    world.drain();
    assert_eq!(world.cluster.counts("t"), [2, 1, 1]);
    world.audit(None);
}

#[test]
fn whatever_is_out_of_reach_the_sender_is_told_soon() {
    let troubles: [fn(&mut World); 6] = [
        |world| world.kill(0),
        |world| (0..BROKERS).for_each(|broker| world.kill(broker)),
        |world| world.cluster.brokers.iter_mut().for_each(|it| it.is_frozen = true),
        |world| world.cluster.topic("t").partitions[0].elect(None),
        |world| world.cluster.topic("t").is_forbidden = true,
        |world| world.cluster.rules.metadata_error = -1,
    ];
    for (index, trouble) in troubles.into_iter().enumerate() {
        for start in [cold, warm].into_iter().take(if index == 5 { 1 } else { 2 }) {
            let mut world = start(limited(3));
            trouble(&mut world);
            let (_, millis) = fail(&mut world, to(0));
            assert!(millis < 20_000, "trouble {index} took {millis} ms");
        }
    }
    let mut world = cold(limited(3));
    world.network.dns_is_down = true;
    assert!(matches!(fail(&mut world, to(0)), (false, ..2000)));
    let absent = Draft { topic: "vanished", ..to(0) };
    assert!(matches!(fail(&mut warm(limited(3)), absent), (false, ..2000)));
}

#[test]
fn an_unanswered_request_is_repeated_only_with_idempotence() {
    for idempotence in [IdempotenceMode::Off, IdempotenceMode::Required] {
        let mut world = warm(Config { idempotence, ..limited(3) });
        world.cluster.brokers[0].is_frozen = true;
        world.offer(to(0)).unwrap();
        world.run_for(1500);
        world.cluster.revive(0);
        world.run_for(20_000);
        let outcome = world.sent[BROKERS].outcome.unwrap().map(drop).map_err(|it| it.maybe_written);
        assert_eq!(outcome, if idempotence == IdempotenceMode::Off { Err(true) } else { Ok(()) });
        assert_eq!(world.cluster.counts("t"), [2, 1, 1]);
    }
}

/// The last broker's breakdown is also the end of a lookup that has found none of them.
#[test]
fn one_breakdown_costs_one_attempt() {
    let config = Config { idempotence: IdempotenceMode::Required, ..limited(2) };
    let mut world = World::new(
        Config { brokers: vec!["127.0.0.1".parse().unwrap()], ..config },
        1 << 20,
        seeded(),
    );
    world.cluster.create_topic("t", 1);
    (1..BROKERS).for_each(|broker| world.cluster.fence(broker));
    world.offer(to(0)).unwrap();
    world.drain();
    world.cluster.rules.produce_latency = 500;
    world.offer(to(0)).unwrap();
    world.run_for(100);
    world.break_sockets(0);
    world.assert_all_delivered();
    assert!(world.sent[1].outcome.unwrap().is_ok());
}

#[test]
fn a_record_is_withdrawn_unless_it_is_on_its_way() {
    let mut world = warm(Config::default());
    world.cluster.brokers[0].is_frozen = true;
    let sent = world.offer(to(0)).unwrap();
    world.run_for(100);
    let [waiting, _kept] = [(); 2].map(|()| world.offer(to(0)).unwrap());
    assert!(withdraw(&mut world, BROKERS, sent).unwrap().maybe_written);
    assert!(!withdraw(&mut world, BROKERS + 1, waiting).unwrap().maybe_written);
    world.cluster.revive(0);
    world.drain();
    assert_eq!(world.cluster.counts("t"), [3, 1, 1]);
    assert_eq!([sent, waiting].map(|it| world.producer.inner.withdraw(it)), [None; 2]);
    world.audit(None);
}

#[test]
fn many_records_are_withdrawn_all_or_none() {
    const MANY: usize = 3000;
    for is_one_sent in [false, true] {
        let mut world = warm(Config::default());
        world.cluster.brokers[1].is_frozen = true;
        world.cluster.brokers[0].is_frozen = true;
        // The first of the many waits behind this, so it does not show whether another has left.
        world.offer(to(0)).unwrap();
        world.run_for(100);
        let first = world.offer(to(0)).unwrap();
        world.offer(to(1)).unwrap();
        if is_one_sent {
            world.run_for(100);
        }
        (2..MANY).for_each(|_| _ = world.offer(to(2)).unwrap());
        let runs = vec![first..first + 1, first + 1..first + MANY as u64];
        world.producer.call(|it| it.withdraw_all_or_none(runs));
        world.offer(to(2)).unwrap();
        (0..2).for_each(|broker| world.cluster.revive(broker));
        world.drain();
        assert_eq!(world.cluster.counts("t"), if is_one_sent { [3, 2, MANY] } else { [2, 1, 2] });
    }
}

/// The audit checks that what was called unwritten is absent, and the rest there once, in order.
#[test]
fn withdrawals_at_random_times_among_faults() {
    let mut rng = seeded();
    for _ in 0..200 {
        let config = pick(
            &mut rng,
            &[Config::default(), Config { request_timeout: 300, ..Config::default() }],
        );
        let mut world = World::new(config, 1024 * 1024, rng.fork());
        world.cluster.create_topic("t", BROKERS);
        world.network.is_choppy = rng.bool();
        let mut serials = Vec::new();
        for _ in 0..100 {
            serials.push(world.offer(to(rng.u32(..BROKERS as u32))).unwrap());
            let broker = rng.usize(..BROKERS);
            let number = rng.usize(serials.len().saturating_sub(5)..serials.len());
            match rng.u8(..12) {
                0 => world.break_sockets(broker),
                1 => world.cluster.brokers[broker].is_frozen = true,
                2 => world.cluster.revive(broker),
                3..7 => _ = withdraw(&mut world, number, serials[number]),
                _ => world.run_for(rng.u64(..100)),
            }
        }
        (0..BROKERS).for_each(|broker| world.cluster.revive(broker));
        world.drain();
        world.run_for(10_000);
        world.audit(None);
    }
}
