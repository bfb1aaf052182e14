//! The `ssl*` and `sasl*` settings of a `kafka_cluster`, which make sense only together.

use std::rc::Rc;

use ngx_kafka_client::Address;

use super::Cluster;
use super::identity::{self, Identity};
use super::login::{self, Login};
use super::secret_files::{Loaded, TlsFiles};
use super::secrets;
use super::values::Value;
use crate::nginx::tls::{Pem, Protocol};
use crate::nginx::{Conf, Place, log};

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

/// The settings for TLS and SASL that have been read so far.
#[derive(Default)]
pub struct Security {
    ssl: Option<bool>,
    ssl_place: Option<Place>,
    tls: TlsFiles,
    login: Login,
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
        |it, values, _| values[0].keyword(SWITCH).map(|on| it.tls.rules.verifies_chain = on)),
    ("ssl_verify_name", "on|off", Some(1),
        |it, values, _| values[0].keyword(SWITCH).map(|on| it.tls.rules.verifies_name = on)),
    ("ssl_name", "name", Some(1), |it, values, _| fill(&mut it.tls.rules.name, host(values[0]))),
    ("ssl_protocols", "[TLSv1] [TLSv1.1] [TLSv1.2] [TLSv1.3]", None, |it, values, _| {
        let protocols = values.iter().map(|value| value.keyword(PROTOCOLS));
        protocols.collect::<Result<_, _>>().map(|protocols| it.tls.rules.protocols = protocols)
    }),
    ("ssl_trusted_certificate", "file", Some(1),
        |it, values, conf| fill(&mut it.tls.trusted, pem(values[0], conf))),
    ("ssl_certificate", "file", Some(1),
        |it, values, conf| fill(&mut it.tls.certificate, pem(values[0], conf))),
    ("ssl_certificate_key", "file", Some(1),
        |it, values, conf| fill(&mut it.tls.key, pem(values[0], conf))),
    ("ssl_password_file", "file", Some(1), |it, values, conf| {
        fill(&mut it.tls.passwords, Loaded::read(conf.file_path(values[0].text)))
    }),
    ("sasl", "PLAIN|SCRAM-SHA-256|SCRAM-SHA-512|OAUTHBEARER|GSSAPI", Some(1),
        |it, values, _| fill(&mut it.login.mechanism, values[0].keyword(login::MECHANISMS))),
    ("sasl_user", "text", Some(1),
        |it, values, _| it.login.set_user(Loaded::fixed(login::text(values[0])?))),
    ("sasl_user_file", "file", Some(1),
        |it, values, conf| it.login.set_user(Loaded::read(conf.file_path(values[0].text))?)),
    ("sasl_password", "text", Some(1),
        |it, values, _| it.login.set_password(Loaded::fixed(login::text(values[0])?))),
    ("sasl_password_file", "file", Some(1),
        |it, values, conf| it.login.set_password(Loaded::read(conf.file_path(values[0].text))?)),
    ("sasl_token_file", "file", Some(1), |it, values, conf| {
        secrets::read_token(it.login.token_file.insert(conf.file_path(values[0].text))).map(drop)
    }),
    ("sasl_extension", "key value", Some(2),
        |it, values, _| it.login.add_extension(values[0], values[1])),
    ("sasl_token_url", "url", Some(1), |it, values, _| {
        let url = String::from_utf8_lossy(values[0].text).parse();
        fill(&mut it.login.token_url, url.map_err(|why| format!("invalid \"sasl_token_url\": {why}")))
    }),
    ("sasl_token_trusted_certificate", "file", Some(1),
        |it, values, conf| fill(&mut it.login.trusted, pem(values[0], conf))),
    ("sasl_assertion_file", "file", Some(1), |it, values, conf| {
        let path = it.login.assertion_file.insert(conf.file_path(values[0].text));
        secrets::read_token(path).map(drop)
    }),
    ("sasl_identity", identity::SYNTAX, None,
        |it, values, _| fill(&mut it.login.identity, Identity::read(values))),
    ("sasl_scope", "scope ...", None, |it, values, _| {
        let scopes = values.iter().copied().map(login::text).collect::<Result<Vec<_>, _>>();
        scopes.map(|scopes| it.login.scope = scopes.join(" "))
    }),
    ("sasl_audience", "text", Some(1),
        |it, values, _| login::text(values[0]).map(|text| it.login.audience = text)),
    ("sasl_delegation_token", "on|off", Some(1),
        |it, values, _| values[0].keyword(SWITCH).map(|on| it.login.is_delegation_token = on)),
    ("sasl_keytab", "file", Some(1), |it, values, conf| {
        secrets::check_keytab(it.login.keytab.insert(conf.file_path(values[0].text)))
    }),
    ("sasl_service_name", "name", Some(1),
        |it, values, _| fill(&mut it.login.service_name, login::service_name(values[0]))),
];

impl Security {
    /// Returns Kafka's name for what these settings add up to.
    pub fn protocol(&self) -> &'static str {
        match (self.login.is_wanted(), self.ssl == Some(true)) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    /// Puts the result into the cluster, and returns warnings. `given` are the names of the block's
    /// settings.
    pub fn finish(
        self,
        given: &[&str],
        cluster: &mut Cluster,
        conf: &mut Conf,
    ) -> Result<Vec<String>, String> {
        if self.ssl == Some(true) {
            let context = self.tls.context()?;
            if context.trusts_nobody()
                && let Some(place) = &self.ssl_place
            {
                log::write(log::WARNING, &format!("{NO_SYSTEM_STORE} in {place}"));
            }
            cluster.tls = Some(context);
            cluster.tls_files = self.tls.can_change().then(|| Rc::new(self.tls));
        } else if let (None, Some(name)) =
            (self.ssl, given.iter().find(|it| it.starts_with("ssl_")))
        {
            return Err(format!("\"{name}\" needs \"ssl on\""));
        }
        self.login.finish(given, cluster, conf)
    }
}

fn fill<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn host(value: Value) -> Result<String, String> {
    let address =
        Address::new(value.text, 1).map_err(|_| value.invalid("a name or an IP address"))?;
    Ok(address.host().into())
}

fn pem(value: Value, conf: &Conf) -> Result<Loaded<Pem>, String> {
    let pem = secrets::pem(value.of, value.text, |name| conf.file_path(name))?;
    Ok(Loaded::from_file(pem, conf.file_path(value.text)))
}
