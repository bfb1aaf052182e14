//! A replay from the spool: its pace, its syncs, and what an interruption of it repeats.

use ngx_kafka_client::wire::Api;
use ngx_kafka_client::{Config, Millis};
use ngx_kafka_recovery::Settings;
use ngx_kafka_testkit::seeded;

use crate::audit::AT_REST;
use crate::random::{ROOMY, spool};
use crate::scenarios::{DRAFT, settings};
use crate::world::{Draft, World};

const BACKLOG: usize = 30_000;

/// Returns the one worker at the moment when the first of its spooled records reaches Kafka.
fn begin_long_replay(config: Config, partitions: usize) -> (World, usize) {
    let mut world = World::new(config, seeded());
    world.cluster.create_topic("t", partitions);
    world.cluster.topic("t").is_forbidden = true;
    let spool = Some(spool(256 * 1024 * 1024, 0));
    world.start_master(Settings { spool, buffer: 64 * 1024 * 1024, ..settings(0) }, 1);
    let id = world.workers[0].id;
    (0..BACKLOG).for_each(|_| world.offer(id, Draft { len: 700, ..DRAFT }));
    let spooled = |world: &World| world.masters[0].totals().stats.spooled as usize;
    world.run_until("all are on disk", |world| spooled(world) == BACKLOG);
    world.cluster.topic("t").is_forbidden = false;
    millis_until_arrived(&mut world, 1);
    (world, id)
}

fn in_kafka(world: &World) -> usize {
    world.cluster.counts("t").iter().sum()
}

fn millis_until_arrived(world: &mut World, records: usize) -> Millis {
    let start = world.now;
    while in_kafka(world) < records {
        assert!(world.now < start + 60_000, "the replay is stuck");
        world.run_for(1);
    }
    world.now - start
}

#[test]
fn a_replay_that_cannot_write_its_notes_counts_what_it_may_duplicate() {
    let mut world = World::new(Config { max_request_size: 2500, ..Config::default() }, seeded());
    world.cluster.create_topic("t", 1);
    world.cluster.topic("t").is_forbidden = true;
    let spool = Some(spool(ROOMY, 0));
    world.start_master(Settings { spool, buffer: 256 * 1024, ..settings(0) }, 1);
    let id = world.workers[0].id;
    (0..300).for_each(|_| world.offer(id, DRAFT));
    world.run_until("all are on disk", |world| world.masters[0].totals().stats.spooled == 300);
    world.cluster.rules.produce_latency = 500;
    world.cluster.topic("t").is_forbidden = false;
    let arrived = |world: &World| world.audit.copies(&world.cluster).iter().sum::<u32>();
    world.run_until("the replay begins", |world| arrived(world) > 0);
    world.volume.lacks_descriptors.set(true);
    world.run_until("it goes on", |world| arrived(world) >= 200);
    world.kill(id, AT_REST);
    world.volume.lacks_descriptors.set(false);
    world.run_for(60_000);
    let counted = world.masters[0].totals().stats.maybe_duplicated;
    assert!(world.audit.copies(&world.cluster).iter().all(|&copies| copies > 0));
    assert!((301..=300 + counted).contains(&arrived(&world).into()), "{counted} are counted");
}

#[test]
fn a_replay_to_a_near_broker_keeps_its_pace_with_a_sync_every_few_milliseconds() {
    for partitions in [1, 10] {
        let (mut world, _) = begin_long_replay(Config::default(), partitions);
        world.volume.syncs.set(0);
        let millis = millis_until_arrived(&mut world, BACKLOG);
        let syncs = world.volume.syncs.get();
        // The pace alone takes 114 ms.
        assert!(millis < 125 && syncs < millis / 2, "{syncs} syncs in {millis} ms");
    }
}

#[test]
fn small_batches_of_a_replay_do_not_each_wait_for_other_notes() {
    let config = Config { max_request_size: 20_000, ..Config::default() };
    let (mut world, _) = begin_long_replay(config, 1);
    let millis = millis_until_arrived(&mut world, BACKLOG);
    let batches = world.cluster.requests[&(Api::Produce as i16)] as Millis;
    // The model takes a millisecond for each.
    assert!(batches > 1000 && millis < batches + batches / 10, "{batches} batches in {millis} ms");
}

#[test]
fn a_kill_or_a_reload_while_a_replay_gathers_its_notes_repeats_nothing() {
    let mut were_gathered = false;
    for (millis, is_kill) in (20..24).flat_map(|millis| [(millis, true), (millis, false)]) {
        let (mut world, id) = begin_long_replay(Config::default(), 3);
        world.run_for(millis - 1);
        let syncs = world.volume.syncs.get();
        world.run_for(1);
        were_gathered |= world.volume.syncs.get() == syncs;
        assert!(in_kafka(&world) < BACKLOG / 2);
        if is_kill {
            world.kill(id, AT_REST);
        } else {
            let settings = world.masters[0].settings.clone();
            world.reconfigure(settings, 1);
            let now = world.now;
            world.with_worker(id, |worker, _| worker.quit(now, Millis::MAX, now)).unwrap();
        }
        world.finish();
        assert!(world.audit.copies(&world.cluster).iter().all(|&copies| copies == 1));
    }
    assert!(were_gathered);
}
