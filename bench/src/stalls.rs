//! The longest turn of a worker's event loop while it works off a backlog.
//!
//! Turns are taken in the thread's CPU time, which a host's stalls do not touch.

use std::time::{Duration, Instant};

use ngx_kafka_tests::fake_broker::{FakeBroker, Options};
use ngx_kafka_tests::http::Load;
use ngx_kafka_tests::{Nginx, free_port, process, wait_until};

use crate::report::{Report, Target};
use crate::samples::{Samples, repeats};
use crate::turns::Meter;
use crate::{backlog, logging};

const REPEATS: usize = 3;
const LONGEST_TURN_MS: Target = Target::AtMost(2.0);
/// Between the live requests, whose records mix with the backlog.
const PAUSE: Duration = Duration::from_millis(5);
/// This is longer than a worker ever waits before it gives more memory back.
const STANDSTILL: Duration = Duration::from_secs(7);

/// A worker whose broker is away, and that takes no more records.
struct Outage {
    nginx: Nginx,
    meter: Meter,
    broker_port: u16,
    waiting: usize,
    offered: usize,
    /// By how much the backlog has made the worker grow.
    growth_kb: u64,
    full_kb: u64,
}

/// The longest turns, in milliseconds.
struct Recovery {
    draining: f64,
    freeing: f64,
}

pub fn run(report: &mut Report) {
    let measure = |scene: fn() -> Recovery| -> (Samples, Samples) {
        let (draining, freeing) =
            repeats(REPEATS).map(|_| scene()).map(|it| (it.draining, it.freeing)).unzip();
        (Samples(draining), Samples(freeing))
    };
    report.table_of_figures(["Longest turn of the event loop", "CPU, ms"]);
    let scenes: [(_, fn() -> _); 3] = [
        ("A full buffer and spool drain", with_spool),
        ("A killed worker's full buffer is adopted and drains", with_killed_worker),
        ("A full buffer of 256 MB drains", with_large_buffer),
    ];
    for (name, scene) in scenes {
        let (draining, freeing) = measure(scene);
        report.figure(name, &draining, LONGEST_TURN_MS);
        report.figure(&format!("{name}: freeing the memory"), &freeing, LONGEST_TURN_MS);
    }
}

fn with_spool() -> Recovery {
    Outage::fill("spool spool max_size=256m;", "spool_full").recover()
}

fn with_killed_worker() -> Recovery {
    let mut outage = Outage::fill("", "buffer_full");
    outage.nginx.kill_worker(outage.nginx.workers()[0]);
    wait_until("a new worker", || !outage.nginx.workers().is_empty());
    outage.recover()
}

fn with_large_buffer() -> Recovery {
    Outage::fill("buffer 256m;", "buffer_full").recover()
}

impl Outage {
    /// Sends lines until they are refused for `reason`. Turns count from when this returns.
    fn fill(settings: &str, reason: &str) -> Self {
        let broker_port = free_port();
        let http = logging::kafka_topic(&format!("127.0.0.1:{broker_port}"), settings, "t", "line");
        let (setup, meter) = Meter::attach(backlog::setup(&http, "t"));
        let nginx = setup.start();
        assert_eq!(nginx.get("/"), 204);
        let empty_kb = resident_kb(nginx.workers()[0]);
        let waiting = backlog::fill(&nginx, reason);
        let offered = nginx.status("default").get("offered");
        let full_kb = resident_kb(nginx.workers()[0]);
        meter.lap();
        Self { nginx, meter, broker_port, waiting, offered, growth_kb: full_kb - empty_kb, full_kb }
    }

    /// Brings the broker back. Every turn from then on counts in one of the two figures.
    fn recover(self) -> Recovery {
        let load = Load::start(self.nginx.port, 1, PAUSE, usize::MAX);
        let sink = FakeBroker::with(self.broker_port, Options::modern(10));
        backlog::arrival(&sink, self.waiting);
        let draining = self.meter.lap();
        self.wait_until_freed();
        let freeing = self.meter.lap();

        // A full buffer drops live records. All others must arrive.
        let offered = self.offered + load.stop();
        let status =
            self.nginx.wait_for_counts(&[("offered", offered), ("buffered", 0), ("spooled", 0)]);
        let dropped = status.get("dropped.buffer_full") + status.get("dropped.spool_full");
        assert_eq!(sink.records("t") + dropped + status.get("refused"), offered);
        Recovery { draining, freeing }
    }

    /// Until most of the backlog's memory has gone, and the worker has stopped shrinking.
    fn wait_until_freed(&self) {
        let worker = self.nginx.workers()[0];
        let mut lowest = (u64::MAX, Instant::now());
        wait_until("the backlog's memory to be freed", || {
            let now_kb = resident_kb(worker);
            if now_kb < lowest.0 {
                lowest = (now_kb, Instant::now());
            }
            now_kb < self.full_kb - self.growth_kb / 2 && lowest.1.elapsed() > STANDSTILL
        });
    }
}

fn resident_kb(worker: u32) -> u64 {
    process::status(worker, "RssAnon") + process::status(worker, "RssShmem")
}
