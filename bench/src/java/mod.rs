//! Apache Kafka's own producer as a peer. This builds and drives the programs in `bench/java`.

pub mod cost;
pub mod distance;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use ngx_kafka_tests::{Folder, kafka, project_root};

/// The serial collector takes the least CPU. The heap is paged in beforehand, and compiler threads
/// stay, since one that exits takes its CPU time with it.
const OPTIONS: [&str; 7] = [
    "-XX:+UseSerialGC",
    "-Xms512m",
    "-Xmx512m",
    "-XX:+AlwaysPreTouch",
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

struct Programs(Folder);

/// A running program, which answers each line with a number.
struct Jvm {
    child: Child,
    answers: BufReader<ChildStdout>,
}

/// The heading of its column.
fn name() -> String {
    let output = Command::new("java").arg("--version").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    format!("kafka-clients {}, Java {}", kafka::version(), text.split(' ').nth(1).unwrap())
}

impl Programs {
    /// They will take their records from `text`.
    fn build(text: &str) -> Self {
        let this = Self(Folder::new("java"));
        this.0.write("text", text);
        let sources = fs::read_dir(project_root().join("bench/java")).unwrap();
        let mut compiler = Command::new("javac");
        compiler.args(["-proc:none", "-cp", &this.class_path(), "-d"]).arg(this.0.path());
        let status = compiler.args(sources.map(|file| file.unwrap().path())).status();
        assert!(status.unwrap().success(), "cannot build against kafka-clients");
        this
    }

    fn start(&self, main: &str, arguments: &[&str]) -> Jvm {
        let mut command = Command::new("java");
        command.args(OPTIONS).args(["-cp", &self.class_path(), main]);
        command.arg(self.0.path().join("text")).args(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Jvm { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn class_path(&self) -> String {
        format!("{}/*:{}", env::var("KAFKA_JARS").unwrap(), self.0.path().display())
    }
}

impl Jvm {
    fn ask(&mut self, line: &str) -> usize {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer.trim().parse().expect("an answer from Java")
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
