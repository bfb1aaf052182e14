//! One connection's authentication, and when to repeat it.

use super::Fault;
use crate::report::Excerpt;
use crate::sasl::{Exchange, Keyring};
use crate::wire::{self, Api, Buffer, ErrorCode, sasl};
use crate::{Millis, Sasl, Secret};

/// A broker takes a second authentication within a second of the last for a stray request.
const SHORTEST_SESSION: Millis = 1_100;

pub(super) struct Login {
    sasl: Sasl,
    client_id: String,
    /// Of SaslAuthenticate.
    version: i16,
    step: Step,
    started_at: Millis,
    not_before: Millis,
}

enum Step {
    Handshake,
    Token {
        is_requested: bool,
    },
    Exchange(Exchange),
    Done {
        renew_at: Millis,
    },
    /// Due, but too soon after the last.
    Pausing,
}

impl Login {
    /// It is due at once.
    pub fn new(sasl: &Sasl, client_id: &str, version: i16) -> Self {
        let step = Step::Done { renew_at: 0 };
        Self {
            sasl: sasl.clone(),
            client_id: client_id.into(),
            version,
            step,
            started_at: 0,
            not_before: 0,
        }
    }

    /// Meanwhile the broker takes no other request.
    pub fn is_under_way(&self) -> bool {
        !matches!(self.step, Step::Done { .. })
    }

    pub fn awaits_token(&self) -> bool {
        matches!(self.step, Step::Token { .. })
    }

    /// Returns the first request. An idle connection need not be renewed on time: a broker closes
    /// an expired one only at a request of another kind.
    pub fn start_if_due(&mut self, now: Millis) -> Option<Buffer> {
        if matches!(self.step, Step::Done { renew_at } if now >= renew_at) {
            self.step = Step::Pausing;
        }
        self.paused_until().is_some_and(|time| now >= time).then(|| {
            (self.step, self.started_at) = (Step::Handshake, now);
            sasl::handshake(&self.client_id, self.sasl.mechanism())
        })
    }

    pub fn paused_until(&self) -> Option<Millis> {
        matches!(self.step, Step::Pausing).then_some(self.not_before)
    }

    /// True once for each token that is needed.
    pub fn take_token_request(&mut self) -> bool {
        let Step::Token { is_requested } = &mut self.step else { return false };
        !std::mem::replace(is_requested, true)
    }

    /// Returns the request that opens the mechanism's exchange, unless that needs a token first.
    pub fn open(&mut self, token: Option<Secret>, keyring: &mut Keyring) -> Option<Buffer> {
        self.step = Step::Token { is_requested: false };
        self.sasl.start(token, keyring).map(|next| self.say(next))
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
            return Ok(self.open(None, keyring));
        };
        let response: sasl::Authentication =
            wire::decode(Api::SaslAuthenticate, self.version, body)
                .map_err(|_| Fault::Malformed(Api::SaslAuthenticate))?;
        if response.error != ErrorCode::NONE {
            return Err(self.refusal(&exchange, &response));
        }
        let next = self.sasl.answer(exchange, response.message, keyring);
        if let Some(next) = next.map_err(|why| self.fault(why))? {
            return Ok(Some(self.say(next)));
        }
        // The last fifth is for requests on their way, and for the renewal itself.
        let renew_at = match Millis::try_from(response.lifetime_ms) {
            Ok(lifetime @ 1..) => self.started_at + lifetime / 5 * 4,
            _ => Millis::MAX,
        };
        (self.step, self.not_before) = (Step::Done { renew_at }, now + SHORTEST_SESSION);
        Ok(None)
    }

    pub fn fault(&self, why: impl Into<String>) -> Fault {
        Fault::Login { mechanism: self.sasl.mechanism(), why: why.into(), words: None }
    }

    fn say(&mut self, (exchange, message): (Exchange, String)) -> Buffer {
        self.step = Step::Exchange(exchange);
        sasl::authenticate(self.version, &self.client_id, message.as_bytes())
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

    fn refusal(&self, exchange: &Exchange, response: &sasl::Authentication) -> Fault {
        let words: String = if self.sasl.is_revealed_by(exchange, response.complaint) {
            "its words are withheld".into()
        } else {
            Excerpt::<200>::of(response.complaint).to_string()
        };
        let advice = match self.sasl {
            Sasl::OAuthBearer { .. } => "the token and its extensions",
            _ => "the user and the password",
        };
        let why = format!("it answered {}, {words}: check {advice}", response.error);
        let words = Some(words.trim_matches('"').into());
        Fault::Login { mechanism: self.sasl.mechanism(), why, words }
    }
}
