//! The instructions that logging adds to a request.
//!
//! Each figure is a long run under callgrind minus a short one, which cancels start and exit,
//! minus the same for an nginx that logs nothing.

use ngx_kafka_tests::callgrind::{Profile, profiled};
use ngx_kafka_tests::certificates::Certificates;
use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::Client;
use ngx_kafka_tests::{Nginx, Setup};

use crate::report::{Report, Target, number};
use crate::samples::{self, Samples};
use crate::{logging, traffic};

pub const REPEATS: usize = 3;
pub const TOPIC: &str = "access-log";
const PEER: &str = "Instructions added to a request, beside access_log buffer=64k";
const SHORT: usize = 2_000;
const LONG: usize = 22_000;

#[derive(Clone, Copy)]
pub enum Logging {
    None,
    File { format: &'static str },
    Kafka { format: &'static str, wire: Wire },
}

/// What becomes of the batches on their way to the broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Plain,
    Tls,
    Lz4AndTls,
}

pub fn run(report: &mut Report) {
    let (base, [file, plain]) = compare_formats(report, REPEATS);
    let [tls, both] = [Wire::Tls, Wire::Lz4AndTls].map(|wire| {
        measure(report, Logging::Kafka { format: "line", wire }, REPEATS).0.less(&base)
    });
    let name = "JSON line with lz4 and TLS";
    report.ratio(name, &file, &both, Target::AtMost(0.85));
    report.headline(PEER, name, both.over(&file));
    report.table(["Instructions added", "Plaintext", "TLS", "Ratio"]);
    report.ratio("JSON line", &plain, &tls, Target::None);
}

pub fn run_once(report: &mut Report) {
    compare_formats(report, 1);
}

pub fn compare_standards(report: &mut Report) {
    let (base, _) = measure(report, Logging::None, REPEATS);
    let added = |logging| {
        let (instructions, bytes) = measure(report, logging, REPEATS);
        (instructions.less(&base), bytes)
    };
    let (file, _) = added(Logging::File { format: "like_ecs" });
    let (ecs, ecs_bytes) = added(Logging::Kafka { format: "ecs", wire: Wire::Plain });
    let (otlp, otlp_bytes) = added(Logging::Kafka { format: "otlp", wire: Wire::Plain });
    let (file_without_id, _) = added(Logging::File { format: "like_ecs_without_id" });
    let (without_id, _) = added(Logging::Kafka { format: "ecs_without_id", wire: Wire::Plain });
    report.table(["Instructions added", "`access_log buffer=64k`", "`kafka_topic`", "Ratio"]);
    report.ratio(&format!("`ecs`, {ecs_bytes:.0} bytes"), &file, &ecs, Target::AtMost(0.7));
    report.ratio("The same without `$request_id`", &file_without_id, &without_id, Target::None);
    report.table(["Instructions added", "`ecs`", "`otlp`", "Ratio"]);
    report.ratio(&format!("`otlp`, {otlp_bytes:.0} bytes"), &ecs, &otlp, Target::AtMost(1.0));
}

/// Returns the cost of a request that is not logged, and what the file and we add with the JSON line.
fn compare_formats(report: &mut Report, repeats: usize) -> (Samples, [Samples; 2]) {
    let (base, _) = measure(report, Logging::None, repeats);
    println!("\nA request that is not logged takes {} instructions.", number(base.median()));
    report.table(["Instructions added", "`access_log buffer=64k`", "`kafka_topic`", "Ratio"]);
    let [line, ..] = [
        ("JSON line", "line", "line", 0.47),
        ("`combined`", "combined", "combined", 0.55),
        ("Predefined `json`", "like_json", "json", 0.55),
    ]
    .map(|(name, file, kafka, limit)| {
        let (theirs, their_bytes) = measure(report, Logging::File { format: file }, repeats);
        let (ours, bytes) =
            measure(report, Logging::Kafka { format: kafka, wire: Wire::Plain }, repeats);
        assert!(file != kafka || bytes == their_bytes, "the lines differ");
        let (theirs, ours) = (theirs.less(&base), ours.less(&base));
        report.ratio(&format!("{name}, {bytes:.0} bytes"), &theirs, &ours, Target::AtMost(limit));
        report.headline(PEER, &name.replace('`', ""), ours.over(&theirs));
        [theirs, ours]
    });
    (base, line)
}

/// Returns a request's instructions, and the bytes of its line.
pub fn measure(report: &Report, logging: Logging, repeats: usize) -> (Samples, f64) {
    let name = match logging {
        Logging::None => "no-logging".into(),
        Logging::File { format } => format!("access_log-{format}"),
        Logging::Kafka { format, wire: Wire::Plain } => format.into(),
        Logging::Kafka { format, wire: Wire::Tls } => format!("{format}-tls"),
        Logging::Kafka { format, wire: Wire::Lz4AndTls } => format!("{format}-lz4-tls"),
    };
    let runs = samples::repeats(repeats)
        .map(|_| per_request(report, &name, |requests| log(logging, requests)));
    let (instructions, bytes): (_, Vec<_>) = runs.unzip();
    (Samples(instructions), bytes[0])
}

/// `run` returns a profile and another total. This returns a request's share of both.
pub fn per_request(
    report: &Report,
    name: &str,
    run: impl Fn(usize) -> (Profile, u64),
) -> (f64, f64) {
    let [short, long] = [SHORT, LONG].map(run);
    report.keep_profile(name, &long.0);
    let share = |total: u64| total as f64 / (LONG - SHORT) as f64;
    (share(long.0.instructions() - short.0.instructions()), share(long.1 - short.1))
}

/// From nginx's start to its exit.
pub fn profile(setup: Setup, requests: usize) -> (Profile, Nginx) {
    let mut nginx = profiled(setup, &[]).start();
    let mut client = Client::new(nginx.port);
    traffic::requests(requests)
        .for_each(|request| assert_eq!(client.send(request.as_bytes()), 204));
    (Profile::of(&mut nginx), nginx)
}

/// Returns the profile and the bytes logged, having checked that every request was.
fn log(logging: Logging, requests: usize) -> (Profile, u64) {
    let broker = FakeBroker::start();
    let has_tls = matches!(logging, Logging::Kafka { wire, .. } if wire != Wire::Plain);
    let certificates = has_tls.then(Certificates::generate);
    let front = certificates.as_ref().map(|it| broker.behind_tls(it));
    let setup = match logging {
        Logging::None => logging::nothing(),
        Logging::File { format } => logging::access_log("access.log", format, logging::BUFFERED),
        Logging::Kafka { format, wire } => {
            let port = front.as_ref().map_or(broker.server.port, |front| front.port);
            let tls = certificates.as_ref().map_or(String::new(), Certificates::trusting);
            let settings = tls + if wire == Wire::Lz4AndTls { "compression lz4;" } else { "" };
            Setup::serving(logging::kafka_topic(
                &format!("127.0.0.1:{port}"),
                &settings,
                TOPIC,
                format,
            ))
        }
    };
    let (profile, nginx) = profile(setup, requests);

    let (file, received) = (nginx.folder().text("access.log"), broker.received());
    let expected = if matches!(logging, Logging::None) { 0 } else { requests };
    assert_eq!(file.lines().count() + received.records, expected, "not every request was logged");
    (profile, (file.lines().map(str::len).sum::<usize>() + received.value_bytes) as u64)
}
