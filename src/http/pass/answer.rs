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
const MAYBE_WRITTEN: &str = "some or all of it was or may have been written";
/// One transparent pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff\x21\xf9\x04\x01\0\0\0\0\x2c\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0\x3b";

#[derive(Clone, Copy)]
pub enum Style {
    Json,
    Empty,
    Gif,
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

    pub fn send(self, request: &Request) -> Verdict {
        let Self { mut status, error, mut message, details } = self;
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
        let body = format!(
            "{{\"error\":\"{error}\",\"message\":{}{details}}}\n",
            quote_json(message.as_bytes())
        );
        request.refuse(Response { status, content_type: JSON, body: body.as_bytes() })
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

/// `topic` has been accepted, so it needs no escaping.
pub fn queued(request: &Request, style: Style, topic: &[u8], records: usize) -> Verdict {
    succeed(request, style, 202, |out| {
        let mut digits = [0; _];
        let records = as_text(Value::Number(records as u64).text(&mut digits).unwrap_or_default());
        out.extend(["{\"topic\":\"", as_text(topic), "\",\"queued\":", records, "}\n"]);
    })
}

pub fn settled(
    request: &Request,
    style: Style,
    topic: &[u8],
    results: &[Result<Delivery, Failure>],
) -> Verdict {
    let last = results.last().map(|result| result.map_err(|failure| failure.reason.name()));
    if let Some(context) = RequestContext::of_or_new(request) {
        context.last.set(last);
    }
    let list = |out: &mut String| {
        out.reserve(topic.len() + 40 * (1 + results.len()));
        out.extend(["\"topic\":\"", as_text(topic), "\",\"records\":["]);
        for (position, result) in results.iter().enumerate() {
            out.push_str(if position > 0 { "," } else { "" });
            let _ = match *result {
                Ok(Delivery { partition, offset: Some(offset) }) => {
                    write!(out, "{{\"partition\":{partition},\"offset\":{offset}}}")
                }
                Ok(Delivery { partition, offset: None }) => {
                    write!(out, "{{\"partition\":{partition},\"offset\":null}}")
                }
                Err(Failure { reason, maybe_written }) => {
                    write!(
                        out,
                        "{{\"error\":\"{}\",\"maybe_written\":{maybe_written}}}",
                        reason.name()
                    )
                }
            };
        }
        out.push(']');
    };

    match results.iter().find_map(|result| result.err()) {
        None => succeed(request, style, 200, |out| {
            out.push('{');
            list(out);
            out.push_str("}\n");
        }),
        Some(failure) if results.iter().all(|result| result.is_err_and(|it| !it.maybe_written)) => {
            Refusal::from(failure.reason).send(request)
        }
        Some(failure) => {
            let mut refusal = Refusal::new(504, failure.reason.name(), MAYBE_WRITTEN);
            refusal.details.push(',');
            list(&mut refusal.details);
            refusal.send(request)
        }
    }
}

fn succeed(
    request: &Request,
    style: Style,
    status: u16,
    write_json: impl FnOnce(&mut String),
) -> Verdict {
    match style {
        Style::Empty => request.respond(Response { status: 204, ..Response::default() }),
        Style::Gif => {
            // A pixel from a cache would record nothing.
            request.add_header("Cache-Control", "no-store");
            request.respond(Response { status: 200, content_type: "image/gif", body: GIF })
        }
        Style::Json => {
            let mut body = String::with_capacity(128);
            write_json(&mut body);
            request.respond(Response { status, content_type: JSON, body: body.as_bytes() })
        }
    }
}

fn as_text(ascii: &[u8]) -> &str {
    str::from_utf8(ascii).unwrap_or_default()
}
