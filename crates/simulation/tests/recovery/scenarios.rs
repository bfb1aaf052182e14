//! Stories with a known end.

use ngx_kafka_client::{Config, Millis};
use ngx_kafka_recovery::{Role, Settings};
use ngx_kafka_testkit::seeded;

use crate::audit::AT_REST;
use crate::random::{ROOMY, spool};
use crate::world::{Draft, World};

const HOUR: Millis = 3_600_000;
const DRAFT: Draft = Draft { topic: "t", key: None, len: 40, is_awaited: false };

fn settings(drain_timeout: Millis) -> Settings {
    Settings {
        name: "default".into(),
        role: Role::Worker,
        buffer: 64 * 1024,
        spool: Some(spool(ROOMY, HOUR)),
        drain_timeout,
    }
}

/// Returns the id of the one worker, which has delivered a record.
fn start(drain_timeout: Millis) -> (World, usize) {
    let mut world = World::new(Config { request_timeout: HOUR, ..Config::default() }, seeded());
    world.cluster.create_topic("t", 1);
    world.start_master(settings(drain_timeout), 1);
    let id = world.workers[0].id;
    world.offer(id, DRAFT);
    world.run_for(1_000);
    (world, id)
}

/// The worker has a batch in flight and more waiting, and a client keeps its event loop running.
fn quit_with_records(world: &mut World, id: usize) {
    for _ in 0..2 {
        for _ in 0..10 {
            world.offer(id, DRAFT);
        }
        world.run_for(200);
    }
    world.masters[0].is_stopping = true;
    let now = world.now;
    world.with_worker(id, |worker, _| worker.quit(now + 20_000, Millis::MAX, now)).unwrap();
}

fn restart(world: &mut World) -> Vec<u32> {
    world.start_master(settings(0), 1);
    world.finish();
    world.audit.copies(&world.cluster)
}

/// The broker never reads the batch in flight, so only the spool can save it.
fn kill_all_and_restart(world: &mut World) -> Vec<u32> {
    world.kill_all(true);
    world.network.kill_broker(0, &mut world.cluster, world.now);
    world.cluster.revive(0);
    restart(world)
}

#[test]
fn the_batch_in_flight_reaches_the_disk_however_short_the_drain_is() {
    for drain_timeout in [0, 1_000, 2_000, 10_000] {
        let (mut world, id) = start(drain_timeout);
        world.cluster.brokers[0].is_frozen = true;
        quit_with_records(&mut world, id);
        world.run_for(4_000);
        assert_eq!(kill_all_and_restart(&mut world), [1; 21], "with {drain_timeout} ms");
    }
}

#[test]
fn a_trickle_of_records_does_not_keep_older_ones_from_the_disk() {
    let (mut world, id) = start(10_000);
    world.cluster.brokers[0].is_frozen = true;
    quit_with_records(&mut world, id);
    for _ in 0..5 {
        world.run_for(1_000);
        world.offer(id, DRAFT);
    }
    assert_eq!(kill_all_and_restart(&mut world)[..22], [1; 22]);
}

#[test]
fn a_slow_broker_that_answers_within_the_drain_causes_no_duplicate() {
    let (mut world, id) = start(10_000);
    world.cluster.rules.produce_latency = 5_000;
    quit_with_records(&mut world, id);
    for _ in 0..5 {
        world.run_for(1_000);
        world.offer(id, DRAFT);
    }
    world.run_until("nginx exits", |world| world.masters.is_empty());
    assert_eq!(restart(&mut world), [1; 26]);
}

#[test]
fn a_trickle_of_records_to_a_healthy_broker_stays_off_the_disk() {
    let (mut world, id) = start(10_000);
    world.cluster.rules.produce_latency = 300;
    quit_with_records(&mut world, id);
    for _ in 0..50 {
        world.run_for(100);
        world.offer(id, DRAFT);
        assert!(world.volume.is_empty());
    }
    world.run_until("nginx exits", |world| world.masters.is_empty());
    assert_eq!(restart(&mut world), [1; 71]);
}

/// The copies stay in the ring, and take the half of it that adoption may use.
#[test]
fn batches_that_were_copied_to_disk_make_way_for_an_orphans_records() {
    let (mut world, adopter) = start(10_000);
    world.cluster.rules.produce_latency = HOUR;
    for _ in 0..80 {
        world.offer(adopter, Draft { len: 400, ..DRAFT });
    }
    world.run_for(500);
    world.masters[0].workers = 2;
    world.start_workers();
    let killed = world.workers[1].id;
    world.offer(killed, DRAFT);
    world.masters[0].workers = 1;
    world.kill(killed, AT_REST);
    world.masters[0].is_stopping = true;
    let now = world.now;
    world.with_worker(adopter, |worker, _| worker.quit(now, Millis::MAX, now)).unwrap();
    world.run_until("nginx exits", |world| world.masters.is_empty());
    world.cluster.rules.produce_latency = 0;
    assert_eq!(restart(&mut world)[81..], [1]);
}
