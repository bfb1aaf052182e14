//! Records without secrets, and in the forms that other systems read.

mod configuration;
mod consumers;
mod decoded;
mod ecs;
mod error_log;
mod fields;
mod manual;
mod otlp;
#[path = "../../../../crates/render/tests/redact/planted.rs"]
mod planted;
mod redaction;

use std::process::Command;

use ngx_kafka_tests::kcat::Record;
use serde_json::Value;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPAN_ID: &str = "00f067aa0ba902b7";
const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

fn parsed(records: &[Record]) -> Vec<Value> {
    records.iter().map(|record| serde_json::from_str(record.text()).unwrap()).collect()
}

/// Returns what the command prints.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn hostname() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().to_lowercase()
}
