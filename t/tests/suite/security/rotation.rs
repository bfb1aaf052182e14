//! Passwords, certificates and keys that change while nginx runs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ngx_kafka_tests::endpoint::{Answer, Endpoint};
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::kafka::secured::{Listener, Secured, USER};
use ngx_kafka_tests::kafka::{self, Admin};
use ngx_kafka_tests::{
    Nginx, Setup, federated_kafka, process, require_secured_kafka, unique, wait_until,
};
use serde_json::json;

use crate::fixtures::login::{LONG, Mint, SHORT, replace_file, steady_load};
use crate::fixtures::scene::{assert_exactly_once, numbering};

/// An nginx whose connections close as soon as they are idle, so that it keeps logging in.
struct Reconnecting {
    nginx: Nginx,
    admin: Admin,
    topic: String,
    sent: usize,
}

impl Reconnecting {
    fn start(listener: Listener, settings: &str, files: impl FnOnce(Setup) -> Setup) -> Self {
        let kafka = Secured::shared();
        let topic = kafka.admin.new_topic(1);
        let address = format!("127.0.0.1:{}", kafka.port(listener));
        let setup = numbering(
            &address,
            &format!("{settings} linger 0; idle_timeout 100ms; check_at_start off;"),
            &topic,
        );
        Self { nginx: files(setup).start(), admin: kafka.admin, topic, sent: 0 }
    }

    fn send(&mut self) {
        send_numbered(self.nginx.port, self.sent..self.sent + 1);
        self.sent += 1;
    }

    /// Sends one more record on a new connection, and waits until all have arrived.
    #[track_caller]
    fn deliver(&mut self) {
        self.wait_until_idle();
        self.send();
        assert_exactly_once(&self.admin.wait_for_records(&self.topic, self.sent), self.sent);
    }

    #[track_caller]
    fn deliver_until_logged(&mut self, text: &str) {
        wait_until(text, || {
            self.deliver();
            !self.nginx.log_lines(text).is_empty()
        });
    }

    /// An idle worker has only its listener and its channel to the master.
    fn wait_until_idle(&self) {
        wait_until("the connections to close", || {
            process::count_open(self.nginx.workers()[0], "socket:") <= 2
        });
    }

    /// Writes a file that looks as if its writer had stopped a minute ago.
    fn write_earlier(&self, name: &str, contents: &str) {
        let path = self.nginx.folder().write("next", contents);
        let time = SystemTime::now() - Duration::from_secs(60);
        File::options().write(true).open(&path).unwrap().set_modified(time).unwrap();
        fs::rename(&path, path.with_file_name(name)).unwrap();
    }
}

#[test]
fn a_changed_user_and_password_are_used_without_a_reload_and_half_of_one_is_not() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let users = [unique("user"), unique("user")];
    kafka.admin.set_scram_password(&users[0], "first s3cret");
    kafka.admin.set_scram_password(&users[1], "third s3cret");
    let settings = "sasl SCRAM-SHA-256; sasl_user_file user; sasl_password_file password;";
    let mut it = Reconnecting::start(Listener::Sasl, settings, |setup| {
        setup.file("user", &users[0]).file("password", "first s3cret\n")
    });
    for user in &users {
        kafka.admin.allow(user, &it.topic, true);
    }
    it.deliver();

    replace_file(&it.nginx, "password", "");
    it.deliver_until_logged("password\" is empty, so what was read before stays in use");
    it.nginx.folder().remove("password");
    it.deliver_until_logged("No such file");
    replace_file(&it.nginx, "password", "second s3c");
    it.deliver_until_logged("the changed user or password does not work");

    kafka.admin.set_scram_password(&users[0], "second s3cret");
    replace_file(&it.nginx, "password", "second s3cret\n");
    it.deliver();
    kafka.admin.set_scram_password(&users[0], "known to nobody");
    replace_file(&it.nginx, "user", &users[1]);
    replace_file(&it.nginx, "password", "third s3cret\n");
    it.deliver();
    assert_eq!(it.nginx.log_lines("is empty").len(), 1);
    assert!(!it.nginx.log().contains("s3c"));
}

#[test]
fn a_file_that_only_the_master_can_read_stays_as_it_was_until_a_reload() {
    require_secured_kafka!();
    if !process::is_root() {
        return kafka::skip("it needs root");
    }
    let settings = format!("sasl PLAIN; sasl_user {}; sasl_password_file password;", USER.0);
    let mut it = Reconnecting::start(Listener::Sasl, &settings, |setup| {
        setup.file("password", USER.1).user("nobody nogroup")
    });
    let path = it.nginx.folder().path().join("password");
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    fs::write(&path, "wrong").unwrap();
    it.nginx.wait_for_log("start worker process");
    send_numbered(it.nginx.port, 0..10);
    it.admin.wait_for_records(&it.topic, 10);
    assert_eq!(it.nginx.log_lines("kafka cluster"), [""; 0]);
    it.nginx.reload();
    send_numbered(it.nginx.port, 10..11);
    it.nginx.wait_for_log("PLAIN authentication failed");
}

#[test]
fn changed_certificates_and_keys_are_used_without_a_reload_and_half_of_one_is_not() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let text = |name: &str| kafka.certificates.text(name);
    let settings =
        "ssl on; ssl_trusted_certificate ca; ssl_certificate pem; ssl_certificate_key key;";
    let mut it = Reconnecting::start(Listener::Mutual, settings, |setup| {
        let stranger = text("stranger.pem");
        setup.file("ca", &stranger).file("pem", &stranger).file("key", text("stranger.key"))
    });
    it.send();
    it.nginx.wait_for_log("its certificate is not trusted");
    it.nginx.folder().write("ca", text("root.pem"));
    it.nginx.wait_for_log("it does not accept our certificate");
    it.nginx.folder().write("pem", text("client.pem"));
    it.nginx.folder().write("key", text("client.key"));
    it.admin.wait_for_records(&it.topic, 1);

    let errors = it.nginx.log_lines("TLS failed").len();
    it.write_earlier("key", &text("client.key")[..100]);
    it.deliver_until_logged("holds no private key in PEM, so what was read before stays in use");
    it.write_earlier("key", &text("server.key"));
    it.deliver_until_logged("is not the certificate's key");
    it.write_earlier("key", &text("client.key"));
    let chain = text("client.pem");
    it.write_earlier("pem", &chain[..chain.len() - 100]);
    it.deliver_until_logged("has a damaged certificate");
    assert_eq!(it.nginx.log_lines("TLS failed").len(), errors);

    // An authority that has been taken out is no longer trusted.
    it.write_earlier("pem", &chain);
    it.write_earlier("ca", &text("stranger.pem"));
    wait_until("the broker to be refused", || {
        it.wait_until_idle();
        it.send();
        it.nginx.log_lines("its certificate is not trusted").len() > 1
    });
}

#[test]
fn an_oauth_clients_secret_is_read_again_and_half_of_one_costs_no_login() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let basic = |secret: &str| format!("Basic {}", STANDARD.encode(format!("nginx:{secret}")));
    let accepted = Arc::new(Mutex::new(basic("first")));
    let issuer = Endpoint::start({
        let accepted = accepted.clone();
        let mint = mint.clone();
        move |call| {
            if call.header("authorization") != *accepted.lock().unwrap() {
                return Answer::Status(401, String::new());
            }
            Answer::ok(json!({ "access_token": mint.issue(None, SHORT, &[]), "expires_in": SHORT }))
        }
    });
    let url = issuer.url("/");
    let (topic, setup) = mint.setup(&format!(
        "sasl OAUTHBEARER; sasl_token_url {url}; sasl_user nginx; sasl_password_file secret;"
    ));
    let mut nginx = setup.file("secret", "first").start();
    let load = steady_load(&nginx);
    let wait_for_login = || {
        let used = mint.used();
        wait_until("a new token", || mint.used() > used);
    };
    wait_for_login();
    replace_file(&nginx, "secret", "sec");
    nginx.wait_for_log("the changed user or password does not work");
    wait_for_login();
    *accepted.lock().unwrap() = basic("second");
    replace_file(&nginx, "secret", "second");
    wait_for_login();
    wait_for_login();
    let sent = load.stop();
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), sent);
}

#[test]
fn an_issuers_outage_is_not_held_against_a_changed_secret() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let outages = Mutex::new(vec![Answer::Status(503, String::new()), Answer::Raw(Vec::new())]);
    let copy = mint.clone();
    let issuer = Endpoint::start(move |_| {
        let token = || Answer::ok(json!({ "access_token": copy.issue(None, LONG, &[]) }));
        outages.lock().unwrap().pop().unwrap_or_else(token)
    });
    let (topic, setup) = mint.setup(&format!(
        "sasl OAUTHBEARER; sasl_token_url {}; sasl_user nginx; sasl_password_file secret;
         drain_timeout 60s; check_at_start off;",
        issuer.url("/")
    ));
    let mut nginx = setup.file("secret", "first").start();
    replace_file(&nginx, "secret", "second");
    send_numbered(nginx.port, 0..1);
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), 1);
    let second = format!("Basic {}", STANDARD.encode("nginx:second"));
    assert!(issuer.calls().iter().all(|call| call.header("authorization") == second));
    assert_eq!(nginx.log_lines("does not work"), [""; 0]);
}
