//! The systems that the formats are for take the records as they are.

use std::net::IpAddr;
use std::process::Command;
use std::{env, fs};

use ngx_kafka_tests::{Folder, project_root};
use serde_json::{Value, json};

use super::decoded::{decode, simplify};
use super::ecs::{SERVER, send_samples, send_sessions};
use super::error_log::fail_request;
use super::{manual, output_of, parsed};
use crate::fixtures::scene::Scene;
use crate::logging::formats;

/// Logs ordinary requests, and then ones with any bytes. nginx has stopped when this returns.
fn log_everything(format: &str) -> Scene {
    let directive = format!("access_log access.log; kafka_topic @TOPIC@ format={format};");
    let mut scene = Scene::start(1, "", &format!("{directive} {SERVER}"));
    send_samples(&scene);
    scene.nginx.reconfigure(&format!(
        "kafka_cluster {{ brokers {}; }} {} {}",
        scene.kafka.brokers(),
        directive.replace("@TOPIC@", &scene.topic),
        formats::SERVER
    ));
    ngx_kafka_tests::wait_until("the old worker to exit", || scene.nginx.workers().len() == 1);
    formats::send_awkward_requests(&scene);
    scene.nginx.stop();
    scene
}

fn for_scene(text: &str, scene: &Scene) -> String {
    text.replace("127.0.0.1:9092", &scene.kafka.brokers()).replace("@TOPIC@", &scene.topic)
}

#[test]
#[ignore = "needs ./build.sh consumers"]
fn the_collectors_kafka_receiver_reads_every_otlp_record() {
    for scene in [log_everything("otlp"), manual::run("Feed OpenTelemetry"), fail_request("otlp").0]
    {
        let expected = decode(&scene.kafka.read(&scene.topic));
        let folder = Folder::new("collector");
        let settings = for_scene(&manual::blocks("Feed OpenTelemetry", "yaml")[0], &scene);
        // The first collector leaves without a word, and its group would wait for it.
        let settings = format!("{settings}    group_id: {}\n", scene.topic);
        let mut collector = Command::new(env::var("OTEL_COLLECTOR").unwrap());
        collector.arg(folder.write("collector.yaml", settings)).arg(expected.len().to_string());
        let received: Vec<_> = output_of(&mut collector).lines().map(simplify).collect();
        assert_eq!(received.len(), expected.len());
        for (received, expected) in received.iter().zip(&expected) {
            assert_eq!(received, expected);
        }
        println!("the collector read {} records", received.len());
    }
}

#[test]
#[ignore = "needs ./build.sh consumers"]
fn clickhouse_loads_json_and_ecs_with_the_manuals_tables() {
    // Each column comes with its place in a record.
    let of_json = ["uri", "user_agent", "status", "bytes_sent"].map(|it| (it, format!("/{it}")));
    let of_ecs = [
        ("query", "/url/query"),
        ("agent", "/user_agent/original"),
        ("status", "/http/response/status_code"),
        ("request_id", "/http/request/id"),
        ("duration_ns", "/event/duration"),
        ("trace_id", "/trace/id"),
    ];
    let of_ecs = of_ecs.map(|(column, place)| (column, place.to_owned()));
    let formats = [("json", "/time", &of_json[..]), ("ecs", "/@timestamp", &of_ecs[..])];
    for ((format, time, columns), sql) in
        formats.into_iter().zip(manual::blocks("Feed ClickHouse", "sql"))
    {
        let scene = log_everything(format);
        let records = parsed(&scene.kafka.read(&scene.topic));
        let folder = Folder::new("clickhouse");
        let mut python = Command::new(env::var("CHDB_PYTHON").unwrap());
        python.arg(project_root().join("t/consumers/clickhouse.py")).arg(folder.path());
        python.args([for_scene(&sql, &scene), records.len().to_string()]);

        let of_row = |line: &str| {
            let row: Value = serde_json::from_str(line).unwrap();
            let time = row["time"].as_str().unwrap().replace(' ', "T") + "Z";
            json!([time, columns.iter().map(|it| &row[it.0]).collect::<Vec<_>>()]).to_string()
        };
        let of_record = |record: &Value| {
            let value = |place| record.pointer(place).filter(|it| !it.is_null()).cloned();
            let values = columns.iter().map(|it| value(&it.1).unwrap_or("".into()));
            json!([record.pointer(time), values.collect::<Vec<_>>()]).to_string()
        };
        let mut loaded: Vec<_> = output_of(&mut python).lines().map(of_row).collect();
        let mut expected: Vec<_> = records.iter().map(of_record).collect();
        loaded.sort();
        expected.sort();
        assert_eq!(loaded.len(), expected.len());
        for (loaded, expected) in loaded.iter().zip(&expected) {
            assert_eq!(loaded, expected);
        }
        println!("ClickHouse loaded {} records of {format}", loaded.len());
    }
}

#[test]
#[ignore = "needs ./build.sh consumers"]
fn every_ecs_field_has_the_name_and_type_of_the_published_schema() {
    let schema = fs::read(env::var("ECS_SCHEMA").unwrap()).unwrap();
    let [version, fields]: [Value; 2] = serde_json::from_slice(&schema).unwrap();
    let scenes = [log_everything("ecs"), manual::run("Feed Elasticsearch"), fail_request("ecs").0];
    let requests = scenes.iter().flat_map(|scene| scene.kafka.read(&scene.topic));
    let records: Vec<_> = requests.chain(send_sessions("ecs").0).collect();
    for record in parsed(&records) {
        assert_eq!(record["ecs"]["version"], version);
        for (name, value) in record.as_object().unwrap() {
            assert_conforms(name, value, &fields);
        }
    }
    println!("{} records conform to ECS {version}", records.len());
}

fn assert_conforms(name: &str, value: &Value, fields: &Value) {
    let Some(field) = fields.get(name) else {
        let members = value.as_object().unwrap_or_else(|| panic!("{name} is not in the schema"));
        assert!(!members.is_empty(), "{name}");
        for (inner, value) in members {
            assert_conforms(&format!("{name}.{inner}"), value, fields);
        }
        return;
    };
    assert_eq!(value.is_array(), field["normalize"] == json!(["array"]), "{name}: {value}");
    for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        let text = value.as_str();
        let has_type = match field["type"].as_str().unwrap() {
            "keyword" | "wildcard" | "match_only_text" => text.is_some(),
            "long" => value.is_i64(),
            "ip" => text.is_some_and(|text| text.parse::<IpAddr>().is_ok()),
            "date" => text.is_some_and(|text| {
                text.replace(|it: char| it.is_ascii_digit(), "0") == "0000-00-00T00:00:00.000Z"
            }),
            "object" => value.as_object().is_some_and(|it| it.values().all(Value::is_string)),
            other => panic!("{name} is a {other}"),
        };
        let allowed = field["allowed_values"].as_array();
        let is_allowed = allowed.is_none_or(|all| all.iter().any(|it| it["name"] == *value));
        assert!(has_type && is_allowed, "{name}: {value}");
    }
}
