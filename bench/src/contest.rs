//! Rounds in which `cluster:send` and another producer take turns to send the same records.

use ngx_kafka_tests::fake_broker::FakeBroker;

use crate::samples::{ROUNDS, Samples, mean_of, take_turns};
use crate::worker::Worker;

pub const PARTITIONS: i32 = 10;
pub const PASS_BYTES: usize = 8_000_000;
const PASSES: usize = 4;
const OUR_BURST_BYTES: usize = 900_000;
const SIZES: [(&str, usize); 3] = [("100 B", 100), ("1 kB", 1000), ("100 kB", 100_000)];
/// With the levels that both have by default.
const CODECS: [(&str, u32); 3] = [("none", 0), ("lz4", 1), ("zstd", 3)];

pub trait Peer {
    /// Sends the text, which makes `records`. Returns the nanoseconds of CPU.
    fn round(&mut self, records: usize) -> f64;

    fn sink(&self) -> &FakeBroker;
}

/// One row of a table.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    text: &'a str,
    pub record_len: usize,
    pub codec: (&'a str, u32),
}

enum Side<P> {
    Theirs(P),
    Ours(Box<Worker>),
}

impl<'a> Cell<'a> {
    /// Each size with each codec, after the row's name. Records are cut from `text`.
    pub fn all(text: &'a str) -> impl Iterator<Item = (String, Self)> {
        SIZES.into_iter().flat_map(move |(size, record_len)| {
            CODECS.map(|codec| (format!("{size}, {}", codec.0), Self { text, record_len, codec }))
        })
    }

    pub fn records(&self) -> usize {
        PASS_BYTES / self.record_len
    }

    fn start_ours(&self) -> Worker {
        let settings = match self.codec {
            ("none", _) => String::new(),
            (codec, level) => format!("compression {codec} level={level};"),
        };
        Worker::with_lua(PARTITIONS, &settings, self.text, self.record_len)
    }

    /// Returns their rate and ours, and the bytes that each sent for a record.
    pub fn compare<P: Peer>(&self, start_peer: impl Fn() -> P) -> ([Samples; 2], [f64; 2]) {
        let (records, mut bytes) = (self.records(), [0.0; 2]);
        let query = format!("call=cluster&burst={}", OUR_BURST_BYTES / self.record_len);
        let start = |&side: &usize| match side {
            0 => Side::Theirs(start_peer()),
            _ => Side::Ours(self.start_ours().into()),
        };
        let rates = take_turns([0, 1], ROUNDS, start, |&at, side| {
            let (nanos, sink) = match side {
                Side::Theirs(producer) => {
                    (mean_of(PASSES, || producer.round(records)), producer.sink())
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
