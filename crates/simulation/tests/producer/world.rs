//! One producer with the model cluster, and a note of every record that it was offered.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ngx_kafka_client::*;
use ngx_kafka_simulation::{ClientId, Cluster, Endpoint, Network};
use ngx_kafka_store::{Memory, Plain, Ring};
use ngx_kafka_testkit::{Rng, measure_allocations, setting};

use crate::audit::Sent;

const CLIENT: ClientId = 0;

pub struct World {
    pub now: Millis,
    pub cluster: Cluster,
    pub network: Network,
    pub producer: Metered,
    pub config: Config,
    /// A record's number is its index.
    pub sent: Vec<Sent>,
    pub notices: Vec<(Millis, String)>,
    pub advances: usize,
    tells_story: bool,
    by_serial: Vec<usize>,
    literals: BTreeMap<String, TopicId>,
}

/// Counts the heap that the producer holds, apart from the model's.
pub struct Metered {
    pub inner: Producer,
    held: isize,
    pub peak: isize,
    max_request_size: usize,
}

impl Metered {
    pub fn call<T>(&mut self, work: impl FnOnce(&mut Producer) -> T) -> T {
        let (result, allocations) = measure_allocations(|| work(&mut self.inner));
        self.peak = self.peak.max(self.held + allocations.peak);
        self.held += allocations.held;
        result
    }

    /// As a driver does, rebuilds the producer if the work panics at a fail point.
    fn survive<T>(&mut self, now: Millis, work: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        self.call(|producer| match catch_unwind(AssertUnwindSafe(|| work(producer))) {
            Ok(result) => Some(result),
            Err(panic) if panic.is::<Injected>() => {
                producer.rebuild(None, now.into(), now);
                None
            }
            Err(panic) => resume_unwind(panic),
        })
    }

    /// Frees what the producer gave away.
    fn release<T>(&mut self, value: T) {
        self.call(|_| drop(value));
    }
}

impl Endpoint for Metered {
    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis) {
        self.survive(now, |it| Client::handle(it, connection, event, now));
    }

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]> {
        let unsent = Client::unsent(&self.inner, connection);
        assert!(unsent.iter().map(|piece| piece.len()).sum::<usize>() <= self.max_request_size);
        unsent
    }
}

/// What a test's hook panics with.
pub struct Injected;

/// A record to send.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    /// The topic is literal unless it starts with `v`.
    pub topic: &'a str,
    pub placement: Placement<'a>,
    pub key: Option<&'a [u8]>,
    pub len: usize,
    pub filler: u8,
    pub awaited: bool,
}

pub const DRAFT: Draft = Draft {
    topic: "t",
    placement: Placement::Automatic,
    key: None,
    len: 100,
    filler: b'.',
    awaited: false,
};

impl World {
    pub fn new(mut config: Config, buffer: usize, mut rng: Rng) -> Self {
        if config.brokers.is_empty() {
            config.brokers = vec!["kafka".parse().unwrap()];
        }
        let ring = Ring::new(Memory::anonymous(buffer).unwrap()).unwrap();
        Self {
            now: 1_000_000,
            producer: Metered {
                inner: Producer::new(config.clone(), ring, rng.u64(..).into()),
                held: 0,
                peak: 0,
                max_request_size: config.max_request_size,
            },
            cluster: Cluster::new(),
            network: Network::new(rng),
            config,
            sent: Vec::new(),
            notices: Vec::new(),
            advances: 0,
            tells_story: setting("STORY").is_some(),
            by_serial: Vec::new(),
            literals: BTreeMap::new(),
        }
    }

    pub fn offer(&mut self, draft: Draft) -> Result<u64, Reason> {
        let topic = if draft.topic.starts_with('v') {
            Topic::Variable(draft.topic.as_bytes())
        } else {
            let add = || self.producer.call(|it| it.add_literal_topic(draft.topic.as_bytes()));
            Topic::Literal(*self.literals.entry(draft.topic.into()).or_insert_with(add))
        };
        let mut value = (self.sent.len() as u64).to_be_bytes().to_vec();
        value.resize(8 + draft.len.max(1), draft.filler);
        let content = Plain { key: draft.key, value: Some(&value), headers: &[(b"h", b"v")] };
        // A wall clock can step either way.
        let timestamp = self.now as i64 + self.network.rng.i64(-500..500);
        let sender = if draft.awaited { Sender::Awaiting(1) } else { Sender::Absent };
        let offer = Offer { topic, placement: draft.placement, timestamp, sender };
        // The only fail point on the way comes after the record is in the ring.
        let accepted = Ok(self.producer.inner.next_serial());
        let result = self.producer.survive(self.now, |it| it.offer(&offer, &content, self.now));
        let result = result.unwrap_or(accepted);
        (self.now, result.map_err(Reason::name)).hash(&mut self.network.trace);
        if result.is_ok() {
            self.by_serial.push(self.sent.len());
        }
        self.sent.push(Sent::new(&draft, result.err(), self.now));
        result
    }

    pub fn run_for(&mut self, millis: Millis) {
        let end = self.now + millis;
        let mut turns_at_once = 0;
        loop {
            self.turn();
            let next = self.network.deadline(self.now).min(self.producer.inner.deadline());
            turns_at_once = if next <= self.now { turns_at_once + 1 } else { 0 };
            assert!(turns_at_once < 5000, "the producer spins");
            self.now = self.now.max(next.min(end));
            if next > end {
                return;
            }
        }
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn drain(&mut self) -> Millis {
        let start = self.now;
        // Where a broker takes only tiny batches, each record needs a round trip of its own.
        let round_trip = self.cluster.rules.latency + self.cluster.rules.produce_latency;
        let limit = 3_600_000 + self.producer.inner.buffered().records as Millis * round_trip;
        while !self.producer.inner.is_drained() {
            assert!(self.now < start + limit, "{:?} never drains", self.producer.inner.buffered());
            self.run_for(10 + (self.now - start) / 20);
        }
        self.now - start
    }

    pub fn break_sockets(&mut self, broker: usize) {
        self.network.break_sockets(broker, self.now);
    }

    pub fn kill(&mut self, broker: usize) {
        self.network.kill_broker(broker, &mut self.cluster, self.now);
    }

    pub fn notices_with(&self, text: &str) -> usize {
        self.notices.iter().filter(|(_, notice)| notice.contains(text)).count()
    }

    pub fn turn(&mut self) {
        let now = self.now;
        self.network.step(CLIENT, &mut self.producer, &mut self.cluster, now);
        if self.producer.inner.deadline() <= now {
            self.advances += 1;
            self.producer.survive(now, |it| it.advance(now));
        }
        self.collect();
        self.network.wake(CLIENT, &self.producer, now);
    }

    /// Empties the producer's outputs.
    pub fn collect(&mut self) {
        while let Some(action) = self.producer.inner.poll_action() {
            self.network.perform(CLIENT, &action, &self.cluster, self.now);
            self.producer.release(action);
        }
        while let Some(notice) = self.producer.inner.poll_notice() {
            (self.now, &notice.text).hash(&mut self.network.trace);
            if self.tells_story {
                println!("{}: {}", self.now, notice.text);
            }
            self.notices.push((self.now, notice.text.clone()));
            self.producer.release(notice);
        }
        while let Some(outcome) = self.producer.inner.poll_outcome() {
            let serial = outcome.serial;
            let result = outcome.result.as_ref().copied().map_err(|it| it.0);
            self.producer.release(outcome);
            (self.now, serial, format!("{result:?}")).hash(&mut self.network.trace);
            let sent = &mut self.sent[self.by_serial[serial as usize]];
            let earlier = sent.outcome.replace(result);
            assert_eq!(earlier, None, "two outcomes for one record");
        }
    }
}
