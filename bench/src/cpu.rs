//! A process's CPU time: all its threads, in the kernel too.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

pub struct Stopwatch {
    process: u32,
    last: u64,
}

impl Stopwatch {
    pub fn start(process: u32) -> Self {
        Self { process, last: nanos_at_rest(process) }
    }

    /// Nanoseconds since the last lap, so work that trails a round counts in the next.
    pub fn lap(&mut self) -> f64 {
        let before = std::mem::replace(&mut self.last, nanos_at_rest(self.process));
        (self.last - before) as f64
    }
}

/// Cores drift apart too, so the subjects of a comparison share one.
pub fn pin(process: u32) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
    let last = allowed.rsplit(['\t', ',', '-']).next().unwrap();
    let output = Command::new("taskset").args(["-apc", last, &process.to_string()]).output();
    assert!(output.expect("taskset").status.success(), "cannot pin {process} to core {last}");
}

/// The kernel's count for a running thread is up to a tick old, which is as long as a round.
pub fn nanos_at_rest(process: u32) -> u64 {
    let mut previous = None;
    loop {
        let reading = nanos_if_asleep(process);
        if let Some(nanos) = reading.filter(|_| reading == previous) {
            return nanos;
        }
        previous = reading;
        thread::sleep(Duration::from_micros(50));
    }
}

fn nanos_if_asleep(process: u32) -> Option<u64> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads
        .map(|thread| {
            let read = |name| fs::read_to_string(thread.as_ref().ok()?.path().join(name)).ok();
            read("stat").filter(|stat| !stat.contains(") R "))?;
            Some(read("schedstat").expect("schedstat").split(' ').next()?.parse::<u64>().unwrap())
        })
        .sum()
}
