//! The service account of a machine or a pod, for Google's Managed Service for Apache Kafka.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ngx_kafka_client::{Credential, Millis};

use crate::http::{Request, Url};
use crate::json::Object;
use crate::oauth::AccessToken;
use crate::{Environment, Grant, Source, Step};

const ACCOUNT: &str = "computeMetadata/v1/instance/service-accounts/default/";
const HEADER: &str = r#"{"typ":"JWT","alg":"GOOG_OAUTH2_TOKEN"}"#;

pub struct Google {
    account: Url,
    /// Without it, the metadata server is asked for the account's address.
    principal: Option<String>,
}

impl Google {
    pub const METADATA_HOST: &str = "metadata.google.internal";

    pub fn new(environment: &mut Environment) -> Result<Self, String> {
        if environment.text("GOOGLE_APPLICATION_CREDENTIALS")?.is_some() {
            return Err(
                "GOOGLE_APPLICATION_CREDENTIALS is set, but key files are not read: unset \
                        it to log in as the machine's own service account"
                    .into(),
            );
        }
        let mut host = environment.url("GCE_METADATA_HOST", "http://")?;
        if host.is_none() {
            host = environment.url("GCE_METADATA_ROOT", "http://")?;
        }
        let host = host.map_or_else(|| format!("http://{}", Self::METADATA_HOST).parse(), Ok)?;
        let principal = environment.text("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL")?;
        Ok(Self { account: host.join(ACCOUNT), principal })
    }
}

impl Source for Google {
    fn fetch(&self, wall: Millis) -> Step<Grant> {
        let get = |url| Request::new("GET", url).header("Metadata-Flavor", "Google");
        let principal = match self.principal.clone() {
            Some(principal) => Step::Done(Ok(principal)),
            None => {
                let request = get(self.account.clone().with_query(&[("recursive", "true")]));
                Step::ask(request, |response| {
                    Object::parse(response.success(|_| None)?)?.word("email").map(String::from)
                })
            }
        };
        let request = get(self.account.join("token"));
        principal.then(move |principal| {
            AccessToken::ask(request, wall)
                .then(move |token| Step::Done(Ok(grant(principal, token, wall))))
        })
    }

    fn endpoints(&self) -> Vec<&Url> {
        vec![&self.account]
    }
}

/// The brokers want the access token wrapped like a JWT, in the place of the signature.
fn grant(principal: String, access: AccessToken, fetched_at: Millis) -> Grant {
    let expiry = fetched_at.saturating_add(access.lifetime) / 1000;
    let subject = serde_json::Value::String(principal);
    Grant::new(access.lifetime, move |wall| {
        let now = wall / 1000;
        let claims = format!(r#"{{"exp":{expiry},"iat":{now},"scope":"kafka","sub":{subject}}}"#);
        let parts = [HEADER, &claims, access.token.expose()].map(|it| URL_SAFE_NO_PAD.encode(it));
        Credential::token(parts.join(".").as_str().into())
    })
}
