//! The formats that stream has without being told.

use ngx_kafka_render::OtlpPart::{Attribute, Body, Resource};
use ngx_kafka_render::predefined::Origin::{Hostname, Own, Text};
use ngx_kafka_render::predefined::{
    ECS_VERSION, JsonFields, NUMBER, OPTIONAL_NUMBER, OPTIONAL_STRING, OtlpFields,
    SECONDS_AS_NANOS, STRING, STRINGS,
};

use super::variables::Variable;
use crate::config::Predefined;
use crate::sink::Endpoint::{LocalPort, RemoteIp, RemotePort, Transport};

pub const FORMATS: &[(&str, Predefined<Variable>)] = &[
    ("ecs", Predefined::Json(ECS)),
    ("otlp", Predefined::Otlp(OTLP)),
    ("json", Predefined::Json(JSON)),
];

const JSON: JsonFields<Variable> = &[
    ("time", Text("$kafka_time"), STRING),
    ("remote_addr", Text("$remote_addr"), STRING),
    ("protocol", Text("$protocol"), STRING),
    ("upstream_addr", Text("$upstream_addr"), STRING),
    ("server_port", Text("$server_port"), NUMBER),
    ("status", Text("$status"), NUMBER),
    ("bytes_sent", Text("$bytes_sent"), NUMBER),
    ("bytes_received", Text("$bytes_received"), NUMBER),
    ("session_time", Text("$session_time"), NUMBER),
];

const ECS: JsonFields<Variable> = &[
    ("@timestamp", Text("$kafka_time"), STRING),
    ("ecs.version", Text(ECS_VERSION), STRING),
    ("host.hostname", Hostname, STRING),
    ("event.kind", Text("event"), STRING),
    ("event.category", Text("network"), STRINGS),
    ("event.type", Text("connection"), STRINGS),
    ("event.dataset", Text("nginx.stream"), STRING),
    ("event.code", Text("$status"), STRING),
    ("event.duration", Text("$session_time"), SECONDS_AS_NANOS),
    ("labels.connection", Text("$connection"), STRING),
    ("network.transport", Own(Variable::Endpoint(Transport)), STRING),
    ("source.address", Text("$remote_addr"), STRING),
    ("source.ip", Own(Variable::Endpoint(RemoteIp)), OPTIONAL_STRING),
    ("source.port", Own(Variable::Endpoint(RemotePort)), OPTIONAL_NUMBER),
    ("source.bytes", Text("$bytes_received"), NUMBER),
    ("server.port", Own(Variable::Endpoint(LocalPort)), OPTIONAL_NUMBER),
    ("destination.bytes", Text("$bytes_sent"), NUMBER),
    ("destination.address", Text("$upstream_addr"), OPTIONAL_STRING),
];

const OTLP: OtlpFields<Variable> = &[
    (Resource, "service.name", Text("nginx"), STRING),
    (Resource, "host.name", Hostname, STRING),
    (Body, "body", Text("$protocol session"), STRING),
    (Attribute, "client.address", Text("$remote_addr"), STRING),
    (Attribute, "client.port", Own(Variable::Endpoint(RemotePort)), NUMBER),
    (Attribute, "server.port", Own(Variable::Endpoint(LocalPort)), NUMBER),
    (Attribute, "network.transport", Own(Variable::Endpoint(Transport)), STRING),
    (Attribute, "nginx.connection", Text("$connection"), NUMBER),
    (Attribute, "nginx.status", Text("$status"), NUMBER),
    (Attribute, "nginx.bytes_received", Text("$bytes_received"), NUMBER),
    (Attribute, "nginx.bytes_sent", Text("$bytes_sent"), NUMBER),
    (Attribute, "nginx.session_time", Text("$session_time"), NUMBER),
    (Attribute, "nginx.upstream_addr", Text("$upstream_addr"), OPTIONAL_STRING),
];
