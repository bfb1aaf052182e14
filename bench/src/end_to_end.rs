//! Requests a second with a real broker, which shares the machine with nginx and the client.

use std::thread;
use std::time::{Duration, Instant};

use ngx_kafka_tests::kafka::{self, Kafka};
use ngx_kafka_tests::{Setup, wait_until};

use crate::load::Connections;
use crate::report::{Report, Target};
use crate::samples::take_turns;
use crate::{logging, traffic};

const CONNECTIONS: usize = 64;
const REQUESTS: usize = 100_000;
const ROUNDS: usize = 3;
/// How closely the last record's arrival is timed, and for how many such steps.
const POLL: (Duration, usize) = (Duration::from_millis(5), 1000);

pub fn run(report: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("requests a second need Apache Kafka");
    }
    let kafka = Kafka::start(1);
    let (admin, requests) = (kafka.admin(), traffic::requests(REQUESTS).collect::<Vec<_>>());
    let (topic, mut logged) = (admin.new_topic(10), 0);
    let start = |&is_logging: &bool| {
        let http = logging::kafka_topic(&admin.brokers(), "", &topic, "line");
        let nginx = if is_logging { Setup::serving(http) } else { logging::nothing() }.start();
        (Connections::open(nginx.port, CONNECTIONS), nginx)
    };
    let [nothing, ours] =
        take_turns([false, true], ROUNDS, start, |&is_logging, (connections, _)| {
            let start = Instant::now();
            connections.send(&requests);
            if is_logging {
                logged += REQUESTS;
                let has_all = || admin.count_records(&topic) == logged;
                (0..POLL.1).take_while(|_| !has_all()).for_each(|_| thread::sleep(POLL.0));
                wait_until("every record to arrive once", has_all);
            }
            REQUESTS as f64 / start.elapsed().as_secs_f64()
        });
    report.table(["Requests a second", "No logging", "`kafka_topic`", "Ratio"]);
    report.ratio(&format!("Into Kafka {}", kafka::version()), &nothing, &ours, Target::None);
}
