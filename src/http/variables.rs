//! Variables as the formats see them.

use ngx_kafka_client::Delivery;
use ngx_kafka_render::redact::Redaction;
use ngx_kafka_render::{RecordContext, Scratch, Severity, Syntax, Value, Variables};

use self::Getter::{CurrentValue, Function};
use super::parts::Part;
use super::{RequestContext, predefined};
use crate::config::{ClusterKind, Constants, Predefined, Scope, Uses};
use crate::nginx::http::Request;
use crate::nginx::{Caching, Conf, ConfError, VariableIndex, clock};
use crate::sink::{Endpoint, utc_time};

/// A variable of ours, evaluated at each use.
pub struct Definition {
    pub name: &'static str,
    pub get: Getter,
}

pub enum Getter {
    Function(for<'a> fn(&'a Request, &'a mut Scratch) -> Value<'a>),
    /// The value that `kafka_pass` is making a record of, which does not live as long as the request.
    CurrentValue,
}

pub const VARIABLES: &[Definition] = &[
    Definition {
        name: "kafka_time",
        get: Function(|request, out| request.get(Variable::KafkaTime, out)),
    },
    Definition {
        name: "kafka_trace_id",
        get: Function(|request, out| Part::TraceId.of(request, out).into()),
    },
    Definition {
        name: "kafka_span_id",
        get: Function(|request, out| Part::SpanId.of(request, out).into()),
    },
    Definition { name: "kafka_body", get: CurrentValue },
    Definition {
        name: "kafka_index",
        get: Function(|request, _| number(request.current_index().map(|it| it as u64))),
    },
    Definition {
        name: "kafka_request_body",
        get: Function(|request, out| request.get(Variable::RequestBody, out)),
    },
    Definition {
        name: "kafka_response_body",
        get: Function(|request, out| request.get(Variable::ResponseBody, out)),
    },
    Definition {
        name: "kafka_partition",
        get: Function(|request, _| number(delivery(request).map(|it| it.partition.into()))),
    },
    Definition {
        name: "kafka_offset",
        get: Function(|request, _| {
            number(delivery(request).and_then(|it| it.offset).map(|it| it as u64))
        }),
    },
    Definition {
        name: "kafka_error",
        get: Function(|request, _| last(request).and_then(Result::err).map(str::as_bytes).into()),
    },
];

#[derive(Clone, Copy)]
pub enum Variable {
    Indexed(VariableIndex),
    // nginx takes longer to evaluate these than we take to write them.
    RemoteAddr(VariableIndex),
    RemoteUser(VariableIndex),
    Host(VariableIndex),
    RequestLine(VariableIndex),
    RequestMethod(VariableIndex),
    RequestUri(VariableIndex),
    ServerProtocol(VariableIndex),
    Referer(VariableIndex),
    UserAgent(VariableIndex),
    // `access_log` computes these itself, and so must we: nginx's variables of the same names
    // allocate, and some keep the value that they had when first read.
    Pipe,
    TimeLocal,
    TimeIso8601,
    Msec,
    RequestTime,
    Status,
    BytesSent,
    BodyBytesSent,
    RequestLength,
    // nginx would copy these.
    KafkaTime,
    Body,
    RequestBody,
    ResponseBody,
    Capture(u8),
    /// nginx would take long to make this.
    RequestId(VariableIndex),
    Part(Part),
    Endpoint(Endpoint),
}

#[derive(Default)]
pub struct HttpScope {
    uses: Uses,
    constants: Constants,
}

impl Scope for HttpScope {
    type Variable = Variable;

    const KIND: ClusterKind = ClusterKind::Http;
    const FORMATS: &[(&str, Predefined<Variable>)] = predefined::FORMATS;

    fn variable(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
        syntax: Syntax,
    ) -> Result<Variable, String> {
        let mut index = || self.uses.add(conf, name, Conf::http_variable);
        Ok(match name {
            b"remote_addr" => Variable::RemoteAddr(index()?),
            b"remote_user" => Variable::RemoteUser(index()?),
            b"host" => Variable::Host(index()?),
            b"request" => Variable::RequestLine(index()?),
            b"request_method" => Variable::RequestMethod(index()?),
            b"request_uri" => Variable::RequestUri(index()?),
            b"server_protocol" => Variable::ServerProtocol(index()?),
            b"http_referer" => Variable::Referer(index()?),
            b"http_user_agent" => Variable::UserAgent(index()?),
            b"pipe" => Variable::Pipe,
            b"time_local" => Variable::TimeLocal,
            b"time_iso8601" => Variable::TimeIso8601,
            b"msec" => Variable::Msec,
            b"request_time" => Variable::RequestTime,
            b"status" => Variable::Status,
            b"bytes_sent" => Variable::BytesSent,
            b"body_bytes_sent" => Variable::BodyBytesSent,
            b"request_length" => Variable::RequestLength,
            b"request_id" => Variable::RequestId(index()?),
            b"kafka_time" => Variable::KafkaTime,
            b"kafka_trace_id" => Variable::Part(Part::TraceId),
            b"kafka_span_id" => Variable::Part(Part::SpanId),
            b"kafka_body" => Variable::Body,
            b"kafka_request_body" => Variable::RequestBody,
            b"kafka_response_body" => Variable::ResponseBody,
            [digit @ b'1'..=b'9'] if syntax == Syntax::Script => Variable::Capture(digit - b'0'),
            _ => Variable::Indexed(index()?),
        })
    }

    /// `kafka_pass` learns what depends on a record from how nginx reads its variables. So only
    /// those that nginx would copy, or does not have, go past it.
    fn variable_of_variable(&mut self, conf: &mut Conf, name: &[u8]) -> Result<Variable, String> {
        match name {
            b"kafka_request_body" | b"kafka_response_body" | [b'1'..=b'9'] => {
                self.variable(conf, name, Syntax::Script)
            }
            _ => self.uses.add(conf, name, Conf::http_variable).map(Variable::Indexed),
        }
    }

    fn record_context(&mut self, _: &mut Conf) -> Result<RecordContext<Variable>, String> {
        Ok(RecordContext {
            time: Variable::Msec,
            severity: Severity::OfStatus(Variable::Status),
            traceparent: Some(Variable::Part(Part::TraceParent)),
        })
    }

    fn define_redacted(
        conf: &mut Conf,
        name: &str,
        redaction: Redaction<Variable>,
    ) -> Result<(), ConfError> {
        conf.define_http_computed(name, Caching::ForTheRequest, move |request| {
            redaction.evaluate(request, |len| request.allocate(len))
        })
    }

    fn constants(&mut self) -> &mut Constants {
        &mut self.constants
    }

    fn define_constant(conf: &mut Conf, name: &str, value: &[u8]) -> Result<(), ConfError> {
        conf.define_http_constant(name, value)
    }

    fn check(&self, conf: &Conf, is_last_module: bool) -> Result<(), ConfError> {
        self.uses.check(conf, is_last_module, Conf::is_http_variable)
    }
}

impl Variables<Variable> for Request {
    #[inline(always)]
    fn get<'a>(&'a self, variable: Variable, scratch: &'a mut Scratch) -> Value<'a> {
        match variable {
            Variable::Indexed(index) => self.variable(index).into(),
            Variable::RemoteAddr(index) => self.remote_addr(index).into(),
            Variable::RemoteUser(index) => self.remote_user(index).into(),
            Variable::Host(index) => self.host(index).into(),
            Variable::RequestLine(index) => self.request_line(index).into(),
            Variable::RequestMethod(index) => self.request_method(index).into(),
            Variable::RequestUri(index) => self.request_uri(index).into(),
            Variable::ServerProtocol(index) => self.server_protocol(index).into(),
            Variable::Referer(index) => self.http_referer(index).into(),
            Variable::UserAgent(index) => self.http_user_agent(index).into(),
            Variable::Pipe => Value::Plain(if self.is_pipelined() { b"p" } else { b"." }),
            Variable::TimeLocal => Value::Plain(clock::local(scratch)),
            Variable::TimeIso8601 => Value::Plain(clock::iso8601(scratch)),
            Variable::Msec => Value::Seconds(clock::wall()),
            Variable::RequestTime => {
                Value::Seconds(clock::wall().saturating_sub(self.started_at()))
            }
            Variable::Status => Value::Padded(self.status()),
            Variable::BytesSent => Value::Number(self.bytes_sent()),
            Variable::BodyBytesSent => Value::Number(self.body_bytes_sent()),
            Variable::RequestLength => Value::Number(self.length()),
            Variable::KafkaTime => Value::Plain(utc_time(clock::wall(), scratch)),
            // It is set only for a record of `kafka_pass`, which has variables of its own.
            Variable::Body => Value::Unset,
            Variable::RequestBody => {
                RequestContext::of(self).and_then(|it| it.request_body.bytes()).into()
            }
            Variable::ResponseBody => {
                RequestContext::of(self).and_then(|it| it.response_body.bytes()).into()
            }
            Variable::Capture(group) => self.capture(group).into(),
            Variable::RequestId(index) => self.id(index).into(),
            Variable::Part(part) => part.of(self, scratch).into(),
            Variable::Endpoint(endpoint) => endpoint.of(self.client_connection()),
        }
    }
}

fn number(value: Option<u64>) -> Value<'static> {
    value.map_or(Value::Unset, Value::Number)
}

fn delivery(request: &Request) -> Option<Delivery> {
    last(request)?.ok()
}

fn last(request: &Request) -> Option<Result<Delivery, &'static str>> {
    RequestContext::of(request)?.last.get()
}
