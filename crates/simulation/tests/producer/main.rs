//! The producer against a model cluster, on virtual time.
//!
//! `SEEDS=n` sets how many random runs there are, and `SEED=n` replays one.

mod answers;
mod audit;
mod batching;
mod connections;
mod distance;
mod fairness;
mod impostor;
mod logins;
mod metadata;
mod names;
mod panics;
mod random;
mod retry_policy;
mod routing;
mod scene;
mod world;

use ngx_kafka_simulation::run_seeds;
use ngx_kafka_testkit::{Meter, seeded, setting};

use crate::random::Variant;

#[global_allocator]
static METER: Meter = Meter;

#[test]
fn random_faults() {
    run_seeds(1000, |seed| _ = random::run(seed, 120, Variant::Basic));
}

#[test]
fn random_faults_with_sessions_that_expire() {
    run_seeds(300, |seed| _ = random::run(seed, 120, Variant::Sasl));
}

#[test]
fn random_faults_with_limited_attempts() {
    run_seeds(300, |seed| _ = random::run(seed, 120, Variant::LimitedAttempts));
}

/// In this seed the new topic takes half of a batch that the old one had, and rejects the rest.
#[test]
fn a_record_that_went_with_a_deleted_topic_is_not_called_unwritten() {
    random::run(611_580_770_414, 120, Variant::Basic);
}

/// In this seed the only broker in reach lags, and the cluster is too old for topic ids.
#[test]
fn what_a_lagging_broker_may_have_duplicated_is_counted() {
    random::run(455_370_257_446, 120, Variant::Basic);
}

/// In this seed each leader's connection breaks just after its partitions have begun to wait for a
/// producer id.
#[test]
fn a_leaders_breakdown_costs_an_attempt_while_the_producer_id_is_awaited() {
    random::run(557_339_482_509, 120, Variant::LimitedAttempts);
}

/// In this seed each broker closes the connection at the first request after its login.
#[test]
fn lookups_cost_attempts_although_no_seed_is_tried() {
    random::run(11_946_275_320, 120, Variant::LimitedAttempts);
}

/// The bound on memory is the same as for a short run, so whatever grows with time exceeds it.
#[test]
fn a_long_run_needs_no_more_memory() {
    let mut rng = seeded();
    for _ in 0..4 {
        random::run(rng.u64(..), 20_000, Variant::Basic);
    }
}

/// With `TRACES=n`, prints the traces of the first `n` seeds. A change that is only meant to
/// rearrange the code must leave them as they are.
#[test]
fn a_seed_always_gives_the_same_trace() {
    let seed = seeded().u64(..);
    let variants = [
        ("trace", Variant::Basic),
        ("sasl", Variant::Sasl),
        ("attempts", Variant::LimitedAttempts),
    ];
    for (label, variant) in variants {
        assert_eq!(random::run(seed, 120, variant), random::run(seed, 120, variant));
        for seed in 0..setting("TRACES").unwrap_or(0) {
            println!("{label} {seed} {:016x}", random::run(seed, 120, variant));
        }
    }
}

/// The faults are an unanswered batch whose leader has moved, a throttle that is longer than
/// `idle_timeout`, a wait for a producer id while no broker describes the cluster, an id that is
/// refused during a throttle, and a lookup that takes longer than `idle_timeout`.
#[test]
fn with_idempotence_too_attempts_are_counted_and_nobody_waits_for_ever() {
    for seed in [1_060_260_059_603, 1405, 1776, 82_843_660_427, 265_614_486_536] {
        random::run(seed, 120, Variant::LimitedAttempts);
    }
}

#[test]
fn giving_up_a_short_batch_does_not_renew_the_attempts_of_the_records_behind_it() {
    random::run(265_614_486_543, 120, Variant::LimitedAttempts);
}
