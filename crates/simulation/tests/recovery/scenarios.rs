//! Stories with a known end.

use ngx_kafka_client::{Config, Millis};
use ngx_kafka_recovery::{Role, Settings};
use ngx_kafka_simulation::BROKERS;
use ngx_kafka_testkit::seeded;

use crate::audit::AT_REST;
use crate::kernel::{self, Trap};
use crate::random::{ROOMY, spool};
use crate::world::{Draft, World};

const HOUR: Millis = 3_600_000;
pub const DRAFT: Draft =
    Draft { topic: "t", key: None, len: 40, is_awaited: false, is_poison: false };

pub fn settings(drain_timeout: Millis) -> Settings {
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

/// The broker takes the second record, alone and under the first's numbers, for a repeat of that.
#[test]
fn a_kill_after_an_acknowledgement_that_may_be_for_other_records_loses_nothing() {
    let (mut world, id) = start(10_000);
    world.cluster.brokers[0].is_frozen = true;
    for len in [1000, 400] {
        world.offer(id, Draft { len, ..DRAFT });
    }
    world.run_for(500);
    world.network.kill_broker(0, &mut world.cluster, world.now);
    world.cluster.revive(0);
    world.cluster.rules.max_batch = 1300;
    world.cluster.rules.produce_latency = 900;
    world.run_until("the first is written", |world| world.audit.copies(&world.cluster)[1] == 1);
    world.cluster.rules.max_batch = 800;
    world.network.break_sockets(0, world.now);
    kernel::set_trap(Some(Trap { step: Some("delivered"), passes: 0, is_panic: false }));
    world.run_for(60_000);
    assert!(world.audit.kills.contains("delivered"));
    assert_eq!(world.audit.copies(&world.cluster), [1; 3]);
}

#[test]
fn a_batch_that_a_full_spool_has_no_room_for_is_not_copied_again_and_again() {
    let mut world = World::new(Config::default(), seeded());
    world.cluster.create_topic("t", 1);
    let spool = Some(spool(256 * 1024, 0));
    world.start_master(Settings { spool, buffer: 1024 * 1024, ..settings(0) }, 1);
    let id = world.workers[0].id;
    world.offer(id, DRAFT);
    world.run_for(1000);
    world.cluster.brokers[0].is_frozen = true;
    (0..1500).for_each(|_| world.offer(id, Draft { len: 400, ..DRAFT }));
    world.run_for(300);
    (0..BROKERS).for_each(|it| world.network.kill_broker(it, &mut world.cluster, world.now));
    kernel::set_trap(Some(Trap { step: Some("copy"), passes: 1, is_panic: false }));
    for _ in 0..1000 {
        world.offer(id, DRAFT);
        world.run_for(10);
        assert!(world.audit.kills.is_empty(), "it is copied a second time");
    }
}
