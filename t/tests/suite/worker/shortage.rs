//! A worker that has run out of connections or descriptors, or may not make some system calls.
//!
//! The check at start is off where the connection that it gives back would end the shortage.

mod filters;

use std::fs;
use std::io::{BufReader, Write};
use std::net::UdpSocket;
use std::process::Command;
use std::thread;
use std::time::Duration;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{self, Response, send_numbered};
use ngx_kafka_tests::kafka::Kafka;
use ngx_kafka_tests::kafka::secured::{Listener, Secured, USER, token};
use ngx_kafka_tests::proxy::Proxy;
use ngx_kafka_tests::{
    Folder, Nginx, Setup, free_port, require_kafka, require_secured_kafka, wait_until,
};

use crate::fixtures::crowd::{Crowd, Sender, Shortage, stop_after_shortage};
use crate::fixtures::dns::serve_names;
use crate::fixtures::pass::{gateway, post};
use crate::fixtures::scene::{Door, assert_exactly_once, count_by_partition, numbering};

#[test]
fn requests_that_wait_for_kafka_leave_a_connection_to_reach_it() {
    require_kafka!();
    let mut door = Door::new(1);
    let location = format!("location / {{ kafka_pass {} timeout=1h; }}", door.topic);
    let mut nginx = gateway(&door.address, "", &location).events("worker_connections 256;").start();
    door.open();
    assert_eq!(post(&nginx, "/", "first").status, 200);
    door.shut();

    let send = |_| {
        let mut stream = http::connect(nginx.port);
        // nginx closes those that it has no connection for.
        let _ = stream.write_all(&http::encode("POST /", "", b"next"));
        stream
    };
    let mut senders: Vec<_> = (0..400).map(send).collect();
    wait_until("the worker to be full", || {
        senders.push(send(0));
        Shortage::Connections.is_logged(&nginx)
    });
    door.open();
    let answers = senders.into_iter().filter_map(|it| Response::read(&mut BufReader::new(it)).ok());
    let statuses: Vec<_> = answers.map(|answer| answer.status).collect();
    assert!(statuses.len() > 200 && statuses.iter().all(|&it| it == 200), "{statuses:?}");
    stop_after_shortage(&mut nginx);
    assert_eq!(door.kafka.count_records(&door.topic), 1 + statuses.len());
}

#[test]
fn idle_clients_cost_no_log_record() {
    require_kafka!();
    for shortage in Shortage::BOTH {
        let mut door = Door::new(2);
        door.open();
        let setup = door.setup("buffer 512k; spool spool;");
        let mut nginx = shortage.limit(setup, 128).start();
        let mut crowd = Crowd::fill(&nginx, shortage);
        // Together they are three times what the buffer holds.
        for sent in (1000..=10_000).step_by(1000) {
            crowd.send_numbered(sent - 1000..sent);
            wait_until("delivery", || door.kafka.count_records(&door.topic) == sent);
        }
        assert_exactly_once(&door.kafka.read(&door.topic), 10_000);
        crowd.leave_and_stop(&mut nginx);
    }
}

#[test]
fn a_full_worker_looks_up_a_name_verifies_a_certificate_and_reads_a_token() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    // OpenSSL reads a directory of certificates during the handshake.
    let store = Folder::new("trusted");
    store.write("root.pem", kafka.certificates.text("root.pem"));
    assert!(Command::new("openssl").arg("rehash").arg(store.path()).status().unwrap().success());
    let trusted = format!("SSL_CERT_DIR={}", store.path().display());

    for shortage in Shortage::BOTH {
        let topic = kafka.admin.new_topic(1);
        let settings = "ssl on; sasl OAUTHBEARER; sasl_token_file token; check_at_start off;";
        let setup = numbering(&kafka.address(Listener::SaslOverTls), settings, &topic)
            .file("token", token(USER.0, 3600))
            .under(&["env", &trusted]);
        let mut nginx = shortage.limit(setup, 64).start();
        let mut crowd = Crowd::fill(&nginx, shortage);
        crowd.send_numbered(0..100);
        assert_exactly_once(&kafka.admin.wait_for_records(&topic, 100), 100);
        crowd.leave_and_stop(&mut nginx);
        assert_eq!(nginx.log_lines("kafka cluster"), [""; 0]);
    }
}

#[test]
fn a_full_worker_asks_nginxs_resolver() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let settings =
        format!("resolver {} ipv6=off; check_at_start off;", socket.local_addr().unwrap());
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    thread::spawn(move || serve_names(&socket));
    for shortage in Shortage::BOTH {
        let broker = FakeBroker::start();
        let setup = numbering(&format!("kafka.test:{}", broker.server.port), &settings, "t");
        let mut nginx = shortage.limit(setup, 64).start();
        let mut crowd = Crowd::fill(&nginx, shortage);
        crowd.send_numbered(0..10);
        wait_until("delivery", || broker.received().records == 10);
        crowd.leave_and_stop(&mut nginx);
    }
}

/// The sizes of the files that hold records.
fn spool_files(nginx: &Nginx) -> Vec<u64> {
    let entries = fs::read_dir(nginx.folder().path().join("spool")).unwrap().flatten();
    let files = entries.filter(|entry| entry.path().extension().is_some_and(|it| it == "spool"));
    files.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect()
}

#[test]
fn the_spool_is_written_and_replayed_while_no_descriptor_is_left() {
    require_kafka!();
    let mut door = Door::new(2);
    let setup = door.setup("buffer 512k; spool spool after=10ms max_size=8m;");
    let mut nginx = Shortage::Descriptors.limit(setup, 64).start();
    let mut crowd = Crowd::fill(&nginx, Shortage::Descriptors);
    for sent in (1000..=6000).step_by(1000) {
        crowd.send_numbered(sent - 1000..sent);
        wait_until("the spool", || spool_files(&nginx).iter().sum::<u64>() > 100 * sent as u64);
    }
    assert!(spool_files(&nginx).len() > 1);
    door.open();
    assert_exactly_once(&door.kafka.wait_for_records(&door.topic, 6000), 6000);
    wait_until("the files to go", || spool_files(&nginx).is_empty());
    crowd.leave_and_stop(&mut nginx);
    assert_eq!(nginx.log_lines("cannot be"), [""; 0]);
}

#[test]
fn the_spools_thread_keeps_nothing_of_nginxs_open() {
    let nginx = numbering("127.0.0.1:1", "spool spool;", "t").start();
    let spool = nginx.folder().path().join("spool");
    let threads = format!("/proc/{}/task", nginx.workers()[0]);
    wait_until("the thread to have only the spool and eventfds", || {
        let mut threads = fs::read_dir(&threads).unwrap().map(|entry| entry.unwrap().path());
        let Some(thread) = threads
            .find(|it| fs::read_to_string(it.join("comm")).is_ok_and(|it| it == "kafka-spool\n"))
        else {
            return false;
        };
        let links = fs::read_dir(thread.join("fd")).unwrap().flatten();
        let open: Vec<_> = links.filter_map(|link| fs::read_link(link.path()).ok()).collect();
        open.contains(&spool.join("lock"))
            && open.iter().all(|it| it.starts_with(&spool) || it.ends_with("anon_inode:[eventfd]"))
    });
}

#[test]
fn a_full_worker_reaches_every_broker_from_one_address() {
    require_kafka!();
    let kafka = Kafka::start(3);
    let admin = kafka.admin();
    for shortage in Shortage::BOTH {
        let topic = admin.new_topic(3);
        let seed = format!("localhost:{}", admin.ports[0].plain);
        let setup = numbering(&seed, "check_at_start off;", &format!("{topic} key=$arg_id"));
        let mut nginx = shortage.limit(setup, 64).start();
        let mut crowd = Crowd::fill(&nginx, shortage);
        crowd.send_numbered(0..100);
        let records = admin.wait_for_records(&topic, 100);
        assert_exactly_once(&records, 100);
        assert_eq!(count_by_partition(&records).len(), 3);
        crowd.leave_and_stop(&mut nginx);
    }
}

/// Each request makes a record for each of them.
fn forty_clusters(port: u16) -> Setup {
    let cluster = |number| {
        format!(
            "kafka_cluster c{number} {{
                 brokers 127.0.0.1:{port}; buffer 1m; retry_backoff 20ms max=200ms;
                 check_at_start off;
             }}
             kafka_topic t cluster=c{number};"
        )
    };
    Setup::serving((0..40).map(cluster).collect::<String>())
}

#[test]
fn clients_get_none_of_the_connections_that_an_outage_closes() {
    for shortage in Shortage::BOTH {
        let broker = FakeBroker::start();
        let port = free_port();
        let proxy = Proxy::start(port, broker.server.port);
        let mut nginx = shortage.limit(forty_clusters(port), 256).with_status().start();
        nginx.get("/");
        // A batch whose answer the outage cut off would go again, and this broker counts repeats.
        wait_until("every acknowledgement", || {
            (0..40).all(|number| nginx.status(&format!("c{number}")).get("delivered") == 1)
        });
        drop(proxy);
        nginx.get("/");
        wait_until("every cluster to notice", || {
            (0..40).all(|number| !nginx.log_lines(&format!("cluster \"c{number}\"")).is_empty())
        });

        let crowd = Crowd::fill(&nginx, shortage);
        let _proxy = Proxy::start(port, broker.server.port);
        wait_until("delivery", || broker.received().records == 80);
        crowd.leave_and_stop(&mut nginx);
    }
}

#[test]
fn the_reserve_leaves_a_small_worker_with_forty_clusters_room_for_clients() {
    let broker = FakeBroker::start();
    let mut nginx = forty_clusters(broker.server.port).events("worker_connections 64;").start();
    nginx.get("/");
    wait_until("delivery", || broker.received().records == 40);
    // The brokers leave 24. Of those the reserve has 6, and nginx and the notifier have 3.
    let mut clients = Vec::new();
    for _ in 0..15 {
        let mut client = Sender::new(nginx.port);
        client.send_numbered(0..1);
        clients.push(client);
    }
    wait_until("delivery", || broker.received().records == 16 * 40);
    drop(clients);
    nginx.stop();
}

#[test]
fn the_reserve_makes_no_system_call_while_connections_stay_open() {
    let broker = FakeBroker::start();
    let tracer = ["strace", "-D", "-o", "@FOLDER@/calls", "-e", "trace=eventfd2,prlimit64"];
    let setup = numbering(&broker.server.address(), "linger 0; check_at_start off;", "t");
    let nginx = setup.workers(0).under(&tracer).start();
    let calls_after = |sent| {
        send_numbered(nginx.port, 0..200);
        wait_until("delivery", || broker.received().records == sent);
        nginx.folder().text("calls").lines().count()
    };
    let at_first = calls_after(200);
    assert!(at_first > 16);
    assert_eq!(calls_after(400), at_first);
}
