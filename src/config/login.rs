//! The `sasl*` settings of a `kafka_cluster`: which way of logging in they add up to.

use std::path::PathBuf;
use std::rc::Rc;

use ngx_kafka_client::{Hash, Millis, Sasl, SaslMechanism};
use ngx_kafka_credentials::http::Url;
use ngx_kafka_credentials::{ClientProof, Environment, OAuth, Source};
use ngx_kafka_kerberos::Kerberos;

use super::Cluster;
use super::identity::{Cloud, Identity};
use super::secret_files::{Loaded, PasswordFiles, TlsFiles};
use super::secrets::MAX_SECRET;
use super::values::{Value, quote};
use crate::nginx::tls::{self, Pem};
use crate::nginx::{Conf, environment, process};

const MAX_EXTENSIONS: usize = 32;
/// Services limit the rate of logins, and Amazon MSK asks for a second between attempts.
const LOGIN_BACKOFF: Millis = 2_000;

pub const MECHANISMS: &[(&str, Mechanism)] = &[
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::Scram(Hash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(Hash::Sha512)),
    ("OAUTHBEARER", Mechanism::OAuthBearer),
    ("GSSAPI", Mechanism::Gssapi),
];

#[derive(Clone, Copy)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
    Gssapi,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Plain,
    Scram(Hash),
    TokenFile,
    TokenUrl,
    Identity(Cloud),
    Kerberos,
}

/// Where a worker gets what the client asks for at each login.
#[derive(Clone)]
pub enum CredentialOrigin {
    Password(PasswordFiles),
    TokenFile(PathBuf),
    Service(Rc<Service>),
    Kerberos(Kerberos),
}

/// Endpoints that are asked over HTTP.
pub struct Service {
    pub source: Box<dyn Source>,
    /// An OAuth client's id and secret.
    pub client: PasswordFiles,
    /// It is there if an endpoint has HTTPS.
    pub tls: Option<(Rc<tls::Context>, TlsFiles)>,
}

/// The settings that have been read so far.
#[derive(Default)]
pub struct Login {
    pub mechanism: Option<Mechanism>,
    user: Option<Loaded<String>>,
    password: Option<Loaded<String>>,
    extensions: Vec<(String, String)>,
    pub token_file: Option<PathBuf>,
    pub token_url: Option<Url>,
    pub trusted: Option<Loaded<Pem>>,
    pub assertion_file: Option<PathBuf>,
    pub identity: Option<Identity>,
    pub scope: String,
    pub audience: String,
    pub is_delegation_token: bool,
    pub keytab: Option<PathBuf>,
    pub service_name: Option<String>,
}

impl Login {
    pub fn is_wanted(&self) -> bool {
        self.mechanism.is_some() || self.identity.is_some()
    }

    pub fn set_user(&mut self, user: Loaded<String>) -> Result<(), String> {
        let both = "\"sasl_user\" and \"sasl_user_file\" cannot both be given";
        self.user.replace(user).map_or(Ok(()), |_| Err(both.into()))
    }

    pub fn set_password(&mut self, password: Loaded<String>) -> Result<(), String> {
        let both = "\"sasl_password\" and \"sasl_password_file\" cannot both be given";
        self.password.replace(password).map_or(Ok(()), |_| Err(both.into()))
    }

    /// Takes the keys and values that RFC 7628 and Kafka allow.
    pub fn add_extension(&mut self, key: Value, value: Value) -> Result<(), String> {
        let name =
            key.name().ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let name = name.filter(|name| name != "auth");
        let name = name.ok_or_else(|| key.invalid("a key of letters, other than \"auth\""))?;
        let text =
            text(value).ok().filter(|text| text.bytes().all(|it| (b' '..=b'~').contains(&it)));
        let text = text.ok_or("the value of \"sasl_extension\" must be printable ASCII")?;
        if self.extensions.iter().any(|(other, _)| *other == name) {
            return Err(format!("duplicate \"sasl_extension\" {}", quote(key.text)));
        } else if self.extensions.len() == MAX_EXTENSIONS {
            return Err(key.invalid(&format!("at most {MAX_EXTENSIONS} extensions")));
        }
        self.extensions.push((name, text));
        Ok(())
    }

    /// Puts the result into a cluster whose TLS is settled, and returns warnings.
    pub fn finish(
        mut self,
        given: &[&str],
        cluster: &mut Cluster,
        conf: &mut Conf,
    ) -> Result<Vec<String>, String> {
        let method = self.method()?;
        for name in given.iter().filter(|name| name.starts_with("sasl_")) {
            check_fit(name, method)?;
        }
        let Some(method) = method else { return Ok(Vec::new()) };
        if let Method::Identity(_) = method {
            if cluster.tls.is_none() {
                return Err("\"sasl_identity\" needs \"ssl on\"".into());
            }
            // `nginx -s` has its caller's environment, and connects to nothing.
            if process::is_signaller() {
                return Ok(Vec::new());
            }
        }
        let mechanism = match method {
            Method::Plain => SaslMechanism::Plain,
            Method::Scram(hash) => {
                SaslMechanism::Scram { hash, is_delegation_token: self.is_delegation_token }
            }
            Method::Kerberos => SaslMechanism::Gssapi,
            _ => SaslMechanism::OAuthBearer { extensions: std::mem::take(&mut self.extensions) },
        };
        let lines = self.user.iter().chain(&self.password);
        let mut warnings: Vec<_> = lines.filter_map(Loaded::warning_of_spaces).collect();
        if cluster.tls.is_none() && !matches!(method, Method::Scram(_) | Method::Kerberos) {
            let name = mechanism.name();
            warnings.push(format!("without \"ssl on\", {name} shows its secret to the network"));
        }
        let mut sasl = Sasl { mechanism, credential: None };
        match self.origin(method, cluster, conf)? {
            CredentialOrigin::Password(files) if !files.can_change() => {
                sasl.credential = Some(files.credential());
            }
            origin => cluster.credentials = Some(origin),
        }
        if let Some(CredentialOrigin::Service(service)) = &cluster.credentials {
            warnings.extend(service.warnings());
        }
        if matches!(method, Method::TokenUrl | Method::Identity(_) | Method::Kerberos) {
            cluster.client.login_backoff = LOGIN_BACKOFF;
        }
        cluster.client.sasl = Some(sasl);
        Ok(warnings)
    }

    fn method(&self) -> Result<Option<Method>, String> {
        let for_tokens = match (&self.token_file, &self.token_url, &self.identity) {
            (_, None, None) => Method::TokenFile,
            (None, Some(_), None) => Method::TokenUrl,
            (None, None, Some(identity)) => Method::Identity(identity.cloud()),
            _ => {
                return Err("only one of \"sasl_token_file\", \"sasl_token_url\" and \
                            \"sasl_identity\" may be given"
                    .into());
            }
        };
        Ok(match self.mechanism {
            None => self.identity.is_some().then_some(for_tokens),
            Some(Mechanism::Plain) => Some(Method::Plain),
            Some(Mechanism::Scram(hash)) => Some(Method::Scram(hash)),
            Some(Mechanism::OAuthBearer) => Some(for_tokens),
            Some(Mechanism::Gssapi) => Some(Method::Kerberos),
        })
    }

    fn origin(
        self,
        method: Method,
        cluster: &Cluster,
        conf: &mut Conf,
    ) -> Result<CredentialOrigin, String> {
        match method {
            Method::Plain | Method::Scram(_) => match (self.user, self.password) {
                (Some(user), Some(password)) => {
                    Ok(CredentialOrigin::Password(PasswordFiles { user, password }))
                }
                _ => Err("\"sasl\" needs \"sasl_user\", and \"sasl_password\" or \
                          \"sasl_password_file\""
                    .into()),
            },
            Method::TokenFile => self.token_file.map(CredentialOrigin::TokenFile).ok_or_else(|| {
                "\"sasl OAUTHBEARER\" needs \"sasl_token_file\", \"sasl_token_url\" or \"sasl_identity\"".into()
            }),
            Method::TokenUrl => self.oauth(),
            Method::Kerberos => self.kerberos(conf),
            Method::Identity(_) => {
                self.cloud(cluster, conf).map_err(|why| format!("\"sasl_identity\": {why}"))
            }
        }
    }

    fn cloud(self, cluster: &Cluster, conf: &mut Conf) -> Result<CredentialOrigin, String> {
        let identity = self.identity.ok_or("it is missing")?;
        let mut read = |name: &str| environment::read(conf, name).ok().flatten();
        let environment = &mut Environment(&mut read);
        let mut trusted = self.trusted;
        if trusted.is_none() && identity.cloud() == Cloud::Aws {
            let bundle = environment.text("AWS_CA_BUNDLE")?;
            trusted = bundle.map(|path| Loaded::read(path.into())).transpose()?;
        }
        let source = identity.source(&cluster.client.brokers, &self.scope, environment)?;
        Service::origin(source, PasswordFiles::default(), trusted)
    }

    fn kerberos(self, conf: &mut Conf) -> Result<CredentialOrigin, String> {
        let (Some(user), Some(keytab)) = (self.user, self.keytab) else {
            return Err("\"sasl GSSAPI\" needs \"sasl_user\" and \"sasl_keytab\"".into());
        };
        // The library reads this in the workers, which inherit only what has been read here.
        let _ = environment::read(conf, "KRB5_CONFIG");
        let service = self.service_name.as_deref().unwrap_or("kafka");
        Kerberos::new(user.value(), &keytab, service).map(CredentialOrigin::Kerberos)
    }

    fn oauth(self) -> Result<CredentialOrigin, String> {
        let proof = match (&self.user, &self.password, self.assertion_file) {
            (Some(_), Some(_), None) => ClientProof::Secret,
            (_, None, Some(path)) => ClientProof::Assertion(path),
            _ => {
                return Err("\"sasl_token_url\" needs either \"sasl_user\" with \"sasl_password\" \
                            or \"sasl_password_file\", or \"sasl_assertion_file\" without a password"
                    .into());
            }
        };
        let url = self.token_url.ok_or("\"sasl_token_url\" is missing")?;
        let source = OAuth { url, proof, scope: self.scope, audience: self.audience };
        let client = PasswordFiles {
            user: self.user.unwrap_or_default(),
            password: self.password.unwrap_or_default(),
        };
        Service::origin(Box::new(source), client, self.trusted)
    }
}

impl Service {
    fn origin(
        source: Box<dyn Source>,
        client: PasswordFiles,
        trusted: Option<Loaded<Pem>>,
    ) -> Result<CredentialOrigin, String> {
        let files = TlsFiles { trusted, ..TlsFiles::default() };
        let has_https = source.endpoints().iter().any(|url| url.is_secure());
        let tls = if has_https { Some((files.context()?, files)) } else { None };
        Ok(CredentialOrigin::Service(Rc::new(Self { source, client, tls })))
    }

    fn warnings(&self) -> Vec<String> {
        let exposed = self.source.endpoints().into_iter().filter(|url| url.is_exposed());
        let mut warnings: Vec<_> =
            exposed.map(|url| format!("{url} shows secrets to the network: use https")).collect();
        if self.tls.as_ref().is_some_and(|(context, _)| context.trusts_nobody()) {
            warnings.push(
                "found no certificates that the system trusts, so no token can be fetched: \
                 install them (ca-certificates), or set \"sasl_token_trusted_certificate\""
                    .into(),
            );
        }
        warnings
    }
}

/// Reads a value that may be a secret, so the error does not show it.
pub fn text(value: Value) -> Result<String, String> {
    let text = str::from_utf8(value.text).ok().filter(|text| !text.contains('\0'));
    let text = text.filter(|text| (1..=MAX_SECRET).contains(&text.len())).map(String::from);
    text.ok_or_else(|| format!("\"{}\" must be text in UTF-8, and not empty", value.of))
}

/// Reads the first part of the brokers' principals.
pub fn service_name(value: Value) -> Result<String, String> {
    let name = value.name().ok().filter(|name| !name.contains(['/', '@']));
    name.ok_or_else(|| value.invalid("only the service's name, such as \"kafka\", without a host"))
}

/// Refuses a setting that the method would ignore.
fn check_fit(name: &str, method: Option<Method>) -> Result<(), String> {
    use Method::*;
    let (fits, needs) = match name {
        "sasl_user" | "sasl_user_file" => (
            matches!(method, Some(Plain | Scram(_) | TokenUrl | Kerberos)),
            "\"sasl\" with GSSAPI, PLAIN or SCRAM, or \"sasl_token_url\"",
        ),
        "sasl_delegation_token" => (matches!(method, Some(Scram(_))), "\"sasl\" with SCRAM"),
        "sasl_keytab" | "sasl_service_name" => (method == Some(Kerberos), "\"sasl GSSAPI\""),
        "sasl_password" | "sasl_password_file" => (
            matches!(method, Some(Plain | Scram(_) | TokenUrl)),
            "\"sasl\" with PLAIN or SCRAM, or \"sasl_token_url\"",
        ),
        "sasl_token_file" | "sasl_token_url" | "sasl_identity" | "sasl_extension" => (
            matches!(method, Some(TokenFile | TokenUrl | Identity(_))),
            "\"sasl\" with OAUTHBEARER",
        ),
        "sasl_token_trusted_certificate" => (
            matches!(method, Some(TokenUrl | Identity(_))),
            "\"sasl_token_url\" or \"sasl_identity\"",
        ),
        "sasl_scope" => (
            matches!(method, Some(TokenUrl | Identity(Cloud::Azure))),
            "\"sasl_token_url\" or \"sasl_identity azure\"",
        ),
        _ => (method == Some(TokenUrl), "\"sasl OAUTHBEARER\" and \"sasl_token_url\""),
    };
    if fits { Ok(()) } else { Err(format!("\"{name}\" needs {needs}")) }
}
