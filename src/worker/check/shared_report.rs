//! What the check of one cluster has found, in memory that all workers of a configuration share.

use std::fmt::Write;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use ngx_kafka_client::Millis;
use ngx_kafka_client::consumer::check::Report;
use ngx_kafka_recovery::SeqLock;

use crate::nginx::shared_memory::Mapping;

const SIZE: usize = 64 * 1024;
/// The first word says when a probe last asked. The others hold the findings.
const PROBED_AT: usize = 0;

/// Only the first worker writes the findings.
pub struct SharedReport(Mapping);

#[derive(Default)]
pub struct Findings {
    /// It is on the monotonic clock, and `None` before the first report.
    pub checked_at: Option<Millis>,
    pub is_ready: bool,
    pub problems: Vec<String>,
    pub brokers: Vec<(String, bool)>,
    /// It outlasts its problem, and comes with its time in milliseconds since the Unix epoch.
    pub last_error: Option<(u64, String)>,
}

impl SharedReport {
    pub fn new() -> io::Result<Self> {
        Mapping::new(SIZE).map(Self)
    }

    pub fn note_probe(&self, now: Millis) {
        self.0.words()[PROBED_AT].store(now, Relaxed);
    }

    pub fn probed_at(&self) -> Option<Millis> {
        Some(self.0.words()[PROBED_AT].load(Relaxed)).filter(|&time| time > 0)
    }

    /// Writes a line for each fact, with its kind first. What does not fit is cut off.
    pub fn write(&self, report: &Report, now: Millis, wall: u64) {
        let mut text = format!("{} {now}\n", if report.is_ready { "ready" } else { "failed" });
        let problems: Vec<_> = report.problems.iter().map(|it| it.replace('\n', " ")).collect();
        let newest = problems.last().map(|problem| (wall, problem.clone()));
        if let Some((time, error)) = newest.or_else(|| self.read().last_error) {
            _ = writeln!(text, "error {time} {error}");
        }
        for problem in problems {
            _ = writeln!(text, "problem {problem}");
        }
        for (address, is_up) in &report.brokers {
            _ = writeln!(text, "{} {address}", if *is_up { "up" } else { "down" });
        }
        self.seq_lock().write_text(&text);
    }

    pub fn read(&self) -> Findings {
        let mut findings = Findings::default();
        let text = self.seq_lock().read_text();
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        for (kind, rest) in lines.filter_map(|line| line.split_once(' ')) {
            match kind {
                "ready" | "failed" => {
                    findings.is_ready = kind == "ready";
                    findings.checked_at = rest.parse().ok();
                }
                "error" => {
                    let parts = rest.split_once(' ');
                    findings.last_error =
                        parts.and_then(|(time, error)| Some((time.parse().ok()?, error.into())));
                }
                "problem" => findings.problems.push(rest.into()),
                _ => findings.brokers.push((rest.into(), kind == "up")),
            }
        }
        findings
    }

    fn seq_lock(&self) -> SeqLock<'_> {
        SeqLock(&self.0.words()[PROBED_AT + 1..])
    }
}
