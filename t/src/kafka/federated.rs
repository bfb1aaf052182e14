//! A broker whose users are vouched for by other services.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use super::issuer::{AUDIENCE, Issuer};
use super::{Admin, Jvm, Kafka, java};
use crate::certificates::Certificates;
use crate::{Folder, free_port, process, project_root};

#[derive(Clone, Copy, Debug)]
pub enum Listener {
    /// Kafka's own validator checks tokens against the keys of the [`Issuer`].
    Jwt,
    /// `t/java/validator` checks them against those that tests have [made known](Federated::admit).
    Known,
}

const LISTENERS: [Listener; 2] = [Listener::Jwt, Listener::Known];

pub struct Federated {
    pub admin: Admin,
    pub issuer_port: u16,
    /// It holds the settings for a `kafka_cluster` that trusts the broker.
    pub trusting: String,
    ports: [u16; LISTENERS.len()],
    folder: PathBuf,
}

/// Returns the shared broker. Where there can be none, it ends the test and names it.
#[macro_export]
macro_rules! federated_kafka {
    () => {{
        $crate::require_secured_kafka!();
        if std::env::var_os("ISSUER_JARS").is_none() {
            return $crate::kafka::skip("it needs the services that vouch for users");
        }
        $crate::kafka::federated::Federated::shared()
    }};
}

impl Federated {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Federated> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    pub fn address(&self, listener: Listener) -> String {
        format!("127.0.0.1:{}", self.ports[listener as usize])
    }

    /// Makes a token or an access key valid for so long. `facts` are as `t/java/validator` has them.
    pub fn admit(&self, name: &str, principal: &str, seconds: u64, facts: &[&str]) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let text = format!("{principal}\n{}\n{}", now + seconds * 1000, facts.join("\n"));
        fs::write(self.folder.join(name), text).unwrap();
    }

    /// Returns how often a token or an access key has been accepted.
    pub fn logins(&self, name: &str) -> usize {
        fs::read(self.folder.join(format!("{name}.logins"))).map_or(0, |lines| lines.len())
    }

    fn start() -> Self {
        let issuer = Issuer::start();
        let folder = Folder::new("federated");
        let certificates = Certificates::generate();
        let libraries =
            ["KAFKA_JARS", "AWS_SIGNER_JARS"].map(|name| env::var(name).unwrap() + "/*").join(":");
        let mut compiler = Command::new("javac");
        compiler.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &libraries, "-d"]);
        let source = project_root().join("t/java/validator/TokenValidator.java");
        java::run(compiler.arg(folder.path()).arg(source), "");
        issuer.warm_up();

        let keys = format!("http://127.0.0.1:{}/realm/jwks", issuer.port);
        let mut properties = format!(
            "ssl.keystore.type=PKCS12
             ssl.keystore.location={}
             ssl.keystore.password=changeit
             connections.max.reauth.ms=3600000
             connection.failed.authentication.delay.ms=0\n",
            certificates.path("server.p12")
        );
        let ports = LISTENERS.map(|_| free_port());
        let listeners = LISTENERS.map(|listener| {
            let name = format!("{listener:?}");
            let (protocol, settings) = describe(listener, &folder, &keys);
            for setting in settings.lines() {
                let setting = setting.trim();
                writeln!(properties, "listener.name.{}.{setting}", name.to_lowercase()).unwrap();
            }
            (name.to_uppercase(), protocol, ports[listener as usize])
        });
        let jvm = Jvm {
            class_path: format!("{libraries}:{}", folder.path().display()),
            options: vec![format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}")],
        };
        let kafka = Kafka::start_from(jvm, 1, &properties, &listeners);
        let this = Self {
            admin: kafka.admin(),
            issuer_port: issuer.port,
            trusting: certificates.trusting(),
            ports,
            folder: folder.path().into(),
        };
        process::keep_until_exit((kafka, issuer, certificates, folder));
        this
    }
}

/// Returns a listener's protocol and its settings.
fn describe(listener: Listener, folder: &Folder, keys: &str) -> (&'static str, String) {
    const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearer";
    let folder = folder.path();
    let bearer = |validator: &str| {
        format!(
            "sasl.enabled.mechanisms=OAUTHBEARER
             oauthbearer.sasl.jaas.config={OAUTH}LoginModule required folder={folder:?} unsecuredLoginStringClaim_sub=\"broker\";
             oauthbearer.sasl.server.callback.handler.class={validator}"
        )
    };
    match listener {
        Listener::Jwt => {
            let rules = format!(
                "sasl.oauthbearer.jwks.endpoint.url={keys}
                 sasl.oauthbearer.expected.audience={AUDIENCE}
                 sasl.oauthbearer.expected.issuer=issuer
                 sasl.oauthbearer.clock.skew.seconds=0"
            );
            (
                "SASL_SSL",
                format!("{}\n{rules}", bearer(&format!("{OAUTH}ValidatorCallbackHandler"))),
            )
        }
        Listener::Known => ("SASL_SSL", bearer("TokenValidator")),
    }
}
