//! The formats that http has without being told.

use ngx_kafka_render::FieldType::{Number, Numbers, String};

use crate::config::Predefined;

pub const FORMATS: &[(&str, Predefined)] = &[
    (
        "json",
        Predefined::Json(&[
            ("time", "$kafka_time", String),
            ("remote_addr", "$remote_addr", String),
            ("host", "$host", String),
            ("method", "$request_method", String),
            ("uri", "$request_uri", String),
            ("protocol", "$server_protocol", String),
            ("referer", "$http_referer", String),
            ("user_agent", "$http_user_agent", String),
            ("upstream_addr", "$upstream_addr", String),
            ("status", "$status", Number),
            ("bytes_sent", "$bytes_sent", Number),
            ("request_length", "$request_length", Number),
            ("request_time", "$request_time", Number),
            ("upstream_status", "$upstream_status", Numbers),
            ("upstream_response_time", "$upstream_response_time", Numbers),
        ]),
    ),
    (
        "combined",
        Predefined::Line(
            "$remote_addr - $remote_user [$time_local] \"$request\" $status $body_bytes_sent \
             \"$http_referer\" \"$http_user_agent\"",
        ),
    ),
];
