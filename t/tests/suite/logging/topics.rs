//! Topics that come, go and grow.

use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::{Setup, free_port, kafka, require_kafka, unique, wait_until};

use crate::fixtures::scene::{
    Door, Scene, assert_exactly_once, cluster, count_by_partition, numbering, numbers,
};

const BY_ARGUMENT: &str = "kafka_topic $arg_topic format=id;";

#[test]
fn auto_create_topics_decides_which_names_are_created() {
    require_kafka!();
    let kafka = kafka::shared();
    for (setting, creates) in [
        ("", [true, false]),
        ("auto_create_topics all;", [true, true]),
        ("auto_create_topics off;", [false, false]),
    ] {
        let topics = [unique("literal"), unique("variable")];
        let http = cluster(&kafka.brokers(), setting)
            + &format!("kafka_topic {}; {BY_ARGUMENT}", topics[0]);
        let nginx = Setup::serving(http).start();
        nginx.get(&format!("/?topic={}", topics[1]));
        for (topic, is_created) in topics.iter().zip(creates) {
            if is_created {
                wait_until("the topic", || !kafka.partitions(topic).is_empty());
                kafka.wait_for_records(topic, 1);
            } else {
                nginx.wait_for_log(&format!("topic \"{topic}\": it does not exist"));
                assert_eq!(kafka.partitions(topic), []);
            }
        }
    }
}

#[test]
fn a_missing_literal_topic_is_waited_for_and_a_variable_one_is_not() {
    require_kafka!();
    let kafka = kafka::shared();
    let literal = unique("literal");
    let http = cluster(&kafka.brokers(), "auto_create_topics off; topic_timeout 500ms;")
        + &format!("kafka_topic {literal} format=id; kafka_topic missing-$host;");
    let mut nginx = Setup::serving(http).start();
    send_numbered(nginx.port, 0..100);
    assert!(
        nginx
            .wait_for_log("(unknown_topic)")
            .contains("\"missing-test\": the cluster has called it unknown")
    );
    kafka.create_topic(&literal, 2, &[]);
    nginx.wait_for_log(&format!("topic \"{literal}\" recovered"));
    nginx.stop();
    assert_exactly_once(&kafka.read(&literal), 100);
    assert_eq!(nginx.dropped("unknown_topic"), 100);
}

#[test]
fn names_from_requests_are_bounded_and_hold_up_no_other_topic() {
    require_kafka!();
    let http = format!("kafka_topic @TOPIC@ format=id; {BY_ARGUMENT}");
    let settings = "max_topics 50; topic_timeout 1h; drain_timeout 0;";
    let mut scene = Scene::start_with(1, settings, &http, |it| Setup::serving(it).with_status());
    let mut client = Client::new(scene.nginx.port);
    (0..2000).for_each(|id| assert_eq!(client.get(&format!("/?id={id}&topic=no-{id}")), 204));
    assert_exactly_once(&scene.wait_for_records(2000), 2000);
    scene.nginx.wait_for_counts(&[("dropped.unknown_topic", 1950), ("buffered", 50)]);
    scene.nginx.stop();
    scene.nginx.wait_for_log("\"max_topics\", 50, are in use");
    assert_eq!((scene.nginx.dropped("unknown_topic"), scene.nginx.dropped("shutdown")), (1950, 50));
    assert!(scene.nginx.log_lines("it does not exist").len() < 50);
}

#[test]
fn names_that_kafka_calls_unknown_make_way_for_a_real_one() {
    require_kafka!();
    let mut scene = Scene::serving(1, "topic_timeout 1h; drain_timeout 1s;", BY_ARGUMENT);
    let mut client = Client::new(scene.nginx.port);
    (0..1000).for_each(|id| assert_eq!(client.get(&format!("/?id={id}&topic=no-{id}")), 204));
    for id in 0..1000 {
        assert_eq!(client.get(&format!("/?id={id}&topic={}", scene.topic)), 204);
    }
    assert_exactly_once(&scene.wait_for_records(1000), 1000);
    scene.nginx.stop();
    assert_eq!(scene.nginx.dropped("buffer_full"), 0);
}

#[test]
fn thousands_of_missing_names_in_the_spool_are_worked_off() {
    require_kafka!();
    let mut door = Door::new(1);
    let nginx = door.setup("spool spool after=100ms; topic_timeout 500ms;").start();
    let mut client = Client::new(nginx.port);
    (0..5400).for_each(|id| assert_eq!(client.get(&format!("/?id={id}&topic=-{id}")), 204));
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_counts(&[("spooled", 5500)]);
    assert_exactly_once(&door.drain(&nginx), 100);
    nginx.wait_for_counts(&[("dropped.unknown_topic", 5400), ("delivered", 100)]);
}

#[test]
fn idle_topics_make_way_for_new_ones_and_can_come_back() {
    require_kafka!();
    let kafka = kafka::shared();
    let topics = [(); 3].map(|()| kafka.new_topic(1));
    let mut nginx =
        Setup::serving(cluster(&kafka.brokers(), "max_topics 2; linger 0;") + BY_ARGUMENT).start();
    for id in 0..3 {
        for topic in &topics {
            nginx.get(&format!("/?id={id}&topic={topic}"));
            kafka.wait_for_records(topic, id + 1);
        }
    }
    nginx.stop();
    topics.iter().for_each(|topic| assert_eq!(numbers(&kafka.read(topic)), [0, 1, 2]));
}

#[test]
fn added_partitions_come_into_use() {
    require_kafka!();
    if !kafka::is_at_least(1, 0) {
        return kafka::skip("this Kafka cannot add partitions on request");
    }
    let mut scene =
        Scene::serving(1, "metadata_max_age 500ms;", "kafka_topic @TOPIC@ format=id key=$arg_id;");
    let mut sent = 0;
    wait_until("records in every partition", || {
        send_numbered(scene.nginx.port, sent..sent + 50);
        sent += 50;
        let records = scene.wait_for_records(50);
        scene.kafka.grow_topic(&scene.topic, 4);
        count_by_partition(&records).len() == 4
    });
    assert_exactly_once(&scene.finish(), sent);
}

#[test]
fn a_topic_that_is_deleted_and_recreated_smaller_gets_every_later_record() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(5);
    let mut nginx = numbering(
        &kafka.brokers(),
        "auto_create_topics off; batch_size 1k; drain_timeout 1h;",
        &topic,
    )
    .start();
    send_numbered(nginx.port, 1000..1500);
    kafka.wait_for_records(&topic, 500);

    kafka.delete_topic(&topic);
    send_numbered(nginx.port, 0..300);
    nginx.wait_for_log("it does not exist");
    kafka.create_topic(&topic, 2, &[]);
    send_numbered(nginx.port, 300..600);
    assert_exactly_once(&kafka.wait_for_records(&topic, 600), 600);

    // This time the producer never sees the topic missing.
    kafka.delete_topic(&topic);
    kafka.create_topic(&topic, 1, &[]);
    send_numbered(nginx.port, 0..400);
    nginx.stop();
    assert_exactly_once(&kafka.read(&topic), 400);
    assert_eq!(nginx.log_lines("dropped"), [""; 0]);
}

#[test]
fn the_log_blames_each_topic_for_its_own_losses() {
    let topics = ["a", "b", "c"];
    let filler = "x".repeat(2000);
    let http = cluster(&format!("127.0.0.1:{}", free_port()), "max_request_size 1k;")
        + &format!("kafka_format large {filler};")
        + &topics.map(|topic| format!("kafka_topic {topic} format=large;")).concat();
    let mut nginx = Setup::serving(http).start();
    send_numbered(nginx.port, 0..20);
    nginx.stop();
    for topic in topics {
        let lines = nginx.log_lines(&format!("(too_large): topic \"{topic}\": "));
        let counts = lines.iter().map(|line| line.split(": dropped ").nth(1).unwrap());
        let counts = counts.map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap());
        assert_eq!(counts.sum::<usize>(), 20, "{lines:?}");
    }
}
