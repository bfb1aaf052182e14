//! The Security Token Service, which gives a role's keys.

use ngx_kafka_client::{Millis, Secret};
use xmlparser::{Token, Tokenizer};

use super::keys::Keys;
use super::signature;
use crate::http::{Request, Url};
use crate::{Environment, Step};

const VERSION: &str = "2011-06-15";
/// The name is part of the principal, which a renewed session cannot change. So it is fixed.
const SESSION_NAME: &str = "ngx_kafka";

/// Only these are logged, since an answer's own words may repeat a secret.
const ERRORS: &[(&str, &str)] = &[
    ("AccessDenied", "check the role's name and its trust policy"),
    ("ExpiredToken", "the keys have expired"),
    ("ExpiredTokenException", "the web identity token has expired"),
    ("IDPCommunicationError", "it cannot reach the token's issuer"),
    ("IDPRejectedClaim", "the token's issuer disowns it"),
    ("InvalidClientTokenId", "check the access key's id"),
    ("InvalidIdentityToken", "check the token's audience, and that IAM knows its issuer"),
    ("RegionDisabledException", "the account has STS turned off in this region"),
    ("SignatureDoesNotMatch", "check the secret key, the region and this machine's clock"),
    ("Throttling", "it is asked too often"),
    ("ValidationError", "check the role's ARN and the session's name"),
];

#[derive(Clone)]
pub struct Sts {
    url: Url,
    region: String,
    session_name: String,
}

impl Sts {
    pub fn new(region: String, environment: &mut Environment) -> Result<Self, String> {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let mut chosen = environment.url("AWS_ENDPOINT_URL_STS", "")?;
        if chosen.is_none() {
            chosen = environment.url("AWS_ENDPOINT_URL", "")?;
        }
        let url = chosen.map_or_else(|| format!("https://sts.{region}.{domain}").parse(), Ok)?;
        let session_name = environment.text("AWS_ROLE_SESSION_NAME")?;
        Ok(Self { url, region, session_name: session_name.unwrap_or(SESSION_NAME.into()) })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn assume_web_identity(&self, role: &str, token: &Secret, wall: Millis) -> Step<Keys> {
        ask(self.request("AssumeRoleWithWebIdentity", role, token.expose()), wall)
    }

    pub fn assume_role(&self, role: &str, keys: &Keys, wall: Millis) -> Step<Keys> {
        let request = self.request("AssumeRole", role, "");
        ask(signature::sign_for_sts(request, keys, &self.region, wall), wall)
    }

    fn request(&self, action: &str, role: &str, web_identity: &str) -> Request {
        let fields = [
            ("Action", action),
            ("Version", VERSION),
            ("RoleArn", role),
            ("RoleSessionName", &self.session_name),
            ("WebIdentityToken", web_identity),
        ];
        Request::post(self.url.clone(), &fields)
    }
}

fn ask(request: Request, wall: Millis) -> Step<Keys> {
    Step::ask(request, move |response| {
        let body = response.success(known_error)?;
        Keys::from_fields(|name| text_of(body, name), "SessionToken", wall)
    })
}

fn known_error(body: &[u8]) -> Option<String> {
    let code = text_of(body, "Code")?;
    let (code, advice) = ERRORS.iter().find(|(known, _)| *known == code)?;
    Some(format!("{code}: {advice}"))
}

/// Returns the text of the first element of that name, if that is whole. None of those that are
/// read needs an entity, so text with one counts as missing.
fn text_of<'a>(document: &'a [u8], name: &str) -> Option<&'a str> {
    let mut tokens = Tokenizer::from(str::from_utf8(document).ok()?).map_while(Result::ok);
    tokens.find(|it| matches!(it, Token::ElementStart { local, .. } if local.as_str() == name))?;
    tokens.find(|it| matches!(it, Token::ElementEnd { .. }))?;
    match (tokens.next()?, tokens.next()?) {
        (Token::Text { text }, Token::ElementEnd { .. }) => {
            Some(text.as_str().trim()).filter(|text| !text.contains('&'))
        }
        _ => None,
    }
}
