//! An outage that fills the spool, and its replay beside live traffic.

use std::io::{BufReader, Write};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{self, Load, Response};
use ngx_kafka_tests::proxy::Proxy;
use ngx_kafka_tests::{Folder, Nginx, Setup, free_port, process};

use crate::report::Report;

const MB: usize = 1024 * 1024;
/// Each request is logged this many times, so that HTTP is not the limit.
const COPIES: usize = 16;
const BURST: usize = 100;
const RECORD: usize = 360;

pub fn run(_: &mut Report) {
    println!(
        "\nThe disk writes and syncs {:.0} MB/s, 2 MB at a time. With {RECORD}-byte records:\n",
        disk_rate()
    );
    println!(
        "| Spool | Spooling, records/s | Replay, records/s | Live records meanwhile | Start, ms | Peak resident, MB |\n|-|-|-|-|-|-|"
    );
    for size in [100 * MB, 1024 * MB] {
        outage(size);
    }
}

fn outage(size: usize) {
    let (broker, port) = (FakeBroker::start(), free_port());
    let topics = "kafka_topic t format=line;".repeat(COPIES);
    let http = format!(
        "kafka_cluster {{ brokers 127.0.0.1:{port}; spool spool max_size=2g; drain_timeout 0; }}
         kafka_format line '{}'; {topics}",
        "x".repeat(RECORD)
    );
    let mut nginx = Setup::serving(http).with_status().start();
    let (start, records) = (Instant::now(), fill(&nginx, size));
    let spooling = nginx.status("default").get("spooled") as f64 / start.elapsed().as_secs_f64();
    let mut peak = process::status(nginx.workers()[0], "VmHWM");
    nginx.stop();

    let start = Instant::now();
    nginx.start_again();
    assert_eq!(nginx.get("/"), 204);
    let startup = start.elapsed().as_millis();
    let _door = Proxy::start(port, broker.server.port);
    let load = Load::start(nginx.port, 1, Duration::from_millis(5), usize::MAX);
    while broker.received().records < 1000 {
        thread::sleep(Duration::from_millis(1));
    }
    let start = Instant::now();
    nginx.wait_for_counts(&[("recovered", records), ("spooled", 0), ("dropped", 0)]);
    let (replay, live) =
        (records as f64 / start.elapsed().as_secs_f64(), COPIES * (1 + load.stop()));
    nginx.wait_for_counts(&[("delivered", records + live)]);
    assert_eq!(broker.received().records, records + live);
    peak = peak.max(process::status(nginx.workers()[0], "VmHWM"));
    println!(
        "| {} MB | {spooling:.0} | {replay:.0} | {live} | {startup} | {:.1} |",
        size / MB,
        peak as f64 / 1024.0
    );
}

/// As fast as the spool takes them. Returns how many records that took.
fn fill(nginx: &Nginx, size: usize) -> usize {
    let (stream, mut records) = (http::connect(nginx.port), 0);
    let (mut reader, burst) =
        (BufReader::new(&stream), "GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(BURST));
    loop {
        let status = nginx.status("default");
        assert_eq!(status.get("dropped"), 0);
        if status.get("spool_bytes") >= size {
            return records;
        } else if status.get("buffer_bytes") < 12 * MB {
            (&stream).write_all(burst.as_bytes()).unwrap();
            (0..BURST).for_each(|_| assert_eq!(Response::read(&mut reader).unwrap().status, 204));
            records += BURST * COPIES;
        }
    }
}

fn disk_rate() -> f64 {
    let (folder, block, start) = (Folder::new("disk"), vec![1; 2 * MB], Instant::now());
    let mut file = fs::File::create(folder.path().join("file")).unwrap();
    (0..100).for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()).unwrap());
    200.0 / start.elapsed().as_secs_f64()
}
