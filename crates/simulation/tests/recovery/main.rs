//! Several workers with their recovery, on one arena and one model disk, against the model cluster.
//!
//! `SEEDS=n` sets how many random runs there are, and `SEED=n` replays one. With `STORY=1` a run
//! prints what happens in it.

// Kills happen at fail points, which only a debug build has.
#![cfg(debug_assertions)]

mod audit;
mod disk;
mod in_flight;
mod kernel;
mod master;
#[allow(dead_code)]
#[path = "../../../spool/tests/files/disk.rs"]
mod model_disk;
mod random;
mod replay;
mod scenarios;
mod threads;
mod worker;
mod world;

use std::collections::BTreeSet;

use ngx_kafka_simulation::run_seeds;
use ngx_kafka_testkit::seeded;

#[test]
fn random_faults() {
    run_seeds(1000, |seed| _ = random::run(seed));
}

/// In this seed a worker panics during a fast stop, while its thread reads an orphan's ring.
#[test]
fn a_panic_does_not_make_a_worker_forget_the_orphan_that_it_is_reading() {
    random::run(155_983_128_667);
}

/// In this seed a worker's last event fails one record, and delivers another that is on disk too.
#[test]
fn a_delivery_from_the_spool_does_not_make_a_failed_record_count_as_delivered() {
    random::run(5_186_425_209);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let seed = seeded().u64(..);
    assert_eq!(random::run(seed), random::run(seed));
}

#[test]
fn workers_and_their_adopters_are_killed_at_every_kind_of_step_where_no_duplicate_is_excused() {
    let (runs, others): (Vec<_>, Vec<_>) = (0..700).map(random::run).partition(|run| run.is_exact);
    // A record fails only where a duplicate is excused.
    assert!(others.iter().any(|run| run.kills.contains("failed")));
    let adopters = runs.iter().filter(|run| run.has_killed_adopter).count();
    assert!(runs.len() > 250 && adopters > 50, "{adopters} adopters in {} runs", runs.len());
    let reached: BTreeSet<_> =
        runs.into_iter().flat_map(|run| run.kills).chain(["failed"]).collect();
    let missing: Vec<_> = random::STEPS.iter().filter(|step| !reached.contains(*step)).collect();
    assert!(missing.is_empty(), "no worker was killed at {missing:?}");
}
