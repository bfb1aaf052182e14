//! `otlp` records as OpenTelemetry's own code decodes them.

use std::env;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ngx_kafka_tests::kcat::Record;
use ngx_kafka_tests::{Folder, project_root};
use serde_json::{Map, Value, json};

use super::output_of;

macro_rules! require_otlp_classes {
    () => {
        ngx_kafka_tests::require_kafka!();
        if std::env::var_os("OTLP_JARS").is_none() {
            return ngx_kafka_tests::kafka::skip("it needs OpenTelemetry's Protobuf classes");
        }
    };
}
pub(super) use require_otlp_classes;

/// Decodes each with the classes for Java, and returns it as [`simplify`] does.
pub fn decode(records: &[Record]) -> Vec<Value> {
    let folder = Folder::new("otlp");
    let lines: String = records.iter().map(|record| BASE64.encode(&record.value) + "\n").collect();
    let mut java = Command::new("java");
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"])
        .arg(env::var("OTLP_JARS").unwrap() + "/*")
        .arg(project_root().join("t/java/Otlp.java"))
        .arg(folder.write("records", lines));
    let mut decoded: Vec<_> = output_of(&mut java).lines().map(simplify).collect();
    assert_eq!(decoded.len(), records.len());
    // OTLP's own JSON has these in hex, where Protobuf's has base64.
    for record in &mut decoded {
        for name in ["traceId", "spanId"] {
            if let Some(id) = record.get_mut(name) {
                let bytes = BASE64.decode(id.as_str().unwrap()).unwrap();
                *id = bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
            }
        }
    }
    decoded
}

/// Returns the one log record of a request in JSON, with its `resource` and its `scope`, and with
/// plain JSON for each `AnyValue`.
pub fn simplify(request: &str) -> Value {
    let only = |list: &Value| match &list.as_array().unwrap()[..] {
        [element] => element.clone(),
        _ => panic!("{list}"),
    };
    let request: Value = serde_json::from_str(request).unwrap();
    let resource_logs = only(&request["resourceLogs"]);
    let scope_logs = only(&resource_logs["scopeLogs"]);
    let mut record = only(&scope_logs["logRecords"]);
    record["resource"] = object(&resource_logs["resource"]["attributes"]);
    record["scope"] = scope_logs["scope"]["name"].clone();
    record["attributes"] = object(&record["attributes"]);
    record["body"] = plain(&record["body"]);
    record
}

fn object(pairs: &Value) -> Value {
    let mut object = Map::new();
    for pair in pairs.as_array().into_iter().flatten() {
        let key = pair["key"].as_str().unwrap_or_default();
        assert!(object.insert(key.into(), plain(&pair["value"])).is_none(), "{key} is repeated");
    }
    object.into()
}

fn plain(any_value: &Value) -> Value {
    let Some((kind, value)) = any_value.as_object().and_then(|it| it.iter().next()) else {
        return Value::Null;
    };
    match kind.as_str() {
        "intValue" => value.as_str().unwrap().parse::<i64>().unwrap().into(),
        "doubleValue" => json!(value.as_f64().unwrap()),
        "arrayValue" => value["values"].as_array().into_iter().flatten().map(plain).collect(),
        "kvlistValue" => object(&value["values"]),
        _ => value.clone(),
    }
}
