//! The parts of a request that `ecs` and `otlp` need, and that nginx has no variable for.

use std::borrow::Cow::Borrowed;

use ngx_kafka_render::redact::{self, Draft, Names, Redactor, Selection};
use ngx_kafka_render::{TraceParent, Value};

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
    #[inline(never)]
    pub fn of(self, request: &Request) -> Value<'_> {
        match self {
            Self::MethodAndPath => {
                let line = request.line();
                let protocol = request.protocol().len();
                let before_protocol = line.get(..line.len().saturating_sub(protocol));
                before_protocol.map(|line| split_target(line).0.trim_ascii_end()).into()
            }
            Self::KnownMethod => {
                let method = request.method_name();
                Value::Text(if is_known(method) { method } else { b"_OTHER" })
            }
            Self::OtherMethod => Some(request.method_name()).filter(|it| !is_known(it)).into(),
            Self::Path => Value::Text(split_target(request.target()).0),
            Self::Query => split_target(request.target()).1.into(),
            Self::QueryWithoutSignatures => {
                let query = split_target(request.target()).1;
                query.and_then(|query| without_signatures(query, request)).into()
            }
            Self::Version => match request.protocol().strip_prefix(b"HTTP/") {
                Some([major @ (b'2' | b'3'), b'.', b'0']) => {
                    Value::Text(std::slice::from_ref(major))
                }
                version => version.into(),
            },
            Self::ServerError => match request.status() {
                status @ 500.. => Value::Padded(status),
                _ => Value::Unset,
            },
            Self::TraceParent => traceparent(request).into(),
            Self::TraceId => trace(request).map(|trace| trace.trace_id).into(),
            Self::SpanId => trace(request).map(|trace| trace.span_id).into(),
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

fn without_signatures<'a>(query: &'a [u8], request: &'a Request) -> Option<&'a [u8]> {
    if !redact::has_secrets(query, &SIGNATURES) {
        return Some(query);
    }
    let redactor = Redactor::Query(Selection::Drop(SIGNATURES));
    Draft::store(|len| request.allocate(len), |out| redactor.apply(query, out))
}

/// Of two such headers, neither can be believed.
fn traceparent(request: &Request) -> Option<&[u8]> {
    let mut headers = request.headers(b"traceparent");
    headers.next().filter(|_| headers.next().is_none())
}

fn trace(request: &Request) -> Option<TraceParent<'_>> {
    TraceParent::parse(traceparent(request)?)
}
