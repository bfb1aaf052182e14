//! An outage that fills the spool, and its replay beside live traffic.

use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::Load;
use ngx_kafka_tests::proxy::Proxy;
use ngx_kafka_tests::{Folder, Nginx, free_port, process};

use crate::backlog::{self, Feeder};
use crate::logging;
use crate::report::{Report, Target};
use crate::samples::Samples;

const MB: usize = 1024 * 1024;
/// What format 1 and every uncompressed run add to a record without a key or headers.
const FRAMING: usize = 23;

pub fn run(report: &mut Report) {
    println!("\nThe disk writes and syncs {:.0} MB/s, 2 MB at a time.\n", disk_rate());
    println!(
        "| Log lines | Spooling, records/s | Replay, records/s | Live records meanwhile | Start, ms | Peak resident, MB |\n|-|-|-|-|-|-|"
    );
    let [_, per_megabyte] = [100 * MB, 1024 * MB].map(outage);
    let [plain, ours] = per_megabyte.map(|figure| Samples(vec![figure]));
    report.table(["Records in a megabyte", "Uncompressed", "The spool", "Ratio"]);
    report.ratio("JSON log lines", &plain, &ours, Target::AtLeast(3.0));
}

/// Returns the records that a megabyte would hold without compression, and those that it does.
fn outage(size: usize) -> [f64; 2] {
    let (broker, port) = (FakeBroker::start(), free_port());
    let settings = "spool spool max_size=2g; drain_timeout 0;";
    let http = logging::kafka_topic(&format!("127.0.0.1:{port}"), settings, "t", "line");
    let mut nginx = backlog::setup(&http, "t").start();
    let mut feeder = Feeder::new(nginx.port);
    let start = Instant::now();
    fill(&nginx, &mut feeder, size);
    let (status, records) = (nginx.status("default"), feeder.records);
    let spooled = status.get("spooled");
    let spooling = spooled as f64 / start.elapsed().as_secs_f64();
    let per_megabyte = [
        (records * MB) as f64 / (feeder.bytes + records * FRAMING) as f64,
        (spooled * MB) as f64 / status.get("spool_bytes") as f64,
    ];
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
    let (replay, live) = (records as f64 / start.elapsed().as_secs_f64(), 1 + load.stop());
    nginx.wait_for_counts(&[("delivered", records + live)]);
    assert_eq!(broker.received().records, records + live);
    peak = peak.max(process::status(nginx.workers()[0], "VmHWM"));
    println!(
        "| {} MB | {spooling:.0} | {replay:.0} | {live} | {startup} | {:.1} |",
        size / MB,
        peak as f64 / 1024.0
    );
    per_megabyte
}

/// Sends so many bytes of lines, as fast as the spool takes them.
fn fill(nginx: &Nginx, feeder: &mut Feeder, size: usize) {
    while feeder.bytes < size {
        if nginx.status("default").get("buffer_bytes") < 12 * MB {
            feeder.send().expect("room for the lines");
        }
    }
}

fn disk_rate() -> f64 {
    let (folder, block, start) = (Folder::new("disk"), vec![1; 2 * MB], Instant::now());
    let mut file = fs::File::create(folder.path().join("file")).unwrap();
    (0..100).for_each(|_| file.write_all(&block).and_then(|()| file.sync_data()).unwrap());
    200.0 / start.elapsed().as_secs_f64()
}
