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

pub const BUFFERED: &str = "buffer=64k";

pub fn nothing() -> Setup {
    Setup::serving("").without_module()
}

/// A format is `line`, `like_json` or a predefined one.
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
        _ => String::new(),
    }
}
