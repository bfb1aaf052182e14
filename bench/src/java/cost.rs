//! Records per CPU second, beside Java's producer once it is warm, at the best of several tunings.

use std::time::{Duration, Instant};

use ngx_kafka_tests::fake_broker::{FakeBroker, Options};
use ngx_kafka_tests::{free_port, kafka};

use super::{Jvm, Programs};
use crate::contest::{Cell, PARTITIONS, PASS_BYTES, Peer};
use crate::cpu::{self, Stopwatch};
use crate::report::{Report, Target};
use crate::samples::Samples;
use crate::traffic;

/// No batch may be larger than a broker takes by default.
const TUNINGS: [Tuning; 4] = [
    Tuning { burst_bytes: 900_000, batch_bytes: 1_000_000 },
    Tuning { burst_bytes: 250_000, batch_bytes: 1_000_000 },
    Tuning { burst_bytes: PASS_BYTES, batch_bytes: 1_000_000 },
    Tuning { burst_bytes: PASS_BYTES, batch_bytes: 250_000 },
];
const ROUNDS_FOR_TUNING: usize = 5;
/// The JIT optimises a method after 15,000 calls. Full batches would take minutes to make so many.
const SMALL_REQUESTS: usize = 20_000;
/// It is warm once the JIT has worked for less than a fiftieth of this time.
const WARM_UP_STEP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Tuning {
    /// Between flushes.
    burst_bytes: usize,
    batch_bytes: usize,
}

struct Producer {
    // It stops before its sink does.
    jvm: Jvm,
    sink: FakeBroker,
    stopwatch: Stopwatch,
    record_len: usize,
    tuning: Tuning,
    sent: usize,
    /// How long the JIT had worked when the last records had been sent.
    compiling: Duration,
}

pub fn run(report: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("Java's producer needs Apache Kafka's jars");
    }
    let text = &traffic::log_text(PASS_BYTES);
    let programs = Programs::build(text);
    report.table(["Records per CPU second", &super::name(), "`cluster:send`", "Ratio"]);
    for (name, cell) in Cell::all(text) {
        let ([theirs, ours], _) = cell.compare(|| Producer::start(&programs, cell));
        report.ratio(&name, &theirs, &ours, Target::None);
    }
}

impl Producer {
    fn start(programs: &Programs, cell: Cell) -> Self {
        let sink = FakeBroker::with(free_port(), Options::modern(PARTITIONS));
        let jvm = programs.start("Produce", &[&sink.server.address(), cell.codec.0]);
        let mut this = Self {
            stopwatch: Stopwatch::start(jvm.child.id()),
            jvm,
            sink,
            record_len: cell.record_len,
            tuning: TUNINGS[0],
            sent: 0,
            compiling: Duration::ZERO,
        };
        this.send(100, 2 * SMALL_REQUESTS, 2);
        this.warm_up(cell.records(), &TUNINGS);
        // Until now the JIT could use another core.
        cpu::pin(this.jvm.child.id());
        let best = this.best_tuning(cell.records());
        this.warm_up(cell.records(), &[best]);
        this
    }

    fn warm_up(&mut self, records: usize, tunings: &[Tuning]) {
        loop {
            let (start, before) = (Instant::now(), self.compiling);
            while start.elapsed() < WARM_UP_STEP {
                for &tuning in tunings {
                    self.round_with(tuning, records);
                }
            }
            if self.compiling - before < start.elapsed() / 50 {
                return;
            }
        }
    }

    fn best_tuning(&mut self, records: usize) -> Tuning {
        let mut tried = TUNINGS.map(|tuning| (tuning, Samples::default()));
        for _ in 0..ROUNDS_FOR_TUNING {
            for (tuning, nanos) in &mut tried {
                nanos.0.push(self.round_with(*tuning, records));
            }
        }
        tried.iter().min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap().0
    }

    /// Later rounds keep the tuning.
    fn round_with(&mut self, tuning: Tuning, records: usize) -> f64 {
        self.tuning = tuning;
        self.round(records)
    }

    fn send(&mut self, record_len: usize, records: usize, burst: usize) {
        let order = format!("{record_len} {records} {burst} {}", self.tuning.batch_bytes);
        self.compiling = Duration::from_millis(self.jvm.ask(&order) as u64);
        self.sent += records;
        assert_eq!(self.sink.received().records, self.sent, "not every record arrived once");
    }
}

impl Peer for Producer {
    fn round(&mut self, records: usize) -> f64 {
        self.send(self.record_len, records, self.tuning.burst_bytes.div_ceil(self.record_len));
        self.stopwatch.lap()
    }

    fn sink(&self) -> &FakeBroker {
        &self.sink
    }
}
