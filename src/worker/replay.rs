//! Runs on loan from the spool: fed to the producer as far as they can go on, and given back
//! otherwise.

use std::collections::{HashMap, VecDeque};

use ngx_kafka_client::{Admission, Flow, Millis, Producer, Source};
use ngx_kafka_store::spool::{Destination, Loan, Order, Pace, Run};
use ngx_kafka_store::{Backlog, Carried};

/// Read ahead in bytes, and how long a run may wait for news of its destination.
const AHEAD: usize = 2 * 1024 * 1024;
const PATIENCE: Millis = 1_000;
/// A run that has been in the ring this long no longer keeps others out of the window.
const STUCK: Millis = 3_000;
/// Records that one event may feed.
const RECORDS_PER_EVENT: usize = 1024;

#[derive(Default)]
pub struct Replay {
    waiting: VecDeque<Waiting>,
    under_way: HashMap<u32, UnderWay>,
    last_number: u32,
    finished: Vec<Loan>,
    returned: Vec<(Loan, Destination)>,
    /// In the present pass over the spool.
    bytes_returned: usize,
    pace: Pace,
}

struct Waiting {
    loan: Loan,
    run: Run,
    /// How much of its body has been fed, and under which number.
    fed: usize,
    number: u32,
    doubted_at: Option<Millis>,
}

struct UnderWay {
    loan: Loan,
    /// Its records that are not settled, fed or not; and of those, the ones in the ring.
    unsettled: usize,
    in_ring: Backlog,
    fed_at: Millis,
}

impl Replay {
    pub fn receive(&mut self, runs: Vec<(Loan, Run)>) {
        for (loan, run) in runs {
            self.last_number = self.last_number.checked_add(1).unwrap_or(1);
            self.waiting.push_back(Waiting {
                loan,
                run,
                fed: 0,
                number: self.last_number,
                doubted_at: None,
            });
        }
    }

    /// Bytes worth reading now.
    pub fn appetite(&self) -> usize {
        let waiting: usize = self.waiting.iter().map(|it| it.run.body.len() - it.fed).sum();
        if waiting < AHEAD / 2 { AHEAD } else { 0 }
    }

    /// Adds what the spool has to hear.
    pub fn report(&mut self, order: &mut Order) {
        order.finished = std::mem::take(&mut self.finished);
        order.returned = std::mem::take(&mut self.returned);
    }

    pub fn has_news(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn begin_pass(&mut self) {
        self.bytes_returned = 0;
    }

    pub fn bytes_returned(&self) -> usize {
        self.bytes_returned
    }

    /// An exiting worker finishes the runs that it has begun, which would else be duplicated.
    pub fn begin_no_more(&mut self) {
        self.waiting.retain(|waiting| waiting.fed > 0);
    }

    pub fn is_midway(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Returns whether there is more to do at once.
    pub fn work(&mut self, producer: &mut Producer, now: Millis) -> bool {
        self.collect(producer);
        let mut room = producer.replay_window();
        for run in self.under_way.values().filter(|run| now < run.fed_at + STUCK) {
            room.records = room.records.saturating_sub(run.in_ring.records);
            room.bytes = room.bytes.saturating_sub(run.in_ring.bytes);
        }
        room.bytes = room.bytes.min(self.pace.allowance(producer.bytes_per_event(), now));
        let (mut budget, before) = (RECORDS_PER_EVENT, producer.buffered().bytes);
        for mut waiting in std::mem::take(&mut self.waiting) {
            let has_room = room.records > 0 && room.bytes > 0 && budget > 0;
            let flow = if has_room { waiting.flow(producer, now) } else { Flow::Open };
            let is_overdue =
                flow == Flow::Unknown && now >= *waiting.doubted_at.get_or_insert(now) + PATIENCE;
            if waiting.fed == 0 && (flow == Flow::Stalled || is_overdue) {
                self.bytes_returned += waiting.run.body.len();
                self.returned.push((waiting.loan, waiting.run.destination));
                continue;
            }
            // One that has been begun is finished regardless: the rest goes back to disk if need be.
            if has_room && (flow == Flow::Open || waiting.fed > 0) {
                self.feed(&mut waiting, producer, &mut room, &mut budget, now);
            }
            if waiting.fed < waiting.run.body.len() {
                self.waiting.push_back(waiting);
            }
        }
        let (records, bytes) = (RECORDS_PER_EVENT - budget, producer.buffered().bytes - before);
        if !self.pace.spend(Backlog { records, bytes }) {
            producer.wake_at(now + 1);
        }
        self.collect(producer);
        budget == 0
    }

    fn feed(
        &mut self,
        waiting: &mut Waiting,
        producer: &mut Producer,
        room: &mut Backlog,
        budget: &mut usize,
        now: Millis,
    ) {
        let Waiting { loan, run, number, .. } = waiting;
        let source = Source::Spool { run: *number, partition: run.destination.partition };
        let (mut rest, before, mut records) =
            (&run.body[waiting.fed..], producer.buffered().bytes, 0);
        while records < room.records.min(*budget)
            && producer.buffered().bytes - before < room.bytes
            && let Some(record) = Carried::read(&run.destination.topic, &mut rest)
            && producer.take_in(&record, source, now) == Admission::Taken
        {
            (waiting.fed, records) = (run.body.len() - rest.len(), records + 1);
        }
        if records > 0 {
            let bytes = producer.buffered().bytes - before;
            let new = UnderWay {
                loan: *loan,
                unsettled: run.records,
                in_ring: Backlog::default(),
                fed_at: now,
            };
            let under_way = self.under_way.entry(*number).or_insert(new);
            under_way.in_ring = Backlog {
                records: under_way.in_ring.records + records,
                bytes: under_way.in_ring.bytes + bytes,
            };
            under_way.fed_at = now;
            (room.records, room.bytes, *budget) =
                (room.records - records, room.bytes.saturating_sub(bytes), *budget - records);
        }
    }

    fn collect(&mut self, producer: &mut Producer) {
        while let Some((number, settled)) = producer.poll_replayed() {
            let Some(run) = self.under_way.get_mut(&number) else { continue };
            run.unsettled -= settled.records;
            run.in_ring = Backlog {
                records: run.in_ring.records - settled.records,
                bytes: run.in_ring.bytes - settled.bytes,
            };
            if run.unsettled == 0 {
                self.finished.extend(self.under_way.remove(&number).map(|run| run.loan));
            }
        }
    }
}

impl Waiting {
    fn flow(&self, producer: &mut Producer, now: Millis) -> Flow {
        let Destination { topic, partition } = &self.run.destination;
        let next = Carried::read(topic, &mut &self.run.body[self.fed..]);
        next.map_or(Flow::Stalled, |record| producer.flow(&record, *partition, now))
    }
}
