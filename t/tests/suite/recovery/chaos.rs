//! Kills, reloads, restarts, upgrades, outages and swallowed answers, at random and under load.
//!
//! `FAULTS=n` and `RECORDS=n` are the least that a run has. A long one also restarts its own Kafka.

use std::collections::BTreeMap;
use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use ngx_kafka_testkit::{Rng, seeded, setting};
use ngx_kafka_tests::http::Response;
use ngx_kafka_tests::kafka::{self, Kafka};
use ngx_kafka_tests::process::{self, SIGQUIT, SIGTERM};
use ngx_kafka_tests::proxy::Rules;
use ngx_kafka_tests::{Nginx, require_kafka, wait_until};

use crate::fixtures::scene::*;
use crate::fixtures::storage::{files, shared_memory};

const WORKERS: usize = 2;
const PARTITIONS: usize = 4;
const BURST: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Reload,
    Restart,
    Upgrade,
    KillAll,
    Outage,
    /// Kafka writes batches, and its answers are held back or say that they have timed out.
    SwallowedAnswers,
    Calm,
    BrokerRestart,
}

/// Even a short run has each of these, and in this order, so that every exit meets unanswered batches.
const FIRST_FAULTS: [Fault; 8] = {
    use Fault::*;
    [Outage, SwallowedAnswers, Kill, Reload, Restart, Upgrade, KillAll, Calm]
};

/// The requests, which two connections send in numbered bursts.
#[derive(Default)]
struct Traffic {
    next: AtomicUsize,
    is_over: AtomicBool,
    /// Whoever has it for writing holds the senders between two bursts.
    gate: RwLock<()>,
}

struct Chaos<'a> {
    nginx: Nginx,
    door: Door,
    own: Option<Kafka>,
    traffic: &'a Traffic,
    rng: Rng,
    /// These numbers may have been in memory when every process was killed.
    unspooled: Vec<Range<usize>>,
}

impl Traffic {
    /// Returns the numbers that nginx has certainly logged, each with the next on its connection. It
    /// logs after it answers, so a request counts once that next one is answered.
    fn send(&self, port: u16) -> Vec<(usize, usize)> {
        let mut logged = Vec::new();
        while !self.is_over.load(SeqCst) {
            let Ok(stream) = TcpStream::connect(("127.0.0.1", port)) else {
                thread::sleep(Duration::from_millis(5));
                continue;
            };
            let mut reader = BufReader::new(&stream);
            let mut answered = None;
            'connection: for _ in 0..20 {
                let gate = self.gate.read().unwrap();
                let first = self.next.fetch_add(BURST, SeqCst);
                // Every other burst has keys.
                let key = if (first / BURST).is_multiple_of(2) { "key" } else { "other" };
                let requests: String = (first..first + BURST)
                    .map(|id| format!("GET /?id={id}&{key}={id} HTTP/1.1\r\nHost: a\r\n\r\n"))
                    .collect();
                let _ = (&stream).write_all(requests.as_bytes());
                for id in first..first + BURST {
                    let Ok(response) = Response::read(&mut reader) else { break 'connection };
                    assert_eq!(response.status, 204);
                    logged.extend(answered.replace(id).map(|before| (before, id)));
                }
                drop(gate);
                thread::sleep(Duration::from_millis(3));
            }
        }
        logged
    }

    fn wait_for(&self, requests: usize) {
        wait_until("more requests", || self.next.load(SeqCst) >= requests);
    }
}

impl Chaos<'_> {
    fn inflict(&mut self, fault: Fault) {
        let Self { nginx, door, rng, .. } = self;
        wait_until("workers", || nginx.workers().len() >= WORKERS);
        match fault {
            Fault::Kill => {
                let workers = nginx.workers();
                nginx.kill_worker(workers[rng.usize(..workers.len())]);
            }
            Fault::Reload => nginx.signal(process::SIGHUP),
            Fault::Restart => {
                nginx.signal(if rng.bool() { SIGTERM } else { SIGQUIT });
                nginx.wait();
                nginx.start_again();
            }
            Fault::Upgrade => nginx.upgrade(),
            Fault::KillAll => self.kill_all(),
            Fault::Outage => door.shut(),
            Fault::SwallowedAnswers => {
                let is_frozen = rng.bool();
                door.open_with(Rules { is_frozen, hides_success: !is_frozen, ..Rules::default() });
            }
            Fault::Calm => _ = door.open_with(Rules::default()),
            Fault::BrokerRestart => {
                let Some(kafka) = &mut self.own else { return };
                if rng.bool() {
                    kafka.kill(0)
                } else {
                    kafka.stop(0)
                }
                kafka.start_all();
            }
        }
    }

    /// Only the records after a moment at which none was in memory alone are excused.
    fn kill_all(&mut self) {
        let gate = self.traffic.gate.write().unwrap();
        self.nginx.wait_for_counts(&[("buffered", 0)]);
        let first = self.traffic.next.load(SeqCst);
        drop(gate);
        self.traffic.wait_for(first + self.rng.usize(..15_000));
        self.nginx.kill_all();
        self.unspooled.push(first..self.traffic.next.load(SeqCst));
        self.nginx.start_again();
    }
}

/// Descriptors, kB of private memory and kB of shared memory, of the master and its workers.
fn footprint(nginx: &Nginx) -> (usize, u64, u64) {
    wait_until("old workers to go", || nginx.workers().len() == WORKERS);
    let processes = || nginx.workers().into_iter().chain([nginx.master()]);
    let memory = processes().map(|id| process::status(id, "RssAnon")).sum();
    (
        processes().map(|id| process::descriptors(id).len()).sum(),
        memory,
        shared_memory(nginx) / 1024,
    )
}

#[test]
fn random_faults_under_load_lose_and_duplicate_nothing() {
    require_kafka!();
    let faults = setting("FAULTS").unwrap_or(16) as usize;
    let records = setting("RECORDS").unwrap_or(100_000) as usize;
    let own = (faults > 50).then(|| Kafka::start(1));
    let mut door = Door::to(own.as_ref().map_or_else(kafka::shared, Kafka::admin), PARTITIONS);
    let mut rng = seeded();
    let settings = format!(
        "spool spool after=300ms; drain_timeout 500ms; request_timeout 3s; max_request_size 100000;
         compression {};",
        if rng.bool() { "lz4" } else { "none" }
    );
    let nginx = door.setup(&settings).workers(WORKERS).upgradable().start();
    door.open();
    let before = footprint(&nginx);

    let (port, traffic) = (nginx.port, &Traffic::default());
    let mut chaos = Chaos { nginx, door, own, traffic, rng, unspooled: Vec::new() };
    let mut done = BTreeMap::<_, usize>::new();
    let logged: Vec<_> = thread::scope(|scope| {
        let senders = [(); 2].map(|()| scope.spawn(|| traffic.send(port)));
        let faulting = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut inflicted = 0;
            for step in 1.. {
                let soonest = traffic.next.load(SeqCst) + chaos.rng.usize(1000..8000);
                traffic.wait_for(soonest.max(records / 10 * 11 / faults * (inflicted + 1)));
                let random = chaos.rng.choice(
                    FIRST_FAULTS.into_iter().chain([Fault::Kill, Fault::Calm]).collect::<Vec<_>>(),
                );
                let restart =
                    (chaos.own.is_some() && step % 25 == 0).then_some(Fault::BrokerRestart);
                let fault = FIRST_FAULTS.get(step - 1).copied().or(restart).or(random).unwrap();
                *done.entry(fault).or_default() += 1;
                chaos.inflict(fault);
                inflicted += usize::from(fault != Fault::Calm);
                if inflicted == faults {
                    break;
                }
            }
        }));
        traffic.is_over.store(true, SeqCst);
        traffic.gate.clear_poison();
        let logged = senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect();
        faulting.map(|()| logged).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });

    chaos.inflict(Fault::Calm);
    let Chaos { nginx, door, unspooled, .. } = &mut chaos;
    let nginx = &*nginx;
    wait_until("the spool to empty", || {
        files(nginx).is_empty() && nginx.status("default").get("buffered") == 0
    });
    let mut seen = vec![0; traffic.next.load(SeqCst)];
    numbers(&door.drain(nginx)).into_iter().for_each(|number| seen[number] += 1);
    let is_excused = |number| unspooled.iter().any(|range| range.contains(&number));
    let absent: Vec<_> = logged.iter().filter(|&&(number, _)| seen[number] == 0).collect();
    let lost =
        absent.iter().filter(|&&&(number, next)| !is_excused(number) && !is_excused(next)).count();
    let duplicates: usize = seen.iter().map(|&times: &usize| times.saturating_sub(1)).sum();
    println!("{done:?}, with {settings}");
    println!(
        "{} records logged, {lost} lost, {duplicates} duplicated; {} were not yet spooled when every process was killed",
        logged.len(),
        absent.len() - lost
    );
    assert!(logged.len() >= records && lost == 0 && duplicates == 0);
    // Killing every process can cut a write short, whose records were not yet spooled.
    let is_loss = |line: &String| !line.contains("(corrupt)");
    assert_eq!(nginx.log_lines("dropped").into_iter().filter(is_loss).collect::<Vec<_>>(), [""; 0]);
    println!("{:?} once drained", footprint(nginx));
    // Each worker has gained a connection or two to Kafka, what it knows of the cluster, and the
    // part of its ring that stays resident. Each slot that has been used keeps a page of counts.
    wait_until("descriptors and memory to return", || {
        let after = footprint(nginx);
        after.0 <= before.0 + 2 * WORKERS
            && after.1 <= before.1 + WORKERS as u64 * 768
            && after.2 <= before.2 + WORKERS as u64 * 1024 + 256
    });
    println!(
        "descriptors, private kB and shared kB: {before:?} before, {:?} after",
        footprint(nginx)
    );
}
