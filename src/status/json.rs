//! The totals as a tree, which is also what Lua gets.

use std::collections::BTreeMap;
use std::fmt::Write;

use ngx_kafka_client::{ErrorKind, Reason};
use ngx_kafka_render::quote_json;

use super::Totals;
use crate::sink::utc_time;

pub enum Node {
    Null,
    Count(u64),
    Millis(u64),
    Text(String),
    Object(Vec<(String, Node)>),
}

pub(super) fn render(clusters: &BTreeMap<String, Totals>) -> String {
    let clusters = object(clusters.iter().map(|(name, totals)| (&name[..], totals.tree())));
    let mut out = String::new();
    object([("version", Node::Text(env!("CARGO_PKG_VERSION").into())), ("clusters", clusters)])
        .write(&mut out);
    out + "\n"
}

impl Totals {
    pub fn tree(&self) -> Node {
        use Node::Count;
        let counts = &self.counts;
        let stats = &counts.stats;
        let by_reason = |counts: [u64; _]| {
            object(Reason::ALL.map(Reason::name).into_iter().zip(counts.map(Count)))
        };
        let last_error = self.last_error.as_ref().map_or(Node::Null, |(time, cause)| {
            let time = String::from_utf8_lossy(utc_time(*time, &mut [0; _])).into();
            object([("cause", Node::Text(cause.clone())), ("time", Node::Text(time))])
        });
        let topics = self.topics.iter().map(|(name, topic)| {
            let counts = [
                ("delivered", Count(topic.delivered)),
                ("failed", by_reason(topic.failed)),
                ("waiting", Count(topic.waiting)),
            ];
            (&name[..], object(counts))
        });
        object([
            ("offered", Count(stats.offered)),
            ("recovered", Count(counts.recovered)),
            ("delivered", Count(stats.delivered)),
            ("maybe_duplicated", Count(stats.maybe_duplicated)),
            ("dead_lettered", Count(stats.dead_lettered)),
            ("refused", by_reason(stats.refused)),
            ("dropped", by_reason(stats.dropped)),
            ("buffered", Count(counts.buffered)),
            ("spooled", Count(stats.spooled)),
            ("buffer_bytes", Count(self.buffer_bytes)),
            ("buffer_limit_bytes", Count(self.buffer_limit)),
            ("spool_bytes", Count(self.spool_bytes)),
            ("spool_limit_bytes", Count(self.spool_limit)),
            ("oldest_record_age_seconds", Node::Millis(self.oldest_age_millis)),
            ("record_bytes", Count(stats.record_bytes)),
            ("sent_bytes", Count(stats.sent_bytes)),
            ("retries", Count(stats.retries)),
            (
                "errors",
                object(
                    ErrorKind::ALL.map(ErrorKind::name).into_iter().zip(counts.errors.map(Count)),
                ),
            ),
            (
                "brokers",
                object(self.brokers.iter().map(|(name, &is_up)| (&name[..], Count(is_up.into())))),
            ),
            ("topics", object(topics)),
            ("last_error", last_error),
        ])
    }
}

impl Node {
    fn write(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Count(count) => _ = write!(out, "{count}"),
            Self::Millis(millis) => _ = write!(out, "{}", *millis as f64 / 1000.0),
            Self::Text(text) => out.push_str(&quote_json(text.as_bytes())),
            Self::Object(fields) => {
                out.push('{');
                for (position, (name, value)) in fields.iter().enumerate() {
                    _ = write!(
                        out,
                        "{}{}:",
                        if position > 0 { "," } else { "" },
                        quote_json(name.as_bytes())
                    );
                    value.write(out);
                }
                out.push('}');
            }
        }
    }
}

fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Node)>) -> Node {
    Node::Object(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}
