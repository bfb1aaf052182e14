//! The log lines that one worker gets into one partition of a distant broker.

use std::thread;
use std::time::{Duration, Instant};

use ngx_kafka_tests::free_port;
use ngx_kafka_tests::kafka::{self, Admin, Kafka};
use ngx_kafka_tests::proxy::Proxy;

use crate::backlog::{self, Feeder};
use crate::report::{Report, Target};
use crate::samples::{Samples, repeats};

const ROUND_TRIP: Duration = Duration::from_millis(200);
/// The first batches connect, and learn how well the lines compress.
const WARM_UP: Duration = ROUND_TRIP.saturating_mul(8);
const TIMED: Duration = ROUND_TRIP.saturating_mul(25);
pub const POLL: Duration = Duration::from_millis(2);

/// A new topic, and a proxy that can make its broker seem far away.
pub struct Link<'a> {
    pub topic: String,
    admin: &'a Admin,
    proxy: Proxy,
}

pub fn run(report: &mut Report) {
    if !kafka::is_available() {
        return kafka::skip("a distant broker needs Apache Kafka");
    }
    let kafka = Kafka::start(1);
    let [plain, lz4, zstd] = ["none", "lz4", "zstd"].map(|codec| {
        repeats(3)
            .map(|_| rate(&kafka.admin(), 1, &format!("compression {codec};")))
            .collect::<Samples>()
    });
    report.table(["Log lines a second, 200 ms away", "Uncompressed", "Compressed", "Ratio"]);
    report.ratio("lz4", &plain, &lz4, Target::AtLeast(3.0));
    report.ratio("zstd", &plain, &zstd, Target::None);
}

/// Returns the lines a second of a worker whose buffer is kept full. `settings` are its cluster's.
pub fn rate(admin: &Admin, partitions: usize, settings: &str) -> f64 {
    let link = Link::new(admin, partitions);
    let http = format!("kafka_cluster {{ brokers {}; {settings} }}", link.address());
    let nginx = backlog::setup(&http, &link.topic).start();
    let mut feeder = Feeder::new(nginx.port);
    let rate = link.rate_from_afar(|| {
        let status = nginx.status("default");
        let has_room = status.get("buffer_bytes") < status.get("buffer_limit_bytes") / 8 * 7;
        if !has_room || feeder.send().is_err() {
            thread::sleep(POLL);
        }
        status.get("delivered")
    });
    nginx.wait_for_counts(&[("delivered", feeder.records)]);
    link.close(feeder.records);
    rate
}

impl<'a> Link<'a> {
    pub fn new(admin: &'a Admin, partitions: usize) -> Self {
        let proxy = Proxy::start(free_port(), admin.ports[0].plain);
        Self { topic: admin.new_topic(partitions), admin, proxy }
    }

    pub fn address(&self) -> String {
        self.proxy.server.address()
    }

    /// Delays answers while it measures. `poll` returns the records acknowledged so far, and time is
    /// taken from one acknowledgement to another.
    pub fn rate_from_afar(&self, mut poll: impl FnMut() -> usize) -> f64 {
        self.proxy.rules().produce_delay = ROUND_TRIP;
        let mut acknowledgement_after = |wait: Duration| {
            let (start, mut before) = (Instant::now(), poll());
            loop {
                let (now, count) = (Instant::now(), poll());
                if count > before && now >= start + wait {
                    return (count, now);
                }
                assert!(now < start + wait + 10 * TIMED, "nothing is acknowledged");
                before = count;
            }
        };
        let [(before, start), (after, end)] = [WARM_UP, TIMED].map(&mut acknowledgement_after);
        self.proxy.rules().produce_delay = Duration::ZERO;
        (after - before) as f64 / (end - start).as_secs_f64()
    }

    /// Checks that the topic has the records that were sent.
    pub fn close(self, sent: usize) {
        assert_eq!(self.admin.count_records(&self.topic), sent, "not every record arrived once");
        self.admin.delete_topic(&self.topic);
    }
}
