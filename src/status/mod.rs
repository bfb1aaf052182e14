//! `kafka_status`: each cluster's totals over all workers, past and present.

mod json;
mod prometheus;
mod readiness;

use std::collections::BTreeMap;

pub use json::Node;
use ngx_kafka_recovery::{Counts, Field, Slot, TopicTotals};
pub use readiness::Readiness;

use crate::config::Cluster;
use crate::nginx::clock;
use crate::shared;
use crate::worker::check::{self, Findings};

#[derive(Clone, Copy)]
pub enum Style {
    Json,
    Prometheus,
}

#[derive(Default)]
pub struct Totals {
    counts: Counts,
    /// These two are the fullest worker's.
    buffer_bytes: u64,
    buffer_limit: u64,
    spool_bytes: u64,
    spool_limit: u64,
    oldest_age_millis: u64,
    /// A broker is up unless some worker finds it down.
    brokers: BTreeMap<String, bool>,
    /// The empty name stands for all topics that have no counts of their own.
    topics: BTreeMap<String, TopicTotals>,
    /// It comes with its time in milliseconds since the Unix epoch.
    last_error: Option<(u64, String)>,
}

/// Returns the content type and the body.
pub fn render(style: Style, configured: &[&Cluster]) -> (&'static str, String) {
    let clusters = gather(configured);
    match style {
        Style::Json => ("application/json", json::render(&clusters)),
        Style::Prometheus => {
            ("text/plain; version=0.0.4; charset=utf-8", prometheus::render(&clusters))
        }
    }
}

/// Returns the totals by name. Clusters that a reload has removed keep their counts, and so do
/// Lua's own.
pub fn gather(configured: &[&Cluster]) -> BTreeMap<String, Totals> {
    let mut clusters = BTreeMap::<String, Totals>::new();
    let slots = shared::slots();
    for slot in slots.all() {
        let name = slot.name().read_text();
        if !name.is_empty() {
            clusters.entry(name).or_default().add(slot);
        }
    }
    for (name, counts) in slots.all_shared_counts() {
        clusters.entry(name).or_default().counts.add(&counts);
    }
    for cluster in configured {
        let totals = clusters.entry(cluster.name.clone()).or_default();
        totals.spool_limit = cluster.spool.as_ref().map_or(0, |spool| spool.max_size as u64);
        if totals.buffer_bytes == 0 {
            totals.buffer_limit = cluster.buffer as u64;
        }
        if let Some(report) = check::report_of(&cluster.name) {
            totals.add_check(report.read());
        }
    }
    for (name, totals) in &mut clusters {
        totals.topics = slots.totals_by_topic(name).unwrap_or_else(|| totals.as_one_topic());
    }
    clusters
}

impl Totals {
    fn as_one_topic(&self) -> BTreeMap<String, TopicTotals> {
        let Counts { stats, buffered, .. } = &self.counts;
        let totals = TopicTotals {
            delivered: stats.delivered,
            failed: std::array::from_fn(|reason| stats.refused[reason] + stats.dropped[reason]),
            waiting: buffered + stats.spooled,
        };
        [(String::new(), totals)].into()
    }

    /// What the workers know of a broker is newer than what the check has found.
    fn add_check(&mut self, findings: Findings) {
        for (address, is_up) in findings.brokers {
            self.brokers.entry(address).or_insert(is_up);
        }
        self.last_error = self.last_error.take().max(findings.last_error);
    }

    fn add(&mut self, slot: Slot) {
        self.counts.add(&slot.counts());
        let buffer = (slot.get(Field::BufferBytes), slot.get(Field::BufferLimit));
        (self.buffer_bytes, self.buffer_limit) = buffer.max((self.buffer_bytes, self.buffer_limit));
        self.spool_bytes += slot.get(Field::SpoolBytes);
        if let oldest @ 1.. = slot.get(Field::Oldest) {
            self.oldest_age_millis =
                self.oldest_age_millis.max(clock::wall().saturating_sub(oldest));
        }
        // The last line may have been cut off.
        for line in slot.brokers().read_text().split_inclusive('\n') {
            if let Some((state, address)) =
                line.strip_suffix('\n').and_then(|it| it.split_at_checked(1))
            {
                *self.brokers.entry(address.into()).or_insert(true) &= state == "1";
            }
        }
        let error = slot.last_error().read_text();
        let error =
            error.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text.into())));
        self.last_error = self.last_error.take().max(error);
    }
}
