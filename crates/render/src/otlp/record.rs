//! The fields that every log record has: its time, its severity and its trace.

use super::protobuf::{put_fixed64, tag};
use crate::output::Output;
use crate::{TraceParent, Value, Variables};

const TIME: u8 = tag::fixed64(1);
const SEVERITY_NUMBER: u8 = tag::varint(2);
const SEVERITY_TEXT: u8 = tag::with_length(3);
const FLAGS: u8 = tag::fixed32(8);
const TRACE_ID: u8 = tag::with_length(9);
const SPAN_ID: u8 = tag::with_length(10);
const OBSERVED_TIME: u8 = tag::fixed64(11);

/// The variables that those fields come from.
#[derive(Clone, Copy)]
pub struct RecordContext<V> {
    /// It gives [`Value::Seconds`] since the Unix epoch.
    pub time: V,
    pub severity: Severity<V>,
    pub traceparent: Option<V>,
}

#[derive(Clone, Copy)]
pub enum Severity<V> {
    /// A status from 400 on is a warning, and from 500 on an error.
    OfStatus(V),
    /// The variable gives a level of nginx's error log.
    OfLevel(V),
}

impl<V: Copy> RecordContext<V> {
    #[inline(always)]
    pub(super) fn put(&self, variables: &impl Variables<V>, out: &mut Output) -> Option<()> {
        let mut scratch = [0; _];
        if let Value::Seconds(millis) = variables.get(self.time, &mut scratch) {
            let nanos = millis.saturating_mul(1_000_000);
            put_fixed64(TIME, nanos, out)?;
            put_fixed64(OBSERVED_TIME, nanos, out)?;
        }
        match self.severity {
            Severity::OfStatus(status) => match variables.get(status, &mut scratch) {
                Value::Padded(500..) | Value::Text([b'5'..=b'9', _, _]) => {
                    put_severity(17, b"ERROR", out)
                }
                Value::Padded(400..) | Value::Text([b'4', _, _]) => put_severity(13, b"WARN", out),
                _ => put_severity(9, b"INFO", out),
            },
            Severity::OfLevel(level) => match variables.get(level, &mut scratch) {
                Value::Text(level) => out.aside(|out| put_level(level, out)),
                _ => Some(()),
            },
        }?;
        match self.traceparent.map(|header| variables.get(header, &mut scratch)) {
            Some(Value::Text(header)) => out.aside(|out| put_trace(header, out)),
            _ => Some(()),
        }
    }
}

#[inline(always)]
fn put_severity(number: u8, text: &[u8], out: &mut Output) -> Option<()> {
    out.put(&[SEVERITY_NUMBER, number, SEVERITY_TEXT, text.len() as u8])?;
    out.put(text)
}

/// The numbers are those that OpenTelemetry gives to the levels of syslog.
#[inline(never)]
fn put_level(level: &[u8], out: &mut Output) -> Option<()> {
    let number = match level {
        b"info" => 9,
        b"notice" => 10,
        b"warn" => 13,
        b"error" => 17,
        b"crit" => 18,
        b"alert" => 19,
        b"emerg" => 21,
        _ => return Some(()),
    };
    put_severity(number, level, out)
}

#[inline(never)]
fn put_trace(header: &[u8], out: &mut Output) -> Option<()> {
    let Some(trace) = TraceParent::parse(header) else { return Some(()) };
    out.put(&[FLAGS, from_hex(trace.flags), 0, 0, 0])?;
    for (tag, id) in [(TRACE_ID, trace.trace_id), (SPAN_ID, trace.span_id)] {
        out.put(&[tag, id.len() as u8 / 2])?;
        id.chunks(2).try_for_each(|pair| out.put(&[from_hex(pair)]))?;
    }
    Some(())
}

fn from_hex(pair: &[u8]) -> u8 {
    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0) as u8;
    digit(pair[0]) << 4 | digit(pair[1])
}
