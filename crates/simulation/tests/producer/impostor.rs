//! Servers that misbehave during SASL, as no real Kafka can be made to.

use kafka_protocol::messages::SaslAuthenticateResponse;
use ngx_kafka_client::{Config, Credential, Hash, Millis, Sasl, SaslMechanism};
use ngx_kafka_simulation::{LoginScript, Mechanism, SECRET, SaslRules, token};

use crate::scene::world;
use crate::world::DRAFT;

/// Returns the first line that is logged, and the messages that led to it. The model broker panics
/// if anything but the login is sent.
fn log_in(sasl: Sasl, answer: fn(&str) -> SaslAuthenticateResponse) -> (String, Vec<String>) {
    let mut world = world(Config { sasl: Some(sasl), ..Config::default() });
    world.cluster.rules.sasl = Some(SaslRules {
        mechanism: Mechanism::Plain,
        version: 2,
        max_lifetime: 0,
        refuses_all: false,
        changes_principal: false,
    });
    world.cluster.login_script = Some(LoginScript { answer, heard: Vec::new() });
    world.network.tokens.lifetime = Millis::MAX;
    world.offer(DRAFT).unwrap();
    world.run_for(50);
    (world.notices.remove(0).1, world.cluster.login_script.unwrap().heard)
}

fn saying(message: String) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default().with_auth_bytes(message.into())
}

#[test]
fn a_server_that_forges_or_omits_its_scram_signature_gets_no_request() {
    fn challenge(message: &str) -> Option<String> {
        let nonce = message.strip_prefix("n,,n=a=2Cb=3Dc,r=")?;
        Some(format!("r={nonce}more,s=c2FsdA==,i=4096"))
    }
    let forge = |it: &str| saying(challenge(it).unwrap_or(format!("v={}=", "A".repeat(43))));
    let omit = |it: &str| saying(challenge(it).unwrap_or_default());
    for answer in [forge, omit] {
        let mechanism = SaslMechanism::Scram { hash: Hash::Sha256, is_delegation_token: false };
        let credential = Some(Credential { user: "a,b=c".into(), secret: SECRET.into() });
        let (line, _) = log_in(Sasl { mechanism, credential }, answer);
        assert!(
            line.contains("SCRAM-SHA-256 authentication failed: its signature is wrong"),
            "{line}"
        );
    }
}

#[test]
fn a_token_goes_with_its_extensions_and_a_refusal_that_repeats_it_is_not_logged() {
    let extensions = vec![("cluster".into(), "lkc-1".into()), ("pool".into(), "a b".into())];
    let mechanism = SaslMechanism::OAuthBearer { extensions };
    let (line, heard) = log_in(Sasl { mechanism, credential: None }, |message| {
        let complaint = Some(format!("{} is not valid", token(Millis::MAX)).into());
        let code = if message == "\x01" { 58 } else { 0 };
        saying("{}".into()).with_error_code(code).with_error_message(complaint)
    });
    let first =
        format!("n,,\x01auth=Bearer {}\x01cluster=lkc-1\x01pool=a b\x01\x01", token(Millis::MAX));
    assert_eq!(heard, [&first, "\x01"]);
    assert!(line.contains("withheld") && !line.contains(SECRET), "{line}");
}
