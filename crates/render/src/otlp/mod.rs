//! An OTLP logs request in Protobuf, with one log record. The numbers of its fields are those of
//! OpenTelemetry's `logs.proto`.

mod any_value;
mod entry;
mod protobuf;
mod record;

use entry::Entry;
use protobuf::{put_field, tag};
pub use record::{RecordContext, Severity};

use crate::format::Kind;
use crate::output::{self, Literal, Output};
use crate::source::{Source, put_joined};
use crate::{Encoding, Format, Template, Value, Variables};

const RESOURCE_LOGS: u8 = tag::with_length(1);
const RESOURCE: u8 = tag::with_length(1);
const RESOURCE_ATTRIBUTE: u8 = tag::with_length(1);
const SCOPE_LOGS: u8 = tag::with_length(2);
const LOG_RECORD: u8 = tag::with_length(2);
const BODY: u8 = tag::with_length(5);
const ATTRIBUTE: u8 = tag::with_length(6);
/// This is the field `scope`, with its `name`.
const SCOPE: &[u8] = b"\x0a\x0b\x0a\x09ngx_kafka";

/// Where a value goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OtlpPart {
    Resource,
    Attribute,
    Body,
}

pub struct OtlpBuilder<V> {
    request: LogsRequest<V>,
    keys: Vec<(OtlpPart, String)>,
}

pub(crate) struct LogsRequest<V> {
    context: RecordContext<V>,
    resource: Entries<V>,
    record: Entries<V>,
}

/// Their order has no meaning, so those that are constant are written as one piece.
struct Entries<V> {
    constants: Literal,
    others: Vec<(Source<V>, Entry)>,
}

impl<V: Copy> OtlpBuilder<V> {
    pub fn new(context: RecordContext<V>) -> Self {
        let request = LogsRequest { context, resource: Entries::new(), record: Entries::new() };
        Self { request, keys: Vec::new() }
    }

    /// The body's `key` serves only to name it in an error.
    pub fn add(
        &mut self,
        part: OtlpPart,
        key: &[u8],
        value: Template<V>,
        encoding: Encoding,
    ) -> Result<(), String> {
        let invalid = |why| format!("invalid key \"{}\": {why}", key.escape_ascii());
        let text = str::from_utf8(key).ok().filter(|key| (1..=255).contains(&key.len()));
        let key = text.ok_or_else(|| invalid("it must be 1 to 255 bytes of UTF-8"))?;
        if self.keys.contains(&(part, key.into())) {
            return Err(invalid("it is a duplicate"));
        }
        self.keys.push((part, key.into()));
        let LogsRequest { resource, record, .. } = &mut self.request;
        match part {
            OtlpPart::Resource => {
                resource.add(value, Entry::new(RESOURCE_ATTRIBUTE, Some(key), encoding));
            }
            OtlpPart::Attribute => record.add(value, Entry::new(ATTRIBUTE, Some(key), encoding)),
            OtlpPart::Body => record.add(value, Entry::new(BODY, None, encoding)),
        }
        Ok(())
    }

    pub fn build(self) -> Format<V> {
        Format(Kind::Otlp(Box::new(self.request)))
    }
}

impl<V: Copy> LogsRequest<V> {
    #[inline(never)]
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        Output::fill(buffer, |out| {
            put_field(RESOURCE_LOGS, out, |out| {
                put_field(RESOURCE, out, |out| self.resource.put(variables, out))?;
                put_field(SCOPE_LOGS, out, |out| {
                    out.put(SCOPE)?;
                    put_field(LOG_RECORD, out, |out| {
                        self.context.put(variables, out)?;
                        self.record.put(variables, out)
                    })
                })
            })
        })
    }
}

impl<V: Copy> Entries<V> {
    fn new() -> Self {
        Self { constants: Literal::new(&[]), others: Vec::new() }
    }

    fn add(&mut self, value: Template<V>, entry: Entry) {
        match value.as_literal() {
            Some(text) => {
                let put = |out: &mut Output| entry.put(Value::Text(text), out);
                let encoded = output::to_vec(|buffer| Output::fill(buffer, put));
                self.constants = Literal::new(&[self.constants.bytes(), &encoded].concat());
            }
            None => self.others.push((Source::of(value), entry)),
        }
    }

    #[inline(always)]
    fn put(&self, variables: &impl Variables<V>, out: &mut Output) -> Option<()> {
        out.put_literal(&self.constants)?;
        if self.others.is_empty() {
            return Some(());
        }
        out.aside(|out| self.put_others(variables, out))
    }

    #[inline(never)]
    fn put_others(&self, variables: &impl Variables<V>, out: &mut Output) -> Option<()> {
        // A position of its own stays in registers.
        out.aside(|out| {
            let mut scratch = [0; _];
            for (source, entry) in &self.others {
                match source {
                    Source::Variable(variable) => {
                        entry.put(variables.get(*variable, &mut scratch), out)
                    }
                    Source::Text(text) => out.aside(|out| {
                        let put =
                            |value: &[u8], out: &mut Output| entry.put(Value::Text(value), out);
                        put_joined(text, &entry.encoding, variables, out, put)
                    }),
                }?;
            }
            Some(())
        })
    }
}
