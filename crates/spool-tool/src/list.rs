//! `list`: what waits, by topic.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use ngx_kafka_store::StoredRecord;
use serde_json::{Map, json};

use crate::segments::Segments;

/// RFC 3339 has no year after 9999.
const LAST_MILLISECOND: i64 = 253_402_300_799_999;

struct Summary {
    records: usize,
    /// These are of keys, values and headers, before compression.
    bytes: usize,
    oldest: i64,
}

pub fn run(segments: &mut Segments, is_json: bool, out: &mut impl Write) -> io::Result<()> {
    let mut topics = BTreeMap::new();
    segments.for_each_run(None, |run| {
        let name = run.destination.topic.escape_ascii().to_string();
        let summary = topics.entry(name).or_insert(Summary::EMPTY);
        run.stored().for_each(|record| summary.add(&record));
        Ok(())
    })?;

    if is_json {
        let member = |(name, it): (String, Summary)| {
            (name, json!({"records": it.records, "bytes": it.bytes, "oldest": it.oldest_time()}))
        };
        let topics: Map<_, _> = topics.into_iter().map(member).collect();
        return writeln!(out, "{}", json!({"topics": topics}));
    }
    let width = topics.keys().map(String::len).fold("TOPIC".len(), usize::max);
    writeln!(out, "{:width$}  {:>10}  {:>12}  OLDEST", "TOPIC", "RECORDS", "BYTES")?;
    for (name, summary @ Summary { records, bytes, .. }) in &topics {
        writeln!(out, "{name:width$}  {records:>10}  {bytes:>12}  {}", summary.oldest_time())?;
    }
    Ok(())
}

impl Summary {
    const EMPTY: Self = Self { records: 0, bytes: 0, oldest: i64::MAX };

    fn add(&mut self, record: &StoredRecord) {
        let headers = record.headers.iter().flat_map(|&(name, value)| [name, value]);
        let parts = record.key.into_iter().chain(record.value).chain(headers);
        self.records += 1;
        self.bytes += parts.map(<[u8]>::len).sum::<usize>();
        self.oldest = self.oldest.min(record.timestamp);
    }

    fn oldest_time(&self) -> String {
        let since_epoch = Duration::from_millis(self.oldest.clamp(0, LAST_MILLISECOND) as u64);
        humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string()
    }
}
