//! The `ssl*` and `sasl*` settings of a `kafka_cluster`, which make sense only together.

use std::path::PathBuf;
use std::rc::Rc;

use ngx_kafka_client::{Address, Hash, Sasl, Secret};

use super::secrets::{self, MAX_SECRET};
use super::values::{Value, quote};
use crate::nginx::tls::{self, Pem, Protocol};
use crate::nginx::{Conf, Place, log};

const MAX_EXTENSIONS: usize = 32;

pub const NO_SYSTEM_STORE: &str = "kafka: found no certificates that the system trusts, so every broker \
    will be refused: install them (ca-certificates), check SSL_CERT_FILE and SSL_CERT_DIR if they \
    are set, or set \"ssl_trusted_certificate\"";

const SWITCH: &[(&str, bool)] = &[("on", true), ("off", false)];
const PROTOCOLS: &[(&str, Protocol)] = &[
    ("TLSv1", Protocol::V1_0),
    ("TLSv1.1", Protocol::V1_1),
    ("TLSv1.2", Protocol::V1_2),
    ("TLSv1.3", Protocol::V1_3),
];
const MECHANISMS: &[(&str, Mechanism)] = &[
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::Scram(Hash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(Hash::Sha512)),
    ("OAUTHBEARER", Mechanism::OAuthBearer),
];

#[derive(Clone, Copy)]
enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

/// The settings for TLS and SASL that have been read so far.
#[derive(Default)]
pub struct Security {
    ssl: Option<bool>,
    ssl_place: Option<Place>,
    tls: tls::Settings,
    certificate: Option<Pem>,
    key: Option<Pem>,
    mechanism: Option<Mechanism>,
    user: Option<String>,
    password: Option<Secret>,
    token_file: Option<PathBuf>,
    extensions: Vec<(String, String)>,
}

type Read = fn(&mut Security, &[Value], &Conf) -> Result<(), String>;

/// Each setting comes with its arguments, as error messages show them, and their number if that is
/// fixed.
#[rustfmt::skip]
pub const SETTINGS: &[(&str, &str, Option<usize>, Read)] = &[
    ("ssl", "on|off", Some(1), |it, values, conf| {
        it.ssl_place = Some(conf.place());
        fill(&mut it.ssl, values[0].keyword(SWITCH))
    }),
    ("ssl_verify", "on|off", Some(1),
        |it, values, _| values[0].keyword(SWITCH).map(|on| it.tls.verifies_chain = on)),
    ("ssl_verify_name", "on|off", Some(1),
        |it, values, _| values[0].keyword(SWITCH).map(|on| it.tls.verifies_name = on)),
    ("ssl_name", "name", Some(1), |it, values, _| fill(&mut it.tls.name, host(values[0]))),
    ("ssl_protocols", "[TLSv1] [TLSv1.1] [TLSv1.2] [TLSv1.3]", None, |it, values, _| {
        let protocols = values.iter().map(|value| value.keyword(PROTOCOLS));
        protocols.collect::<Result<_, _>>().map(|protocols| it.tls.protocols = protocols)
    }),
    ("ssl_trusted_certificate", "file", Some(1),
        |it, values, conf| fill(&mut it.tls.trusted, pem(values[0], conf))),
    ("ssl_certificate", "file", Some(1),
        |it, values, conf| fill(&mut it.certificate, pem(values[0], conf))),
    ("ssl_certificate_key", "file", Some(1),
        |it, values, conf| fill(&mut it.key, pem(values[0], conf))),
    ("ssl_password_file", "file", Some(1), |it, values, conf| {
        secrets::read_passwords(&conf.file_path(values[0].text)).map(|all| it.tls.passwords = all)
    }),
    ("sasl", "PLAIN|SCRAM-SHA-256|SCRAM-SHA-512|OAUTHBEARER", Some(1),
        |it, values, _| fill(&mut it.mechanism, values[0].keyword(MECHANISMS))),
    ("sasl_user", "text", Some(1),
        |it, values, _| it.set_user(credential(values[0])?)),
    ("sasl_user_file", "file", Some(1), |it, values, conf| {
        it.set_user(&secrets::read_line(&conf.file_path(values[0].text))?)
    }),
    ("sasl_password", "text", Some(1),
        |it, values, _| it.set_password(credential(values[0])?.into())),
    ("sasl_password_file", "file", Some(1),
        |it, values, conf| it.set_password(secrets::read_password(&conf.file_path(values[0].text))?)),
    ("sasl_token_file", "file", Some(1), |it, values, conf| {
        secrets::read_token(it.token_file.insert(conf.file_path(values[0].text))).map(drop)
    }),
    ("sasl_extension", "key value", Some(2), |it, values, _| it.add_extension(values[0], values[1])),
];

impl Security {
    /// Returns Kafka's name for what these settings add up to.
    pub fn protocol(&self) -> &'static str {
        match (self.mechanism.is_some(), self.ssl == Some(true)) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    /// `given` are the names of the block's settings.
    pub fn tls(&mut self, given: &[&str]) -> Result<Option<Rc<tls::Context>>, String> {
        match (self.ssl, given.iter().find(|name| name.starts_with("ssl_"))) {
            (Some(true), _) => {}
            (None, Some(name)) => return Err(format!("\"{name}\" needs \"ssl on\"")),
            _ => return Ok(None),
        }
        self.tls.identity = match (self.certificate.take(), self.key.take()) {
            (Some(_), None) => {
                return Err("\"ssl_certificate\" needs \"ssl_certificate_key\"".into());
            }
            (None, Some(_)) => {
                return Err("\"ssl_certificate_key\" needs \"ssl_certificate\"".into());
            }
            (certificate, key) => certificate.zip(key),
        };
        let context = tls::Context::new(&self.tls)?;
        if context.trusts_nobody()
            && let Some(place) = &self.ssl_place
        {
            log::write(log::WARNING, &format!("{NO_SYSTEM_STORE} in {place}"));
        }
        Ok(Some(Rc::new(context)))
    }

    /// Also returns the file that holds the token, if the mechanism takes one.
    pub fn sasl(self, given: &[&str]) -> Result<(Option<Sasl>, Option<PathBuf>), String> {
        const FOR_TOKENS: [&str; 2] = ["sasl_token_file", "sasl_extension"];
        let is_stray = |name: &&&str| match self.mechanism {
            None => true,
            Some(Mechanism::OAuthBearer) => !FOR_TOKENS.contains(name),
            Some(_) => FOR_TOKENS.contains(name),
        };
        if let Some(name) = given.iter().filter(|name| name.starts_with("sasl_")).find(is_stray) {
            let fitting = if FOR_TOKENS.contains(name) { "OAUTHBEARER" } else { "PLAIN or SCRAM" };
            return Err(format!("\"{name}\" needs \"sasl\" with {fitting}"));
        }
        let sasl = match (self.mechanism, self.user.zip(self.password)) {
            (None, _) => None,
            (Some(Mechanism::OAuthBearer), _) if self.token_file.is_none() => {
                return Err("\"sasl OAUTHBEARER\" needs \"sasl_token_file\"".into());
            }
            (Some(Mechanism::OAuthBearer), _) => {
                Some(Sasl::OAuthBearer { extensions: self.extensions })
            }
            (Some(Mechanism::Plain), Some((user, password))) => {
                Some(Sasl::Plain { user, password })
            }
            (Some(Mechanism::Scram(hash)), Some((user, password))) => {
                Some(Sasl::Scram { hash, user, password })
            }
            (Some(_), None) => {
                return Err(
                    "\"sasl\" needs \"sasl_user\", and \"sasl_password\" or \"sasl_password_file\""
                        .into(),
                );
            }
        };
        Ok((sasl, self.token_file))
    }

    fn set_user(&mut self, user: &str) -> Result<(), String> {
        let both = "\"sasl_user\" and \"sasl_user_file\" cannot both be given";
        self.user.replace(user.into()).map_or(Ok(()), |_| Err(both.into()))
    }

    fn set_password(&mut self, password: Secret) -> Result<(), String> {
        let both = "\"sasl_password\" and \"sasl_password_file\" cannot both be given";
        self.password.replace(password).map_or(Ok(()), |_| Err(both.into()))
    }

    /// Takes the keys and values that RFC 7628 and Kafka allow.
    fn add_extension(&mut self, key: Value, value: Value) -> Result<(), String> {
        let name =
            key.name().ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let name = name.filter(|name| name != "auth");
        let name = name.ok_or_else(|| key.invalid("a key of letters, other than \"auth\""))?;
        let text = credential(value)
            .ok()
            .filter(|text| text.bytes().all(|it| (b' '..=b'~').contains(&it)));
        let text = text.ok_or("the value of \"sasl_extension\" must be printable ASCII")?;
        if self.extensions.iter().any(|(other, _)| *other == name) {
            return Err(format!("duplicate \"sasl_extension\" {}", quote(key.text)));
        } else if self.extensions.len() == MAX_EXTENSIONS {
            return Err(key.invalid(&format!("at most {MAX_EXTENSIONS} extensions")));
        }
        self.extensions.push((name, text.into()));
        Ok(())
    }
}

fn fill<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

/// The error does not show the value.
fn credential<'a>(value: Value<'a>) -> Result<&'a str, String> {
    let text = str::from_utf8(value.text).ok().filter(|text| !text.contains('\0'));
    text.filter(|text| (1..=MAX_SECRET).contains(&text.len()))
        .ok_or_else(|| format!("\"{}\" must be text in UTF-8, and not empty", value.of))
}

fn host(value: Value) -> Result<String, String> {
    let address =
        Address::new(value.text, 1).map_err(|_| value.invalid("a name or an IP address"))?;
    Ok(address.host().into())
}

fn pem(value: Value, conf: &Conf) -> Result<Pem, String> {
    secrets::pem(value.of, value.text, |name| conf.file_path(name))
}
