//! Builds and drives `bench/produce.c`.

use std::env;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use ngx_kafka_tests::fake_broker::{FakeBroker, Options};
use ngx_kafka_tests::{Folder, free_port, project_root};

use crate::contest::Peer;
use crate::cpu::{self, Stopwatch};

pub struct Program(Folder);

#[derive(Clone, Copy)]
pub struct Tuning {
    /// Between flushes.
    pub burst_bytes: usize,
    pub batch_bytes: usize,
    pub linger_millis: usize,
    /// Whether its threads share one core.
    pub is_pinned: bool,
    /// Records in one call.
    pub bulk: usize,
}

pub struct Producer {
    sink: FakeBroker,
    child: Child,
    stopwatch: Stopwatch,
    sent: usize,
}

impl Program {
    /// It will cut its records from `text`.
    pub fn build(text: &str) -> Self {
        let folder = Folder::new("librdkafka");
        folder.write("text", text);
        let mut compiler = Command::new("cc");
        compiler.current_dir(folder.path()).arg(project_root().join("bench/produce.c"));
        if let Ok(prefix) = env::var("LIBRDKAFKA_PREFIX") {
            compiler.args([format!("-I{prefix}/include"), format!("-L{prefix}/lib")]);
            compiler.arg(format!("-Wl,-rpath,{prefix}/lib"));
        }
        let status = compiler.args(["-O2", "-o", "produce", "-lrdkafka"]).status();
        assert!(status.unwrap().success(), "cannot build against librdkafka");
        Self(folder)
    }

    pub fn version(&self) -> String {
        String::from_utf8(self.command().output().unwrap().stdout).unwrap()
    }

    pub fn start(
        &self,
        partitions: i32,
        record_len: usize,
        (codec, level): (&str, u32),
        Tuning { burst_bytes, batch_bytes, linger_millis, is_pinned, bulk }: Tuning,
    ) -> Producer {
        let sink = FakeBroker::with(free_port(), Options::modern(partitions));
        let arguments = format!(
            "text {record_len} {} {bulk} bootstrap.servers {} acks all enable.idempotence true
             compression.codec {codec} compression.level {level} linger.ms {linger_millis}
             batch.size {batch_bytes} batch.num.messages 1000000 socket.nagle.disable true",
            burst_bytes.div_ceil(record_len),
            sink.server.address()
        );
        let mut command = self.command();
        command.args(arguments.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = command.spawn().unwrap();
        if is_pinned {
            // Threads that start later inherit it.
            cpu::pin(child.id());
        }
        Producer { sink, stopwatch: Stopwatch::start(child.id()), child, sent: 0 }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.0.path().join("produce"));
        command.current_dir(self.0.path());
        command
    }
}

impl Peer for Producer {
    fn round(&mut self, records: usize) -> f64 {
        self.child.stdin.as_mut().unwrap().write_all(b".").unwrap();
        self.child.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the end of a round");
        self.sent += records;
        assert_eq!(self.sink.received().records, self.sent, "not every record arrived once");
        self.stopwatch.lap()
    }

    fn sink(&self) -> &FakeBroker {
        &self.sink
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
