//! The totals in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use ngx_kafka_client::{DURATION_BOUNDS, ErrorKind, Reason};
use ngx_kafka_recovery::TopicTotals;

use super::Totals;

/// What follows the metric's name, the labels beside `cluster`, and the value.
type Sample = (&'static str, Vec<(&'static str, String)>, f64);
type Samples = fn(&Totals) -> Vec<Sample>;

#[rustfmt::skip]
const METRICS: &[(&str, &str, &str, Samples)] = &[
    ("records_offered_total", "counter", "Records handed to the module.",
        |it| one(it.counts.stats.offered)),
    ("records_recovered_total", "counter", "Records found from an earlier run.",
        |it| one(it.counts.recovered)),
    ("records_delivered_total", "counter", "Records that Kafka has acknowledged.",
        |it| one(it.counts.stats.delivered)),
    ("records_maybe_duplicated_total", "counter", "Records sent again where Kafka could not recognise a repeat.",
        |it| one(it.counts.stats.maybe_duplicated)),
    ("records_dead_lettered_total", "counter", "Records delivered to the dead-letter topic instead of being dropped.",
        |it| one(it.counts.stats.dead_lettered)),
    ("records_refused_total", "counter", "Records that failed, and whose sender was told.",
        |it| labelled("reason", Reason::ALL.map(Reason::name), it.counts.stats.refused)),
    ("records_dropped_total", "counter", "Records that failed with nobody to tell.",
        |it| labelled("reason", Reason::ALL.map(Reason::name), it.counts.stats.dropped)),
    ("records_buffered", "gauge", "Records waiting in memory.", |it| one(it.counts.buffered)),
    ("records_spooled", "gauge", "Records waiting on disk.", |it| one(it.counts.stats.spooled)),
    ("buffer_bytes", "gauge", "Bytes waiting in the fullest worker's buffer.", |it| one(it.buffer_bytes)),
    ("buffer_limit_bytes", "gauge", "The size of that buffer.", |it| one(it.buffer_limit)),
    ("spool_bytes", "gauge", "Bytes in the spool's files.", |it| one(it.spool_bytes)),
    ("spool_limit_bytes", "gauge", "The spool's max_size, or 0 without one.", |it| one(it.spool_limit)),
    ("oldest_record_age_seconds", "gauge", "How long the oldest record in memory or on disk has waited.",
        |it| vec![("", Vec::new(), seconds(it.oldest_age_millis))]),
    ("record_bytes_total", "counter", "Bytes of records sent, before compression.",
        |it| one(it.counts.stats.record_bytes)),
    ("sent_bytes_total", "counter", "Bytes of records sent, after compression.",
        |it| one(it.counts.stats.sent_bytes)),
    ("retries_total", "counter", "Attempts at a batch that did not settle it.",
        |it| one(it.counts.stats.retries)),
    ("errors_total", "counter", "Failures, whether or not they cost a record.",
        |it| labelled("kind", ErrorKind::ALL.map(ErrorKind::name), it.counts.errors)),
    ("broker_up", "gauge", "0 while some worker cannot use the broker.",
        |it| labelled("broker", it.brokers.keys(), it.brokers.values().map(|&is_up| is_up.into()))),
    ("delivery_duration_seconds", "histogram", "From a record's arrival to its acknowledgement.",
        histogram),
    ("topic_records_delivered_total", "counter", "Records of the topic that Kafka has acknowledged.",
        |it| by_topic(it, |topic| one(topic.delivered))),
    ("topic_records_failed_total", "counter", "Records of the topic that were refused or dropped.",
        |it| by_topic(it, |topic| labelled("reason", Reason::ALL.map(Reason::name), topic.failed))),
    ("topic_records_waiting", "gauge", "Records of the topic waiting in memory or on disk.",
        |it| by_topic(it, |topic| one(topic.waiting))),
];

pub(super) fn render(clusters: &BTreeMap<String, Totals>) -> String {
    let mut out = String::new();
    for (name, kind, help, samples) in METRICS {
        let _ = writeln!(out, "# HELP nginx_kafka_{name} {help}\n# TYPE nginx_kafka_{name} {kind}");
        for (cluster, totals) in clusters {
            let cluster = escape(cluster);
            for (suffix, labels, value) in samples(totals) {
                let label = |(name, value): &(_, String)| format!(",{name}=\"{}\"", escape(value));
                let labels: String = labels.iter().map(label).collect();
                let _ = writeln!(
                    out,
                    "nginx_kafka_{name}{suffix}{{cluster=\"{cluster}\"{labels}}} {value}"
                );
            }
        }
    }
    out
}

fn one(value: u64) -> Vec<Sample> {
    vec![("", Vec::new(), value as f64)]
}

fn labelled(
    label: &'static str,
    names: impl IntoIterator<Item: ToString>,
    values: impl IntoIterator<Item = u64>,
) -> Vec<Sample> {
    names
        .into_iter()
        .zip(values)
        .map(|(name, value)| ("", vec![(label, name.to_string())], value as f64))
        .collect()
}

fn by_topic(totals: &Totals, samples_of: fn(&TopicTotals) -> Vec<Sample>) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (name, topic) in &totals.topics {
        for (suffix, mut labels, value) in samples_of(topic) {
            labels.insert(0, ("topic", name.clone()));
            samples.push((suffix, labels, value));
        }
    }
    samples
}

fn histogram(totals: &Totals) -> Vec<Sample> {
    let stats = &totals.counts.stats;
    let mut count = 0;
    let bounds =
        DURATION_BOUNDS.map(|bound| seconds(bound).to_string()).into_iter().chain(["+Inf".into()]);
    let mut samples = Vec::new();
    for (bound, more) in bounds.zip(stats.durations) {
        count += more;
        samples.push(("_bucket", vec![("le", bound)], count as f64));
    }
    samples.extend([
        ("_sum", Vec::new(), seconds(stats.duration_sum)),
        ("_count", Vec::new(), count as f64),
    ]);
    samples
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
