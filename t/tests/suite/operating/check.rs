//! The check at start, and `kafka_status ready`.

use std::io;
use std::time::Instant;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::request;
use ngx_kafka_tests::kafka;
use ngx_kafka_tests::kafka::secured::{LIMITED_USERS, Listener, Secured, USER};
use ngx_kafka_tests::{
    Nginx, Server, Setup, free_port, require_kafka, require_secured_kafka, unique, wait_for,
    wait_until,
};
use serde_json::{Value, json};

use crate::fixtures::pass::{self, assert_refusal, gateway, post};
use crate::fixtures::scene::*;

const READY: &str = "server {
    listen 127.0.0.1:@PORT@; kafka_topic off;
    location = /ready { kafka_status ready; }
    location = /default { kafka_status ready cluster=default; }
}";

fn setup(brokers: &str, settings: &str, topic: &str) -> Setup {
    Setup::new(format!("{} kafka_topic {topic}; {READY}", cluster(brokers, settings))).with_status()
}

fn probe(nginx: &Nginx, target: &str) -> (u16, Value) {
    let response = request(nginx.port, &format!("GET {target}"), "", b"");
    (response.status, pass::json(&response))
}

#[track_caller]
fn wait_for_cause(nginx: &Nginx, cause: &str) {
    wait_until(cause, || {
        let (status, body) = probe(nginx, "/ready");
        status == 503 && body["ready"] == false && body.to_string().contains(cause)
    });
}

fn wait_until_ready(nginx: &Nginx) -> Value {
    wait_for("readiness", || Some(probe(nginx, "/ready")).filter(|it| it.0 == 200)).1
}

#[test]
fn each_mistake_is_named_in_the_log_and_by_ready_without_traffic() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let topic = kafka.admin.new_topic(2);
    let misspelt = unique("misspelt");
    let limited = LIMITED_USERS[2];
    let readable = kafka.admin.new_topic(1);
    kafka.admin.allow(limited, &readable, false);
    let broker = kafka.address(Listener::SaslOverTls);
    let closed = format!("127.0.0.1:{}", free_port());
    let silent = Server::start(free_port(), |mut it| io::copy(&mut it, &mut io::sink()).map(drop));
    let login =
        |user, password| format!("sasl PLAIN; sasl_user {user}; sasl_password \"{password}\";");
    let trusting = kafka.certificates.trusting();
    let right = format!("{trusting} {}", login(USER.0, USER.1));
    let as_limited = format!("{trusting} {}", login(limited, USER.1));
    for (brokers, settings, topic, cause) in [
        (&closed, right.clone(), &topic, "Connection refused"),
        (&silent.address(), String::new(), &topic, "no answer for 4 seconds"),
        (
            &broker,
            format!("{trusting} {}", login(USER.0, "wrong")),
            &topic,
            "authentication failed",
        ),
        (&broker, right.clone(), &misspelt, "it does not exist"),
        (&broker, format!("ssl on; {}", login(USER.0, USER.1)), &topic, "is not trusted"),
        (&broker, trusting.clone(), &topic, "probably requires"),
        (&broker, as_limited.clone(), &topic, "access is denied"),
        (&broker, as_limited, &readable, "writing to it is not allowed"),
    ] {
        let nginx = setup(brokers, &settings, topic).workers(2).start();
        let started = Instant::now();
        let line = wait_for(cause, || nginx.log_lines(cause).pop());
        assert!(line.contains("[error]") && line.contains("check failed"), "{line}");
        wait_for_cause(&nginx, cause);
        println!("{cause}: {:?}", started.elapsed());
        let status = nginx.status("default");
        assert!(status.0["last_error"]["cause"].as_str().unwrap().contains(cause), "{status:?}");
        assert_eq!(status.0["brokers"][brokers] == 0, line.contains(": broker "), "{status:?}");
        assert_eq!((status.get("offered"), nginx.log_lines(cause).len()), (0, 1));
    }
    assert!(kafka.admin.partitions(&misspelt).is_empty());

    let nginx = setup(&format!("{closed} {broker}"), &right, &topic).start();
    let expected = json!({"ready": true, "clusters": {"default": {"ready": true, "causes": []}}});
    assert_eq!(wait_until_ready(&nginx), expected);
    let leader = format!("127.0.0.1:{}", kafka.port(Listener::SaslOverTls));
    assert_eq!(nginx.status("default").0["brokers"], json!({leader: 1}));
    assert_eq!(nginx.log_lines("[error]"), [""; 0]);
    assert_eq!(kafka.admin.count_records(&topic), 0);
}

#[test]
fn a_leader_that_cannot_be_reached_at_its_advertised_address_is_named() {
    require_kafka!();
    let fake = FakeBroker::start();
    let advertised = free_port();
    fake.advertise(advertised);
    let nginx = setup(&fake.server.address(), "", "t").start();
    wait_for_cause(&nginx, &format!("broker 127.0.0.1:{advertised}: cannot connect"));
    wait_for_cause(&nginx, "no broker that leads it");
}

#[test]
fn ready_follows_the_cluster_and_a_reload_checks_anew() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = setup(&door.address, "", &door.topic).workers(2).start();
    wait_for_cause(&nginx, "Connection refused");
    door.open();
    wait_until_ready(&nginx);
    nginx.wait_for_log("check passed");
    assert_eq!(nginx.status("default").0["brokers"][&door.address], 1);
    door.shut();
    wait_for_cause(&nginx, "Connection refused");

    door.open();
    let late = unique("late");
    nginx.reconfigure(&format!(
        "{} kafka_error_log {late}; {READY}",
        cluster(&door.address, "auto_create_topics off;")
    ));
    nginx.wait_for_log(&format!("check failed: topic \"{late}\": it does not exist"));
    door.kafka.create_topic(&late, 1, &[]);
    wait_until_ready(&nginx);
}

#[test]
fn probes_share_a_check_and_with_it_off_nothing_is_asked_before_them() {
    let fake = FakeBroker::start();
    let other = format!("kafka_cluster other {{ brokers 127.0.0.1:{}; }}", free_port());
    let http = cluster(&fake.server.address(), "check_at_start off;") + &other;
    let nginx = Setup::new(format!("{http} kafka_topic t; {READY}")).workers(2).start();
    nginx.wait_for_log("kafka cluster \"other\": check failed");
    assert_eq!(fake.lookups("t"), 0);

    let started = Instant::now();
    wait_until("the first check", || probe(&nginx, "/default").0 == 200);
    for _ in 0..200 {
        assert_eq!(probe(&nginx, "/default").0, 200);
    }
    assert!(fake.lookups("t") as u64 <= 1 + started.elapsed().as_secs() / 2);
    let (status, all) = probe(&nginx, "/ready");
    assert_eq!((status, &all["clusters"]["default"]["ready"]), (503, &json!(true)));
    assert_eq!(fake.received().records, 0);
}

#[test]
fn a_probe_is_answered_while_the_check_hangs() {
    let silent = Server::start(free_port(), |mut it| io::copy(&mut it, &mut io::sink()).map(drop));
    let nginx = setup(&silent.address(), "check_at_start off;", "t").start();
    let (status, body) = probe(&nginx, "/ready");
    let causes = &body["clusters"]["default"]["causes"];
    assert_eq!((status, causes), (503, &json!(["the check has not ended yet"])));
    assert_eq!(request(nginx.port, "POST /ready", "", b"").status, 405);
    assert_eq!(request(nginx.port, "GET /ready", "", b"a body").status, 503);
}

#[test]
fn mistakes_in_the_directives_are_named() {
    for (directive, expected) in [
        ("kafka_status ready cluster=other", "unknown cluster \"other\""),
        ("kafka_status ready all", "cluster=name"),
        ("kafka_status json cluster=default", "ready [cluster=name]"),
    ] {
        let location = format!("server {{ location / {{ {directive}; }} }}");
        let message = Setup::new(cluster("a", "") + &location).test().unwrap_err();
        assert!(message.contains(expected) && message.contains("http.conf:3"), "{message}");
    }
}

#[test]
fn a_missing_topics_503_does_not_blame_kafka() {
    require_kafka!();
    let location = format!("location / {{ kafka_pass {} timeout=300ms; }}", unique("missing"));
    let nginx = gateway(&kafka::shared().brokers(), "auto_create_topics off;", &location).start();
    let response = post(&nginx, "/", "event");
    assert_refusal(&response, 503, "timeout");
    assert!(response.text().contains("the topic is missing") && !response.text().contains("Kafka"));
}
