//! TLS to real listeners: what is verified, and what is said when that fails.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ngx_kafka_tests::certificates::{Certificates, PASSWORD};
use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{self, Load, send_numbered};
use ngx_kafka_tests::kafka::secured::{Listener, Secured};
use ngx_kafka_tests::process::SIGTERM;
use ngx_kafka_tests::{
    Folder, Server, Setup, free_port, kafka, lua, require_secured_kafka, wait_until,
};

use crate::fixtures::scene::*;

#[test]
fn a_chain_with_an_intermediate_verifies_against_a_file_or_the_system_store() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let address = kafka.address(Listener::Tls);
    let certificates = &kafka.certificates;
    for settings in [
        certificates.trusting(),
        certificates.trusting() + "ssl_protocols TLSv1.2;",
        certificates.trusting().replace("root.pem", "intermediate.pem"),
    ] {
        assert_delivers(&kafka.admin, |topic| {
            numbering(&format!("SSL://{address}"), &settings, topic)
        });
    }
    let store = format!("SSL_CERT_FILE={}", certificates.path("root.pem"));
    assert_delivers(&kafka.admin, |topic| {
        numbering(&address, "ssl on;", topic).under(&["env", &store])
    });
}

/// Runs nginx as if its OpenSSL's own folder were empty, as OpenResty's is, and as if the system
/// kept its certificates in `store`. `None` where the tests may not mount.
fn with_empty_openssl_folder(store: &Folder) -> Option<Vec<String>> {
    let script = format!(
        "mount -t tmpfs none \"$(openssl version -d | cut -d'\"' -f2)\"
         mount --bind {:?} /etc/ssl/certs
         exec env -u SSL_CERT_FILE -u SSL_CERT_DIR \"$@\"",
        store.path()
    );
    let launcher = ["unshare", "--mount", "sh", "-ec", &script, "-"].map(String::from);
    let trial = Command::new(&launcher[0]).args(&launcher[1..]).arg("true").output();
    trial.is_ok_and(|it| it.status.success()).then(|| launcher.into())
}

#[test]
fn the_system_store_is_found_by_an_openssl_that_looks_elsewhere() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let store = Folder::new("store");
    let Some(launcher) = with_empty_openssl_folder(&store) else {
        return kafka::skip("it needs a mount namespace");
    };
    let setup = |topic: &str| numbering(&kafka.address(Listener::Tls), "ssl on;", topic);
    let said = setup("t").under(&launcher).test().unwrap();
    assert!(said.contains(NO_STORE), "{said}");

    // A folder of certificates under their hashes, and then a bundle.
    store.write("root.pem", kafka.certificates.text("root.pem"));
    assert!(Command::new("openssl").arg("rehash").arg(store.path()).status().unwrap().success());
    let log = assert_delivers(&kafka.admin, |topic| setup(topic).under(&launcher));
    assert!(!log.contains(NO_STORE), "{log}");
    fs::remove_dir_all(store.path()).and_then(|()| fs::create_dir(store.path())).unwrap();
    store.write("ca-certificates.crt", kafka.certificates.text("root.pem"));
    let log = assert_delivers(&kafka.admin, |topic| setup(topic).under(&launcher));
    assert!(!log.contains(NO_STORE), "{log}");

    // Whoever names a store, even wrongly, does not want the system's.
    let stranger = kafka.certificates.path("stranger.pem");
    for file in [&*stranger, "/missing"] {
        let chosen = [&launcher[..], &["env".into(), format!("SSL_CERT_FILE={file}")]].concat();
        let http = cluster(&kafka.address(Listener::Tls), "ssl on; drain_timeout 0;");
        let nginx = Setup::serving(http + "kafka_topic t;").under(&chosen).start();
        nginx.get("/");
        nginx.wait_for_log("is not trusted");
    }
}

#[test]
fn a_damaged_store_of_openssls_own_is_not_replaced_by_the_systems() {
    let store = Folder::new("store");
    let Some(launcher) = with_empty_openssl_folder(&store) else {
        return kafka::skip("it needs a mount namespace");
    };
    store.write("ca-certificates.crt", Certificates::generate().text("root.pem"));
    let test = |launcher: &[String]| Setup::new(cluster("a", "ssl on;")).under(launcher).test();
    assert!(!test(&launcher).unwrap().contains(NO_STORE));
    let damage = "echo damaged > \"$(openssl version -d | cut -d'\"' -f2)/cert.pem\"; exec \"$@\"";
    let damaged = [&launcher[..], &["sh", "-ec", damage, "-"].map(String::from)].concat();
    let said = test(&damaged).unwrap();
    assert!(said.contains(NO_STORE), "{said}");
}

/// Lua makes its TLS contexts in the workers, and nginx strips their environment.
#[test]
fn workers_and_a_new_binary_keep_the_store_that_the_environment_names() {
    let location = "location / { content_by_lua_block { ngx.print(os.getenv('SSL_CERT_FILE')) } }";
    let setup = lua::setup(&[], "", location).upgradable().under(&["env", "SSL_CERT_FILE=/chosen"]);
    let mut nginx = setup.start();
    assert_eq!(http::request(nginx.port, "GET /", "", b"").body, b"/chosen");
    nginx.upgrade();
    assert_eq!(http::request(nginx.port, "GET /", "", b"").body, b"/chosen");
}

const NO_STORE: &str = "found no certificates that the system trusts";

#[test]
fn the_test_of_the_configuration_warns_if_the_system_store_is_needed_and_empty() {
    let certificates = Certificates::generate();
    let test = |settings: &str| {
        let nowhere = ["env", "SSL_CERT_FILE=/dev/null", "SSL_CERT_DIR=@FOLDER@"];
        Setup::new(cluster("a", settings)).under(&nowhere).test().unwrap()
    };
    let said = test("ssl on;");
    let expected = ["[warn]", NO_STORE, "\"ssl_trusted_certificate\"", "http.conf:1"];
    assert!(expected.iter().all(|it| said.contains(it)), "{said}");
    for settings in ["", "ssl on; ssl_verify off;", &certificates.trusting()] {
        assert!(!test(settings).contains("[warn]"), "{settings}");
    }
}

#[test]
fn a_client_certificate_with_an_intermediate_and_an_encrypted_key_is_accepted() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let plain = kafka.certificates.trusting() + &kafka.certificates.presenting("client");
    let encrypted =
        plain.replace("client.key", "client.encrypted.key") + "ssl_password_file passwords;";
    for (listener, settings) in
        [(Listener::Mutual, &encrypted), (Listener::MutualOverTls12, &plain)]
    {
        let log = assert_delivers(&kafka.admin, |topic| {
            let setup = numbering(&kafka.address(listener), settings, topic).log_level("debug");
            setup.file("passwords", format!("another\r\n{PASSWORD}\r\n"))
        });
        assert!(!log.contains("key-p"));
    }
}

#[test]
fn each_failure_has_its_own_message_and_records_wait() {
    require_secured_kafka!();
    use Listener::*;
    let kafka = Secured::shared();
    let trusting = kafka.certificates.trusting();
    let stranger = kafka.certificates.presenting("stranger");
    let cases: [(_, &str, &[&str]); _] = [
        (Tls, "ssl on;", &["is not trusted", "\"ssl_trusted_certificate\""]),
        (Tls, &trusting.replace("root.pem", "stranger.pem"), &["is not trusted"]),
        (Expired, &trusting, &["certificate has expired: renew it"]),
        (Misnamed, &trusting, &["is not for \"localhost\"", "\"ssl_name\""]),
        (Tls, &format!("{trusting} ssl_name 127.0.0.2;"), &["is not for \"127.0.0.2\""]),
        (Mutual, &trusting, &["wants a client certificate: set \"ssl_certificate\""]),
        (MutualOverTls12, &trusting, &["wants a client certificate"]),
        (Mutual, &format!("{trusting} {stranger}"), &["does not accept our certificate"]),
        (
            MutualOverTls12,
            &format!("{trusting} ssl_protocols TLSv1.3;"),
            &["check \"ssl_protocols\""],
        ),
        (Tls, "", &["\"ssl on\""]),
        (Sasl, &trusting, &["does not answer in TLS", "remove \"ssl on\""]),
    ];
    for (listener, settings, expected) in cases {
        assert_held_back(&kafka.address(listener), settings, expected);
    }
    assert_held_back(
        &format!("127.0.0.1:{}", kafka.port(Misnamed)),
        &trusting,
        &["is not for \"127.0.0.1\""],
    );
}

#[test]
fn verification_can_be_given_another_name_or_be_turned_off() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let trusting = kafka.certificates.trusting();
    for (listener, settings) in [
        (Listener::Misnamed, format!("{trusting} ssl_name other.test;")),
        (Listener::Misnamed, format!("{trusting} ssl_verify_name off;")),
        (Listener::Expired, "ssl on; ssl_verify off;".into()),
    ] {
        assert_delivers(&kafka.admin, |topic| {
            numbering(&kafka.address(listener), &settings, topic)
        });
    }
    let address = format!("127.0.0.1:{}", kafka.port(Listener::Expired));
    assert_held_back(&address, &format!("{trusting} ssl_verify_name off;"), &["has expired"]);
}

#[test]
fn a_name_is_sent_but_not_an_address_and_no_request_before_the_server_is_verified() {
    let certificates = Certificates::generate();
    let broker = FakeBroker::start();
    let front = broker.behind_tls(&certificates);
    let wrong = certificates.trusting() + "ssl_name other.test;";
    assert_held_back(&format!("127.0.0.1:{}", front.port), &wrong, &["is not for"]);
    assert_eq!(broker.server.connections(), 0);

    // A fast stop has no event loop for the handshakes.
    let settings = certificates.trusting() + "linger 1h;";
    let mut nginx = numbering(&format!("localhost:{}", front.port), &settings, "t").start();
    send_numbered(nginx.port, 0..500);
    nginx.signal(SIGTERM);
    nginx.wait();
    assert_eq!(broker.received().records, 500);
    wait_until("both sessions", || {
        front.folder().text("names.log").ends_with("[localhost]\n[-]\n")
    });
}

#[test]
fn records_that_waited_for_a_sound_certificate_are_delivered() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let topic = kafka.admin.new_topic(2);
    let port = free_port();
    let mut door = Some(Server::tunnel(port, kafka.port(Listener::Expired)));
    let mut nginx =
        numbering(&format!("127.0.0.1:{port}"), &kafka.certificates.trusting(), &topic).start();
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_log("has expired");
    door.take();
    door.replace(Server::tunnel(port, kafka.port(Listener::Tls)));
    nginx.wait_for_log("recovered");
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), 100);
}

#[test]
fn a_reload_reads_certificates_again() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let topic = kafka.admin.new_topic(1);
    let settings = "ssl on; ssl_trusted_certificate ca.pem; drain_timeout 0;";
    let setup = numbering(&kafka.address(Listener::Tls), settings, &topic);
    let mut nginx = setup.file("ca.pem", kafka.certificates.text("stranger.pem")).start();
    nginx.get("/?id=0");
    nginx.wait_for_log("kafka cluster");
    nginx.folder().write("ca.pem", kafka.certificates.text("root.pem"));
    nginx.reload();
    nginx.get("/?id=1");
    wait_until("the record", || texts(&kafka.admin.read(&topic)).contains(&"1"));
}

#[test]
fn a_broker_restart_over_tls_loses_and_duplicates_nothing() {
    require_secured_kafka!();
    let (mut broker, kafka) = Secured::start();
    let topic = kafka.admin.new_topic(3);
    let (user, password) = ngx_kafka_tests::kafka::secured::USER;
    let settings = format!(
        "{} sasl SCRAM-SHA-512; sasl_user {user}; sasl_password {password:?}; linger 5ms; drain_timeout 1h;",
        kafka.certificates.trusting()
    );
    let mut nginx = numbering(&kafka.address(Listener::SaslOverTls), &settings, &topic).start();
    let load = Load::start(nginx.port, 1, Duration::from_millis(1), 100_000);
    wait_until("records", || kafka.admin.count_records(&topic) > 200);
    broker.kill(0);
    nginx.wait_for_log("cannot connect");
    broker.start_all();
    nginx.wait_for_log("recovered");
    load.wait_for_more(200);
    let sent = load.stop();
    nginx.stop();
    let records = kafka.admin.read(&topic);
    assert_exactly_once(&records, sent);
    assert_ordered(&records);
}
