//! Records which functions a worker runs as it logs, and writes the linker script that puts them
//! side by side.

use std::collections::BTreeSet;
use std::fs;

use ngx_kafka_tests::callgrind::{Profile, profiled};
use ngx_kafka_tests::fake_broker::{FakeBroker, Options};
use ngx_kafka_tests::http::Client;
use ngx_kafka_tests::kafka::{self, Kafka};
use ngx_kafka_tests::{Setup, free_port, project_root};

use crate::report::Report;
use crate::{logging, traffic};

pub const PATH: &str = "src/code-order.ld";
const PREFACE: &str = "/*
 * Written by `./build.sh bench order`. It puts together the functions that a worker runs as it logs.
 * The kernel maps code 64 kB or more at a time, so scattered they would make most of the module
 * resident. A pattern that matches nothing, or too much, costs only memory.
 */
SECTIONS {
    .plt : { *(.plt) }
    .text : {
        *libc_nonshared.a:*(.text)
";
/// All stay in `.text`, the only section in which callgrind knows names.
const ENDING: &str = "        *(.text .text.*)
    }
}
INSERT AFTER .init;
";
/// Leaves out reading the configuration, which the master does, and exiting.
const WORKER_ONLY: [&str; 3] = [
    "--collect-atstart=no",
    "--toggle-collect=*lifecycle::init_process",
    "--toggle-collect=ngx_process_events_and_timers",
];

pub fn write(_: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("the order of the code needs Apache Kafka");
    }
    // A function that is left out can cost half a megabyte, so these differ as brokers do: in their
    // versions of the protocol, and in their answers.
    let (old, new) = (FakeBroker::with(free_port(), Options::modern(10)), FakeBroker::start());
    let kafka = Kafka::start(1);
    kafka.admin().create_topic("t", 3, &[]);
    let runs = [
        (old.server.address(), "json"),
        (new.server.address(), "line"),
        (kafka.admin().brokers(), "json"),
    ];
    let patterns: BTreeSet<_> =
        runs.iter().flat_map(|(brokers, format)| patterns_of_a_run(brokers, format)).collect();
    let lines: String = patterns.iter().map(|it| format!("        *(.text*{it}*)\n")).collect();
    let script = format!("{PREFACE}{lines}{ENDING}");
    fs::write(project_root().join(PATH), script).unwrap();
}

fn patterns_of_a_run(brokers: &str, format: &str) -> Vec<String> {
    let http = logging::kafka_topic(brokers, "", "t", format)
        + "kafka_topic t format=combined key=$request_uri;";
    let mut nginx = profiled(Setup::serving(http), &WORKER_ONLY).start();
    let mut client = Client::new(nginx.port);
    traffic::requests(20_000).for_each(|it| assert_eq!(client.send(it.as_bytes()), 204));
    let profile = Profile::of(&mut nginx);
    let ours = profile.functions().into_iter().filter(|it| it.0.contains("ngx_kafka_module"));
    ours.map(|(_, function)| pattern(function)).collect()
}

/// The ends of the paths in a function's name, which stand in its symbol however that is mangled.
/// No letter comes before one there, so `Once` does not bring in every `FnOnce`.
fn pattern(function: &str) -> String {
    let paths = function.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
    let words = paths.flat_map(|path| {
        let is_word = |it: &&str| it.len() > 2 && !["impl", "closure", "dyn", "mut"].contains(it);
        let words: Vec<_> = path.split(':').filter(is_word).collect();
        let is_type = words.last().is_some_and(|it| it.starts_with(char::is_uppercase));
        words[words.len().saturating_sub(if is_type { 1 } else { 2 })..].to_vec()
    });
    words.map(|word| format!("[!a-z]{word}")).collect::<Vec<_>>().join("*")
}
