//! What workers cost while no request comes, and how long they take over tidying up.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ngx_kafka_spool::SegmentReader;
use ngx_kafka_store::{Arena, Envelope, Plain, Ring};
use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::process::SIGQUIT;
use ngx_kafka_tests::proxy::Proxy;
use ngx_kafka_tests::{Nginx, Setup, free_port, wait_until};

use super::{Subject, clusters};
use crate::report::{Report, Target};
use crate::samples::{Samples, repeats};

const WORKERS: usize = 64;
const CLUSTERS: usize = 40;
const NAMES: usize = 5400;
const WATCHED: Duration = Duration::from_secs(10);
const IDLE_SHARE: Target = Target::AtMost(5.0);

pub fn run(report: &mut Report) {
    let thrice = |measure: &dyn Fn() -> f64| -> Samples { repeats(3).map(|_| measure()).collect() };
    report.table_of_figures(["Without requests", "CPU, % of a core"]);
    report.figure("64 workers and 40 clusters", &thrice(&|| idle(false)), IDLE_SHARE);
    report.figure("The same, each with a spool", &thrice(&|| idle(true)), IDLE_SHARE);
    report.figure("5,400 missing names in the spool", &thrice(&spooled_names), Target::None);

    report.table_of_figures(["Tidying up", "Time, ms"]);
    report.figure("The longest step in freeing a buffer of 1 GB", &thrice(&free), Target::None);
    report.figure("From QUIT until 7 MB are on disk", &thrice(&secure), Target::AtMost(4000.0));
    report.figure("Two workers take over the files of forty", &thrice(&take_over), Target::None);
}

/// Nearly every worker has a connection for each cluster.
fn idle(has_spool: bool) -> f64 {
    const REQUESTS: usize = 4 * WORKERS;
    let mut subject = Subject::start(1, |sink| {
        let spool = |number| if has_spool { format!("spool s{number};") } else { String::new() };
        let logs: String =
            (0..CLUSTERS).map(|it| format!("kafka_topic t cluster=c{it};")).collect();
        let server = "server { listen 127.0.0.1:@PORT@ reuseport; return 204; }";
        Setup::new(clusters(CLUSTERS, sink, spool) + &logs + server).workers(WORKERS)
    });
    (0..REQUESTS).for_each(|_| assert_eq!(subject.nginx.get("/"), 204));
    wait_until("every record", || subject.sink.received().records >= REQUESTS * CLUSTERS);
    share_of_a_core(&mut subject)
}

fn spooled_names() -> f64 {
    let port = free_port();
    let mut subject = Subject::start(1, |_| {
        let cluster = format!("kafka_cluster {{ brokers 127.0.0.1:{port}; spool spool; }}");
        Setup::serving(cluster + "kafka_topic absent-$arg_n;")
    });
    let mut client = Client::new(subject.nginx.port);
    (0..NAMES).for_each(|name| assert_eq!(client.get(&format!("/?n={name}")), 204));
    subject.nginx.wait_for_counts(&[("spooled", NAMES)]);
    let _door = Proxy::start(port, subject.sink.server.port);
    share_of_a_core(&mut subject)
}

fn share_of_a_core(subject: &mut Subject) -> f64 {
    let start = Instant::now();
    subject.lap();
    thread::sleep(WATCHED);
    // Each worker is read as much later the second time as it was the first.
    let elapsed = start.elapsed();
    100.0 * subject.lap() / elapsed.as_nanos() as f64
}

/// Each step is one event in a worker.
fn free() -> f64 {
    let arena = Arena::new().unwrap();
    let claim = arena.claim_free(0).unwrap();
    let mut ring = Ring::shared(claim.memory(1 << 30).unwrap()).unwrap();
    let queue = ring.add_queue();
    let envelope =
        Envelope { topic: b"t", partition: None, timestamp: 0, queued_at: 0, sender: 0, flags: 0 };
    let content = Plain { value: Some(&[0; 360]), ..Plain::default() };
    while let Ok(staged) = ring.stage(&envelope, &content, 1000) {
        ring.commit(staged, queue);
    }
    ring.settle(queue, usize::MAX, |_, _| true);
    let (mut longest, mut has_more) = (Duration::ZERO, true);
    while has_more {
        let start = Instant::now();
        has_more = ring.trim();
        longest = longest.max(start.elapsed());
    }
    longest.as_secs_f64() * 1000.0
}

/// The broker takes a batch and never answers. Half of the default buffer waits behind it.
fn secure() -> f64 {
    const RECORDS: usize = 18_000;
    let mut subject = Subject::start(4, |sink| {
        let cluster = format!("kafka_cluster {{ brokers {sink}; spool spool after=1h; }}");
        Setup::serving(format!(
            "{cluster} kafka_format f '{}'; kafka_topic mute-t format=f;",
            "~".repeat(360)
        ))
    });
    let nginx = &mut subject.nginx;
    send_numbered(nginx.port, 0..RECORDS);
    let start = Instant::now();
    nginx.signal(SIGQUIT);
    wait_until("every record to be on disk", || records_on_disk(nginx) >= RECORDS);
    start.elapsed().as_secs_f64() * 1000.0
}

fn records_on_disk(nginx: &Nginx) -> usize {
    let records = |file: fs::DirEntry| {
        let contents = fs::File::open(file.path()).ok()?;
        let reader = SegmentReader::open(file.file_name().to_str()?, contents).ok()?.ok()?;
        Some(reader.entries().iter().map(|entry| entry.records).sum::<usize>())
    };
    let files = fs::read_dir(nginx.folder().path().join("spool")).unwrap();
    files.flatten().filter_map(records).sum()
}

fn take_over() -> f64 {
    let http = format!(
        "kafka_cluster {{ brokers 127.0.0.1:{}; spool spool after=0; drain_timeout 0; }}
         kafka_topic t; server {{ listen 127.0.0.1:@PORT@ reuseport; return 204; }}",
        free_port()
    );
    let mut nginx = Setup::new(&http).with_status().workers(40).start();
    (0..1000).for_each(|_| assert_eq!(nginx.get("/"), 204));
    nginx.wait_for_counts(&[("spooled", 1000)]);
    let old = owners_of_files(&nginx);
    nginx.set_workers(2);
    let start = Instant::now();
    nginx.reconfigure(&http);
    wait_until("new owners", || owners_of_files(&nginx).is_disjoint(&old));
    start.elapsed().as_secs_f64() * 1000.0
}

fn owners_of_files(nginx: &Nginx) -> BTreeSet<String> {
    let files = fs::read_dir(nginx.folder().path().join("spool")).unwrap();
    files
        .filter_map(|file| Some(file.ok()?.file_name().to_str()?.split('.').nth(1)?.into()))
        .collect()
}
