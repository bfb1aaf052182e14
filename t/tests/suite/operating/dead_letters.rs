//! `dead_letter`, and the spool's `max_age`.

use std::time::{SystemTime, UNIX_EPOCH};

use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::kafka::secured::{LIMITED_USERS, Listener, Secured, USER};
use ngx_kafka_tests::kcat::Record;
use ngx_kafka_tests::{
    Nginx, Setup, kafka, require_kafka, require_secured_kafka, unique, wait_until,
};

use crate::fixtures::pass::{assert_refusal, gateway, post};
use crate::fixtures::scene::{Door, assert_exactly_once, assert_none_lost, cluster, numbers};
use crate::fixtures::storage::SPOOL;

const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// Returns the headers before `ngx_kafka.timestamp`, and that.
fn headers(letter: &Record) -> (&str, u64) {
    let (others, timestamp) = letter.headers.split_once(",ngx_kafka.timestamp=").unwrap();
    (others, timestamp.parse().unwrap())
}

#[test]
fn each_reason_gives_a_letter_with_the_record_and_its_story() {
    require_kafka!();
    let kafka = kafka::shared();
    let [letters, real] = [(); 2].map(|()| kafka.new_topic(1));
    let [compacted, missing] = ["compacted", "missing"].map(unique);
    kafka.create_topic(&compacted, 1, COMPACTED);
    let settings = format!("dead_letter {letters}; topic_timeout 300ms; max_request_size 2k;");
    let http = cluster(&kafka.brokers(), &settings)
        + "kafka_topic $arg_topic format=id key=$arg_key partition=$arg_partition header=own:kept;";
    let nginx = Setup::serving(http).with_status().start();
    let cases = [
        ("a/b", "&key=k", "invalid_topic"),
        (&real, "&key=k&partition=x", "invalid_topic"),
        (&real, "&key=k&partition=7", "unknown_topic"),
        (&missing, "&key=k", "unknown_topic"),
        (&compacted, "", "rejected"),
    ];
    let started = now();
    for (id, (topic, more, _)) in cases.iter().enumerate() {
        nginx.get(&format!("/?id={id}&topic={topic}{more}"));
    }
    nginx.get(&format!("/?id=9&topic={compacted}&key=k"));
    // One is too large as it is, and the other as a letter.
    nginx.get(&format!("/?id={}&topic={real}", "9".repeat(3000)));
    nginx.get(&format!("/?id={}&topic=/", "9".repeat(3000)));
    let ended = now();
    nginx.wait_for_counts(&[
        ("delivered", 6),
        ("dead_lettered", 5),
        (&format!("topics.{letters}.delivered"), 5),
        ("dropped", 2),
        ("dropped.invalid_topic", 1),
    ]);
    assert!(nginx.metrics().contains("records_dead_lettered_total{cluster=\"default\"} 5\n"));
    assert_eq!(numbers(&kafka.read(&compacted)), [9]);

    let mut records = kafka.read(&letters);
    assert_exactly_once(&records, 5);
    records.sort_by(|a, b| a.value.cmp(&b.value));
    for (letter, (topic, more, reason)) in records.iter().zip(cases) {
        let (others, timestamp) = headers(letter);
        assert_eq!(others, format!("own=kept,ngx_kafka.topic={topic},ngx_kafka.reason={reason}"));
        assert_eq!(letter.key, more.contains("key").then(|| b"k".into()));
        assert!((started..=ended).contains(&timestamp), "{letter:?}");
    }
    assert!(records[3].timestamp >= headers(&records[3]).1 + 200);
}

#[test]
fn a_forbidden_topic_from_a_request_gives_letters() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let user = LIMITED_USERS[0];
    let [letters, visible, hidden] = [(); 3].map(|()| kafka.admin.new_topic(2));
    kafka.admin.allow(user, &letters, true);
    kafka.admin.allow(user, &visible, false);
    let login = format!("sasl PLAIN; sasl_user {user}; sasl_password \"{}\";", USER.1);
    let settings = format!("{login} dead_letter {letters}; topic_timeout 300ms;");
    let http =
        cluster(&kafka.address(Listener::Sasl), &settings) + "kafka_topic $arg_topic format=id;";
    let nginx = Setup::serving(http).with_status().start();
    for id in 0..20 {
        nginx.get(&format!("/?id={id}&topic={}", [&visible, &hidden][id % 2]));
    }
    nginx.wait_for_counts(&[("dead_lettered", 20), ("dropped", 0)]);
    let records = kafka.admin.read(&letters);
    assert_exactly_once(&records, 20);
    assert!(records.iter().all(|it| headers(it).0.ends_with("reason=not_authorized")));
}

#[test]
fn a_missing_dead_letter_topic_is_an_outage_and_one_that_refuses_is_no_loop() {
    require_kafka!();
    let kafka = kafka::shared();
    let letters = unique("letters");
    let settings = format!("dead_letter {letters}; auto_create_topics off; {SPOOL}");
    let http = cluster(&kafka.brokers(), &settings) + "kafka_topic $uri format=id key=$arg_key;";
    let mut nginx = Setup::serving(http).with_status().start();
    nginx.wait_for_log(&format!("check failed: topic \"{letters}\": it does not exist"));
    (0..10).for_each(|id| _ = nginx.get(&format!("/?id={id}&key=k")));
    send_numbered(nginx.port, 10..13);
    let waiting = format!("topics.{letters}.waiting");
    nginx.wait_for_counts(&[("offered", 13), ("spooled", 13), (&waiting, 13), ("dropped", 0)]);
    nginx.stop();

    kafka.create_topic(&letters, 1, COMPACTED);
    nginx.start_again();
    nginx.wait_for_counts(&[("dead_lettered", 10), ("dropped.rejected", 3), ("spool_bytes", 0)]);
    assert_exactly_once(&kafka.read(&letters), 10);
}

#[test]
fn a_full_buffer_of_a_missing_topics_records_becomes_letters_without_a_loss() {
    require_kafka!();
    let mut door = Door::new(2);
    let settings = format!("dead_letter {}; topic_timeout 0; buffer 4m;", door.topic);
    let nginx = door.setup(&settings).start();
    let mut client = Client::new(nginx.port);
    let mut sent = 0;
    while nginx.status("default").get("buffer_bytes") < 3_500_000 {
        for id in sent..sent + 500 {
            client.get(&format!("/?id={id}&topic=-missing-{}", id % 3));
        }
        sent += 500;
    }
    assert_exactly_once(&door.drain(&nginx), sent);
    nginx.wait_for_counts(&[("dead_lettered", sent), ("dropped", 0)]);
}

/// Spools records for a compacted topic, which will reject every third. Returns the letters' topic too.
fn spool_some_without_keys(records: usize, settings: &str) -> (Door, Nginx, String) {
    let mut door = Door::new(2);
    let letters = std::mem::replace(&mut door.topic, unique("compacted"));
    door.kafka.create_topic(&door.topic, 2, COMPACTED);
    let nginx = door.setup(&format!("dead_letter {letters}; {SPOOL} {settings}")).start();
    let mut client = Client::new(nginx.port);
    for id in 0..records {
        let key = if id % 3 == 0 { String::new() } else { id.to_string() };
        client.get(&format!("/?id={id}&key={key}"));
    }
    nginx.wait_for_counts(&[("spooled", records)]);
    (door, nginx, letters)
}

#[test]
fn rejected_records_from_the_spool_arrive_once_as_letters_and_their_neighbours_as_they_are() {
    require_kafka!();
    let (mut door, nginx, letters) = spool_some_without_keys(600, "");
    let delivered = door.drain(&nginx);
    nginx.wait_for_counts(&[("delivered", 600), ("dead_lettered", 200), ("maybe_duplicated", 0)]);
    assert_eq!(delivered.len(), 400);
    assert_exactly_once(&[delivered, door.kafka.read(&letters)].concat(), 600);
}

#[test]
fn kills_while_a_replay_makes_letters_lose_neither_those_nor_their_neighbours() {
    require_kafka!();
    let (mut door, mut nginx, letters) = spool_some_without_keys(3000, "send_rate records=2000;");
    door.open();
    for settled in (200..3000).step_by(400) {
        wait_until("more of the replay", || nginx.status("default").get("delivered") >= settled);
        nginx.kill_worker(nginx.workers()[0]);
    }
    let delivered = door.drain(&nginx);
    assert_none_lost(&[delivered, door.kafka.read(&letters)].concat(), 3000);
}

#[test]
fn a_sender_who_is_told_leaves_no_letter() {
    require_kafka!();
    let kafka = kafka::shared();
    let (letters, compacted) = (kafka.new_topic(1), unique("compacted"));
    kafka.create_topic(&compacted, 1, COMPACTED);
    let locations = format!(
        "location /told {{ kafka_pass {compacted}; }}
         location /gone {{ kafka_pass {compacted} ack=buffer; }}"
    );
    let nginx = gateway(&kafka.brokers(), &format!("dead_letter {letters};"), &locations).start();
    assert_refusal(&post(&nginx, "/told", "1"), 502, "rejected");
    assert_eq!(post(&nginx, "/gone", "2").status, 202);
    nginx.wait_for_counts(&[("refused.rejected", 1), ("dead_lettered", 1), ("buffered", 0)]);
    assert_eq!(numbers(&kafka.read(&letters)), [2]);
}

#[test]
fn records_beyond_max_age_leave_the_disk_during_an_outage_and_later_ones_arrive() {
    require_kafka!();
    let mut door = Door::new(2);
    let http = |door: &Door, age| door.http(&format!("spool spool after=100ms max_age={age};"));
    let mut nginx = Setup::new(http(&door, "2s")).with_status().start();
    send_numbered(nginx.port, 100..600);
    let failed = format!("topics.{}.failed.timeout", door.topic);
    nginx.wait_for_counts(&[("dropped.timeout", 500), (&failed, 500), ("spool_bytes", 0)]);
    let line = nginx.wait_for_log(&format!("(timeout): topic \"{}\"", door.topic));
    assert!(line.contains("\"max_age\""), "{line}");

    nginx.reconfigure(&http(&door, "30d"));
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_counts(&[("spooled", 100)]);
    assert_exactly_once(&door.drain(&nginx), 100);
    nginx.stop();
    assert_eq!(nginx.dropped("timeout"), 500);
}
