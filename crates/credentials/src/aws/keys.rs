//! Where access keys come from, in the order of AWS's own libraries.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use ngx_kafka_client::{Millis, Secret};

use super::sts::Sts;
use crate::http::{Request, Response, Url};
use crate::json::{Object, word};
use crate::oauth::lifetime_until;
use crate::{Environment, Step};

const CONTAINER_HOST: &str = "http://169.254.170.2";
/// Beside loopback, only the agents of ECS and EKS are asked without TLS.
const AGENTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "fd00:ec2::23"];
const INSTANCE_HOST: &str = "http://169.254.169.254";
const INSTANCE_HOST_V6: &str = "http://[fd00:ec2::254]";
const ROLES: &str = "latest/meta-data/iam/security-credentials/";

#[derive(Clone)]
pub struct Keys {
    pub id: String,
    pub secret: Secret,
    /// It is empty for keys that do not expire.
    pub session_token: Secret,
    pub lifetime: Millis,
}

#[derive(Clone)]
pub enum KeySource {
    Fixed(Keys),
    WebIdentity { sts: Sts, role: String, token_file: PathBuf },
    Container { url: Url, token_file: Option<PathBuf>, token: Option<Secret> },
    Instance(Url),
}

impl KeySource {
    /// The first source that the environment names is the only one: no other stands in for it.
    pub fn choose(sts: &Sts, environment: &mut Environment) -> Result<Self, String> {
        if let Some(id) = environment.text("AWS_ACCESS_KEY_ID")? {
            let secret = environment.beside("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")?;
            let session_token = environment.text("AWS_SESSION_TOKEN")?.unwrap_or_default();
            return Ok(Self::Fixed(Keys {
                id,
                secret: secret.as_str().into(),
                session_token: session_token.as_str().into(),
                lifetime: Millis::MAX,
            }));
        }
        if let Some(path) = environment.text("AWS_WEB_IDENTITY_TOKEN_FILE")? {
            let role = environment.beside("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")?;
            return Ok(Self::WebIdentity { sts: sts.clone(), role, token_file: path.into() });
        }
        if environment.text("AWS_PROFILE")?.is_some() {
            return Err("AWS_PROFILE is set, but profiles are not read: unset it, and give keys \
                        in AWS_ACCESS_KEY_ID or a role in \"role=\""
                .into());
        }
        if let Some(url) = container_url(environment)? {
            let token_file = environment.text("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")?;
            let token = environment.text("AWS_CONTAINER_AUTHORIZATION_TOKEN")?;
            let token = token.map(|token| token.as_str().into());
            return Ok(Self::Container { url, token_file: token_file.map(PathBuf::from), token });
        }
        instance_url(environment).map(Self::Instance)
    }

    pub fn endpoint(&self) -> Option<&Url> {
        match self {
            Self::Fixed(_) => None,
            Self::WebIdentity { sts, .. } => Some(sts.url()),
            Self::Container { url, .. } | Self::Instance(url) => Some(url),
        }
    }

    pub fn fetch(&self, wall: Millis) -> Step<Keys> {
        match self.clone() {
            Self::Fixed(keys) => Step::Done(Ok(keys)),
            Self::WebIdentity { sts, role, token_file } => {
                Step::read(token_file, move |token| sts.assume_web_identity(&role, &token, wall))
            }
            Self::Container { url, token_file: Some(path), .. } => {
                Step::read(path, move |token| ask_container(url, Some(token), wall))
            }
            Self::Container { url, token, .. } => ask_container(url, token, wall),
            Self::Instance(url) => ask_instance(url, wall),
        }
    }
}

impl Keys {
    /// `field` looks into an answer, in which the session's token has the name `token`.
    pub fn from_fields<'a>(
        field: impl Fn(&str) -> Option<&'a str>,
        token: &str,
        wall: Millis,
    ) -> Result<Self, String> {
        let word = |name| word(name, field(name));
        let id = word("AccessKeyId")?.into();
        let expiry = humantime::parse_rfc3339(word("Expiration")?).ok();
        let expiry = expiry.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let expiry = expiry.ok_or("its \"Expiration\" is not a time in UTC")?;
        Ok(Self {
            id,
            secret: word("SecretAccessKey")?.into(),
            session_token: word(token)?.into(),
            lifetime: lifetime_until(expiry.as_millis() as Millis, wall)?,
        })
    }

    fn from_json(response: &Response, wall: Millis) -> Result<Self, String> {
        let answer = Object::parse(response.success(|_| None)?)?;
        Self::from_fields(|name| answer.get(name)?.as_str(), "Token", wall)
    }
}

fn container_url(environment: &mut Environment) -> Result<Option<Url>, String> {
    const RELATIVE: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
    const FULL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
    if let Some(path) = environment.text(RELATIVE)? {
        let url = format!("{CONTAINER_HOST}/{}", path.trim_start_matches('/')).parse();
        return url.map(Some).map_err(|why| format!("invalid path in {RELATIVE}: {why}"));
    }
    let is_allowed =
        |url: &Url| url.is_secure() || url.is_loopback() || AGENTS.contains(&url.address().host());
    match environment.url(FULL, "")? {
        Some(url) if !is_allowed(&url) => {
            Err(format!("{FULL} needs https, unless it is loopback or the agent of ECS or EKS"))
        }
        url => Ok(url),
    }
}

fn instance_url(environment: &mut Environment) -> Result<Url, String> {
    let mut says = |name, value: &str| {
        environment.text(name).map(|text| text.is_some_and(|it| it.eq_ignore_ascii_case(value)))
    };
    if says("AWS_EC2_METADATA_DISABLED", "true")? {
        return Err("found no credentials: the environment has no keys, web identity or \
                    container endpoint, and AWS_EC2_METADATA_DISABLED is true"
            .into());
    }
    let is_ipv6 = says("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6")?;
    match environment.url("AWS_EC2_METADATA_SERVICE_ENDPOINT", "")? {
        Some(url) => Ok(url),
        None => Ok(if is_ipv6 { INSTANCE_HOST_V6 } else { INSTANCE_HOST }.parse()?),
    }
}

fn ask_container(url: Url, token: Option<Secret>, wall: Millis) -> Step<Keys> {
    let mut request = Request::new("GET", url).header("Accept", "application/json");
    if let Some(token) = token {
        request = request.header("Authorization", token.expose());
    }
    Step::ask(request, move |response| Keys::from_json(response, wall))
}

/// Speaks IMDSv2: a session first, then the name of the instance's role, and then its keys.
fn ask_instance(url: Url, wall: Millis) -> Step<Keys> {
    let open = Request::new("PUT", url.join("latest/api/token"))
        .header("x-aws-ec2-metadata-token-ttl-seconds", "21600");
    Step::ask(open, |response| first_line(response, "token")).then(move |session| {
        let get = move |path: &str| {
            Request::new("GET", url.join(path)).header("x-aws-ec2-metadata-token", &session)
        };
        Step::ask(get(ROLES), |response| first_line(response, "role")).then(move |role| {
            // The name goes to the log as part of an address, so it has to be one that IAM allows.
            let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_+=,.@-".contains(it);
            if role.len() > 64 || !role.chars().all(is_allowed) {
                return Step::Done(Err(get(ROLES).url().blame("its answer is not a role's name")));
            }
            let request = get(&format!("{ROLES}{role}"));
            Step::ask(request, move |response| Keys::from_json(response, wall))
        })
    })
}

fn first_line(response: &Response, name: &str) -> Result<String, String> {
    let text = str::from_utf8(response.success(|_| None)?).ok();
    word(name, text.and_then(|text| text.lines().next())).map(String::from)
}
