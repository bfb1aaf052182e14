//! Log lines a second into a distant broker, beside Java's producer.

use std::thread;

use ngx_kafka_tests::kafka::{self, Admin, Kafka};

use super::Programs;
use crate::distance::{self, Link, POLL};
use crate::report::{Report, Target};
use crate::samples::{Samples, repeats};
use crate::{backlog, traffic};

const PARTITIONS: [(&str, usize); 2] = [("1 partition", 1), ("12 partitions", 12)];
/// As much as Java's producer has.
const BUFFER: &str = "buffer 64m;";

pub fn run(report: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("a distant broker needs Apache Kafka");
    }
    let lines: Vec<_> = traffic::log_lines().take(backlog::LINES).collect();
    let (programs, kafka) = (Programs::build(&lines.join("\n")), Kafka::start(1));
    let admin = &kafka.admin();
    report.table(["Log lines a second, 200 ms away", &super::name(), "One worker", "Ratio"]);
    for (name, partitions) in PARTITIONS {
        for codec in ["none", "lz4"] {
            let settings = format!("{BUFFER} compression {codec};");
            let pairs = repeats(3).map(|_| {
                let theirs = rate(&programs, admin, partitions, codec);
                (theirs, distance::rate(admin, partitions, &settings))
            });
            let (theirs, ours) = pairs.unzip();
            let name = format!("{name}, {codec}");
            report.ratio(&name, &Samples(theirs), &Samples(ours), Target::None);
        }
    }
}

fn rate(programs: &Programs, admin: &Admin, partitions: usize, codec: &str) -> f64 {
    let link = Link::new(admin, partitions);
    let mut jvm = programs.start("Flood", &[&link.address(), codec, &link.topic]);
    jvm.ask("warm");
    jvm.ask("start");
    let rate = link.rate_from_afar(|| {
        thread::sleep(POLL);
        jvm.ask("count")
    });
    let sent = jvm.ask("stop");
    drop(jvm);
    link.close(sent);
    rate
}
