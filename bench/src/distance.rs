//! The log lines that one worker gets into one partition of a distant broker.

use std::thread;
use std::time::{Duration, Instant};

use ngx_kafka_tests::free_port;
use ngx_kafka_tests::kafka::{self, Admin, Kafka};
use ngx_kafka_tests::proxy::{Proxy, Rules};

use crate::backlog::{self, Feeder};
use crate::report::{Report, Target};
use crate::samples::{Samples, repeats};

const ROUND_TRIP: Duration = Duration::from_millis(200);
/// The first batches connect, and learn how well the lines compress.
const WARM_UP: usize = 8;
const BATCHES: usize = 25;

pub fn run(report: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("a distant broker needs Apache Kafka");
    }
    let kafka = Kafka::start(1);
    let [plain, lz4, zstd] = ["none", "lz4", "zstd"]
        .map(|codec| repeats(3).map(|_| rate(&kafka.admin(), codec)).collect::<Samples>());
    report.table(["Log lines a second, 200 ms away", "Uncompressed", "Compressed", "Ratio"]);
    report.ratio("lz4", &plain, &lz4, Target::AtLeast(3.0));
    report.ratio("zstd", &plain, &zstd, Target::None);
}

/// The buffer is kept full, and time is taken from one acknowledgement to another.
fn rate(admin: &Admin, codec: &str) -> f64 {
    let (topic, port) = (admin.new_topic(1), free_port());
    let rules = Rules { produce_delay: ROUND_TRIP, ..Rules::default() };
    let _link = Proxy::start_with(port, admin.ports[0].plain, rules);
    let http = format!("kafka_cluster {{ brokers 127.0.0.1:{port}; compression {codec}; }}");
    let nginx = backlog::setup(&http, &topic).start();
    let mut feeder = Feeder::new(nginx.port);
    let mut steps = vec![(0, Instant::now())];
    while steps.len() <= WARM_UP + BATCHES {
        let status = nginx.status("default");
        if status.get("delivered") > steps[steps.len() - 1].0 {
            steps.push((status.get("delivered"), Instant::now()));
        }
        let has_room = status.get("buffer_bytes") < status.get("buffer_limit_bytes") / 8 * 7;
        if !has_room || feeder.send().is_err() {
            thread::sleep(Duration::from_millis(2));
        }
    }
    nginx.wait_for_counts(&[("delivered", feeder.records)]);
    assert_eq!(admin.count_records(&topic), feeder.records);
    let [(before, start), (after, end)] = [steps[WARM_UP], steps[WARM_UP + BATCHES]];
    (after - before) as f64 / (end - start).as_secs_f64()
}
