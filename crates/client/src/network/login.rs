//! One connection's authentication, and when to repeat it.

use super::{Action, ConnectionId, Fault};
use crate::report::Excerpt;
use crate::sasl::{Exchange, Keyring};
use crate::wire::{self, Api, Buffer, ErrorCode, sasl};
use crate::{Credential, Millis, Sasl, SaslMechanism};

/// A broker takes a second authentication within a second of the last for a stray request.
const SHORTEST_SESSION: Millis = 1_100;
/// With these words Kafka refuses to renew a session as another principal.
const PRINCIPAL_CHANGED: &str = "Cannot change principals";

pub(super) struct Login {
    connection: ConnectionId,
    mechanism: SaslMechanism,
    /// The one that is fixed, or else the latest that the driver has given.
    credential: Credential,
    is_fixed: bool,
    client_id: String,
    /// Of SaslAuthenticate.
    version: i16,
    step: Step,
    started_at: Millis,
    not_before: Millis,
    has_succeeded: bool,
    /// It has yet to reach the driver.
    action: Option<Action>,
}

enum Step {
    Handshake,
    Credential,
    /// The driver has been asked for Kerberos's next message.
    Negotiation,
    Exchange(Exchange),
    Done {
        renew_at: Millis,
    },
    /// Due, but too soon after the last.
    Pausing,
    Refused,
}

impl Login {
    /// It is due at once.
    pub fn new(connection: ConnectionId, sasl: &Sasl, client_id: &str, version: i16) -> Self {
        let step = Step::Done { renew_at: 0 };
        Self {
            connection,
            mechanism: sasl.mechanism.clone(),
            credential: sasl.credential.clone().unwrap_or_default(),
            is_fixed: sasl.credential.is_some(),
            client_id: client_id.into(),
            version,
            step,
            started_at: 0,
            not_before: 0,
            has_succeeded: false,
            action: None,
        }
    }

    /// Meanwhile the broker takes no other request.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.step, Step::Done { .. })
    }

    pub fn awaits_credential(&self) -> bool {
        matches!(self.step, Step::Credential)
    }

    pub fn awaits_negotiation(&self) -> bool {
        matches!(self.step, Step::Negotiation)
    }

    /// A broker keeps a connection to its first principal, and a token does not always tell whose
    /// it is. So after this, only a new connection shows whether anything is wrong.
    pub fn is_renewal_refused(&self) -> bool {
        self.has_succeeded && matches!(self.step, Step::Refused)
    }

    /// Returns the first request. An idle connection need not be renewed on time: a broker closes
    /// an expired one only at a request of another kind.
    pub fn start_if_due(&mut self, now: Millis) -> Option<Buffer> {
        if matches!(self.step, Step::Done { renew_at } if now >= renew_at) {
            self.step = Step::Pausing;
        }
        self.paused_until().is_some_and(|time| now >= time).then(|| {
            (self.step, self.started_at) = (Step::Handshake, now);
            sasl::handshake(&self.client_id, self.mechanism.name())
        })
    }

    pub fn paused_until(&self) -> Option<Millis> {
        matches!(self.step, Step::Pausing).then_some(self.not_before)
    }

    pub fn take_action(&mut self) -> Option<Action> {
        self.action.take()
    }

    /// Returns the request that opens the mechanism's exchange, unless the driver must make that.
    pub fn give_credential(
        &mut self,
        credential: Credential,
        keyring: &mut Keyring,
    ) -> Option<Buffer> {
        self.credential = credential;
        self.start_exchange(keyring)
    }

    /// Returns the request that carries the driver's message.
    pub fn give_message(&mut self, message: &[u8], is_last: bool) -> Buffer {
        self.say((if is_last { Exchange::GssapiFinal } else { Exchange::Gssapi }, message))
    }

    /// Takes the answer to its last request, and returns the next one if there is any.
    pub fn handle(
        &mut self,
        body: &[u8],
        keyring: &mut Keyring,
        now: Millis,
    ) -> Result<Option<Buffer>, Fault> {
        let Step::Exchange(exchange) = std::mem::replace(&mut self.step, Step::Handshake) else {
            self.check_handshake(body)?;
            return Ok(self.open(keyring));
        };
        let response: sasl::Authentication =
            wire::decode(Api::SaslAuthenticate, self.version, body)
                .map_err(|_| Fault::Malformed(Api::SaslAuthenticate))?;
        if response.error != ErrorCode::NONE {
            return Err(self.refuse(&response));
        }
        if matches!(exchange, Exchange::Gssapi) {
            self.negotiate(response.message);
            return Ok(None);
        }
        let next = self.mechanism.answer(exchange, response.message, &self.credential, keyring);
        if let Some(next) = next.map_err(|why| self.fault(why))? {
            return Ok(Some(self.say(next)));
        }
        // The last fifth is for requests on their way, and for the renewal itself.
        let renew_at = match Millis::try_from(response.lifetime_ms) {
            Ok(lifetime @ 1..) => self.started_at + lifetime / 5 * 4,
            _ => Millis::MAX,
        };
        (self.step, self.not_before) = (Step::Done { renew_at }, now + SHORTEST_SESSION);
        self.has_succeeded = true;
        self.report(true);
        Ok(None)
    }

    pub fn fault(&self, why: impl Into<String>) -> Fault {
        Fault::Login { mechanism: self.mechanism.name(), why: why.into(), words: None }
    }

    /// Returns the request that opens the mechanism's exchange, unless that needs a credential first.
    fn open(&mut self, keyring: &mut Keyring) -> Option<Buffer> {
        if self.is_fixed {
            return self.start_exchange(keyring);
        }
        self.step = Step::Credential;
        self.action = Some(Action::GetCredential(self.connection));
        None
    }

    fn start_exchange(&mut self, keyring: &mut Keyring) -> Option<Buffer> {
        let Some(first) = self.mechanism.start(&self.credential, keyring) else {
            self.negotiate(&[]);
            return None;
        };
        Some(self.say(first))
    }

    fn negotiate(&mut self, challenge: &[u8]) {
        self.step = Step::Negotiation;
        self.action =
            Some(Action::Negotiate { connection: self.connection, challenge: challenge.into() });
    }

    fn report(&mut self, is_accepted: bool) {
        if !self.is_fixed {
            self.action =
                Some(Action::LoginEnded { credential: self.credential.clone(), is_accepted });
        }
    }

    fn say(&mut self, (exchange, message): (Exchange, impl AsRef<[u8]>)) -> Buffer {
        self.step = Step::Exchange(exchange);
        sasl::authenticate(self.version, &self.client_id, message.as_ref())
    }

    fn check_handshake(&self, body: &[u8]) -> Result<(), Fault> {
        let response: sasl::Handshake = wire::decode(Api::SaslHandshake, 1, body)
            .map_err(|_| Fault::Malformed(Api::SaslHandshake))?;
        match response.error {
            ErrorCode::NONE => Ok(()),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                let enabled =
                    response.mechanisms.take(16).map(|it| Excerpt::<32>::of(it).to_string());
                Err(self.fault(format!(
                    "the mechanism is not enabled there: set \"sasl\" to one of [{}]",
                    enabled.collect::<Vec<_>>().join(", ")
                )))
            }
            ErrorCode::ILLEGAL_SASL_STATE => {
                Err(self
                    .fault("this listener does not use SASL: remove \"sasl\", or use another port"))
            }
            code => Err(Fault::Refused(Api::SaslHandshake, code)),
        }
    }

    fn refuse(&mut self, response: &sasl::Authentication) -> Fault {
        self.step = Step::Refused;
        if !String::from_utf8_lossy(response.complaint).contains(PRINCIPAL_CHANGED) {
            self.report(false);
        }
        let words: String = if self.credential.secret.is_revealed_by(response.complaint) {
            "its words are withheld".into()
        } else {
            Excerpt::<200>::of(response.complaint).to_string()
        };
        let suspects = self.mechanism.suspects();
        let why = format!("it answered {}, {words}: check {suspects}", response.error);
        let words = Some(words.trim_matches('"').into());
        Fault::Login { mechanism: self.mechanism.name(), why, words }
    }
}
