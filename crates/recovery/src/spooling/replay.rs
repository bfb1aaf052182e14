//! Runs that are leased from the spool go to the producer as far as they can go on, and are given
//! back otherwise.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ngx_kafka_client::{
    Admission, BatchAdmission, Flow, ImportSource, LeaseEnd, Millis, Producer, Release,
};
use ngx_kafka_spool::{Destination, History, Run, Sending, SpoolRequest};
use ngx_kafka_store::{Backlog, BatchId, NumberedBatch, StoredRecord};

use super::pace::Pace;

/// The weight of the runs that are read ahead.
const AHEAD: usize = 2 * 1024 * 1024;
/// How long a run may wait for news of its destination, beyond a few round trips.
const NEWS_TIMEOUT: Millis = 1_000;
/// A run that has been in the ring this long, beyond a few round trips, no longer keeps others out
/// of the window.
const STUCK: Millis = 3_000;
/// A record can wait for the batch in flight and for one more, before its own goes.
const ROUND_TRIPS: Millis = 3;
/// One event may feed this many records, or one batch that has more.
const RECORDS_PER_EVENT: usize = 1024;

#[derive(Default)]
pub struct Replay {
    waiting: VecDeque<Waiting>,
    /// These runs have records in the ring. Each goes by the number of its first record.
    under_way: BTreeMap<u32, UnderWay>,
    /// What the runs that are not stuck have in the ring, and when each was fed.
    window: Backlog,
    feeds: VecDeque<(Millis, u32)>,
    /// The spool has yet to hear of these. So many of the settled ones were delivered.
    settled: Vec<Range<u32>>,
    delivered: usize,
    returned: Vec<Range<u32>>,
    avoided: Vec<Destination>,
    /// The weight of what was given back in the present pass over the spool.
    weight_returned: usize,
    pace: Pace,
    is_paced: bool,
}

struct Waiting {
    run: Run,
    /// These are the numbers of its first record, and of the next to be fed.
    first: u32,
    next: u32,
    /// So much of its body has been fed or given back.
    fed: usize,
    unknown_since: Option<Millis>,
}

#[derive(Default)]
struct UnderWay {
    /// So many of its records are in the ring, and this is its part of the window.
    records: usize,
    in_window: Backlog,
    fed_at: Millis,
    /// These records of a copy were never leased, and are settled with the last one that was.
    others: Vec<Range<u32>>,
}

impl Replay {
    pub fn receive(&mut self, runs: Vec<(u32, Run)>) {
        let waiting =
            |(first, run)| Waiting { run, first, next: first, fed: 0, unknown_since: None };
        self.waiting.extend(runs.into_iter().map(waiting));
    }

    /// The producer's next copy has been written, and is leased as if it were being replayed.
    pub fn receive_copy(&mut self, first: u32, producer: &mut Producer) {
        let lease = producer.finish_copy(Some(first));
        if lease.leased == 0 {
            self.settled.extend(lease.others);
        } else {
            let run =
                UnderWay { records: lease.leased, others: lease.others, ..Default::default() };
            self.under_way.insert(first, run);
        }
    }

    /// Returns the weight that is worth reading now.
    pub fn wanted_weight(&self) -> usize {
        let waiting: usize = self.waiting.iter().map(Waiting::weight).sum();
        if waiting < AHEAD / 2 { AHEAD } else { 0 }
    }

    /// Tells the spool what has become of records, and which are to be sent next. Returns how many
    /// of them were delivered.
    pub fn report(&mut self, request: &mut SpoolRequest, producer: &mut Producer) -> usize {
        self.collect(producer);
        request.settled = std::mem::take(&mut self.settled);
        request.returned = std::mem::take(&mut self.returned);
        request.avoided = std::mem::take(&mut self.avoided);
        while let Some(batch) = producer.poll_unnoted() {
            let (partition, history) = (batch.partition, batch.history);
            request.sending.push(Sending { partition, history, records: batch.records });
        }
        std::mem::take(&mut self.delivered)
    }

    pub fn has_news(&self) -> bool {
        !self.settled.is_empty()
    }

    /// Whether it has fed all that its pace allows. It then has a turn when the clock next moves.
    pub fn is_paced(&self) -> bool {
        self.is_paced
    }

    pub fn begin_pass(&mut self) {
        self.weight_returned = 0;
    }

    pub fn weight_returned(&self) -> usize {
        self.weight_returned
    }

    /// An exiting worker only finishes the runs that it has begun, and one that `is_leaving` not even
    /// those. On a full disk, a run that is left half done can only be replayed whole.
    pub fn wind_down(&mut self, is_leaving: bool) {
        self.waiting.retain(|waiting| waiting.fed > 0 && !is_leaving);
    }

    /// Forgets every lease that is not settled.
    pub fn start_over(&mut self) {
        let settled = std::mem::take(&mut self.settled);
        *self = Self { settled, delivered: self.delivered, ..Self::default() };
    }

    pub fn is_midway(&self) -> bool {
        !self.under_way.is_empty() || self.waiting.iter().any(|waiting| waiting.fed > 0)
    }

    /// Returns whether there is more to do at once.
    pub fn work(&mut self, producer: &mut Producer, now: Millis) -> bool {
        self.collect(producer);
        self.is_paced = false;
        if self.waiting.is_empty() && self.feeds.is_empty() {
            return false;
        }
        let round_trips = ROUND_TRIPS * producer.round_trip();
        self.pass_over_stuck(now.saturating_sub(STUCK + round_trips));
        let mut room = producer.import_window();
        room.records = room.records.saturating_sub(self.window.records);
        room.bytes = room.bytes.saturating_sub(self.window.bytes);
        room.bytes = room.bytes.min(self.pace.allowance(producer.bytes_per_event(), now));
        let mut budget = RECORDS_PER_EVENT;
        let before = producer.buffered().bytes;
        for mut waiting in std::mem::take(&mut self.waiting) {
            let has_room = room.records > 0 && room.bytes > 0 && budget > 0;
            let flow = if has_room { waiting.flow(producer, now) } else { Flow::Open };
            if flow == Flow::Open && has_room {
                waiting.unknown_since = None;
                self.feed(&mut waiting, producer, &mut room, &mut budget, now);
            }
            let is_overdue = flow == Flow::Unknown
                && now >= *waiting.unknown_since.get_or_insert(now) + NEWS_TIMEOUT + round_trips;
            if flow == Flow::Stalled || is_overdue {
                self.weight_returned += waiting.weight();
                self.returned.push(waiting.next..waiting.end());
                self.avoided.push(waiting.run.destination);
            } else if waiting.next < waiting.end() {
                self.waiting.push_back(waiting);
            }
        }
        let fed = Backlog {
            records: RECORDS_PER_EVENT - budget,
            bytes: producer.buffered().bytes - before,
        };
        self.is_paced = !self.pace.spend(fed);
        if self.is_paced {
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
        let (before, from) = (producer.buffered().bytes, waiting.next);
        let mut records = waiting.feed_batch(producer, now);
        if !matches!(waiting.run.history, History::Numbered(_)) {
            let limit = Backlog { records: room.records.min(*budget), ..*room };
            records = self.feed_records(waiting, producer, limit, now);
        }
        *budget = budget.saturating_sub((waiting.next - from) as usize);
        if records > 0 {
            let fed = Backlog { records, bytes: producer.buffered().bytes - before };
            let under_way = self.under_way.entry(waiting.first).or_default();
            under_way.records += records;
            under_way.in_window.add_all(fed);
            under_way.fed_at = now;
            self.window.add_all(fed);
            self.feeds.push_back((now, waiting.first));
            room.records = room.records.saturating_sub(fed.records);
            room.bytes = room.bytes.saturating_sub(fed.bytes);
        }
    }

    /// Returns how many the producer has taken. Those for a partition that is down are given back.
    fn feed_records(
        &mut self,
        waiting: &mut Waiting,
        producer: &mut Producer,
        limit: Backlog,
        now: Millis,
    ) -> usize {
        let Waiting { run, next, fed, .. } = waiting;
        let is_repeat = run.history != History::Unsent;
        let (from, before) = (*next, producer.buffered().bytes);
        let mut rest = &run.body[*fed..];
        let mut taken = 0;
        while ((*next - from) as usize) < limit.records
            && producer.buffered().bytes - before < limit.bytes
            && let Some(record) = StoredRecord::read(&run.destination.topic, &mut rest)
        {
            let partition = run.destination.partition;
            let source = ImportSource::Spool { number: *next, partition, is_repeat };
            match producer.import(&record, source, now) {
                Admission::Taken => taken += 1,
                Admission::NoRoom => break,
                Admission::Stalled => {
                    self.weight_returned += run.body.len() - rest.len() - *fed;
                    match self.returned.last_mut() {
                        Some(last) if last.end == *next => last.end += 1,
                        _ => self.returned.push(*next..*next + 1),
                    }
                }
            }
            *fed = run.body.len() - rest.len();
            *next += 1;
        }
        taken
    }

    /// The runs that were last fed at `time` or before give up their part of the window.
    fn pass_over_stuck(&mut self, time: Millis) {
        while let Some(&(fed_at, first)) = self.feeds.front() {
            match self.under_way.get_mut(&first).filter(|run| run.fed_at == fed_at) {
                Some(_) if fed_at > time => break,
                Some(run) => self.window.remove_all(std::mem::take(&mut run.in_window)),
                None => {}
            }
            self.feeds.pop_front();
        }
    }

    fn collect(&mut self, producer: &mut Producer) {
        while let Some(Release { numbers, bytes, end }) = producer.poll_released() {
            let records = numbers.len();
            let run = self.under_way.range_mut(..=numbers.start).next_back();
            self.delivered += if end == LeaseEnd::Delivered { records } else { 0 };
            match end {
                LeaseEnd::Delivered | LeaseEnd::Failed => self.settled.push(numbers),
                LeaseEnd::Returned => self.returned.push(numbers),
            }
            let Some((&first, run)) = run else { continue };
            let freed = Backlog {
                records: records.min(run.in_window.records),
                bytes: bytes.min(run.in_window.bytes),
            };
            run.in_window.remove_all(freed);
            self.window.remove_all(freed);
            run.records -= records;
            if run.records == 0 {
                self.settled
                    .extend(self.under_way.remove(&first).into_iter().flat_map(|it| it.others));
            }
        }
    }
}

impl Waiting {
    fn end(&self) -> u32 {
        self.first + self.run.records as u32
    }

    fn weight(&self) -> usize {
        Run::weight(self.run.body.len() - self.fed)
    }

    fn flow(&self, producer: &mut Producer, now: Millis) -> Flow {
        let Destination { topic, partition } = &self.run.destination;
        let next = StoredRecord::read(topic, &mut &self.run.body[self.fed..]);
        next.map_or(Flow::Stalled, |record| producer.flow(&record, *partition, now))
    }

    /// A run with numbers goes whole, and loses them if it cannot. Returns how many were taken.
    fn feed_batch(&mut self, producer: &mut Producer, now: Millis) -> usize {
        let Some((id, partition)) = self.numbers() else { return 0 };
        if !producer.may_take_batch(self.run.size_in_ring()) {
            return 0;
        }
        let batch = NumberedBatch { partition, id, records: self.run.stored().collect() };
        match producer.import_batch(&batch, Some(self.first), now) {
            BatchAdmission::Taken => {
                (self.next, self.fed) = (self.end(), self.run.body.len());
                return self.run.records;
            }
            BatchAdmission::Unfit => self.run.history = History::MaybeWritten,
            BatchAdmission::NoRoom => {}
        }
        0
    }

    fn numbers(&self) -> Option<(BatchId, u32)> {
        let History::Numbered(id) = self.run.history else { return None };
        Some((id, self.run.destination.partition?))
    }
}
