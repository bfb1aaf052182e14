//! A broker whose users are vouched for by other services.

use std::fmt::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{
    CreateDelegationTokenRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};

use super::admin::exchange;
use super::issuer::{AUDIENCE, Issuer};
use super::{Admin, Jvm, Kafka, java};
use crate::certificates::Certificates;
use crate::kerberos::Realm;
use crate::{Folder, free_port, process, project_root};

#[derive(Clone, Copy, Debug)]
pub enum Listener {
    /// Kafka's own validator checks tokens against the keys of the [`Issuer`].
    Jwt,
    /// `t/java/validator` checks them against those that tests have [made known](Federated::admit).
    Known,
    /// The same without TLS, for tests whose many connections would hold up those of others.
    Crowded,
    Kerberos,
    /// Its sessions last three seconds.
    KerberosOverTls,
    /// It has PLAIN, and SCRAM for delegation tokens.
    Passwords,
}

const LISTENERS: [Listener; 6] = [
    Listener::Jwt,
    Listener::Known,
    Listener::Crowded,
    Listener::Kerberos,
    Listener::KerberosOverTls,
    Listener::Passwords,
];

pub struct Federated {
    pub admin: Admin,
    pub issuer_port: u16,
    /// The broker needs no KDC of its own, since it only reads the tickets that it is shown.
    pub realm: Realm,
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

    /// Returns the token's id, and its HMAC in base64.
    pub fn create_delegation_token(&self) -> (String, String) {
        let stream = &TcpStream::connect(self.address(Listener::Passwords)).unwrap();
        exchange(stream, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1);
        let login = SaslAuthenticateRequest::default().with_auth_bytes("\0owner\0secret".into());
        exchange(stream, &login, 1);
        let request = CreateDelegationTokenRequest::default()
            .with_owner_principal_type(None)
            .with_owner_principal_name(None)
            .with_max_lifetime_ms(-1);
        let token = exchange(stream, &request, 3).unwrap();
        assert_eq!(token.error_code, 0);
        // The broker learns of the token and of this topic from one log, in order.
        self.admin.new_topic(1);
        (token.token_id.to_string(), STANDARD.encode(token.hmac))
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
        let realm = Realm::create(&folder);
        issuer.warm_up();

        let keys = format!("http://127.0.0.1:{}/realm/jwks", issuer.port);
        let mut properties = format!(
            "ssl.keystore.type=PKCS12
             ssl.keystore.location={}
             ssl.keystore.password=changeit
             connections.max.reauth.ms=3600000
             sasl.kerberos.service.name=kafka
             delegation.token.secret.key=secret
             connection.failed.authentication.delay.ms=0\n",
            certificates.path("server.p12")
        );
        let ports = LISTENERS.map(|_| free_port());
        let listeners = LISTENERS.map(|listener| {
            let name = format!("{listener:?}");
            let (protocol, settings) = describe(listener, &folder, &keys, &realm);
            for setting in settings.lines() {
                let setting = setting.trim();
                writeln!(properties, "listener.name.{}.{setting}", name.to_lowercase()).unwrap();
            }
            (name.to_uppercase(), protocol, ports[listener as usize])
        });
        let jvm = Jvm {
            class_path: format!("{libraries}:{}", folder.path().display()),
            options: vec![
                format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"),
                format!("-Djava.security.krb5.conf={}/krb5.conf", folder.path().display()),
            ],
        };
        let kafka = Kafka::start_from(jvm, 1, &properties, &listeners);
        let this = Self {
            admin: kafka.admin(),
            issuer_port: issuer.port,
            realm,
            trusting: certificates.trusting(),
            ports,
            folder: folder.path().into(),
        };
        process::keep_until_exit((kafka, issuer, certificates, folder));
        this
    }
}

/// Returns a listener's protocol and its settings.
fn describe(
    listener: Listener,
    folder: &Folder,
    keys: &str,
    realm: &Realm,
) -> (&'static str, String) {
    const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearer";
    let folder = folder.path();
    let bearer = |validator: &str| {
        format!(
            "sasl.enabled.mechanisms=OAUTHBEARER
             oauthbearer.sasl.jaas.config={OAUTH}LoginModule required folder={folder:?} unsecuredLoginStringClaim_sub=\"broker\";
             oauthbearer.sasl.server.callback.handler.class={validator}"
        )
    };
    let kerberos = format!(
        "sasl.enabled.mechanisms=GSSAPI
         gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required isInitiator=false useKeyTab=true storeKey=true keyTab={:?} principal=\"kafka/127.0.0.1@TEST\";",
        realm.keytab("broker")
    );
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
        Listener::Crowded => ("SASL_PLAINTEXT", bearer("TokenValidator")),
        Listener::Kerberos => ("SASL_PLAINTEXT", kerberos),
        Listener::KerberosOverTls => {
            ("SASL_SSL", kerberos + "\ngssapi.connections.max.reauth.ms=3000")
        }
        Listener::Passwords => {
            let module = "sasl.jaas.config=org.apache.kafka.common.security";
            let settings = format!(
                "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
                 plain.{module}.plain.PlainLoginModule required user_owner=\"secret\";
                 scram-sha-256.{module}.scram.ScramLoginModule required;
                 scram-sha-512.{module}.scram.ScramLoginModule required;"
            );
            ("SASL_PLAINTEXT", settings)
        }
    }
}
