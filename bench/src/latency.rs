//! The 99th percentile of request latency during an outage and the drain after it.
//!
//! Requests leave on a schedule whatever became of earlier ones, and each is timed from when it
//! was due. So a stall counts for every request that it delays.

use std::fs::File;
use std::io::{BufReader, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ngx_kafka_tests::fake_broker::{FakeBroker, Options};
use ngx_kafka_tests::http::{self, Response};
use ngx_kafka_tests::{Folder, Nginx, free_port};

use crate::backlog::{self, arrival};
use crate::report::{Report, Target, number};
use crate::samples::{Samples, repeats};
use crate::{logging, traffic};

const REPEATS: usize = 9;
const CONNECTIONS: usize = 16;
const REQUESTS_A_SECOND: [u32; 2] = [1_000, 5_000];
/// Records begin to go to the spool after two seconds.
const OUTAGE: Duration = Duration::from_secs(3);
const BASELINE: Duration = Duration::from_secs(2);
/// Freeing the last spool's memory can stall a virtual machine's cores for seconds, whatever runs.
const SETTLING: Duration = Duration::from_secs(4);
const SPOOL: &str = "spool spool max_size=256m;";

#[derive(Clone, Copy)]
struct Load<'a> {
    requests: &'a [String],
    interval: Duration,
}

pub fn run(report: &mut Report) {
    let requests: Vec<_> = traffic::requests(20_000).collect();
    for rate in REQUESTS_A_SECOND {
        compare(report, &requests, rate);
    }
}

fn compare(report: &mut Report, requests: &[String], rate: u32) {
    let load = Load { requests, interval: Duration::from_secs(1) / rate };
    let quiet = logging::nothing().start();
    let [mut nothing, mut control, mut down, mut draining, mut seconds] = <[Samples; 5]>::default();
    for _ in repeats(REPEATS) {
        thread::sleep(SETTLING);
        nothing.0.push(p99_during(&quiet, load, || pause(BASELINE)).0);
        control.0.push(p99_during(&quiet, load, || use_disk(BASELINE)).0);
        let port = free_port();
        let nginx = start(port);
        let (p99, _) = p99_during(&nginx, load, || pause(OUTAGE));
        down.0.push(p99);
        let backlog = backlog::fill(&nginx, "spool_full");
        let (mut sink, filled) = (None, nginx.status("default").get("offered"));

        let (p99, late) = p99_during(&nginx, load, || {
            let sink = sink.insert(FakeBroker::with(port, Options::modern(10)));
            let window = arrival(sink, 1)..arrival(sink, backlog);
            seconds.0.push((window.end - window.start).as_secs_f64());
            window
        });
        draining.0.push(p99);
        // A full buffer drops records. All others must arrive.
        let status =
            nginx.wait_for_counts(&[("offered", filled + late), ("buffered", 0), ("spooled", 0)]);
        let dropped = status.get("dropped.buffer_full") + status.get("dropped.spool_full");
        assert_eq!(sink.unwrap().records("t") + dropped + status.get("refused"), filled + late);
    }
    let title = format!("p99 at {} requests a second, ms", number(rate.into()));
    report.table([&title, "No logging", "This", "More"]);
    report.difference("Kafka is down", &nothing, &down, Target::AtMost(1.0));
    // A host's own stalls decide this row, so `stalls` judges the drain by the worker's CPU time.
    let name = format!("A full buffer and spool drain, in {} s", number(seconds.median()));
    report.difference(&name, &nothing, &draining, Target::None);
    report.difference("No module, and a neighbour uses the disk", &nothing, &control, Target::None);
}

/// Nothing listens on `broker_port` yet.
fn start(broker_port: u16) -> Nginx {
    let http = logging::kafka_topic(&format!("127.0.0.1:{broker_port}"), SPOOL, "t", "line");
    backlog::setup(&http, "t").start()
}

fn pause(duration: Duration) -> Range<Instant> {
    let start = Instant::now();
    thread::sleep(duration);
    start..Instant::now()
}

/// Shows what the machine itself does to latency meanwhile. A replay syncs a mark for each run.
fn use_disk(duration: Duration) -> Range<Instant> {
    let (folder, start) = (Folder::new("neighbour"), Instant::now());
    let mut file = File::create(folder.path().join("file")).unwrap();
    while start.elapsed() < duration {
        file.write_all(&[0; 4096]).and_then(|()| file.sync_data()).unwrap();
        thread::sleep(Duration::from_millis(2));
    }
    start..Instant::now()
}

/// Sends requests for as long as `scene` runs. Returns the milliseconds of the 99th percentile
/// among those due in the window that it returns, and how many were sent in all.
fn p99_during(
    nginx: &Nginx,
    Load { requests, interval }: Load,
    scene: impl FnOnce() -> Range<Instant>,
) -> (f64, usize) {
    let streams = &[(); CONNECTIONS].map(|()| http::connect(nginx.port));
    let (is_over, (sent, unanswered)) = (&AtomicBool::new(false), mpsc::channel());
    let (window, latencies) = thread::scope(|scope| {
        scope.spawn(move || {
            let mut due = Instant::now();
            let turns = streams.iter().cycle().zip(requests.iter().cycle());
            for (mut stream, request) in turns.take_while(|_| !is_over.load(Relaxed)) {
                due += interval;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                sent.send(due).unwrap();
                stream.write_all(request.as_bytes()).unwrap();
            }
        });
        let reader = scope.spawn(|| {
            let mut readers = streams.each_ref().map(BufReader::new);
            let answers = unanswered.into_iter().enumerate().map(|(turn, due)| {
                assert_eq!(Response::read(&mut readers[turn % CONNECTIONS]).unwrap().status, 204);
                (due, due.elapsed())
            });
            answers.collect::<Vec<_>>()
        });
        let window = {
            let _stop = SetOnDrop(is_over);
            scene()
        };
        (window, reader.join().unwrap())
    });
    let mut within: Vec<_> =
        latencies.iter().filter(|(due, _)| window.contains(due)).map(|it| it.1).collect();
    within.sort();
    (within[within.len() * 99 / 100].as_secs_f64() * 1000.0, latencies.len())
}

/// Stops the requests after a panic too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
