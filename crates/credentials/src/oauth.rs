//! OAuth 2's client credentials (RFC 6749), with a secret or with an assertion (RFC 7523).

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ngx_kafka_client::{Credential, Millis, Secret};

use crate::http::{Request, Response, Url, escape};
use crate::json::Object;
use crate::{Grant, Source, Step};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// A token is kept this long when nothing says when it expires.
const ASSUMED_LIFETIME: Millis = 300_000;

/// Only these are logged, since an answer's own words may repeat a secret.
const ERRORS: &[(&str, &str)] = &[
    ("invalid_client", "check the client id, and its secret or assertion"),
    ("invalid_grant", "check the assertion, and that it is fresh"),
    ("invalid_request", "check the address, the client id and the scope"),
    ("invalid_scope", "check \"sasl_scope\""),
    ("invalid_resource", "check \"sasl_scope\""),
    ("invalid_target", "check \"sasl_audience\""),
    ("access_denied", "check the client's secret, and what it may ask for"),
    ("unauthorized_client", "check the client id, and allow it client credentials"),
    ("unsupported_grant_type", "the issuer must allow client credentials"),
    ("temporarily_unavailable", "it is out of order"),
];

#[derive(Clone)]
pub struct OAuth {
    pub url: Url,
    pub proof: ClientProof,
    /// These two are left out when they are empty.
    pub scope: String,
    pub audience: String,
}

/// How the client shows who it is. Its id is the cluster's user.
#[derive(Clone)]
pub enum ClientProof {
    /// The cluster's password.
    Secret,
    Assertion(PathBuf),
}

/// An issuer's answer.
pub(crate) struct AccessToken {
    pub token: Secret,
    pub lifetime: Millis,
}

impl Source for OAuth {
    fn fetch(&self, wall: Millis) -> Step<Grant> {
        let this = self.clone();
        let ask = move |client: Credential| match this.proof.clone() {
            ClientProof::Secret => this.ask_with_secret(client, wall),
            ClientProof::Assertion(path) => this.ask_with_assertion(client.user, path, wall),
        };
        Step::Password(Box::new(ask)).then(|token| Step::Done(Ok(token.into())))
    }

    fn endpoints(&self) -> Vec<&Url> {
        vec![&self.url]
    }
}

impl OAuth {
    /// Kafka's own clients send the id and the secret as they are, while RFC 6749 escapes them, and
    /// issuers differ as well. So if the first form is refused, the second is tried.
    fn ask_with_secret(self, client: Credential, wall: Millis) -> Step<AccessToken> {
        let plain = format!("{}:{}", client.user, client.secret.expose());
        let escaped = format!("{}:{}", escape(&client.user), escape(client.secret.expose()));
        let is_ambiguous = plain.contains(['+', '%']) || client.user.contains(':');
        let [first, second] = [plain, escaped].map(|pair| {
            self.request(&[]).header("Authorization", format!("Basic {}", STANDARD.encode(pair)))
        });
        let read_first = move |response: &Response| match response.status {
            400 | 401 if is_ambiguous => Ok(None),
            _ => AccessToken::read(response, wall).map(Some),
        };
        Step::ask(first, read_first).then(move |token| match token {
            Some(token) => Step::Done(Ok(token)),
            None => AccessToken::ask(second, wall),
        })
    }

    pub(crate) fn ask_with_assertion(
        self,
        client_id: String,
        path: PathBuf,
        wall: Millis,
    ) -> Step<AccessToken> {
        Step::read(path, move |assertion| {
            let proof = [
                ("client_id", client_id.as_str()),
                ("client_assertion_type", ASSERTION_TYPE),
                ("client_assertion", assertion.expose()),
            ];
            AccessToken::ask(self.request(&proof), wall)
        })
    }

    fn request(&self, proof: &[(&str, &str)]) -> Request {
        let wish = [
            ("grant_type", "client_credentials"),
            ("scope", &self.scope),
            ("audience", &self.audience),
        ];
        Request::post(self.url.clone(), &[&wish, proof].concat())
            .header("Accept", "application/json")
    }
}

impl AccessToken {
    pub fn ask(request: Request, wall: Millis) -> Step<Self> {
        Step::ask(request, move |response| Self::read(response, wall))
    }

    fn read(response: &Response, wall: Millis) -> Result<Self, String> {
        let answer = Object::parse(response.success(known_error)?)?;
        let token = answer.word("access_token")?;
        // A duration comes first, because it holds whatever this machine's clock says.
        let lifetime = match answer.millis("expires_in")? {
            Some(0) => return Err("its token has expired already".into()),
            Some(lifetime) => lifetime,
            None => match answer.millis("expires_on")?.or_else(|| expiry_of_jwt(token)) {
                Some(expiry) => lifetime_until(expiry, wall)?,
                None => ASSUMED_LIFETIME,
            },
        };
        Ok(Self { token: token.into(), lifetime })
    }
}

impl From<AccessToken> for Grant {
    fn from(AccessToken { token, lifetime }: AccessToken) -> Self {
        Self::new(lifetime, move |_| Credential::token(token.clone()))
    }
}

pub(crate) fn lifetime_until(expiry: Millis, wall: Millis) -> Result<Millis, String> {
    let lifetime = expiry.checked_sub(wall).filter(|&lifetime| lifetime > 0);
    lifetime.ok_or_else(|| "what it gave has expired already: check this machine's clock".into())
}

/// The broker verifies the token. Here its claim only says when to ask for the next.
fn expiry_of_jwt(token: &str) -> Option<Millis> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    Object::parse(&claims).ok()?.millis("exp").ok()?
}

fn known_error(body: &[u8]) -> Option<String> {
    let answer = Object::parse(body).ok()?;
    let code = answer.word("error").ok()?;
    let (code, advice) = ERRORS.iter().find(|(known, _)| *known == code)?;
    // Microsoft Entra tells its many causes apart by a number.
    let number = answer.get("error_codes").and_then(|codes| codes.get(0)?.as_u64());
    let number = number.map_or(String::new(), |number| format!(" (AADSTS{number})"));
    Some(format!("{code}{number}: {advice}"))
}
