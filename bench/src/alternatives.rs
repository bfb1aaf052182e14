//! The worker's CPU time for a request with each way to log. Unlike instructions, it includes the
//! kernel, where an unbuffered file and syslog cost the most.

use std::net::UdpSocket;
use std::time::Duration;

use ngx_kafka_tests::Setup;

use crate::load::Connections;
use crate::report::{Report, Target};
use crate::samples::{ROUNDS, take_turns};
use crate::worker::Worker;
use crate::{logging, traffic};

const CONNECTIONS: usize = 64;
const REQUESTS: usize = CONNECTIONS * 32;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Nothing,
    File(&'static str),
    Syslog,
    Kafka,
}

struct Server {
    way: Way,
    connections: Connections,
    worker: Worker,
    syslog: UdpSocket,
    requests: usize,
}

pub fn run(report: &mut Report) {
    let requests: Vec<_> = traffic::requests(REQUESTS).collect();
    let [file, buffered, nothing, kafka, syslog] = take_turns(
        [Way::File(""), Way::File(logging::BUFFERED), Way::Nothing, Way::Kafka, Way::Syslog],
        2 * ROUNDS,
        |&way| Server::start(way),
        |_, server| server.round(&requests) / REQUESTS as f64,
    );
    report.table(["CPU per request, ns", "No logging", "This", "More"]);
    report.difference("`kafka_topic`", &nothing, &kafka, Target::None);
    report.difference("`access_log buffer=64k`", &nothing, &buffered, Target::None);
    report.difference("`access_log`, unbuffered", &nothing, &file, Target::None);
    report.difference("`access_log syslog:`, UDP", &nothing, &syslog, Target::None);
}

impl Server {
    fn start(way: Way) -> Self {
        let syslog = UdpSocket::bind("127.0.0.1:0").unwrap();
        syslog.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let destination = format!("syslog:server={}", syslog.local_addr().unwrap());
        let worker = Worker::start(10, |sink| match way {
            Way::Nothing => logging::nothing(),
            Way::File(options) => logging::access_log("access.log", "line", options),
            Way::Syslog => logging::access_log(&destination, "line", ""),
            Way::Kafka => Setup::serving(logging::kafka_topic(sink, "", "t", "line")),
        });
        let connections = Connections::open(worker.nginx.port, CONNECTIONS);
        Self { way, connections, worker, syslog, requests: 0 }
    }

    /// Returns the nanoseconds of CPU.
    fn round(&mut self, requests: &[String]) -> f64 {
        // The syslog socket has room for one wave.
        for wave in requests.chunks(CONNECTIONS) {
            self.connections.send(wave);
            for _ in wave.iter().filter(|_| self.way == Way::Syslog) {
                self.syslog.recv(&mut [0; 2048]).expect("a message for each request");
            }
        }
        self.requests += requests.len();
        self.worker.lap(if self.way == Way::Kafka { requests.len() } else { 0 })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.way, Way::File(_)) && !std::thread::panicking() {
            self.worker.nginx.stop();
            let lines = self.worker.nginx.folder().text("access.log").lines().count();
            assert_eq!(lines, self.requests, "not every request was logged");
        }
    }
}
