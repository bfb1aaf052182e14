//! The cost of a record with many partitions, many topics and a long backlog.

use crate::report::{Report, Target};
use crate::samples::{ROUNDS, Samples, mean_of, take_turns};
use crate::traffic;
use crate::worker::Worker;

const RECORD_LEN: usize = 360;
const PASSES: usize = 4;
const TARGET: Target = Target::AtMost(1.5);
/// Without a flush, so that the module chooses its batches as it does for a busy log.
const STEADY: &str = "burst=250&pause";
const STEADY_RECORDS: usize = 10_000;
/// Four fifths of the default buffer.
const LONG_BACKLOG: usize = 30_000;

pub fn run(report: &mut Report) {
    report.table(["CPU per record, ns", "10 partitions, one topic", "This", "Ratio"]);
    for (keys, keyed) in [("with keys", "&keyed"), ("without keys", "")] {
        let steady = |partitions, topics| (partitions, format!("{STEADY}{keyed}&topics={topics}"));
        let [partitions, base, topics] =
            nanos([steady(1000, 1), steady(10, 1), steady(10, 100)], STEADY_RECORDS);
        report.ratio(&format!("1,000 partitions, {keys}"), &base, &partitions, TARGET);
        report.ratio(&format!("100 topics, {keys}"), &base, &topics, TARGET);

        let backlog = |records: usize| (10, format!("burst={records}{keyed}"));
        let [short, long] = nanos([LONG_BACKLOG / 10, LONG_BACKLOG].map(backlog), LONG_BACKLOG);
        report.ratio(&format!("Ten times the backlog, {keys}"), &short, &long, TARGET);
    }
}

/// A subject is a number of partitions for each topic, and a query for `bench/send.lua`.
fn nanos<const N: usize>(subjects: [(i32, String); N], records: usize) -> [Samples; N] {
    let text = traffic::log_text(records * RECORD_LEN);
    take_turns(
        subjects,
        ROUNDS,
        |&(partitions, _)| Worker::with_lua(partitions, "", &text, RECORD_LEN),
        |(_, query), worker| {
            mean_of(PASSES, || {
                worker.call_lua(&format!("call=cluster&{query}"), records);
                worker.lap(records) / records as f64
            })
        },
    )
}
