//! SASL's mechanisms: what to say to a broker, given what it said.

mod credential;
mod scram;

pub use credential::{Credential, Secret};
pub use scram::Hash;
pub(crate) use scram::Keyring;

#[derive(Clone, Debug)]
pub struct Sasl {
    pub mechanism: SaslMechanism,
    /// Without it, each login asks with [`Action::GetCredential`](crate::Action::GetCredential).
    pub credential: Option<Credential>,
}

#[derive(Clone, Debug)]
pub enum SaslMechanism {
    Plain,
    Scram {
        hash: Hash,
        /// The user and the password are a delegation token's id and HMAC.
        is_delegation_token: bool,
    },
    /// Keys are letters, and values printable.
    OAuthBearer {
        extensions: Vec<(String, String)>,
    },
    /// The driver makes its messages, when asked with [`Action::Negotiate`](crate::Action::Negotiate).
    Gssapi,
}

/// What the next message from the broker answers.
pub(crate) enum Exchange {
    Password,
    ScramFirst(scram::First),
    ScramFinal(scram::Expectation),
    Token,
    /// The broker has given its reasons for refusing the token, and will now fail the exchange.
    TokenRefused,
    /// The driver has more to say.
    Gssapi,
    GssapiFinal,
}

impl SaslMechanism {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram { hash: Hash::Sha256, .. } => "SCRAM-SHA-256",
            Self::Scram { hash: Hash::Sha512, .. } => "SCRAM-SHA-512",
            Self::OAuthBearer { .. } => "OAUTHBEARER",
            Self::Gssapi => "GSSAPI",
        }
    }

    /// Returns the first message, unless that comes from the driver.
    pub(crate) fn start(
        &self,
        credential: &Credential,
        keyring: &mut Keyring,
    ) -> Option<(Exchange, String)> {
        let user = &credential.user;
        let secret = credential.secret.expose();
        Some(match self {
            Self::Plain => (Exchange::Password, format!("\0{user}\0{secret}")),
            Self::Scram { is_delegation_token, .. } => {
                let extensions = if *is_delegation_token { ",tokenauth=true" } else { "" };
                let (first, message) = scram::First::new(user, keyring.nonce(), extensions);
                (Exchange::ScramFirst(first), message)
            }
            Self::OAuthBearer { extensions } => {
                let pairs: String =
                    extensions.iter().map(|(key, value)| format!("{key}={value}\x01")).collect();
                (Exchange::Token, format!("n,,\x01auth=Bearer {secret}\x01{pairs}\x01"))
            }
            Self::Gssapi => return None,
        })
    }

    /// Returns the reply to the broker's `message`, or `None` when both sides are satisfied.
    pub(crate) fn answer(
        &self,
        exchange: Exchange,
        message: &[u8],
        credential: &Credential,
        keyring: &mut Keyring,
    ) -> Result<Option<(Exchange, String)>, &'static str> {
        match (exchange, self) {
            (Exchange::ScramFirst(first), Self::Scram { hash, .. }) => {
                let password = credential.secret.expose();
                let (expectation, reply) = first.prove(message, *hash, password, keyring)?;
                Ok(Some((Exchange::ScramFinal(expectation), reply)))
            }
            (Exchange::ScramFinal(expectation), _) => expectation.check(message).map(|()| None),
            (Exchange::Token, _) if !message.is_empty() => {
                Ok(Some((Exchange::TokenRefused, "\x01".into())))
            }
            (Exchange::Password | Exchange::Token | Exchange::GssapiFinal, _) => Ok(None),
            _ => Err("it does not accept the token"),
        }
    }

    /// Returns what to check when a broker refuses a login.
    pub(crate) fn suspects(&self) -> &'static str {
        match self {
            Self::Scram { is_delegation_token: true, .. } => {
                "the delegation token's id and HMAC, and that it has not expired"
            }
            Self::Gssapi => {
                "that the broker's clock agrees with the KDC's, that its keytab is current, and that \
                 its rules give the principal a name"
            }
            Self::Plain | Self::Scram { .. } => "the user and the password",
            Self::OAuthBearer { .. } => "the token and its extensions",
        }
    }
}
