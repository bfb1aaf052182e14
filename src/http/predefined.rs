//! The formats that http has without being told.

use ngx_kafka_render::OtlpPart::{Attribute, Body, Resource};
use ngx_kafka_render::predefined::Origin::{self, Hostname, Own, Text};
use ngx_kafka_render::predefined::{
    ECS_VERSION, JsonFields, NUMBER, OPTIONAL_NUMBER, OPTIONAL_STRING, OtlpFields,
    SECONDS_AS_NANOS, STRING, STRINGS,
};
use ngx_kafka_render::{Encoding, FieldType};

use super::parts::Part;
use super::variables::Variable;
use crate::config::Predefined;
use crate::sink::Endpoint;

pub const FORMATS: &[(&str, Predefined<Variable>)] = &[
    ("ecs", Predefined::Json(ECS)),
    ("otlp", Predefined::Otlp(OTLP)),
    ("json", Predefined::Json(JSON)),
    ("combined", Predefined::Line(COMBINED)),
];

const NUMBERS: Encoding = Encoding::of(FieldType::Numbers);
const HEADER: Encoding = Encoding::of(FieldType::StringInArray).omitting_empty();

const COMBINED: &str = "$remote_addr - $remote_user [$time_local] \"$request\" $status \
                        $body_bytes_sent \"$http_referer\" \"$http_user_agent\"";

const JSON: JsonFields<Variable> = &[
    ("time", Text("$kafka_time"), STRING),
    ("remote_addr", Text("$remote_addr"), STRING),
    ("host", Text("$host"), STRING),
    ("method", Text("$request_method"), STRING),
    ("uri", Text("$request_uri"), STRING),
    ("protocol", Text("$server_protocol"), STRING),
    ("referer", Text("$http_referer"), STRING),
    ("user_agent", Text("$http_user_agent"), STRING),
    ("upstream_addr", Text("$upstream_addr"), STRING),
    ("status", Text("$status"), NUMBER),
    ("bytes_sent", Text("$bytes_sent"), NUMBER),
    ("request_length", Text("$request_length"), NUMBER),
    ("request_time", Text("$request_time"), NUMBER),
    ("upstream_status", Text("$upstream_status"), NUMBERS),
    ("upstream_response_time", Text("$upstream_response_time"), NUMBERS),
];

const ECS: JsonFields<Variable> = &[
    ("@timestamp", Text("$kafka_time"), STRING),
    ("ecs.version", Text(ECS_VERSION), STRING),
    ("host.hostname", Hostname, STRING),
    ("event.kind", Text("event"), STRING),
    ("event.category", Text("web"), STRINGS),
    ("event.type", Text("access"), STRINGS),
    ("event.dataset", Text("nginx.access"), STRING),
    ("event.duration", Text("$request_time"), SECONDS_AS_NANOS),
    ("source.address", Text("$remote_addr"), STRING),
    ("source.ip", endpoint(Endpoint::RemoteIp), OPTIONAL_STRING),
    ("source.port", endpoint(Endpoint::RemotePort), OPTIONAL_NUMBER),
    ("server.port", endpoint(Endpoint::LocalPort), OPTIONAL_NUMBER),
    ("http.version", part(Part::Version), OPTIONAL_STRING),
    ("http.request.id", Text("$request_id"), STRING),
    ("http.request.method", Text("$request_method"), OPTIONAL_STRING),
    ("http.request.bytes", Text("$request_length"), NUMBER),
    ("http.request.referrer", Text("$http_referer"), OPTIONAL_STRING),
    ("http.response.status_code", Text("$status"), NUMBER),
    ("http.response.bytes", Text("$bytes_sent"), NUMBER),
    ("http.response.body.bytes", Text("$body_bytes_sent"), NUMBER),
    ("url.scheme", Text("$scheme"), STRING),
    ("url.domain", Text("$host"), OPTIONAL_STRING),
    ("url.original", Text("$request_uri"), OPTIONAL_STRING),
    ("url.path", part(Part::Path), OPTIONAL_STRING),
    ("url.query", part(Part::Query), OPTIONAL_STRING),
    ("user_agent.original", Text("$http_user_agent"), OPTIONAL_STRING),
    ("user.name", Text("$remote_user"), OPTIONAL_STRING),
    ("trace.id", part(Part::TraceId), OPTIONAL_STRING),
    ("span.id", part(Part::SpanId), OPTIONAL_STRING),
];

const OTLP: OtlpFields<Variable> = &[
    (Resource, "service.name", Text("nginx"), STRING),
    (Resource, "host.name", Hostname, STRING),
    (Body, "body", part(Part::MethodAndPath), OPTIONAL_STRING),
    (Attribute, "client.address", Text("$remote_addr"), STRING),
    (Attribute, "client.port", endpoint(Endpoint::RemotePort), NUMBER),
    (Attribute, "server.address", Text("$host"), OPTIONAL_STRING),
    (Attribute, "server.port", endpoint(Endpoint::LocalPort), NUMBER),
    (Attribute, "network.protocol.version", part(Part::Version), STRING),
    (Attribute, "http.request.id", Text("$request_id"), STRING),
    (Attribute, "http.request.method", part(Part::KnownMethod), STRING),
    (Attribute, "http.request.method_original", part(Part::OtherMethod), OPTIONAL_STRING),
    (Attribute, "http.request.size", Text("$request_length"), NUMBER),
    (Attribute, "http.request.header.referer", Text("$http_referer"), HEADER),
    (Attribute, "http.response.status_code", Text("$status"), NUMBER),
    (Attribute, "http.response.size", Text("$bytes_sent"), NUMBER),
    (Attribute, "http.response.body.size", Text("$body_bytes_sent"), NUMBER),
    (Attribute, "url.scheme", Text("$scheme"), STRING),
    (Attribute, "url.path", part(Part::Path), OPTIONAL_STRING),
    (Attribute, "url.query", part(Part::QueryWithoutSignatures), OPTIONAL_STRING),
    (Attribute, "user_agent.original", Text("$http_user_agent"), OPTIONAL_STRING),
    (Attribute, "error.type", part(Part::ServerError), STRING),
    (Attribute, "nginx.request_time", Text("$request_time"), NUMBER),
];

const fn part(part: Part) -> Origin<Variable> {
    Own(Variable::Part(part))
}

const fn endpoint(endpoint: Endpoint) -> Origin<Variable> {
    Own(Variable::Endpoint(endpoint))
}
