//! The formats `ecs` and `otlp`.

use ngx_kafka_render::OtlpPart::{Attribute, Body, Resource};
use ngx_kafka_render::predefined::Origin::{self, Hostname, Own, Text};
use ngx_kafka_render::predefined::{
    ECS_VERSION, JsonFields, NUMBER, OPTIONAL_NUMBER, OPTIONAL_STRING, OtlpFields, STRING,
};
use ngx_kafka_render::{
    Format, JsonBuilder, OtlpBuilder, RecordContext, Scratch, Severity, Template, Value, Variables,
};

use crate::Line;

/// A client can forge the parts of the message, so none has a type that its text could fail.
const ECS: JsonFields<Part> = &[
    ("@timestamp", Own(Part::Time), STRING),
    ("ecs.version", Text(ECS_VERSION), STRING),
    ("host.hostname", Hostname, STRING),
    ("event.kind", Text("event"), STRING),
    ("event.dataset", Text("nginx.error"), STRING),
    ("log.level", Own(Part::Level), OPTIONAL_STRING),
    ("message", Own(Part::Message), STRING),
    ("process.pid", Own(Part::Pid), OPTIONAL_NUMBER),
    ("labels.connection", Own(Part::Connection), OPTIONAL_STRING),
    ("source.address", Own(Part::Client), OPTIONAL_STRING),
    ("server.address", Own(Part::Server), OPTIONAL_STRING),
    ("http.request.method", Own(Part::Method), OPTIONAL_STRING),
    ("url.original", Own(Part::Target), OPTIONAL_STRING),
    ("url.domain", Own(Part::Host), OPTIONAL_STRING),
    ("destination.address", Own(Part::Upstream), OPTIONAL_STRING),
];

const OTLP: OtlpFields<Part> = &[
    (Resource, "service.name", Text("nginx"), STRING),
    (Resource, "host.name", Hostname, STRING),
    (Body, "body", Own(Part::Message), STRING),
    (Attribute, "process.pid", Own(Part::Pid), NUMBER),
    (Attribute, "nginx.connection", Own(Part::Connection), NUMBER),
    (Attribute, "client.address", Own(Part::Client), OPTIONAL_STRING),
    (Attribute, "nginx.server", Own(Part::Server), OPTIONAL_STRING),
    (Attribute, "nginx.request", Own(Part::Request), OPTIONAL_STRING),
    (Attribute, "server.address", Own(Part::Host), OPTIONAL_STRING),
    (Attribute, "nginx.upstream_addr", Own(Part::Upstream), OPTIONAL_STRING),
];

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Time,
    Millis,
    Level,
    Pid,
    Connection,
    Message,
    Client,
    Server,
    Request,
    Method,
    Target,
    Upstream,
    Host,
}

/// A line with its time, as RFC 3339 has it and in milliseconds since the Unix epoch.
pub(crate) struct Parts<'a> {
    pub line: &'a Line<'a>,
    pub time: &'a [u8],
    pub millis: u64,
}

/// Each of `added` is a field, and replaces a predefined one of its name.
pub(crate) fn ecs(added: &[(String, Vec<u8>)], hostname: &[u8]) -> Result<Format<Part>, String> {
    let mut builder = JsonBuilder::default();
    for (name, origin, encoding) in ECS.iter().filter(|field| !has(added, field.0)) {
        builder.add(name.as_bytes(), template(origin, hostname), *encoding)?;
    }
    for (name, value) in added {
        builder.add(name.as_bytes(), Template::of_text(value), STRING)?;
    }
    Ok(builder.build())
}

/// Each of `added` is an attribute of the resource, and replaces a predefined one of its name.
pub(crate) fn otlp(added: &[(String, Vec<u8>)], hostname: &[u8]) -> Result<Format<Part>, String> {
    let severity = Severity::OfLevel(Part::Level);
    let mut builder =
        OtlpBuilder::new(RecordContext { time: Part::Millis, severity, traceparent: None });
    for (part, key, origin, encoding) in OTLP {
        if *part != Resource || !has(added, key) {
            builder.add(*part, key.as_bytes(), template(origin, hostname), *encoding)?;
        }
    }
    for (key, value) in added {
        builder.add(Resource, key.as_bytes(), Template::of_text(value), STRING)?;
    }
    Ok(builder.build())
}

fn has(added: &[(String, Vec<u8>)], name: &str) -> bool {
    added.iter().any(|(other, _)| other == name)
}

fn template(origin: &Origin<Part>, hostname: &[u8]) -> Template<Part> {
    match origin {
        Text(text) => Template::of_text(text.as_bytes()),
        Own(part) => Template::of_variable(*part),
        Hostname => Template::of_text(hostname),
    }
}

impl Variables<Part> for Parts<'_> {
    fn get<'a>(&'a self, part: Part, _: &'a mut Scratch) -> Value<'a> {
        let line = self.line;
        let word = |index| line.request?.split(|&byte| byte == b' ').nth(index);
        match part {
            Part::Time => Value::Text(self.time),
            Part::Millis => Value::Seconds(self.millis),
            Part::Level => Value::Text(line.level),
            Part::Pid => line.pid.map_or(Value::Unset, Value::Number),
            Part::Connection => line.connection.map_or(Value::Unset, Value::Number),
            Part::Message => Value::Text(line.message),
            Part::Client => line.client.into(),
            Part::Server => line.server.into(),
            Part::Request => line.request.into(),
            Part::Method => word(0).into(),
            Part::Target => word(1).into(),
            Part::Upstream => line.upstream.into(),
            Part::Host => line.host.into(),
        }
    }
}
