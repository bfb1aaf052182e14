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
const SHORT: usize = 2_000;
const LONG: usize = 22_000;

#[derive(Clone, Copy)]
pub enum Logging {
    None,
    File { format: &'static str },
    Kafka { format: &'static str, tls: bool },
}

pub fn run(report: &mut Report) {
    let (base, plain) = compare_formats(report, REPEATS);
    let (tls, _) = measure(report, Logging::Kafka { format: "line", tls: true }, REPEATS);
    report.table(["Instructions added", "Plaintext", "TLS", "Ratio"]);
    report.ratio("JSON line", &plain, &tls.less(&base), Target::None);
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
    let (ecs, ecs_bytes) = added(Logging::Kafka { format: "ecs", tls: false });
    let (otlp, otlp_bytes) = added(Logging::Kafka { format: "otlp", tls: false });
    let (file_without_id, _) = added(Logging::File { format: "like_ecs_without_id" });
    let (without_id, _) = added(Logging::Kafka { format: "ecs_without_id", tls: false });
    report.table(["Instructions added", "`access_log buffer=64k`", "`kafka_topic`", "Ratio"]);
    report.ratio(&format!("`ecs`, {ecs_bytes:.0} bytes"), &file, &ecs, Target::AtMost(0.7));
    report.ratio("The same without `$request_id`", &file_without_id, &without_id, Target::None);
    report.table(["Instructions added", "`ecs`", "`otlp`", "Ratio"]);
    report.ratio(&format!("`otlp`, {otlp_bytes:.0} bytes"), &ecs, &otlp, Target::AtMost(1.0));
}

/// Returns the cost of a request that is not logged, and what we add with the JSON line.
fn compare_formats(report: &mut Report, repeats: usize) -> (Samples, Samples) {
    let (base, _) = measure(report, Logging::None, repeats);
    println!("\nA request that is not logged takes {} instructions.", number(base.median()));
    report.table(["Instructions added", "`access_log buffer=64k`", "`kafka_topic`", "Ratio"]);
    let [line, ..] = [
        ("JSON line", "line", "line", 0.6),
        ("`combined`", "combined", "combined", 0.8),
        ("Predefined `json`", "like_json", "json", 0.8),
    ]
    .map(|(name, file, kafka, limit)| {
        let (theirs, their_bytes) = measure(report, Logging::File { format: file }, repeats);
        let (ours, bytes) = measure(report, Logging::Kafka { format: kafka, tls: false }, repeats);
        assert!(file != kafka || bytes == their_bytes, "the lines differ");
        let (theirs, ours) = (theirs.less(&base), ours.less(&base));
        report.ratio(&format!("{name}, {bytes:.0} bytes"), &theirs, &ours, Target::AtMost(limit));
        let peer = "Instructions added to a request, beside access_log buffer=64k";
        report.headline(peer, &name.replace('`', ""), ours.over(&theirs));
        ours
    });
    (base, line)
}

/// Returns a request's instructions, and the bytes of its line.
pub fn measure(report: &Report, logging: Logging, repeats: usize) -> (Samples, f64) {
    let name = match logging {
        Logging::None => "no-logging".into(),
        Logging::File { format } => format!("access_log-{format}"),
        Logging::Kafka { format, tls } => format!("{format}{}", if tls { "-tls" } else { "" }),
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
    let certificates =
        matches!(logging, Logging::Kafka { tls: true, .. }).then(Certificates::generate);
    let front = certificates.as_ref().map(|it| broker.behind_tls(it));
    let setup = match logging {
        Logging::None => logging::nothing(),
        Logging::File { format } => logging::access_log("access.log", format, logging::BUFFERED),
        Logging::Kafka { format, .. } => {
            let port = front.as_ref().map_or(broker.server.port, |front| front.port);
            let tls = certificates.as_ref().map_or(String::new(), Certificates::trusting);
            Setup::serving(logging::kafka_topic(&format!("127.0.0.1:{port}"), &tls, TOPIC, format))
        }
    };
    let (profile, nginx) = profile(setup, requests);

    let (file, received) = (nginx.folder().text("access.log"), broker.received());
    let expected = if matches!(logging, Logging::None) { 0 } else { requests };
    assert_eq!(file.lines().count() + received.records, expected, "not every request was logged");
    (profile, (file.lines().map(str::len).sum::<usize>() + received.value_bytes) as u64)
}
