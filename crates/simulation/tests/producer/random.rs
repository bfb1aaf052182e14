//! One seed: a random configuration, load and sequence of faults, then calm, then the audit.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use ngx_kafka_client::*;
use ngx_kafka_simulation::{BROKERS, Mechanism, POISON, SECRET, SaslRules, Tokens};
use ngx_kafka_testkit::{Rng, pick};

use crate::audit::Sent;
use crate::world::{DRAFT, Draft, World};

const TOPICS: [&str; 5] = ["a", "b", "v1", "v2", "v3"];
const SMALL_BATCH: usize = 1500;
/// Errors after which every record must still be delivered.
const PASSING: [i16; 15] = [-1, 3, 5, 6, 7, 13, 19, 20, 42, 44, 45, 56, 74, 100, 999];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weather {
    /// Nothing happens that excuses a failure.
    Unreliable,
    /// There are also records that the broker will not take.
    Picky,
    /// Any error code may come too, limits change, and topics vanish.
    Hostile,
}

/// What a run has besides the settings and faults that all have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Basic,
    /// Sessions expire, logins are refused, and tokens are late, stale or missing.
    Sasl,
    /// Records fail after a few attempts, as those of Lua's clients do. Some runs have SASL too.
    LimitedAttempts,
}

fn random_sasl(latency: Millis, rng: &mut Rng) -> SaslRules {
    let version = rng.i16(0..=2);
    // A session must outlast the answer that opens it.
    let lifetime = pick(rng, &[300, 2000, 10_000, 60_000]) + 2 * latency;
    SaslRules {
        mechanism: pick(rng, &[Mechanism::Plain, Mechanism::OAuthBearer]),
        version,
        max_lifetime: if version == 0 { 0 } else { lifetime },
        refuses_all: false,
        changes_principal: false,
    }
}

fn random_config(rng: &mut Rng) -> Config {
    let codec = pick(rng, &[Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]);
    Config {
        acks: pick(
            rng,
            &[Acks::All, Acks::All, Acks::All, Acks::All, Acks::All, Acks::Leader, Acks::None],
        ),
        idempotence: match rng.u8(..12) {
            0 => IdempotenceMode::Off,
            1..4 => IdempotenceMode::Preferred,
            _ => IdempotenceMode::Required,
        },
        compression: (rng.u8(..5) == 0).then_some(Compression { codec, level: None }),
        linger: pick(rng, &[0, 5, 100]),
        batch_size: pick(rng, &[300, 4000, 256 * 1024]),
        max_request_size: pick(rng, &[2500, 20_000]),
        send_rate: SendRate { bytes: None, records: (rng.u8(..10) == 0).then_some(300) },
        connect_timeout: pick(rng, &[500, 10_000]),
        request_timeout: pick(rng, &[400, 3000, 30_000]),
        idle_timeout: pick(rng, &[300, 180_000]),
        metadata_max_age: pick(rng, &[500, 60_000]),
        max_topics: pick(rng, &[2, 1000]),
        topic_timeout: pick(rng, &[1000, 30_000]),
        auto_create_topics: AutoCreate::Off,
        in_place_from: pick(rng, &[None, Some(0), Some(170)]),
        ..Config::default()
    }
}

/// Returns the run's trace.
pub fn run(seed: u64, steps: usize, variant: Variant) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let weather = pick(&mut rng, &[Weather::Unreliable, Weather::Picky, Weather::Hostile]);
    let buffer = pick(&mut rng, &[16 * 1024, 256 * 1024]);
    let mut config = random_config(&mut rng);
    let latency = pick(&mut rng, &[0, 0, 0, 30, 500, 1300, 5000]);
    // The handshake can take two round trips.
    config.connect_timeout += 2 * latency;
    config.request_timeout += latency;
    if variant == Variant::LimitedAttempts {
        config.attempts = Some(rng.u32(1..=4));
        if rng.bool() {
            config.idempotence = IdempotenceMode::Off;
        }
    }
    let has_sasl =
        variant == Variant::Sasl || variant == Variant::LimitedAttempts && rng.u8(..4) == 0;
    let sasl = has_sasl.then(|| random_sasl(latency, &mut rng));
    if let Some(sasl) = &sasl {
        config.sasl = Some(sasl.mechanism.credentials());
        // A login takes two more round trips, and so does a renewal ahead of a request.
        config.connect_timeout += 2 * latency;
        config.request_timeout += 2 * latency;
        // The renewal of a very short session waits until a second has passed since the last.
        if (1..1500).contains(&sasl.max_lifetime) {
            config.request_timeout += 1100;
        }
    }
    let mut world = World::new(config, buffer, rng.fork());
    if has_sasl {
        world.network.tokens.lifetime = pick(&mut rng, &[3000, 3_600_000]) + 3 * latency;
    }
    if variant == Variant::LimitedAttempts {
        world.cluster.arrivals = Some(BTreeMap::new());
    }
    TOPICS.iter().for_each(|topic| world.cluster.create_topic(topic, rng.usize(1..5)));
    let rules = &mut world.cluster.rules;
    if rng.bool() {
        rules.versions = [rng.i16(3..=13), rng.i16(1..=13), rng.i16(0..=4), rng.i16(0..=5)];
    }
    rules.sasl = sasl;
    rules.gives_hints = rng.bool();
    rules.names_duplicates = rng.u8(..4) == 0;
    rules.errors = PASSING.into();
    rules.latency = pick(&mut rng, &[0, latency / 2, latency]);
    rules.produce_latency = latency - rules.latency;
    if weather == Weather::Hostile {
        rules.errors = (-1..=133).filter(|code| ![0, 46].contains(code)).collect();
        rules.errors.extend([2, 10, 18, 29, 45, 47, 59, 87].repeat(8));
    }
    if weather == Weather::Picky {
        rules.max_batch = SMALL_BATCH;
    }
    // This many of eight records are awaited.
    let awaited = pick(&mut rng, &[0, 1, 7, 8]);
    let calm = rules.clone();
    let calm_tokens = world.network.tokens;

    for _ in 0..steps {
        for _ in 0..pick(&mut rng, &[0, 1, 3, 20]) {
            offer(&mut world, weather, awaited, &mut rng);
        }
        if rng.u8(..3) == 0 {
            fault(&mut world, weather, &mut rng);
        }
        if has_sasl && rng.u8(..10) == 0 {
            login_fault(&mut world, calm_tokens, &mut rng);
        }
        world.run_for(pick(&mut rng, &[0, 1, 2, 5, 20, 100, 1500]));
    }

    if variant == Variant::LimitedAttempts && rng.bool() {
        // Every record is settled although the faults go on.
        world.drain();
    }
    let is_cut_short = rng.u8(..10) == 0;
    if is_cut_short {
        world.producer.call(|producer| producer.shut_down(world.now));
        world.collect();
    }
    world.cluster.rules = calm;
    world.network.tokens = calm_tokens;
    heal(&mut world);
    world.drain();
    // The wait lets late requests land, and shows that an idle producer comes to rest.
    world.run_for(600_000);
    assert!(
        is_cut_short
            || world.producer.inner.deadline() == Millis::MAX && world.network.sockets.is_empty(),
        "it never rests"
    );

    if variant != Variant::Basic && !is_cut_short {
        check_calm_spell(&mut world);
    }
    world.audit((weather == Weather::Hostile).then_some(TOPICS[0]));
    check_excuses(&world, weather);
    assert_eq!(world.notices_with(SECRET), 0, "a secret was logged");
    match world.config.attempts {
        Some(limit) => check_arrivals(&world, weather, limit),
        None if weather == Weather::Unreliable => {
            assert!(is_cut_short || world.drops() == 0);
            let was_misled =
                world.cluster.names.keys().any(|&id| world.last_reshaped(id, None).is_some());
            let repeats = world.producer.inner.stats().maybe_duplicated;
            assert!(!world.is_exact() || was_misled || repeats == 0);
        }
        None => {}
    }
    let gzip = world
        .config
        .compression
        .map_or(0, |it| if it.codec == Codec::Gzip { 400_000 } else { 80_000 });
    let bound = 30_000 + gzip + 2 * buffer + 8 * world.config.max_request_size;
    assert!(world.producer.peak < bound as isize, "{} bytes of heap", world.producer.peak);
    format!("{:?}", world.producer.inner.stats()).hash(&mut world.network.trace);
    world.network.trace.finish()
}

/// Once all is well again nothing fails, and every session is renewed before it expires.
fn check_calm_spell(world: &mut World) {
    let expiries = world.cluster.sasl_counts.expiries;
    let lifetime = world.cluster.rules.sasl.as_ref().map_or(0, |rules| rules.max_lifetime);
    world.network.is_choppy = false;
    let draft = Draft {
        topic: TOPICS[1],
        placement: Placement::Partition(0),
        len: 1,
        awaited: true,
        ..DRAFT
    };
    // With limited attempts, finding out that a broker or a leader has moved can cost a record.
    let is_delivered = |sent: &Sent| matches!(sent.outcome, Some(Ok(_)));
    let has_recovered = (0..5).any(|_| {
        world.offer(draft).unwrap();
        world.drain();
        world.sent.last().is_some_and(is_delivered)
    });
    assert!(has_recovered, "records still fail after the faults have ended");
    let first = world.sent.len();
    for _ in 0..20 {
        world.offer(draft).unwrap();
        world.run_for(lifetime / 7);
    }
    world.drain();
    for (number, sent) in world.sent.iter().enumerate().skip(first) {
        assert!(is_delivered(sent), "record {number}: {:?}", sent.outcome);
    }
    assert_eq!(world.cluster.sasl_counts.expiries, expiries, "a session was not renewed in time");
}

/// A record's own attempts begin when those of the records before it are spent, and until then it
/// may share their batches. Batches that the broker will not take are split without counting.
fn check_arrivals(world: &World, weather: Weather, limit: u32) {
    if weather == Weather::Unreliable {
        for (number, &arrivals) in world.cluster.arrivals.iter().flatten() {
            assert!(arrivals < 2 * limit, "record {number} was sent {arrivals} times");
        }
    }
}

/// An accepted record fails only for a reason that the weather gives.
fn check_excuses(world: &World, weather: Weather) {
    for (number, sent) in world.sent.iter().enumerate().filter(|(_, sent)| sent.was_accepted) {
        let Some(Err(Failure { reason, .. })) = sent.outcome else { continue };
        let is_excused = match (weather, reason) {
            (Weather::Hostile, _) | (_, Reason::Shutdown) => true,
            // `Lost` follows an answer that may be to a batch that was given up.
            (_, Reason::Timeout | Reason::Rejected | Reason::Lost)
                if world.config.attempts.is_some() =>
            {
                true
            }
            (Weather::Picky, Reason::Rejected) => sent.is_poison,
            (Weather::Picky, Reason::TooLarge) => sent.len > SMALL_BATCH - 100,
            // A refusal and a lost reply together can leave a neighbour's fate unknown.
            (Weather::Picky, Reason::Lost) => true,
            _ => false,
        };
        assert!(is_excused, "record {number} failed with {reason:?} in {weather:?} weather");
    }
}

fn offer(world: &mut World, weather: Weather, awaited: u8, rng: &mut Rng) {
    let key = [rng.u8(..8)];
    let is_odd = |rng: &mut Rng| weather != Weather::Unreliable && rng.u8(..30) == 0;
    let _ = world.offer(Draft {
        topic: TOPICS[rng.usize(..TOPICS.len()).min(rng.usize(..TOPICS.len() + 2))],
        placement: if rng.u8(..10) == 0 { Placement::Partition(0) } else { Placement::Automatic },
        key: rng.bool().then_some(&key),
        len: if is_odd(rng) { rng.usize(1000..3000) } else { rng.usize(..200) },
        filler: if is_odd(rng) { POISON } else { b'.' },
        awaited: rng.u8(..8) < awaited,
    });
}

fn fault(world: &mut World, weather: Weather, rng: &mut Rng) {
    let broker = rng.usize(..BROKERS);
    let topic = pick(rng, &TOPICS);
    let cluster = &mut world.cluster;
    let partition = rng.usize(..cluster.topic(topic).partitions.len());
    let socket = rng.usize(..=world.network.sockets.len());
    let socket = world.network.sockets.values_mut().nth(socket);
    match rng.u8(..if weather == Weather::Hostile { 24 } else { 21 }) {
        0..3 => {
            if let Some(socket) = socket {
                socket.is_broken = true;
            }
        }
        3 => {
            if let Some(socket) = socket {
                socket.is_half_open = true;
            }
        }
        4 => world.kill(broker),
        5 => cluster.brokers[broker].is_frozen = true,
        6 => cluster.fence(broker),
        7..10 => cluster.revive(broker),
        10 => heal(world),
        11 => cluster.topic(topic).partitions[partition].elect(Some(broker)),
        12 => cluster.topic(topic).partitions[partition].elect(None),
        13 => cluster.topic(topic).partitions[partition].lacks_replicas ^= true,
        14 => cluster.brokers[broker].stale = Some(cluster.view.clone()),
        15 => cluster.rules.error_rate = pick(rng, &[0, 10, 50]),
        16 => cluster.rules.throttle_ms = pick(rng, &[0, 0, 50, 2000]),
        17 => world.network.is_choppy ^= true,
        18 if cluster.topic(topic).partitions.len() < 8 => cluster.add_partition(topic),
        19 => {
            cluster.brokers[broker].address.set_ip(IpAddr::from([
                127,
                1,
                broker as u8,
                rng.u8(..),
            ]));
            world.kill(broker);
            world.cluster.revive(broker);
        }
        18 | 20 => {
            world.network.dns_is_down = rng.bool();
            cluster.rules.producer_id_error = pick(rng, &[0, 14, 31, 42]);
            cluster.rules.metadata_error = pick(rng, &[0, 0, 129]);
        }
        21 => cluster.rules.max_batch = pick(rng, &[300, SMALL_BATCH, usize::MAX]),
        22 => cluster.topic(topic).is_forbidden ^= true,
        _ => cluster.create_topic(TOPICS[0], rng.usize(1..5)),
    }
}

fn login_fault(world: &mut World, calm_tokens: Tokens, rng: &mut Rng) {
    let rules = world.cluster.rules.sasl.as_mut().unwrap();
    let tokens = &mut world.network.tokens;
    match rng.u8(..10) {
        0 => rules.refuses_all = true,
        1 => tokens.are_missing = true,
        2 => tokens.delay = pick(rng, &[100, 2000, 60_000]),
        3 => tokens.lifetime = pick(rng, &[0, 20, 500]),
        _ => {
            rules.refuses_all = false;
            *tokens = calm_tokens;
        }
    }
}

fn heal(world: &mut World) {
    (0..BROKERS).for_each(|broker| world.cluster.revive(broker));
    world.cluster.partitions().for_each(|partition| partition.lacks_replicas = false);
    world.cluster.view.topics.values_mut().for_each(|topic| topic.is_forbidden = false);
    let rules = &mut world.cluster.rules;
    rules.error_rate = 0;
    rules.throttle_ms = 0;
    rules.producer_id_error = 0;
    rules.metadata_error = 0;
    world.network.dns_is_down = false;
}
