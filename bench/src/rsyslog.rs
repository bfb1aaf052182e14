//! A private rsyslog that follows a file into Kafka. `RSYSLOGD` and `RSYSLOG_MODULES` say where it is.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fmt};

use ngx_kafka_tests::process::{Process, SIGKILL};
use ngx_kafka_tests::{Folder, wait_until};

use crate::cpu::{self, Stopwatch};

pub struct Rsyslog {
    pub stopwatch: Stopwatch,
    // It stops before its folder goes.
    _process: Process,
    _folder: Folder,
}

#[derive(Clone, Copy)]
pub struct Tuning {
    /// It reads the file once a second, and not whenever that is written.
    pub polls: bool,
    /// Without a queue, the thread that reads a line also gives it to librdkafka.
    pub has_queue: bool,
    /// Whether its threads share one core.
    pub is_pinned: bool,
}

pub fn is_available() -> bool {
    env::var_os("RSYSLOGD").is_some()
}

pub fn version() -> String {
    let text = String::from_utf8(command().arg("-v").output().unwrap().stdout).unwrap();
    text.split_whitespace().nth(1).unwrap().into()
}

fn command() -> Command {
    Command::new(env::var_os("RSYSLOGD").unwrap())
}

impl Rsyslog {
    pub fn start(file: &Path, brokers: &str, topic: &str, tuning: Tuning) -> Self {
        let folder = Folder::new("rsyslog");
        let settings = folder.write("conf", configure(folder.path(), file, brokers, topic, tuning));
        let mut command = command();
        command.arg("-n").arg("-f").arg(settings).arg("-i").arg(folder.path().join("pid"));
        command.arg("-M").arg(env::var_os("RSYSLOG_MODULES").unwrap()).stdin(Stdio::null());
        let mut process = Process::start(command, SIGKILL);
        wait_until("rsyslog to start", || {
            assert!(process.is_running(), "rsyslog exited");
            !folder.read("pid").is_empty()
        });
        if tuning.is_pinned {
            cpu::pin(process.id());
        }
        Self { stopwatch: Stopwatch::start(process.id()), _process: process, _folder: folder }
    }
}

/// Lines pass unparsed, with the module's `acks`, idempotence, codec and linger. Nothing is synced,
/// and threads never exit, which would take their CPU time with them.
fn configure(folder: &Path, file: &Path, brokers: &str, topic: &str, tuning: Tuning) -> String {
    let mode = if tuning.polls { r#"mode="polling" pollingInterval="1""# } else { "" };
    let queue = match tuning.has_queue {
        true => {
            r#"queue.type="FixedArray" queue.size="200000" queue.dequeueBatchSize="4096"
               queue.workerThreads="1" queue.timeoutWorkerThreadShutdown="-1""#
        }
        false => r#"queue.type="Direct""#,
    };
    format!(
        r#"global(workDirectory={folder:?} processInternalMessages="on" abortOnUncleanConfig="on")
           main_queue({queue})
           module(load="imfile" {mode})
           module(load="omkafka")
           template(name="line" type="list") {{ property(name="rawmsg") }}
           input(type="imfile" file={file:?} tag="nginx" ruleset="kafka")
           ruleset(name="kafka") {{
               action(type="omkafka" broker="{brokers}" topic="{topic}" template="line"
                      partitions.auto="on" topicConfParam=["acks=all"]
                      confParam=["enable.idempotence=true", "compression.codec=lz4", "linger.ms=100",
                                 "sticky.partitioning.linger.ms=100", "batch.size=1000000",
                                 "batch.num.messages=1000000", "queue.buffering.max.messages=1000000",
                                 "delivery.report.only.error=true", "socket.nagle.disable=true"])
           }}
           action(type="omfile" file={log:?})"#,
        log = folder.join("log")
    )
}

impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mode = if self.polls { "polling" } else { "inotify" };
        let queue = if self.has_queue { "a queue" } else { "no queue" };
        let cores = if self.is_pinned { "one core" } else { "all cores" };
        write!(out, "{mode}, {queue}, {cores}")
    }
}
