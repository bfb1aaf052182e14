//! Records per CPU second, beside librdkafka at the best of several tunings.

use crate::contest::{Cell, PARTITIONS, PASS_BYTES, Peer};
use crate::librdkafka::{Producer, Program, Tuning};
use crate::report::{Report, Target, number};
use crate::samples::take_turns;
use crate::traffic;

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

pub fn run(report: &mut Report) {
    let text = &traffic::log_text(PASS_BYTES);
    let (program, mut details) = (&Program::build(text), String::new());
    let peer = format!("librdkafka {}", program.version());
    report.table(["Records per CPU second", &peer, "`cluster:send`", "Ratio"]);
    for (name, cell) in Cell::all(text) {
        let start =
            |&tuning: &Tuning| program.start(PARTITIONS, cell.record_len, cell.codec, tuning);
        let best = best_tuning(cell, start);
        let ([theirs, ours], [their_bytes, our_bytes]) = cell.compare(|| start(&best));
        report.ratio(&name, &theirs, &ours, target(cell));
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
    print!(
        "\n| Bytes sent per record | librdkafka | `cluster:send` | \
         librdkafka's best burst, batch, linger, cores and records a call |\n|-|-|-|-|\n{details}"
    );
}

fn target(cell: Cell) -> Target {
    Target::AtLeast(match (cell.record_len, cell.codec.0) {
        (100, "none") => 4.0,
        (1000, "none") => 1.7,
        // With a codec, and for large records, both sides do the same work.
        _ => 1.0,
    })
}

fn best_tuning(cell: Cell, start: impl Fn(&Tuning) -> Producer) -> Tuning {
    let nanos = take_turns(TUNINGS, 2, start, |_, producer| producer.round(cell.records()));
    let tunings = TUNINGS.into_iter().zip(nanos);
    tunings.min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap().0
}
