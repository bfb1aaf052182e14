//! `kafka_pass`, beside a `return 204` that is sent the same bodies.

use ngx_kafka_tests::{Setup, http};

use crate::load::Connections;
use crate::report::{Report, Target};
use crate::samples::{ROUNDS, take_turns};
use crate::traffic;
use crate::worker::Worker;

const NOTHING: &str = "return 204";
/// What nginx alone pays to send the same answer as `ack=buffer`.
const ANSWER: &str = r#"default_type application/json; return 202 '{"topic":"t","queued":1}\n'"#;
const QUIET: &str = "kafka_pass t ack=buffer respond=204";
const BUFFER: &str = "kafka_pass t ack=buffer";
const BROKER: &str = "kafka_pass t";

const PARTITIONS: i32 = 4;
const CONNECTIONS: usize = 256;
const LINE_LEN: usize = 200;
/// Far less than the linger.
const ROUND_TRIP_MICROS: Target = Target::AtMost(5000.0);
const SAME_COST: Target = Target::AtMost(1.1);

struct Gateway {
    connections: Connections,
    worker: Worker,
    requests: Vec<Vec<u8>>,
    records: usize,
}

pub fn run(report: &mut Report) {
    report.table(["Requests per CPU second", "`return 204`", "This", "Ratio"]);
    const REQUESTS: usize = CONNECTIONS * 8;
    let [buffer, nothing, broker, quiet, answer] = take_turns(
        [BUFFER, NOTHING, BROKER, QUIET, ANSWER],
        2 * ROUNDS,
        |directive| Gateway::start(directive, CONNECTIONS, REQUESTS, 1),
        |_, gateway| REQUESTS as f64 * 1e9 / gateway.round().1,
    );
    report.ratio("`ack=buffer`", &nothing, &buffer, Target::AtLeast(0.8));
    report.ratio("`ack=broker`", &nothing, &broker, Target::AtLeast(0.5));
    report.ratio("`ack=buffer respond=204`", &nothing, &quiet, Target::None);
    report.ratio("`return 202` with the JSON of `ack=buffer`", &nothing, &answer, Target::None);

    report.table(["Time to the answer, µs", "`return 204`", "`ack=broker`", "More"]);
    const ALONE: usize = 50;
    let [nothing, broker] = take_turns(
        [NOTHING, BROKER],
        ROUNDS,
        |directive| Gateway::start(directive, 1, ALONE, 1),
        |_, gateway| gateway.round().0 * 1e6 / ALONE as f64,
    );
    report.difference("One request at a time", &nothing, &broker, ROUND_TRIP_MICROS);

    report.table(["`split=lines`, CPU per line, ns", "400 lines", "4,000 lines", "Ratio"]);
    const LINES: usize = 20_000;
    for (name, directive) in [("`ack=buffer`", BUFFER), ("`ack=broker`", BROKER)] {
        let [small, large] = take_turns(
            [400, 4000],
            ROUNDS,
            |&lines| Gateway::start(&format!("{directive} split=lines"), 1, LINES / lines, lines),
            |_, gateway| gateway.round().1 / LINES as f64,
        );
        report.ratio(name, &small, &large, SAME_COST);
    }
}

impl Gateway {
    /// Each round has `requests`, with `lines` in each body.
    fn start(directive: &str, connections: usize, requests: usize, lines: usize) -> Self {
        let worker = Worker::start(PARTITIONS, |sink| {
            Setup::new(format!(
                "kafka_cluster {{ brokers {sink}; }} client_body_buffer_size 1m;
                 server {{ listen 127.0.0.1:@PORT@; location / {{ {directive}; }} }}"
            ))
        });
        let mut text = traffic::log_text(requests * lines * LINE_LEN).into_bytes();
        text.chunks_mut(LINE_LEN).for_each(|line| line[LINE_LEN - 1] = b'\n');
        let post = |body| http::encode("POST /", "Content-Type: text/plain\r\n", body);
        Self {
            connections: Connections::open(worker.nginx.port, connections),
            worker,
            requests: text.chunks(lines * LINE_LEN).map(post).collect(),
            records: if directive.starts_with("kafka_pass") { requests * lines } else { 0 },
        }
    }

    /// Returns the seconds until the last answer, and the worker's nanoseconds of CPU.
    fn round(&mut self) -> (f64, f64) {
        (self.connections.send(&self.requests), self.worker.lap(self.records))
    }
}
