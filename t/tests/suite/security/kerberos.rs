//! GSSAPI, with MIT's KDC.

use std::fs;

use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::kafka::federated::{Federated, Listener};
use ngx_kafka_tests::kerberos::{Kdc, Realm};
use ngx_kafka_tests::process::{SIGCONT, SIGQUIT, SIGSTOP};
use ngx_kafka_tests::{Folder, Setup, federated_kafka, wait_until};

use crate::fixtures::login::{assert_no_login_failed, steady_load};
use crate::fixtures::scene::*;

fn started(kafka: &Federated) -> Kdc {
    let mut kdc = Kdc::new(&kafka.realm);
    kdc.start();
    kdc
}

fn login(kafka: &Federated, principal: &str, keytab: &str) -> String {
    format!("sasl GSSAPI; sasl_user {principal}; sasl_keytab {};", kafka.realm.keytab(keytab))
}

fn setup(kafka: &Federated, kdc: &Kdc, settings: &str, topic: &str) -> Setup {
    numbering(&kafka.address(Listener::Kerberos), settings, topic)
        .env("KRB5_CONFIG", &kdc.settings())
}

/// Returns the first line about a login that has failed.
fn complaint(setup: Setup) -> String {
    let nginx = setup.start();
    send_numbered(nginx.port, 0..1);
    nginx.wait_for_log("GSSAPI authentication failed")
}

#[test]
fn it_delivers_with_and_without_tls_and_leaves_no_ticket_on_disk() {
    let kafka = federated_kafka!();
    let kdc = started(kafka);
    let folder = Folder::new("tickets");
    let cache = format!("FILE:{}/cache", folder.path().display());
    for (listener, tls) in [(Listener::Kerberos, ""), (Listener::KerberosOverTls, &kafka.trusting)]
    {
        let log = assert_delivers(&kafka.admin, |topic| {
            let settings = login(kafka, "nginx@TEST", "nginx") + tls;
            let setup = numbering(&kafka.address(listener), &settings, topic).workers(2);
            setup
                .main("env KRB5CCNAME;")
                .env("KRB5CCNAME", &cache)
                .env("KRB5_CONFIG", &kdc.settings())
        });
        assert!(!log.contains("[warn]"), "{log}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

/// The broker ends each session after three seconds, so every ticket is needed.
#[test]
fn records_arrive_once_through_the_expiry_of_tickets_and_a_restart_of_the_kdc() {
    let kafka = federated_kafka!();
    let mut kdc = started(kafka);
    let topic = kafka.admin.new_topic(2);
    let settings = login(kafka, "brief", "brief") + &kafka.trusting + "check_at_start off;";
    let setup = numbering(&kafka.address(Listener::KerberosOverTls), &settings, &topic);
    let mut nginx = setup.env("KRB5_CONFIG", &kdc.settings()).start();
    let load = steady_load(&nginx);
    let catch_up = || {
        let sent = load.started();
        wait_until("records", || kafka.admin.count_records(&topic) > sent);
    };
    wait_until("the first ticket to expire", || kdc.tickets() >= 4);
    catch_up();
    assert_no_login_failed(&nginx);

    kdc.stop();
    assert!(nginx.wait_for_log("cannot renew credentials").contains("the KDC cannot be reached"));
    nginx.wait_for_log("GSSAPI authentication failed: the KDC cannot be reached");
    kdc.start();
    catch_up();
    let sent = load.stop();
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), sent);
}

#[test]
fn a_kdc_that_does_not_answer_holds_up_no_request() {
    let kafka = federated_kafka!();
    let mut kdc = started(kafka);
    kdc.signal(SIGSTOP);
    let topic = kafka.admin.new_topic(1);
    let nginx = setup(kafka, &kdc, &login(kafka, "nginx", "nginx"), &topic).start();
    send_numbered(nginx.port, 0..100);
    // The library itself waits for about half a minute, and would then give another cause.
    nginx.wait_for_log("GSSAPI authentication failed: the KDC gives no ticket within");
    send_numbered(nginx.port, 100..200);
    assert_eq!(nginx.log_lines("cannot be reached"), [""; 0]);
    kdc.signal(SIGCONT);
    assert_exactly_once(&kafka.admin.wait_for_records(&topic, 200), 200);
}

#[test]
fn a_worker_that_is_exiting_gets_a_ticket_and_logs_in() {
    let kafka = federated_kafka!();
    let mut kdc = Kdc::new(&kafka.realm);
    let topic = kafka.admin.new_topic(1);
    let settings = login(kafka, "nginx", "nginx") + "drain_timeout 60s; check_at_start off;";
    let mut nginx = setup(kafka, &kdc, &settings, &topic).start();
    send_numbered(nginx.port, 0..10);
    nginx.wait_for_log("the KDC cannot be reached");
    nginx.signal(SIGQUIT);
    nginx.wait_for_log("gracefully shutting down");
    kdc.start();
    nginx.wait();
    assert_exactly_once(&kafka.admin.read(&topic), 10);
}

#[test]
fn a_wrong_keytab_and_an_unknown_principal_each_have_their_own_message() {
    let kafka = federated_kafka!();
    let kdc = started(kafka);
    for (principal, keytab, more, expected) in [
        ("stale", "stale", "", "the keytab's key is wrong or out of date"),
        ("nginx", "brief", "", "the keytab has no key for the principal"),
        ("deleted", "deleted", "", "the KDC does not know the principal"),
        ("nginx", "nginx", "sasl_service_name other;", "does not know the broker's principal"),
    ] {
        let line = complaint(setup(kafka, &kdc, &(login(kafka, principal, keytab) + more), "held"));
        assert!(line.contains(expected), "{line}");
    }
}

#[test]
fn a_keytab_that_is_put_right_is_used_without_a_reload() {
    let kafka = federated_kafka!();
    let kdc = started(kafka);
    let keytab = |name| fs::read(kafka.realm.keytab(name)).unwrap();
    let topic = kafka.admin.new_topic(1);
    let settings = "sasl GSSAPI; sasl_user nginx; sasl_keytab keytab;";
    let nginx = setup(kafka, &kdc, settings, &topic).file("keytab", keytab("brief")).start();
    send_numbered(nginx.port, 0..10);
    nginx.wait_for_log("the keytab has no key");
    nginx.folder().remove("keytab");
    nginx.wait_for_log("keytab\": No such file");
    nginx.folder().write("keytab", keytab("nginx"));
    assert_exactly_once(&kafka.admin.wait_for_records(&topic, 10), 10);
}

#[test]
fn clocks_that_disagree_are_named() {
    let kafka = federated_kafka!();
    let mut kdc = Kdc::new(&kafka.realm);
    kdc.start_an_hour_ahead();
    let line = complaint(setup(kafka, &kdc, &login(kafka, "nginx", "nginx"), "held"));
    assert!(line.contains("this machine's clock and the KDC's disagree"), "{line}");
}

/// Another realm of the same name has another key for the broker.
#[test]
fn a_broker_that_cannot_read_the_ticket_is_named() {
    let kafka = federated_kafka!();
    let folder = Folder::new("realm");
    let realm = Realm::create(&folder);
    let mut kdc = Kdc::new(&realm);
    kdc.start();
    let settings = format!("sasl GSSAPI; sasl_user nginx; sasl_keytab {};", realm.keytab("nginx"));
    let line = complaint(setup(kafka, &kdc, &settings, "held"));
    assert!(line.contains("it answered") && line.contains("that its keytab is current"), "{line}");
}

#[test]
fn the_library_is_needed_only_for_gssapi_and_is_named_when_it_is_missing() {
    let folder = Folder::new("library");
    let launcher = folder.preload(
        r#"#define _GNU_SOURCE
           #include <dlfcn.h>
           #include <string.h>
           void *dlopen(const char *name, int flags) {
               void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
               return real(name && strstr(name, "gssapi") ? "libmissing.so" : name, flags);
           }"#,
    );
    let setup = |settings| Setup::new(cluster("a", settings)).file("keytab", [5, 2]);
    let gssapi = "sasl GSSAPI; sasl_user a; sasl_keytab keytab;";
    setup(gssapi).test().unwrap();
    let message = setup(gssapi).under(&launcher).test().unwrap_err();
    assert!(message.contains("cannot load MIT Kerberos") && message.contains("libgssapi-krb5-2"));

    let nginx = Setup::serving(cluster("127.0.0.1:1", "")).start();
    let maps = fs::read_to_string(format!("/proc/{}/maps", nginx.workers()[0])).unwrap();
    assert!(maps.contains("nginx") && !maps.contains("krb5"));
}
