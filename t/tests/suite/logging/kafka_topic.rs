//! Which requests give which records.

use std::time::{SystemTime, UNIX_EPOCH};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::kcat::{self, MockCluster};
use ngx_kafka_tests::{Setup, kafka, require_kafka, wait_until};

use crate::fixtures::scene::{Scene, assert_exactly_once, assert_ordered, numbering, texts};

#[test]
fn inheritance_conditions_and_subrequests_match_access_log() {
    require_kafka!();
    // `log NAME PARAMETERS;` becomes both directives, side by side.
    let template = "
        log a ;
        server {
            listen 127.0.0.1:@PORT@;
            location /inherits { return 204; }
            location /replaces { log b ; return 204; }
            location /repeats { log b ; log c ; log b ; return 204; }
            location /off { log off; location /off/nested { return 204; } location /off/on { log c ; return 204; } }
            location /cancelled { log b ; log off; log c ; return 204; }
            location /if { if ($arg_x) { log c ; return 204; } return 204; }
            location /limited { limit_except POST { log b ; deny all; } }
            location /condition { log b if=$arg_x; log c if=$arg_x$arg_y; return 204; }
            location /redirected { error_page 404 = /replaces; return 404; }
            location /quiet { auth_request /inherits; empty_gif; }
            location /loud { auth_request /sub; empty_gif; }
            location /sub { log_subrequest on; log c ; return 204; }
        }";
    let mut http = String::new();
    for name in ["a", "b", "c"] {
        http += &format!(
            "log_format {name} '{name} $request $uri'; kafka_format {name} '{name} $request $uri';"
        );
    }
    for (index, piece) in template.split("log ").enumerate() {
        let (arguments, rest) = piece.split_once(';').unwrap_or_default();
        http += &match arguments.split_once(' ') {
            _ if index == 0 => piece.into(),
            None => format!("access_log off; kafka_topic off; {rest}"),
            Some((name, more)) => format!(
                "access_log access.log {name} {more}; kafka_topic @TOPIC@ format={name} {more}; {rest}"
            ),
        };
    }
    let mut scene = Scene::start(1, "", &http);
    let targets = "inherits replaces repeats off/nested off/on cancelled if if?x=1 limited condition \
                   condition?x=0 condition?x=1 condition?x=0&y=0 redirected quiet loud";
    targets.split(' ').for_each(|target| _ = scene.nginx.get(&format!("/{target}")));

    let records = scene.finish();
    assert_eq!(
        texts(&records),
        scene.nginx.folder().text("access.log").lines().collect::<Vec<_>>()
    );
    assert_eq!(records.len(), 16);
}

#[test]
fn keys_headers_partitions_and_timestamps_reach_the_consumer() {
    require_kafka!();
    let http = "server { listen 127.0.0.1:@PORT@; location ~ ^/(\\w+) { return 204;
        kafka_topic @TOPIC@ format=id key=$arg_key partition=$arg_p
                    header=url:http://$host/$1 header=empty:$arg_none header=url:again; } }";
    let mut scene = Scene::start(4, "linger 1h;", http);
    let clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let mut spans = Vec::new();
    for target in ["/one?id=0&key=k&p=1", "/two?id=1&key=&p=1", "/three?id=2&p=3"] {
        wait_until("the clock to move", || spans.last().is_none_or(|&(_, end)| clock() > end + 20));
        let start = clock();
        scene.nginx.get(target);
        spans.push((start, clock()));
    }

    let records = scene.finish();
    let found: Vec<_> =
        records.iter().map(|it| (it.partition, it.key.as_deref(), it.text())).collect();
    assert_eq!(found, [(1, Some(&b"k"[..]), "0"), (1, None, "1"), (3, None, "2")]);
    assert_eq!(records[1].headers, "url=http://test/two,empty=,url=again");
    for (record, (start, end)) in records.iter().zip(spans) {
        assert!((start..=end).contains(&record.timestamp), "{record:?} outside {start}..={end}");
    }
}

#[test]
fn every_acks_setting_delivers_to_kafka_and_to_librdkafkas_mock() {
    let mock = MockCluster::start();
    let mut targets = vec![mock.brokers.clone()];
    if kafka::is_available() {
        targets.push(kafka::shared().brokers());
    } else {
        kafka::skip("half of it needs Apache Kafka");
    }
    for (brokers, acks) in targets.iter().flat_map(|it| ["all", "1", "0"].map(|acks| (it, acks))) {
        // With `acks 0`, what a new topic's leader is not yet ready for is lost.
        let topic = if *brokers == mock.brokers {
            ngx_kafka_tests::unique("acks")
        } else {
            kafka::shared().new_topic(3)
        };
        let settings = format!("acks {acks}; batch_size 8k;");
        let mut nginx = numbering(brokers, &settings, &topic).start();
        send_numbered(nginx.port, 0..3000);
        nginx.stop();
        let records = kcat::wait_for_records(brokers, &topic, 3000);
        assert_exactly_once(&records, 3000);
        assert_ordered(&records);
        assert_eq!(nginx.log_lines("dropped"), [""; 0]);
    }
}

#[test]
fn acks_client_id_and_the_request_size_go_on_the_wire() {
    for (setting, acks) in [("all", -1), ("-1", -1), ("1", 1), ("0", 0)] {
        let broker = FakeBroker::start();
        let settings =
            format!("acks {setting}; client_id edge-$1; max_request_size 2k; linger 1h;");
        let mut nginx = numbering(&broker.server.address(), &settings, "t").start();
        send_numbered(nginx.port, 0..500);
        nginx.stop();
        let received = broker.received();
        assert_eq!((received.records, received.acks, &*received.client_id), (500, acks, "edge-$1"));
        assert!(received.largest_request <= 2048);
    }
}

#[test]
fn records_wait_for_the_linger_or_for_batch_size() {
    let patient = FakeBroker::start();
    let prompt = FakeBroker::start();
    let nginx = Setup::serving(format!(
        "kafka_cluster patient {{ brokers {}; linger 1h; batch_size 16k; check_at_start off; }}
         kafka_cluster prompt {{ brokers {}; check_at_start off; }}
         kafka_format wide '{}';
         kafka_topic t format=wide cluster=patient;
         kafka_topic t format=wide cluster=prompt;",
        patient.server.address(),
        prompt.server.address(),
        "x".repeat(1000)
    ))
    .start();
    send_numbered(nginx.port, 0..10);
    wait_until("the default linger to end", || prompt.received().records == 10);
    assert_eq!(patient.received().records, 0);
    send_numbered(nginx.port, 0..6);
    wait_until("a full batch", || patient.received().records == 16);
    assert_eq!((patient.server.connections(), prompt.server.connections()), (1, 1));
}

#[test]
fn clusters_are_independent() {
    require_kafka!();
    let mock = MockCluster::start();
    let nobody = ngx_kafka_tests::free_port();
    let http = format!(
        "kafka_cluster mock {{ brokers {}; }}
         kafka_cluster down {{ brokers 127.0.0.1:{nobody}; drain_timeout 0; }}
         kafka_topic lost cluster=down;
         kafka_topic @TOPIC@ format=id;
         kafka_topic copy format=id cluster=mock;",
        mock.brokers
    );
    let mut scene = Scene::serving(2, "", &http);
    send_numbered(scene.nginx.port, 0..100);
    assert_exactly_once(&scene.finish(), 100);
    assert_exactly_once(&kcat::read(&mock.brokers, "copy"), 100);
    assert!(
        scene.nginx.wait_for_log("dropped 100 records (shutdown)").contains("cluster \"down\"")
    );
}
