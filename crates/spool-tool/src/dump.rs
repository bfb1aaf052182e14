//! `dump`: the records themselves.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ngx_kafka_store::StoredRecord;
use serde_json::{Map, Value};

use crate::segments::Segments;

pub fn run(
    segments: &mut Segments,
    topic: Option<&str>,
    only_values: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    segments.for_each_run(topic, |run| {
        for record in run.stored() {
            if only_values {
                out.write_all(record.value.unwrap_or_default())?;
            } else {
                serde_json::to_writer(&mut *out, &to_json(&record, run.destination.partition))?;
            }
            out.write_all(b"\n")?;
        }
        Ok(())
    })
}

/// `assigned` is the partition that a worker had chosen for it.
fn to_json(record: &StoredRecord, assigned: Option<u32>) -> Map<String, Value> {
    let partition = assigned.or(record.partition.filter(|_| !record.is_hash));
    let header = |&(name, value): &(&[u8], &[u8])| {
        Value::Object(Map::from_iter([member("name", Some(name)), member("value", Some(value))]))
    };
    Map::from_iter([
        member("topic", Some(record.topic)),
        ("partition".into(), partition.into()),
        ("timestamp".into(), record.timestamp.into()),
        member("key", record.key),
        member("value", record.value),
        ("headers".into(), record.headers.iter().map(header).collect()),
    ])
}

/// JSON's strings cannot hold bytes that are not UTF-8, so those go under another name.
fn member(name: &str, bytes: Option<&[u8]>) -> (String, Value) {
    let Some(bytes) = bytes else { return (name.into(), Value::Null) };
    match str::from_utf8(bytes) {
        Ok(text) => (name.into(), text.into()),
        Err(_) => (format!("{name}_base64"), STANDARD.encode(bytes).into()),
    }
}
