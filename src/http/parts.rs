//! The parts of a request that `ecs` and `otlp` need, and that nginx has no variable for.

use std::borrow::Cow::Borrowed;

use ngx_kafka_render::redact::{self, Names, Redactor, Selection};
use ngx_kafka_render::{Scratch, TraceParent, Value};

use crate::nginx::http::Request;

/// OpenTelemetry's conventions take these out of `url.query`: they sign URLs of cloud storage.
const SIGNATURES: Names = Names::from_sorted(&[
    Borrowed("awsaccesskeyid"),
    Borrowed("sig"),
    Borrowed("signature"),
    Borrowed("x-amz-credential"),
    Borrowed("x-amz-security-token"),
    Borrowed("x-amz-signature"),
    Borrowed("x-goog-signature"),
]);

#[derive(Clone, Copy)]
pub enum Part {
    /// This is the request's line up to the end of its path.
    MethodAndPath,
    /// It is `_OTHER` unless OpenTelemetry's conventions know the method.
    KnownMethod,
    /// It is set only when they do not.
    OtherMethod,
    /// These are as the client sent them, unlike `$uri` and `$args`.
    Path,
    Query,
    QueryWithoutSignatures,
    /// It is `1.1` or `2`, for example.
    Version,
    /// This is the status, from 500 on.
    ServerError,
    TraceParent,
    TraceId,
    SpanId,
}

impl Part {
    /// Unlike a [`Value`], the result comes back in registers, so formats that use no part pay
    /// nothing for it.
    #[inline(never)]
    pub fn of<'a>(self, request: &'a Request, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
        match self {
            Self::MethodAndPath => {
                let line = request.line();
                let before_protocol =
                    line.get(..line.len().checked_sub(request.protocol().len())?)?;
                Some(split_target(before_protocol).0.trim_ascii_end())
            }
            Self::KnownMethod => {
                let method = request.method_name();
                Some(if is_known(method) { method } else { b"_OTHER" })
            }
            Self::OtherMethod => Some(request.method_name()).filter(|it| !is_known(it)),
            Self::Path => Some(split_target(request.target()).0),
            Self::Query => split_target(request.target()).1,
            Self::QueryWithoutSignatures => query_without_signatures(request),
            Self::Version => match request.protocol().strip_prefix(b"HTTP/")? {
                b"2.0" => Some(b"2"),
                b"3.0" => Some(b"3"),
                version => Some(version),
            },
            Self::ServerError => match request.status() {
                status @ 500.. => Value::Padded(status).text(scratch),
                _ => None,
            },
            Self::TraceParent => traceparent(request),
            Self::TraceId => Some(trace(request)?.trace_id),
            Self::SpanId => Some(trace(request)?.span_id),
        }
    }
}

fn split_target(target: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memchr(b'?', target) {
        Some(mark) => (&target[..mark], Some(&target[mark + 1..])),
        None => (target, None),
    }
}

fn is_known(method: &[u8]) -> bool {
    matches!(
        method,
        b"GET"
            | b"HEAD"
            | b"POST"
            | b"PUT"
            | b"PATCH"
            | b"DELETE"
            | b"OPTIONS"
            | b"CONNECT"
            | b"TRACE"
            | b"QUERY"
    )
}

#[inline(never)]
fn query_without_signatures(request: &Request) -> Option<&[u8]> {
    let (path, query) = split_target(request.target());
    if !redact::may_have_secrets(query?, &SIGNATURES) {
        return query;
    }
    // With its question mark, any text is understood as a query.
    let from_mark = &request.target()[path.len()..];
    let redactor = Redactor::Query(Selection::Drop(SIGNATURES));
    redactor.apply(from_mark, |len| request.allocate(len))?.get(1..)
}

/// Of two such headers, neither can be believed.
pub fn traceparent(request: &Request) -> Option<&[u8]> {
    let mut headers = request.headers(b"traceparent");
    headers.next().filter(|_| headers.next().is_none())
}

fn trace(request: &Request) -> Option<TraceParent<'_>> {
    TraceParent::parse(traceparent(request)?)
}
