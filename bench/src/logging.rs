//! The ways to log that are compared, as configuration.

use ngx_kafka_tests::Setup;

const LINE: &str = r#"escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr","host":"$host",'
    '"method":"$request_method","uri":"$request_uri","protocol":"$server_protocol","status":$status,'
    '"bytes_sent":$bytes_sent,"request_length":$request_length,"request_time":$request_time,'
    '"referer":"$http_referer","user_agent":"$http_user_agent"}'"#;

/// The fields of the predefined `json`, as nearly as `log_format` can write them.
const LIKE_JSON: &str = r#"escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr","host":"$host",'
    '"method":"$request_method","uri":"$request_uri","protocol":"$server_protocol",'
    '"referer":"$http_referer","user_agent":"$http_user_agent","upstream_addr":"$upstream_addr",'
    '"status":$status,"bytes_sent":$bytes_sent,"request_length":$request_length,"request_time":$request_time,'
    '"upstream_status":"$upstream_status","upstream_response_time":"$upstream_response_time"}'"#;

/// The same for `ecs`. `$uri` and `$args` stand in for the parts of `$request_uri`, the duration is
/// in seconds, and the trace is its whole header.
const LIKE_ECS: &str = r#"escape=json '{"@timestamp":"$time_iso8601","ecs":{"version":"9.4.0"},'
    '"host":{"hostname":"$hostname"},"event":{"kind":"event","category":["web"],"type":["access"],'
    '"dataset":"nginx.access","duration":$request_time},'
    '"source":{"address":"$remote_addr","ip":"$remote_addr","port":$remote_port},"server":{"port":$server_port},'
    '"http":{"version":"$server_protocol","request":{"id":"$request_id","method":"$request_method",'
    '"bytes":$request_length,"referrer":"$http_referer"},'
    '"response":{"status_code":$status,"bytes":$bytes_sent,"body":{"bytes":$body_bytes_sent}}},'
    '"url":{"scheme":"$scheme","domain":"$host","original":"$request_uri","path":"$uri","query":"$args"},'
    '"user_agent":{"original":"$http_user_agent"},"user":{"name":"$remote_user"},"trace":{"id":"$http_traceparent"}}'"#;

pub const BUFFERED: &str = "buffer=64k";

pub fn nothing() -> Setup {
    Setup::serving("").without_module()
}

/// A format is a predefined one, or one that [`define`] knows.
pub fn access_log(destination: &str, format: &str, options: &str) -> Setup {
    let definition = define("log_format", format);
    Setup::serving(format!("{definition} access_log {destination} {format} {options};"))
        .without_module()
}

/// The `http` text that has the cluster with `settings`, and logs every request to `topic`.
pub fn kafka_topic(brokers: &str, settings: &str, topic: &str, format: &str) -> String {
    let definition = define("kafka_format", format);
    format!(
        "{definition} kafka_cluster {{ brokers {brokers}; {settings} }}
         kafka_topic {topic} format={format};"
    )
}

fn define(directive: &str, format: &str) -> String {
    match format {
        "line" => format!("{directive} line {LINE};"),
        "like_json" => format!("{directive} like_json {LIKE_JSON};"),
        "like_ecs" => format!("{directive} like_ecs {LIKE_ECS};"),
        "like_ecs_without_id" => {
            format!("{directive} {format} {};", LIKE_ECS.replace(r#""id":"$request_id","#, ""))
        }
        "ecs_without_id" => format!("kafka_json {format} extends=ecs without=http.request.id {{}}"),
        _ => String::new(),
    }
}
