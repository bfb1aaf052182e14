//! The CPU time of getting an access log into a real Kafka, beside a buffered file and rsyslog.

use std::thread;

use ngx_kafka_tests::kafka::{self, Admin, Kafka};
use ngx_kafka_tests::{Nginx, Setup, wait_until};

use crate::cpu::{self, Stopwatch};
use crate::load::Connections;
use crate::report::{Report, Target};
use crate::rsyslog::{self, Rsyslog, Tuning};
use crate::samples::{ROUNDS, Samples, take_turns};
use crate::{logging, traffic};

const PARTITIONS: usize = 10;
const CONNECTIONS: usize = 64;
const REQUESTS: usize = CONNECTIONS * 32;
/// Our cost is a small difference between two workers, so each sample joins many short rounds.
const COMPARISON: Plan = Plan { samples: ROUNDS, rounds_in_sample: 16 };
const TRIAL: Plan = Plan { samples: 5, rounds_in_sample: 4 };

const TUNINGS: [Tuning; 5] = [
    Tuning { polls: false, has_queue: false, is_pinned: true },
    Tuning { polls: false, has_queue: false, is_pinned: false },
    Tuning { polls: false, has_queue: true, is_pinned: true },
    Tuning { polls: true, has_queue: false, is_pinned: true },
    Tuning { polls: true, has_queue: true, is_pinned: true },
];

struct Plan {
    /// It is a multiple of five, so that the warm-up ends where a sample would.
    samples: usize,
    rounds_in_sample: usize,
}

#[derive(Clone, Copy)]
enum Way {
    Nothing,
    Module,
    Rsyslog(Tuning),
}

struct Job<'a> {
    admin: &'a Admin,
    topic: Option<String>,
    connections: Connections,
    rsyslog: Option<Rsyslog>,
    stopwatch: Stopwatch,
    sent: usize,
    _nginx: Nginx,
}

pub fn run(report: &mut Report) {
    if !kafka::is_available() || !rsyslog::is_available() {
        return kafka::skip("the whole job needs Apache Kafka and rsyslog");
    }
    let kafka = Kafka::start(1);
    let admin = &kafka.admin();
    let tried = TUNINGS.into_iter().zip(measure(admin, TUNINGS.map(Way::Rsyslog), TRIAL));
    let (best, _) = tried.min_by(|a, b| a.1.median().total_cmp(&b.1.median())).unwrap();
    let [theirs, nothing, ours] =
        measure(admin, [Way::Rsyslog(best), Way::Nothing, Way::Module], COMPARISON);
    let (theirs, ours) = (theirs.less(&nothing), ours.less(&nothing));

    let peer = format!("A buffered file and rsyslog {}", rsyslog::version());
    report.table(["CPU added to a request, ns", &peer, "`kafka_topic`", "Ratio"]);
    let name = format!("JSON line with lz4, into Kafka {}", kafka::version());
    report.ratio(&name, &theirs, &ours, Target::AtMost(0.12));
    let peer = "CPU of the whole job, beside a buffered file and rsyslog";
    report.headline(peer, "JSON line with lz4", ours.over(&theirs));
    println!("\nrsyslog's best tuning: {best}.");
}

/// Returns each way's nanoseconds of CPU for a request.
fn measure<const N: usize>(admin: &Admin, ways: [Way; N], plan: Plan) -> [Samples; N] {
    let requests: Vec<_> = traffic::requests(plan.rounds_in_sample * REQUESTS).collect();
    let start = |&way: &Way| Job::start(admin, way);
    let nanos = take_turns(ways, plan.samples * plan.rounds_in_sample, start, |_, job| {
        job.send(&requests[job.sent % requests.len()..][..REQUESTS]);
        // A sample has all the work for its records, since it ends only when Kafka has them.
        if job.sent.is_multiple_of(requests.len()) {
            job.wait_for_delivery();
        }
        job.lap() / REQUESTS as f64
    });
    nanos.map(|rounds| rounds.means_of(plan.rounds_in_sample))
}

impl<'a> Job<'a> {
    fn start(admin: &'a Admin, way: Way) -> Self {
        let topic = (!matches!(way, Way::Nothing)).then(|| admin.new_topic(PARTITIONS));
        let (brokers, name) = (admin.brokers(), topic.as_deref().unwrap_or_default());
        let nginx = match way {
            Way::Nothing => logging::nothing(),
            Way::Module => {
                Setup::serving(logging::kafka_topic(&brokers, "compression lz4;", name, "line"))
            }
            // The last lines wait as long as ours linger.
            Way::Rsyslog(_) => {
                let options = format!("{} flush=100ms", logging::BUFFERED);
                logging::access_log("access.log", "line", &options)
            }
        }
        .start();
        let rsyslog = match way {
            Way::Rsyslog(tuning) => {
                let file = nginx.folder().path().join("access.log");
                Some(Rsyslog::start(&file, &brokers, name, tuning))
            }
            _ => None,
        };
        let worker = nginx.workers()[0];
        cpu::pin(worker);
        let connections = Connections::open(nginx.port, CONNECTIONS);
        let stopwatch = Stopwatch::start(worker);
        Self { admin, topic, connections, rsyslog, stopwatch, sent: 0, _nginx: nginx }
    }

    fn send(&mut self, requests: &[String]) {
        for wave in requests.chunks(CONNECTIONS) {
            self.connections.send(wave);
        }
        self.sent += requests.len();
    }

    /// Returns the nanoseconds of CPU since the last lap.
    fn lap(&mut self) -> f64 {
        self.rsyslog.as_mut().map_or(0.0, |it| it.stopwatch.lap()) + self.stopwatch.lap()
    }

    fn wait_for_delivery(&self) {
        if let Some(topic) = &self.topic {
            wait_until("every record to arrive once", || {
                self.admin.count_records(topic) == self.sent
            });
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.wait_for_delivery();
        }
    }
}
