//! Records per CPU second, beside librdkafka at the best of several tunings.

use ngx_kafka_tests::fake_broker::FakeBroker;

use crate::librdkafka::{Producer, Program, Tuning};
use crate::report::{Report, Target, number};
use crate::samples::{ROUNDS, Samples, mean_of, take_turns};
use crate::traffic;
use crate::worker::Worker;

const PARTITIONS: i32 = 10;
const PASS_BYTES: usize = 8_000_000;
const PASSES: usize = 4;
const OUR_BURST_BYTES: usize = 900_000;
const SIZES: [(&str, usize); 3] = [("100 B", 100), ("1 kB", 1000), ("100 kB", 100_000)];
/// With the levels that both have by default.
const CODECS: [(&str, u32); 3] = [("none", 0), ("lz4", 1), ("zstd", 3)];

/// No batch may be larger than a broker takes by default.
const TUNINGS: [Tuning; 9] = [
    Tuning { bulk: 256, ..tuning(250_000, 1_000_000, 100, true) },
    Tuning { bulk: 256, ..tuning(900_000, 1_000_000, 100, true) },
    tuning(250_000, 1_000_000, 100, true),
    tuning(900_000, 1_000_000, 100, true),
    tuning(900_000, 1_000_000, 100, false),
    tuning(PASS_BYTES, 250_000, 100, true),
    tuning(PASS_BYTES, 1_000_000, 5, true),
    tuning(PASS_BYTES, 1_000_000, 100, true),
    tuning(PASS_BYTES, 1_000_000, 100, false),
];

const fn tuning(
    burst_bytes: usize,
    batch_bytes: usize,
    linger_millis: usize,
    is_pinned: bool,
) -> Tuning {
    Tuning { burst_bytes, batch_bytes, linger_millis, is_pinned, bulk: 1 }
}

struct Cell<'a> {
    program: &'a Program,
    text: &'a str,
    record_len: usize,
    codec: (&'a str, u32),
}

enum Side {
    Theirs(Producer),
    Ours(Box<Worker>),
}

pub fn run(report: &mut Report) {
    let text = &traffic::log_text(PASS_BYTES);
    let (program, mut details) = (&Program::build(text), String::new());
    let peer = format!("librdkafka {}", program.version());
    report.table(["Records per CPU second", &peer, "`cluster:send`", "Ratio"]);
    for (size, record_len) in SIZES {
        for codec in CODECS {
            let cell = Cell { program, text, record_len, codec };
            let (name, best) = (format!("{size}, {}", codec.0), cell.best_tuning());
            let ([theirs, ours], [their_bytes, our_bytes]) = cell.compare(best);
            report.ratio(&name, &theirs, &ours, cell.target());
            report.headline("CPU per record, beside librdkafka", &name, theirs.over(&ours));
            details += &format!(
                "| {name} | {} | {} | {} kB, {} kB, {} ms, {}, {} |\n",
                number(their_bytes),
                number(our_bytes),
                number((best.burst_bytes / 1000) as f64),
                number((best.batch_bytes / 1000) as f64),
                best.linger_millis,
                if best.is_pinned { "one" } else { "all" },
                best.bulk
            );
        }
    }
    print!(
        "\n| Bytes sent per record | librdkafka | `cluster:send` | \
         librdkafka's best burst, batch, linger, cores and records a call |\n|-|-|-|-|\n{details}"
    );
}

impl Cell<'_> {
    fn target(&self) -> Target {
        Target::AtLeast(match (self.record_len, self.codec.0) {
            (100, "none") => 4.0,
            (1000, "none") => 1.7,
            // With a codec, and for large records, both sides do the same work.
            _ => 1.0,
        })
    }

    fn records(&self) -> usize {
        PASS_BYTES / self.record_len
    }

    fn start_theirs(&self, tuning: Tuning) -> Producer {
        self.program.start(PARTITIONS, self.record_len, self.codec, tuning)
    }

    fn start_ours(&self) -> Worker {
        let settings = match self.codec {
            ("none", _) => String::new(),
            (codec, level) => format!("compression {codec} level={level};"),
        };
        Worker::with_lua(PARTITIONS, &settings, self.text, self.record_len)
    }

    fn best_tuning(&self) -> Tuning {
        let start = |&tuning: &Tuning| self.start_theirs(tuning);
        let nanos = take_turns(TUNINGS, 2, start, |_, producer| producer.round(self.records()));
        let tunings = TUNINGS.into_iter().zip(nanos);
        tunings.min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap().0
    }

    /// Returns their rate and ours, and the bytes that each sent for a record.
    fn compare(&self, tuning: Tuning) -> ([Samples; 2], [f64; 2]) {
        let (records, mut bytes) = (self.records(), [0.0; 2]);
        let query = format!("call=cluster&burst={}", OUR_BURST_BYTES / self.record_len);
        let start = |&side: &usize| match side {
            0 => Side::Theirs(self.start_theirs(tuning)),
            _ => Side::Ours(self.start_ours().into()),
        };
        let rates = take_turns([0, 1], ROUNDS, start, |&at, side| {
            let (nanos, sink) = match side {
                Side::Theirs(producer) => {
                    (mean_of(PASSES, || producer.round(records)), &producer.sink)
                }
                Side::Ours(worker) => {
                    let pass = || {
                        worker.call_lua(&query, records);
                        worker.lap(records)
                    };
                    (mean_of(PASSES, pass), &worker.sink)
                }
            };
            bytes[at] = bytes_per_record(sink);
            records as f64 * 1e9 / nanos
        });
        (rates, bytes)
    }
}

fn bytes_per_record(sink: &FakeBroker) -> f64 {
    let totals = sink.received();
    assert_eq!(totals.idempotent_records, totals.records, "idempotence was off");
    totals.bytes as f64 / totals.records as f64
}
