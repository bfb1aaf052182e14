//! SASL sessions that expire, and tokens that are late, stale or missing.

use ngx_kafka_client::*;
use ngx_kafka_simulation::{BROKERS, Mechanism, SECRET, SaslRules};

use crate::scene::{flow, to, world};
use crate::world::World;

const MECHANISMS: [Mechanism; 2] = [Mechanism::Plain, Mechanism::OAuthBearer];

/// The producer has logged in to every broker.
fn logged_in(mechanism: Mechanism, max_lifetime: Millis) -> World {
    logged_in_with(mechanism, max_lifetime, Config::default())
}

fn logged_in_with(mechanism: Mechanism, max_lifetime: Millis, config: Config) -> World {
    let mut world = world(Config { sasl: Some(mechanism.credentials()), ..config });
    let rules = SaslRules {
        mechanism,
        version: 2,
        max_lifetime,
        refuses_all: false,
        changes_principal: false,
    };
    world.cluster.rules.sasl = Some(rules);
    flow(&mut world, 100, [to(0), to(1), to(2)]);
    world.drain();
    world
}

#[test]
fn sessions_are_renewed_in_time_on_the_same_connections() {
    for mechanism in MECHANISMS {
        let mut world = logged_in(mechanism, 5000);
        let connections = world.network.attempts.len();
        flow(&mut world, 41_000, [to(0), to(1), to(2)]);
        world.assert_all_delivered();
        assert_eq!(world.notices, []);
        assert_eq!(world.network.attempts.len(), connections);
        assert_eq!(world.cluster.sasl_counts.renewals, 10 * BROKERS);
    }
}

#[test]
fn a_session_that_expires_under_a_request_costs_only_its_connection() {
    for mechanism in MECHANISMS {
        let mut world = logged_in(mechanism, 5000);
        world.cluster.brokers[0].is_frozen = true;
        flow(&mut world, 6000, [to(0)]);
        world.cluster.revive(0);
        world.assert_all_delivered();
        assert_eq!(world.cluster.sasl_counts.expiries, 1);
    }
}

#[test]
fn records_wait_out_a_renewal_that_fails_and_the_log_says_why() {
    type Trouble = fn(&mut World, bool);
    let troubles: [(Trouble, &str); 4] = [
        (|world, is_on| world.network.tokens.are_missing = is_on, "there is no token"),
        (|world, is_on| world.network.tokens.lifetime = if is_on { 0 } else { 5000 }, "invalid_"),
        (|world, is_on| world.network.tokens.delay = if is_on { 60_000 } else { 1 }, "too long"),
        (|world, is_on| world.cluster.rules.sasl.as_mut().unwrap().refuses_all = is_on, "withheld"),
    ];
    for (set_trouble, words) in troubles {
        let mut world = logged_in(Mechanism::OAuthBearer, 5000);
        set_trouble(&mut world, true);
        flow(&mut world, 10_000, [to(0)]);
        world.run_for(40_000);
        assert!(world.notices_with(words) > 0, "{:#?}", world.notices);
        assert!(!world.producer.inner.is_drained());
        set_trouble(&mut world, false);
        world.assert_all_delivered();
        assert_eq!(world.notices_with(SECRET), 0);
    }
}

#[test]
fn when_the_principal_changes_a_new_connection_takes_over_without_a_word() {
    for acks in [Acks::All, Acks::Leader, Acks::None] {
        let mut world =
            logged_in_with(Mechanism::OAuthBearer, 5000, Config { acks, ..Config::default() });
        world.cluster.rules.sasl.as_mut().unwrap().changes_principal = true;
        flow(&mut world, 41_000, [to(0), to(1), to(2)]);
        world.assert_all_delivered();
        assert_eq!(world.notices, []);
        assert!(world.cluster.sasl_counts.logins >= 10 * BROKERS);
    }
}

#[test]
fn a_broker_that_refuses_logins_is_left_alone_for_the_pause_that_is_asked() {
    // Each address has its own pause, so a name that leads to the same broker would add attempts.
    let brokers = vec!["127.0.0.1:9092".parse().unwrap()];
    let config = Config { login_backoff: 2000, brokers, ..Config::default() };
    let mut world = logged_in_with(Mechanism::OAuthBearer, 5000, config);
    world.run_for(5000);
    world.network.tokens.are_missing = true;
    world.network.attempts.clear();
    flow(&mut world, 10_000, [to(0)]);
    let broker = world.cluster.brokers[0].address;
    let times: Vec<_> = world.network.attempts.iter().filter(|it| it.1 == broker).collect();
    let is_patient = times.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 1000);
    assert!(times.len() > 3 && is_patient, "{times:?}");
}
