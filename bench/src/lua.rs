//! Sending from Lua, beside Debian's lua-resty-kafka, which is `nginx.kafka`.

use std::array;
use std::time::Instant;

use crate::report::{Report, Target};
use crate::samples::{ROUNDS, Samples, take_turns};
use crate::traffic;
use crate::worker::Worker;

const LIBRARIES: [&str; 2] = ["nginx", "resty"];
const PEER: &str = "Lua, beside lua-resty-kafka";
const PARTITIONS: i32 = 4;
const MESSAGE_LEN: usize = 200;
const ASYNC_MESSAGES: usize = 20_000;
const SYNC_MESSAGES: usize = 64 * 30;
/// The first leaves every option at its default.
const BATCH_NUMS: [&str; 4] = ["default", "1000", "4000", "10000"];

pub fn run(report: &mut Report) {
    let text = traffic::log_text(ASYNC_MESSAGES * MESSAGE_LEN);
    let start = |_: &String| Worker::with_lua(PARTITIONS, "", &text, MESSAGE_LEN);

    report.table([
        "CPU per delivered async message, ns",
        "`lua-nginx-kafka`",
        "`resty.kafka`",
        "Ratio",
    ]);
    for (name, keyed) in [("With keys", "&keyed"), ("Without keys", "")] {
        let queries: [_; 2 * BATCH_NUMS.len()] = array::from_fn(|at| {
            format!("call=async&library={}&batch={}{keyed}", LIBRARIES[at % 2], BATCH_NUMS[at / 2])
        });
        let nanos = take_turns(queries, ROUNDS, start, |query, worker| {
            worker.call_lua(query, ASYNC_MESSAGES);
            worker.lap(ASYNC_MESSAGES) / ASYNC_MESSAGES as f64
        });
        report.ratio(&format!("{name}, defaults"), &nanos[0], &nanos[1], Target::AtMost(0.15));
        let [theirs, ours] = [&nanos[..], &nanos[1..]].map(cheapest);
        let row = format!("{name}, best `batch_num`: {} and {}", theirs.0, ours.0);
        report.ratio(&row, theirs.1, ours.1, Target::AtMost(0.1));
        if !keyed.is_empty() {
            report.headline(PEER, "CPU per async send", nanos[1].over(&nanos[0]));
        }
    }

    report.table(["Sync sends a second", "`lua-nginx-kafka`", "`resty.kafka`", "Ratio"]);
    let queries = LIBRARIES.map(|library| format!("call=sync&library={library}"));
    let [theirs, ours] = take_turns(queries, ROUNDS, start, |query, worker| {
        let start = Instant::now();
        worker.call_lua(query, SYNC_MESSAGES);
        let seconds = start.elapsed().as_secs_f64();
        worker.lap(SYNC_MESSAGES);
        SYNC_MESSAGES as f64 / seconds
    });
    report.ratio("64 coroutines", &theirs, &ours, Target::AtLeast(2.0));
    report.headline(PEER, "Time per sync send", theirs.over(&ours));
}

/// Among every other one, from the first: those are one library's.
fn cheapest(nanos: &[Samples]) -> (&'static str, &Samples) {
    let settings = BATCH_NUMS.into_iter().zip(nanos.iter().step_by(2));
    settings.min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap()
}
