//! A model broker's side of PLAIN and OAUTHBEARER, with sessions that expire.
//!
//! Where Kafka would fail a client for breaking the protocol, the model panics.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use ngx_kafka_client::{Credential, Millis, Sasl, SaslMechanism};

const USER: &str = "user";
/// Every password and token starts with this, so that a test can look for it in the log.
pub const SECRET: &str = "hunter2";
const AUTHENTICATION_FAILED: i16 = 58;
/// Kafka takes a renewal that follows another more closely for a stray request.
const SHORTEST_RENEWAL: Millis = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mechanism {
    Plain,
    OAuthBearer,
}

#[derive(Clone, Debug)]
pub struct SaslRules {
    pub mechanism: Mechanism,
    /// The highest version of SaslAuthenticate. Version 0 cannot tell of an expiry.
    pub version: i16,
    /// It works as `connections.max.reauth.ms`: with zero, not even a token's expiry ends a
    /// session.
    pub max_lifetime: Millis,
    /// Even the right credentials are refused, in words that quote them.
    pub refuses_all: bool,
    /// Each login is taken for another principal's, so no session can be renewed.
    pub changes_principal: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SaslCounts {
    /// How many logins succeeded on a new connection, and how many on an old one.
    pub logins: usize,
    pub renewals: usize,
    /// Connections that were closed for a request after their session's end.
    pub expiries: usize,
}

/// It answers a client's messages in the broker's place, and never lets the client in.
pub struct LoginScript {
    pub answer: fn(&str) -> SaslAuthenticateResponse,
    pub heard: Vec<String>,
}

/// One connection's authentication.
#[derive(Default)]
pub(crate) struct SaslSession {
    step: Step,
    mechanism: StrBytes,
    expires_at: Option<Millis>,
    renewed_at: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Step {
    #[default]
    New,
    AwaitingCredentials,
    /// The client must acknowledge why its token is refused.
    RefusingToken,
    Open,
    Failed,
}

impl Mechanism {
    /// Returns the settings with which a client gets in.
    pub fn credentials(self) -> Sasl {
        match self {
            Self::Plain => Sasl {
                mechanism: SaslMechanism::Plain,
                credential: Some(Credential { user: USER.into(), secret: SECRET.into() }),
            },
            Self::OAuthBearer => Sasl {
                mechanism: SaslMechanism::OAuthBearer { extensions: Vec::new() },
                credential: None,
            },
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

pub fn token(expires_at: Millis) -> String {
    format!("{SECRET}.{expires_at}")
}

/// Returns when the credentials in a client's message expire.
fn read_credentials(mechanism: Mechanism, message: &str) -> Millis {
    match mechanism {
        Mechanism::Plain => {
            assert_eq!(message, format!("\0{USER}\0{SECRET}"));
            Millis::MAX
        }
        Mechanism::OAuthBearer => {
            let rest = message.strip_prefix(&format!("n,,\x01auth=Bearer {SECRET}.")).unwrap();
            rest.strip_suffix("\x01\x01").unwrap().parse().unwrap()
        }
    }
}

impl LoginScript {
    pub(crate) fn hear(&mut self, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
        let message = str::from_utf8(&request.auth_bytes).unwrap();
        self.heard.push(message.into());
        (self.answer)(message)
    }
}

impl SaslSession {
    /// Returns whether the broker takes a request of this kind. If not, it closes the connection.
    pub fn admits(&self, api: ApiKey, counts: &mut SaslCounts, now: Millis) -> bool {
        match (self.step, api) {
            (Step::New, ApiKey::ApiVersions)
            | (Step::New | Step::Open, ApiKey::SaslHandshake)
            | (Step::AwaitingCredentials | Step::RefusingToken, ApiKey::SaslAuthenticate) => true,
            (Step::Open, _) if api != ApiKey::SaslAuthenticate => {
                let has_expired = self.expires_at.is_some_and(|time| now > time);
                counts.expiries += usize::from(has_expired);
                !has_expired
            }
            (step, _) => panic!("{api:?} came while the session was {step:?}"),
        }
    }

    pub fn handshake(
        &mut self,
        request: SaslHandshakeRequest,
        now: Millis,
    ) -> SaslHandshakeResponse {
        if self.step == Step::Open {
            assert!(self.expires_at.is_some(), "a session without an end was renewed");
            let is_too_soon = self.renewed_at.is_some_and(|time| now < time + SHORTEST_RENEWAL);
            assert!(!is_too_soon, "a session was renewed twice within a second");
            self.renewed_at = Some(now);
        }
        self.step = Step::AwaitingCredentials;
        self.mechanism = request.mechanism.clone();
        SaslHandshakeResponse::default().with_mechanisms(vec![request.mechanism])
    }

    pub fn authenticate(
        &mut self,
        request: SaslAuthenticateRequest,
        rules: &SaslRules,
        counts: &mut SaslCounts,
        now: Millis,
    ) -> SaslAuthenticateResponse {
        let message = str::from_utf8(&request.auth_bytes).unwrap();
        if self.step == Step::RefusingToken {
            assert_eq!(message, "\x01");
            return self.fail("invalid_token".into());
        }
        assert_eq!(&*self.mechanism, rules.mechanism.name());
        let valid_until = read_credentials(rules.mechanism, message);
        if rules.refuses_all {
            return self.fail(format!("cannot accept {message}"));
        }
        if rules.changes_principal && self.renewed_at.is_some() {
            return self.fail("Cannot change principals during re-authentication".into());
        }
        if valid_until <= now {
            self.step = Step::RefusingToken;
            let reason = r#"{"status":"invalid_token"}"#;
            return SaslAuthenticateResponse::default().with_auth_bytes(reason.into());
        }

        let lifetime = rules.max_lifetime.min(valid_until - now);
        self.step = Step::Open;
        self.expires_at = (lifetime > 0).then_some(now + lifetime);
        match self.renewed_at {
            None => counts.logins += 1,
            Some(_) => counts.renewals += 1,
        }
        SaslAuthenticateResponse::default().with_session_lifetime_ms(lifetime as i64)
    }

    fn fail(&mut self, words: String) -> SaslAuthenticateResponse {
        self.step = Step::Failed;
        SaslAuthenticateResponse::default()
            .with_error_code(AUTHENTICATION_FAILED)
            .with_error_message(Some(StrBytes::from_string(words)))
    }
}
