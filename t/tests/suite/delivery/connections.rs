//! Finding brokers, and what is said when something else answers.

use std::io::{self, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Folder, Server, Setup, free_port, kafka, require_kafka, wait_until};

use crate::fixtures::dns::serve_names;
use crate::fixtures::scene::{assert_exactly_once, numbering};

#[track_caller]
fn assert_diagnosed(broker: &str, expected: &str) {
    let nginx = numbering(broker, "connect_timeout 500ms;", "t").start();
    send_numbered(nginx.port, 0..3);
    let line = nginx.wait_for_log(expected);
    assert!(line.contains("[error]") && line.contains(&format!("broker {broker}: ")), "{line}");
}

fn impostor(answer: &'static [u8]) -> Server {
    Server::start(free_port(), move |mut stream: &TcpStream| {
        let _ = stream.read(&mut [0; 4096])?;
        stream.write_all(answer)
    })
}

#[test]
fn a_peer_that_is_not_kafka_is_called_so() {
    let web = Setup::serving("").without_module().start();
    assert_diagnosed(
        &format!("127.0.0.1:{}", web.port),
        "it is not Kafka: its answer starts \"HTTP/1.1 400",
    );
    assert_diagnosed(
        &impostor(b"SSH-2.0\r\n").address(),
        "it is not Kafka: its answer starts \"SSH-2.0\\r\\n\"",
    );
    assert_diagnosed(&impostor(b"\0\0\0\x05\0\0\0\x01\0").address(), "it is not Kafka");
    assert_diagnosed(&impostor(b"\x15\x03\x03\0\x02\x02\x50").address(), "it expects TLS");
    let echo =
        Server::start(free_port(), |stream| io::copy(&mut &*stream, &mut &*stream).map(drop));
    assert_diagnosed(&echo.address(), "it is not Kafka");
    let silent = Server::silent();
    assert_diagnosed(&silent.address(), "it is not Kafka, or is frozen");
    assert_diagnosed(&format!("127.0.0.1:{}", free_port()), "cannot connect: Connection refused");
}

#[test]
fn a_broker_older_than_0_11_is_called_so() {
    assert_diagnosed(
        &FakeBroker::with_produce_up_to(2).server.address(),
        "it is older than Kafka 0.11",
    );
    // Before 0.10 a broker closes the connection on a request that it does not know.
    assert_diagnosed(&impostor(b"").address(), "is older than Kafka 0.11");
}

#[test]
fn dead_addresses_in_the_list_are_passed_over() {
    let broker = FakeBroker::start();
    let silent = Server::silent();
    let brokers =
        format!("127.0.0.1:{} {} {}", free_port(), silent.address(), broker.server.address());
    for started in 1..=4 {
        let nginx = numbering(&brokers, "connect_timeout 1h;", "t").start();
        nginx.get("/");
        wait_until("delivery", || broker.received().records == started);
    }
}

#[test]
fn names_from_etc_hosts_and_ipv6_reach_kafka() {
    require_kafka!();
    let kafka = kafka::shared();
    let mut addresses = vec![format!("localhost:{}", kafka.ports[0].plain)];
    if kafka::has_ipv6() {
        addresses.push(format!("[::1]:{}", kafka.ports[0].ipv6));
    } else {
        kafka::skip("its IPv6 half needs ::1");
    }
    for address in addresses {
        let topic = kafka.new_topic(2);
        let mut nginx = numbering(&address, "", &topic).start();
        send_numbered(nginx.port, 0..100);
        nginx.stop();
        assert_exactly_once(&kafka.read(&topic), 100);
    }
}

#[test]
fn an_idle_connection_is_closed_and_a_later_record_opens_another() {
    let broker = FakeBroker::start();
    let nginx =
        numbering(&broker.server.address(), "idle_timeout 300ms; check_at_start off;", "t").start();
    for round in 1..=2 {
        nginx.get("/");
        wait_until("delivery", || broker.received().records == round);
        wait_until("the connection to close", || broker.server.open_connections() == 0);
    }
    assert_eq!(broker.server.connections(), 2);
    assert_eq!(nginx.log_lines("kafka cluster"), [""; 0]);
}

/// Makes `getaddrinfo` hang on `slow.test` until the file `go` exists, and fail on `bad.test`.
const SLOW_LOOKUPS: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <fcntl.h>
    #include <netdb.h>
    #include <string.h>
    #include <unistd.h>
    int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **out) {
        if (!strcmp(name, "bad.test")) return EAI_NONAME;
        if (!strcmp(name, "slow.test")) {
            close(creat(FOLDER "/asked", 0600));
            while (access(FOLDER "/go", F_OK)) usleep(1000);
        }
        return ((typeof(getaddrinfo) *) dlsym(RTLD_NEXT, "getaddrinfo"))("127.0.0.1", port, hints, out);
    }"#;

#[test]
fn a_lookup_that_hangs_holds_up_neither_requests_nor_other_lookups() {
    let folder = Folder::new("lookups");

    let slow = FakeBroker::start();
    let quick = FakeBroker::start();
    let http = format!(
        "kafka_cluster slow {{ brokers slow.test:{}; }} kafka_topic t cluster=slow;
         kafka_cluster quick {{ brokers quick.test:{}; }} kafka_topic t cluster=quick;
         kafka_cluster bad {{ brokers bad.test; }} kafka_topic t cluster=bad;",
        slow.server.port, quick.server.port
    );
    let nginx = Setup::serving(http).under(&folder.preload(SLOW_LOOKUPS)).start();
    nginx.get("/");
    wait_until("the lookup to hang", || folder.path().join("asked").exists());
    send_numbered(nginx.port, 1..100);
    wait_until("the other cluster's delivery", || quick.received().records == 100);
    nginx.wait_for_log("broker bad.test:9092: its name does not resolve");
    assert_eq!(slow.server.connections(), 0);
    folder.write("go", "");
    wait_until("delivery", || slow.received().records == 100);
}

#[test]
fn the_resolver_setting_is_used_and_every_address_of_a_name_is_tried() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let settings = format!("resolver {} ipv6=off;", socket.local_addr().unwrap());
    socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    thread::spawn(move || serve_names(&socket));

    let broker = FakeBroker::start();
    let port = free_port();
    let mut nginx = numbering(&format!("kafka.test:{port}"), &settings, "t").start();
    send_numbered(nginx.port, 0..10);
    // The second attempt is answered from nginx's cache.
    nginx.wait_for_log("Connection refused");
    let _door = ngx_kafka_tests::proxy::Proxy::start(port, broker.server.port);
    nginx.stop();
    assert_eq!(broker.received().records, 10);

    // In a fast stop nginx's resolver cannot run, and the name's last answer is used.
    let port = free_port();
    let quick = format!("{settings} retry_backoff 1h;").replace("ipv6=off", "ipv6=off valid=1s");
    let mut nginx = numbering(&format!("kafka.test:{port}"), &quick, "t").start();
    send_numbered(nginx.port, 0..10);
    nginx.wait_for_log("Connection refused");
    let _door = ngx_kafka_tests::proxy::Proxy::start(port, broker.server.port);
    nginx.signal(ngx_kafka_tests::process::SIGTERM);
    nginx.wait();
    assert_eq!(broker.received().records, 20);

    let nginx = numbering("other.test", &settings, "t").start();
    nginx.get("/");
    nginx.wait_for_log("broker other.test:9092: its name does not resolve: Host not found");
}
