//! The answers of `kafka_pass`. Every failure but 504 means that no record was or will be written.
//!
//! Messages do not name brokers or repeat their words: the client may be anyone.

use std::borrow::Cow;
use std::fmt::Write;

use ngx_kafka_client::{Delivery, Failure, Reason};
use ngx_kafka_render::{Value, quote_json};

use crate::http::RequestContext;
use crate::nginx::http::{Request, Response, Verdict};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";
pub const UNREACHABLE: &str = "Kafka cannot be reached now; nothing was written";
const MAYBE_WRITTEN: &str = "some or all of it was or may have been written";
/// One transparent pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff\x21\xf9\x04\x01\0\0\0\0\x2c\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0\x3b";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Json,
    Empty,
    Gif,
    /// Success is 200 with an empty message, in JSON or in Protobuf.
    Bare,
}

pub struct Refusal {
    status: u16,
    error: &'static str,
    message: Cow<'static, str>,
    /// It holds more fields of the JSON object, each after a comma.
    details: String,
}

impl Refusal {
    pub fn new(status: u16, error: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, error, message: message.into(), details: String::new() }
    }

    pub fn maybe_written(reason: Reason) -> Self {
        Self::new(504, reason.name(), MAYBE_WRITTEN)
    }

    pub fn send(self, request: &Request, style: Style) -> Verdict {
        let Self { mut status, error, mut message, details: mut body } = self;
        if let Some(context) = RequestContext::of_or_new(request) {
            context.may_have_written.update(|before| before || status == 504);
            if context.may_have_written.get() {
                status = 504;
                message = MAYBE_WRITTEN.into();
            }
        }
        if let Some(context) =
            RequestContext::of_or_new(request).filter(|it| it.last.get().is_none())
        {
            context.last.set(Some(Err(error)));
        }
        if status == 503 {
            request.add_header("Retry-After", "1");
        }
        if request.has_error_page(status) {
            return Verdict::page(status);
        }
        let mut start =
            format!("{{\"error\":\"{error}\",\"message\":{}", quote_json(message.as_bytes()));
        if style == Style::Bare {
            // Older releases of Segment's Python SDK retry any answer that lacks this.
            start.extend([",\"code\":\"", error, "\""]);
        }
        body.insert_str(0, &start);
        body.push_str("}\n");
        match request.decline_body() {
            Ok(()) => request.respond_with_own(status, JSON, body.into()),
            Err(verdict) => verdict,
        }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        let (status, message) = match reason {
            Reason::InvalidTopic => {
                (400, "the topic's name or the partition's number is not valid")
            }
            Reason::UnknownTopic => (404, "there is no such topic or partition"),
            Reason::TooLarge => (413, "a record, or the body as a whole, is too large"),
            Reason::NotAuthorized => (502, "Kafka does not allow writing to the topic"),
            Reason::Rejected | Reason::Corrupt => (502, "Kafka has refused the record"),
            Reason::BufferFull | Reason::SpoolFull => {
                (503, "there is no room now; nothing was written")
            }
            // A literal topic is waited for, so this is also the answer while it does not exist.
            Reason::Timeout => {
                (503, "the topic is missing or could not be reached in time; nothing was written")
            }
            Reason::Shutdown | Reason::Lost => {
                (503, "the server could not pass it on; nothing was written")
            }
        };
        Self::new(status, reason.name(), message)
    }
}

/// An `error_page` may lead from one `kafka_pass` to another, whose answer is the one that counts.
pub fn forget_earlier(request: &Request) {
    if RequestContext::of(request).and_then(|context| context.last.take()).is_some() {
        request.remove_header("Retry-After");
        request.remove_header("Allow");
        request.forget_error_status();
    }
}

pub fn is_protobuf(request: &Request) -> bool {
    let kind = request.headers(b"Content-Type").next().unwrap_or_default();
    let kind = kind.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
    kind.eq_ignore_ascii_case(PROTOBUF.as_bytes())
}

/// `topic` has been accepted, so it needs no escaping.
pub fn queued(request: &Request, style: Style, topic: &[u8], records: usize) -> Verdict {
    succeed(request, style, 202, || {
        let mut digits = [0; _];
        let records = as_text(Value::Number(records as u64).text(&mut digits).unwrap_or_default());
        ["{\"topic\":\"", as_text(topic), "\",\"queued\":", records, "}\n"].concat()
    })
}

/// The answer with `ack=broker`. It is shown every result, and then those that it has to list.
#[derive(Default)]
pub struct Report {
    first_failure: Option<Failure>,
    may_have_written: bool,
    last: Option<Result<Delivery, &'static str>>,
    list: String,
}

impl Report {
    #[inline]
    pub fn note(&mut self, result: Result<Delivery, Failure>) {
        self.first_failure = self.first_failure.or(result.err());
        self.may_have_written |= !result.is_err_and(|it| !it.maybe_written);
        self.last = Some(result.map_err(|failure| failure.reason.name()));
    }

    pub fn needs_list(&self, style: Style) -> bool {
        if self.first_failure.is_some() { self.may_have_written } else { style == Style::Json }
    }

    /// `topic` has been accepted, so it needs no escaping.
    pub fn start_list(&mut self, topic: &[u8], records: usize) {
        // With room for all, a long list is never copied.
        self.list.reserve(topic.len() + 256 + 56 * records);
        let start = if self.first_failure.is_some() { "," } else { "{" };
        self.list.extend([start, "\"topic\":\"", as_text(topic), "\",\"records\":["]);
    }

    pub fn list(&mut self, result: Result<Delivery, Failure>) {
        let out = &mut self.list;
        out.push_str(if out.ends_with('[') { "" } else { "," });
        let _ = match result {
            Ok(Delivery { partition, offset: Some(offset) }) => {
                write!(out, "{{\"partition\":{partition},\"offset\":{offset}}}")
            }
            Ok(Delivery { partition, offset: None }) => {
                write!(out, "{{\"partition\":{partition},\"offset\":null}}")
            }
            Err(Failure { reason, maybe_written }) => {
                write!(out, "{{\"error\":\"{}\",\"maybe_written\":{maybe_written}}}", reason.name())
            }
        };
    }

    pub fn send(self, request: &Request, style: Style) -> Verdict {
        if let Some(context) = RequestContext::of_or_new(request) {
            context.last.set(self.last);
        }
        match self.first_failure {
            None => succeed(request, style, 200, || self.list + "]}\n"),
            Some(failure) if !self.may_have_written => {
                Refusal::from(failure.reason).send(request, style)
            }
            Some(failure) => {
                let details = self.list + "]";
                Refusal { details, ..Refusal::maybe_written(failure.reason) }.send(request, style)
            }
        }
    }
}

fn succeed(request: &Request, style: Style, status: u16, json: impl FnOnce() -> String) -> Verdict {
    match style {
        Style::Json => request.respond_with_own(status, JSON, json().into()),
        Style::Empty => request.respond(Response { status: 204, ..Response::default() }),
        Style::Gif => {
            // A pixel from a cache would record nothing.
            request.add_header("Cache-Control", "no-store");
            request.respond(Response { status: 200, content_type: "image/gif", body: GIF })
        }
        Style::Bare if is_protobuf(request) => {
            request.respond(Response { status: 200, content_type: PROTOBUF, body: b"" })
        }
        Style::Bare => request.respond(Response { status: 200, content_type: JSON, body: b"{}" }),
    }
}

fn as_text(ascii: &[u8]) -> &str {
    str::from_utf8(ascii).unwrap_or_default()
}
