//! Runs Java with Kafka's jars: its tools, and its own client.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

use super::Admin;
use crate::project_root;

/// Kafka's own producer and consumer, in `t/java/Client.java`.
pub struct JavaClient<'a>(pub &'a Admin);

impl JavaClient<'_> {
    /// Writes one record for each key.
    pub fn write_keys(&self, topic: &str, keys: &[String]) {
        self.run("write", &[topic], &keys.join("\n"));
    }

    /// Returns the values in each of the topics, as `topic value`.
    pub fn read(&self, topics: &[&str]) -> Vec<String> {
        self.run("read", topics, "").lines().map(String::from).collect()
    }

    /// Writes a batch in each codec, and transactions that end in each way: see
    /// `t/java/Fixtures.java`.
    pub fn write_fixtures(&self, codecs: &str, transactions: &str) {
        let source = project_root().join("t/java/Fixtures.java");
        run(command(source.to_str().unwrap()).args([&self.0.brokers(), codecs, transactions]), "");
    }

    fn run(&self, action: &str, topics: &[&str], input: &str) -> String {
        let source = project_root().join("t/java/Client.java");
        run(command(source.to_str().unwrap()).args([action, &self.0.brokers()]).args(topics), input)
    }
}

pub(super) fn command(main: &str) -> Command {
    command_with(&format!("{}/*", env::var("KAFKA_JARS").unwrap()), &[], main)
}

/// The JVM is tuned to start quickly and stay small.
pub(super) fn command_with(class_path: &str, options: &[String], main: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    // Old brokers reach into these to unmap their indexes.
    for package in ["sun.nio.ch", "java.nio", "jdk.internal.ref"] {
        command.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
    }
    let logging = project_root().join("t/java/log4j.properties");
    command.arg(format!("-Dlog4j.configuration=file:{}", logging.display()));
    command.args(options).args(["-cp", class_path, main]);
    command
}

pub(super) fn run(command: &mut Command, input: &str) -> String {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
