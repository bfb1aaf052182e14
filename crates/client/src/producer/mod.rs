//! The producer. [`Producer`] only coordinates: here for its owner, in `send` for what goes to
//! brokers, and in `receive` for what comes back. Each part below keeps its own state, and uses
//! only those that stand above it in this list.
//!
//! | Part | Owns |
//! |-|-|
//! | `ids`, `offer`, `batch`, `purpose`, `context` | The words and the surroundings that all share |
//! | `matching` | Which batch each part of a response is about |
//! | `completions` | Outcomes, receipts and statistics |
//! | `dead_letter` | What a dead letter holds, and the topics whose records are still to become some |
//! | `idempotence` | The producer id and its epochs |
//! | `metadata` | Topics, leaders, refresh and eviction |
//! | `scheduler` | The linger, what is ready or parked, and pacing |
//! | `partition` | One partition's state machine |
//! | `encoder` | The request being encoded and compressed |
//! | `accumulator` | The ring, routing and fairness, and lending records out or taking them in |
//! | `divert` | The way from a record that fails to its dead letter |
//! | `plan` | Which batches one request has room for |
//! | `retry_policy` | Limited attempts, and which queues a failure counts against |

mod accumulator;
mod batch;
mod completions;
mod context;
mod dead_letter;
mod divert;
mod encoder;
#[cfg(test)]
mod fixtures;
mod idempotence;
mod ids;
mod matching;
mod metadata;
mod offer;
mod partition;
mod plan;
mod purpose;
mod receive;
mod retry_policy;
mod scheduler;
mod send;

use std::ops::Range;
use std::rc::Rc;

use ngx_kafka_store::{
    Backlog, Content, Envelope, Mark, NumberedBatch, Ring, Run, StoredRecord, flag,
};

use crate::report::{ByTopic, Excerpt, Outage};
use crate::wake::Wake;
use crate::{
    Acks, Action, Address, Cause, Client, Config, ConnectionId, ErrorKind, Event, Millis, Notice,
    Reason, Stats, TopicCounts,
};
use accumulator::{Accumulator, Import};
pub use accumulator::{
    Admission, BatchAdmission, CopyLease, ExportLimits, ExportScope, Flow, ImportSource,
    UnnotedBatch,
};
use completions::Completions;
pub use completions::{Delivery, Failure, Fate, LeaseEnd, Outcome, Receipt, Release, Returned};
use context::Context;
use dead_letter::DeadLetters;
use divert::Diverter;
use encoder::RequestEncoder;
use idempotence::Idempotence;
pub use ids::TopicId;
use metadata::{Claim, Metadata};
pub use offer::{
    MAX_TOPIC_LEN, Offer, Placement, Sender, Topic, check_topic_name, check_variable_name,
};
use retry_policy::RetryPolicy;
use scheduler::Scheduler;

/// After a rebuild nothing is sent for this long. A panic that comes again in every turn then
/// costs little time and few lines in the log.
const REBUILD_PAUSE: Millis = 1_000;
/// One event forgets at most this many topics beyond `max_topics`.
const REMOVED_PER_EVENT: usize = 256;

/// Takes records through [`offer`](Self::offer), and is driven as a [`Client`].
pub struct Producer {
    cx: Context,
    accumulator: Accumulator,
    metadata: Metadata,
    scheduler: Scheduler,
    idempotence: Idempotence,
    encoder: RequestEncoder,
    completions: Completions,
    retry_policy: Option<RetryPolicy>,
    dead_letters: Option<DeadLetters>,
    spool_outage: Outage,
    /// Nothing more will be sent.
    is_halted: bool,
    /// Nothing is sent before this.
    paused_until: Millis,
}

/// Its life.
impl Producer {
    /// `seed` decides jitter, the order in which brokers are tried and SCRAM's nonces, so it must
    /// be unpredictable. Nothing is opened until there is a record.
    pub fn new(config: Config, ring: Ring, seed: u128) -> Self {
        let dead_letter = config.dead_letter.clone();
        let mut producer = Self {
            scheduler: Scheduler::new(&config, ring.capacity() / 4),
            accumulator: Accumulator::new(ring, encoder::max_batch(&config), &config),
            metadata: Metadata::default(),
            idempotence: Idempotence::new(&config),
            encoder: RequestEncoder::new(&config),
            completions: Completions::default(),
            retry_policy: config.attempts.map(RetryPolicy::new),
            dead_letters: None,
            spool_outage: Outage::default(),
            is_halted: false,
            paused_until: 0,
            cx: Context::new(config, seed),
        };
        producer.dead_letters =
            dead_letter.map(|name| DeadLetters::new(producer.add_literal_topic(name.as_bytes())));
        producer
    }

    /// Starts afresh after a panic. It keeps the waiting records with their serials, the literal
    /// topics' ids, and the counts. Records from the spool are dropped from the ring, since the
    /// spool still has them, and so are those from the serial `provisional_from` on. `seed` is as for
    /// [`Self::new`].
    #[cold]
    pub fn rebuild(&mut self, provisional_from: Option<u64>, seed: u128, now: Millis) {
        let Context { config, network, wake, .. } = &mut self.cx;
        network.start_over(config, seed);
        self.scheduler.start_over(config);
        self.encoder = RequestEncoder::new(config);
        self.idempotence = Idempotence::new(config);
        self.retry_policy = config.attempts.map(RetryPolicy::new);
        self.completions.forget_leases();
        self.accumulator.rebuild(
            provisional_from,
            &mut self.metadata,
            &mut self.completions,
            wake,
            now,
        );
        self.scheduler.end_round_by(now, wake);
        self.paused_until = now + REBUILD_PAUSE;
        wake.at_once();
    }

    /// From now on records are counted there too. The owner has them
    /// [brought up to date](Self::flush_topic_counts) after each change.
    pub fn count_by_topic(&mut self, counts: Rc<dyn TopicCounts>) {
        self.completions.count_by_topic(ByTopic::new(counts));
    }

    #[inline]
    pub fn flush_topic_counts(&self) {
        self.completions.by_topic().flush();
    }

    /// Ends the present linger at `time`, if not before.
    #[inline]
    pub fn flush_at(&mut self, time: Millis) {
        self.scheduler.end_round_by(time, &mut self.cx.wake);
    }

    /// Serves an owner that has work of its own to do then.
    pub fn wake_at(&mut self, time: Millis) {
        self.cx.wake.at(time);
    }

    /// `wall` is the time since the Unix epoch at `now`.
    pub fn set_wall_clock(&mut self, wall: u64, now: Millis) {
        self.completions.set_wall_clock(wall, now);
    }

    /// Frees what is kept only to be used again.
    pub fn drop_spare_buffers(&mut self) {
        self.encoder.drop_spare_buffers();
        self.completions.drop_spare_buffers();
        self.accumulator.start_trimming();
        self.cx.wake.at_once();
    }

    /// From now on nothing lingers. Brokers that are backing off are tried again at once.
    pub fn start_draining(&mut self) {
        self.scheduler.start_draining();
        self.cx.network.cancel_backoffs();
        self.cx.wake.at_once();
    }

    /// Whether the connections could close without losing anything.
    pub fn is_drained(&self) -> bool {
        let mut ready = self.cx.network.connections().filter(|open| open.versions().is_some());
        self.buffered().records == 0
            && (self.cx.config.acks != Acks::None || ready.all(|open| open.idle_since().is_some()))
    }

    /// Closes every connection for good. Returns false if that had been done already.
    pub fn halt(&mut self, now: Millis) -> bool {
        self.close_all(now);
        !std::mem::replace(&mut self.is_halted, true)
    }

    /// A halted producer has no events in which to close its ring's holes, so whoever finds no room
    /// there asks for that. Returns whether to try again.
    pub fn make_room(&mut self) -> bool {
        self.is_halted && self.accumulator.close_holes()
    }

    /// Fails what is left, and then [leaves](Self::leave).
    pub fn shut_down(&mut self, now: Millis) {
        self.close_all(now);
        self.finish_export(false, now);
        self.cancel_tentative(Reason::Shutdown);
        while self.tentative_records() > 0 {
            self.move_tentative(now);
        }
        let cause = Cause::Other("the worker exited before Kafka acknowledged it".into());
        for topic in self.metadata.ids() {
            self.fail_topic(topic, Reason::Shutdown, &cause, now);
        }
        self.leave(now);
    }

    /// Closes every connection and logs every drop not yet logged. Records stay in the ring.
    pub fn leave(&mut self, now: Millis) {
        self.close_all(now);
        self.accumulator.trim_if_empty();
        self.completions.log_drops(&mut self.cx.notices, &mut self.cx.wake, Millis::MAX);
        self.cx.wake = Wake::NEVER;
    }
}

/// New records. Nothing here allocates, except for a topic's first record and for awaited ones.
impl Producer {
    /// Registers a name that has passed [`check_topic_name`].
    pub fn add_literal_topic(&mut self, name: &[u8]) -> TopicId {
        let id = self.metadata.find(name).unwrap_or_else(|| self.add_topic(name, true));
        self.metadata.make_literal(id);
        id
    }

    /// Renders a record into the ring and returns its serial number. A refusal has been counted,
    /// and will be logged if the sender is absent.
    #[inline(always)]
    pub fn offer(
        &mut self,
        offer: &Offer,
        content: &impl Content,
        now: Millis,
    ) -> Result<u64, Reason> {
        self.accept::<false>(offer, content, now)
    }

    #[inline(always)]
    fn accept<const IS_TENTATIVE: bool>(
        &mut self,
        offer: &Offer,
        content: &impl Content,
        now: Millis,
    ) -> Result<u64, Reason> {
        self.completions.count_offered(1);
        let (name, known, check) = match offer.topic {
            Topic::Literal(id) => (self.metadata[id].name().as_bytes(), Some(id), Ok(())),
            Topic::Given(name) => match self.metadata.find(name) {
                None => (name, None, check_topic_name(name)),
                known => (name, known, Ok(())),
            },
            Topic::Variable(name) => (name, self.metadata.find(name), check_variable_name(name)),
        };
        if let Err(rule) = check {
            return self.refuse_invalid(*offer, content, Cause::BadName(rule), now);
        }
        let (sender, mut flags) = offer.sender.encode();
        let is_trusted = !matches!(offer.topic, Topic::Variable(_));
        flags |= u8::from(is_trusted) * flag::TRUSTED;
        let partition = match offer.placement {
            Placement::Automatic => None,
            Placement::Partition(index) => Some(index),
            Placement::Hash(hash) => {
                flags |= flag::HASHED;
                Some(hash)
            }
            Placement::Invalid(text) => {
                let cause = Cause::BadPartition(Excerpt::of(text));
                return self.refuse_invalid(*offer, content, cause, now);
            }
        };

        let timestamp = offer.timestamp;
        let envelope =
            Envelope { topic: name, partition, timestamp, queued_at: now, sender, flags };
        let staged = match self.accumulator.stage(&envelope, content) {
            Ok(staged) => staged,
            Err(unfit) => {
                let (reason, cause) = self.accumulator.explain(unfit, &mut self.cx, now);
                return self.refuse(*offer, reason, cause);
            }
        };
        let topic = match offer.topic {
            Topic::Given(name) | Topic::Variable(name) if known.is_none() => {
                self.admit_topic(name, Claim::NewRecord, now)
            }
            _ => known,
        };
        let Some(topic) = topic else {
            let cause = Cause::TooManyTopics(self.cx.config.max_topics);
            return self.refuse(*offer, Reason::BufferFull, cause);
        };

        let Self { accumulator, metadata, scheduler, cx, .. } = self;
        let destination = (topic, accumulator.choice_of_staged(&staged, partition, flags));
        let (size, serial) = (staged.size(), accumulator.ring().next_serial());
        if IS_TENTATIVE {
            metadata.note_use(topic, is_trusted, now);
            let result =
                accumulator.commit_tentative(staged, destination, metadata, scheduler, cx, now);
            return result
                .map(|()| serial)
                .or_else(|it| self.refuse(*offer, Reason::BufferFull, it));
        }
        let queue = match accumulator.queue_for(destination, size, metadata, scheduler, cx, now) {
            Ok(queue) => queue,
            Err(cause) => return self.refuse(*offer, Reason::BufferFull, cause),
        };
        metadata.note_use(topic, is_trusted, now);
        accumulator.commit(staged, queue);
        scheduler.add_to_round(size, flags & flag::AWAITED != 0, now, &mut cx.wake);
        Ok(serial)
    }

    /// Accepts all of `count` records or none. `offer` is called with each position, and offers
    /// one record, whose sender is not absent. Returns the first serial; the others follow it.
    /// Their values take at least `least_bytes` together.
    #[inline]
    pub fn offer_all(
        &mut self,
        count: usize,
        least_bytes: usize,
        mut offer: impl FnMut(&mut Self, usize) -> Result<u64, Reason>,
    ) -> Result<u64, Reason> {
        let ring = self.accumulator.ring();
        let (first, before, mark) = (ring.next_serial(), ring.live(), ring.mark());
        for position in 0..count {
            if let Err(reason) = offer(self, position) {
                return Err(self.refuse_all(mark, before, count, least_bytes, reason));
            }
        }
        Ok(first)
    }

    /// Removes an awaited record, unless it is on its way or may have been written. One that stays
    /// is retried as before, and so is written at most once. Returns `None` if it has an outcome.
    pub fn withdraw(&mut self, serial: u64) -> Option<Failure> {
        let topic = self.metadata.find(self.accumulator.ring().find(serial)?.0.topic())?;
        Some(match self.accumulator.withdraw(serial, &self.metadata)? {
            Ok(removed) => {
                let name = self.metadata[topic].name();
                self.completions.count_refused(removed.reason, name.as_bytes());
                self.scheduler.note_removal(&mut self.cx.wake);
                removed
            }
            Err(stays) => stays,
        })
    }

    /// Removes these awaited records in the next events, unless any may have been sent. They have
    /// one topic and no outcome yet, and their serials rise.
    pub fn withdraw_all_or_none(&mut self, serials: Vec<Range<u64>>) {
        self.accumulator.abandon(serials, &self.metadata);
        self.cx.wake.at_once();
    }

    /// Returns the fate of a record that was offered as awaited.
    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.completions.poll_outcome()
    }

    /// Returns the fate of records that were offered as watched.
    pub fn poll_receipt(&mut self) -> Option<Receipt> {
        self.completions.poll_receipt()
    }

    /// It takes a copy of `offer`, so that the caller's can stay in registers.
    #[cold]
    fn refuse(&mut self, offer: Offer, reason: Reason, cause: Cause) -> Result<u64, Reason> {
        let would_spool = !matches!(offer.sender, Sender::Awaiting(_));
        let (reason, cause) = match cause {
            Cause::BufferFull | Cause::ShareFull if would_spool && self.is_spool_full() => {
                (Reason::SpoolFull, Cause::SpoolFull)
            }
            cause => (reason, cause),
        };
        let name = name_of(offer.topic, &self.metadata);
        let is_told = offer.sender != Sender::Absent;
        self.completions.count_failure(name, is_told, reason, &cause, &mut self.cx.wake);
        Err(reason)
    }

    /// The record names no valid topic or partition.
    #[cold]
    fn refuse_invalid(
        &mut self,
        offer: Offer,
        content: &dyn Content,
        cause: Cause,
        now: Millis,
    ) -> Result<u64, Reason> {
        match self.diverter().and_then(|mut it| it.divert_new(offer, content, now)) {
            Some(serial) => Ok(serial),
            None => self.refuse(offer, Reason::InvalidTopic, cause),
        }
    }

    /// There is none without `dead_letter`.
    fn diverter(&mut self) -> Option<Diverter<'_>> {
        let Self { dead_letters, accumulator, metadata, scheduler, completions, cx, .. } = self;
        let letters = dead_letters.as_mut()?;
        Some(Diverter { letters, accumulator, metadata, scheduler, completions, cx })
    }

    /// One of `count` records has been refused and counted. Returns the reason for them all.
    #[cold]
    fn refuse_all(
        &mut self,
        mark: Mark,
        before: Backlog,
        count: usize,
        least_bytes: usize,
        reason: Reason,
    ) -> Reason {
        let accepted = self.buffered().records - before.records;
        // Waiting would not help what an empty ring could not take.
        let is_too_large = matches!(reason, Reason::BufferFull | Reason::SpoolFull)
            && self.accumulator.can_never_fit(before, count, least_bytes);
        let shared = if is_too_large { Reason::TooLarge } else { reason };
        self.completions.count_offered(count - accepted - 1);
        self.completions.widen_refusal(reason, shared, count);
        if accepted > 0 {
            self.accumulator.take_back(mark);
            self.scheduler.note_removal(&mut self.cx.wake);
        }
        shared
    }

    /// Adds a name that is not literal, if it has a place or another topic makes way.
    #[cold]
    fn admit_topic(&mut self, name: &[u8], claim: Claim, now: Millis) -> Option<TopicId> {
        let mut has_made_room = false;
        for _ in 0..self.metadata.surplus(&self.cx) {
            let is_idle = |id| self.accumulator.is_idle(id);
            if let Some(id) = self.metadata.least_useful(is_idle, &self.cx, now) {
                self.remove_topic(id);
                has_made_room = true;
            }
        }
        (has_made_room || self.metadata.has_room(claim, &self.cx))
            .then(|| self.add_topic(name, false))
    }

    fn remove_excess_topics(&mut self, now: Millis) {
        for _ in 0..REMOVED_PER_EVENT {
            let is_idle = |id| self.accumulator.is_idle(id);
            let Some(id) = self.metadata.next_excess(is_idle, &mut self.cx, now) else { return };
            self.remove_topic(id);
        }
        self.cx.wake.at_once();
    }

    fn add_topic(&mut self, name: &[u8], is_literal: bool) -> TopicId {
        let id = self.metadata.add(name, is_literal);
        self.accumulator.add_topic(id);
        id
    }

    /// The topic is idle and not literal.
    fn remove_topic(&mut self, id: TopicId) {
        self.metadata.remove(id);
        for ended in self.accumulator.remove_topic(id) {
            self.idempotence.retire(Some(ended));
        }
    }
}

/// Records that are offered over several events, of which all are accepted or none. They have one
/// topic and one sender, who is not absent. The next sender waits until none of them is left.
impl Producer {
    /// Does as [`Self::offer`], but nothing is done with the record until it is confirmed.
    pub fn offer_tentative(
        &mut self,
        offer: &Offer,
        content: &impl Content,
        now: Millis,
    ) -> Result<u64, Reason> {
        self.accept::<true>(offer, content, now)
    }

    /// They join their topic in the next events. Awaited ones are not withdrawn before that.
    pub fn confirm_tentative(&mut self) {
        self.accumulator.decide_tentative(Ok(()));
        self.cx.wake.at_once();
    }

    /// Refuses them, unless they are confirmed.
    pub fn cancel_tentative(&mut self, reason: Reason) {
        self.accumulator.decide_tentative(Err(reason));
        self.cx.wake.at_once();
    }

    /// The next of `count` records has been refused and counted. Cancels all, and returns the reason
    /// for them. Their values take at least `least_bytes` together.
    pub fn refuse_tentative(&mut self, count: usize, least_bytes: usize, reason: Reason) -> Reason {
        let is_too_large = matches!(reason, Reason::BufferFull | Reason::SpoolFull)
            && self.accumulator.can_tentative_never_fit(count, least_bytes);
        let shared = if is_too_large { Reason::TooLarge } else { reason };
        let rest = count - self.tentative_records();
        self.completions.count_offered(rest - 1);
        self.completions.widen_refusal(reason, shared, rest);
        self.cancel_tentative(shared);
        shared
    }

    pub fn tentative_records(&self) -> usize {
        self.accumulator.tentative().records
    }
}

/// Records that go to the owner's spool, or come from there or from another worker.
impl Producer {
    /// Sets records aside, oldest first, until [`finish_export`](Self::finish_export). A run that has
    /// a history is only a copy, and needs a call of [`finish_copy`](Self::finish_copy) as well.
    pub fn export(&mut self, limits: ExportLimits, now: Millis) -> Vec<Run> {
        let Self { accumulator, metadata, completions, idempotence, cx, .. } = self;
        let runs = accumulator.export(limits, metadata, completions, idempotence, cx, now);
        if !runs.is_empty() {
            self.scheduler.note_removal(&mut cx.wake);
        }
        runs
    }

    /// Records that were not written go back to where they were.
    pub fn finish_export(&mut self, is_written: bool, now: Millis) {
        while let Some(origin) =
            self.accumulator.finish_export(is_written, &mut self.completions, &mut self.cx.wake)
        {
            if let Some(id) = origin.partition().filter(|_| !is_written) {
                self.schedule_if_idle(id, now);
            }
        }
        self.scheduler.note_removal(&mut self.cx.wake);
    }

    /// The spool has the next copy under the numbers from `first` on. With `None`, it has not.
    pub fn finish_copy(&mut self, first: Option<u32>) -> CopyLease {
        self.accumulator.finish_copy(first, &mut self.completions)
    }

    /// Takes records that the spool still has out of the ring, as far as `scope` calls for that.
    /// Returns whether there were any.
    pub fn return_leased(&mut self, scope: ExportScope, now: Millis) -> bool {
        let Self { accumulator, metadata, completions, idempotence, cx, .. } = self;
        let before = completions.leased();
        accumulator.return_leased(scope, metadata, completions, idempotence, cx, now);
        let has_returned = completions.leased() != before;
        if has_returned {
            self.scheduler.note_removal(&mut cx.wake);
        }
        has_returned
    }

    /// Returns the next batch that waits for [`finish_noting`](Self::finish_noting).
    pub fn poll_unnoted(&mut self) -> Option<UnnotedBatch> {
        self.accumulator.poll_unnoted()
    }

    /// The oldest batch that was polled may go, with at most that many records. With zero it goes
    /// whole, although the spool does not know, and so counts as maybe duplicated.
    pub fn finish_noting(&mut self, records: usize, now: Millis) {
        if let Some(id) = self.accumulator.finish_noting(records, &mut self.completions) {
            self.schedule(id, now);
            self.cx.wake.at_once();
        }
    }

    /// Says whether the record would get through, and asks for whatever would show that it does.
    pub fn flow(&mut self, record: &StoredRecord, partition: Option<u32>, now: Millis) -> Flow {
        // One with a bad name is taken, to be counted.
        if check_topic_name(record.topic).is_err() {
            return Flow::Open;
        }
        let Some(topic) = self.topic_of(record, now) else { return Flow::Unknown };
        self.accumulator.flow(topic, partition, &mut self.metadata, &mut self.cx, now)
    }

    pub fn import(
        &mut self,
        record: &StoredRecord,
        source: ImportSource,
        now: Millis,
    ) -> Admission {
        if let Err(rule) = check_topic_name(record.topic) {
            return self.turn_down(record, source, Reason::InvalidTopic, &Cause::BadName(rule));
        }
        if record.is_awaited {
            let cause = Cause::Other("its batch could not be repeated as it was".into());
            return self.turn_down(record, source, Reason::Lost, &cause);
        }
        let Some(topic) = self.topic_of(record, now) else { return Admission::NoRoom };
        let Self { accumulator, metadata, scheduler, completions, cx, .. } = self;
        match accumulator.import((topic, record), source, metadata, scheduler, cx, now) {
            Import::Queued(bytes) => {
                if let ImportSource::Spool { is_repeat, .. } = source {
                    completions.lease(Backlog { records: 1, bytes });
                    completions.count_repeats(is_repeat.into());
                }
                scheduler.add_to_round(bytes, true, now, &mut cx.wake);
                Admission::Taken
            }
            Import::Stalled => Admission::Stalled,
            Import::NoRoom => Admission::NoRoom,
            Import::TooLarge => {
                let cause = accumulator.size_limit(&cx.config);
                self.turn_down(record, source, Reason::TooLarge, &cause)
            }
        }
    }

    /// Whether it is worth offering a batch that takes about this much in the ring.
    pub fn may_take_batch(&self, size: Backlog) -> bool {
        self.accumulator.may_take_batch(size)
    }

    /// Takes all of a batch, to repeat it under its numbers, or none of it. `first` is the spool's
    /// number for its first record, if that is where it comes from.
    pub fn import_batch(
        &mut self,
        batch: &NumberedBatch,
        first: Option<u32>,
        now: Millis,
    ) -> BatchAdmission {
        let Some(record) = batch.records.first().filter(|it| check_topic_name(it.topic).is_ok())
        else {
            return BatchAdmission::Unfit;
        };
        let Some(topic) = self.topic_of(record, now) else { return BatchAdmission::NoRoom };
        match self.accumulator.import_batch(topic, batch, first, now) {
            Ok((id, size)) => {
                self.completions.lease(first.map_or(Backlog::default(), |_| size));
                self.scheduler.linger(id);
                self.scheduler.add_to_round(size.bytes, true, now, &mut self.cx.wake);
                BatchAdmission::Taken
            }
            Err(refusal) => refusal,
        }
    }

    pub fn poll_released(&mut self) -> Option<Release> {
        self.completions.poll_released()
    }

    /// Returns how much from the spool may be in the ring at once.
    pub fn import_window(&self) -> Backlog {
        self.accumulator.import_window(self.scheduler.allowance(), self.encoder.codec().is_some())
    }

    /// Whether records should go to disk before their time.
    #[inline]
    pub fn is_filling(&self) -> bool {
        self.accumulator.is_filling(&self.completions)
    }

    pub fn is_spool_full(&self) -> bool {
        self.accumulator.is_spool_full()
    }

    /// The disk itself has no room.
    pub fn note_spool_full(&mut self) {
        self.accumulator.note_spool_full();
    }

    pub fn set_spool_usable(&mut self, is_usable: bool) {
        self.accumulator.set_spool_usable(is_usable);
    }

    fn topic_of(&mut self, record: &StoredRecord, now: Millis) -> Option<TopicId> {
        let known = self.metadata.find(record.topic);
        let id = known.or_else(|| self.admit_topic(record.topic, Claim::StoredRecord, now))?;
        self.metadata.note_use(id, record.is_trusted, now);
        Some(id)
    }

    fn turn_down(
        &mut self,
        record: &StoredRecord,
        source: ImportSource,
        reason: Reason,
        cause: &Cause,
    ) -> Admission {
        self.completions.count_failure(
            record.topic,
            record.is_awaited,
            reason,
            cause,
            &mut self.cx.wake,
        );
        if let Some(number) = source.number() {
            self.completions.release(number, 0, LeaseEnd::Failed);
        }
        Admission::Taken
    }
}

/// What the owner has it count and log, about records and faults that are outside the ring.
impl Producer {
    /// Counts a record that the caller has refused by a rule of its own.
    pub fn count_refusal_in(&mut self, topic: Topic, reason: Reason) {
        self.completions.count_offered(1);
        self.completions.count_refused(reason, name_of(topic, &self.metadata));
    }

    /// Does the same for a record whose topic is not known.
    pub fn count_refusal(&mut self, reason: Reason) {
        self.count_refusal_in(Topic::Given(b""), reason);
    }

    /// Takes back the counts of the offer that has just been refused for this reason. Its sender keeps
    /// the record, and will offer it again.
    pub fn forget_refusal(&mut self, reason: Reason) {
        self.completions.forget_refusal(reason);
    }

    /// Counts and logs new records that the caller has lost before it could offer them.
    pub fn count_drops(&mut self, topic: TopicId, records: usize, reason: Reason, why: &str) {
        let topic = self.metadata[topic].name().as_bytes();
        self.completions.count_offered(records);
        self.completions.count_loss(topic, records, false, reason, why, &mut self.cx.wake);
    }

    /// Counts records that have been found in the spool. The owner accounts for their origin.
    pub fn count_spooled(&mut self, records: usize) {
        self.completions.count_spooled(records);
    }

    /// Counts records that were [released](LeaseEnd::Delivered), now that the spool has noted it.
    pub fn count_replayed(&mut self, records: usize) {
        self.completions.count_replayed(records);
    }

    /// Counts records in the spool that may be in Kafka already.
    pub fn count_repeats(&mut self, records: usize) {
        self.completions.count_repeats(records);
    }

    /// Counts and logs records that were never in this ring, or have left it for the spool.
    pub fn count_loss(&mut self, records: usize, were_spooled: bool, reason: Reason, why: &str) {
        self.completions.count_loss(b"", records, were_spooled, reason, why, &mut self.cx.wake);
    }

    /// Counts and logs records that the spool has dropped for their age.
    pub fn count_expired(&mut self, topic: &[u8], records: usize) {
        let why = "it has waited in the spool for longer than \"max_age\"";
        self.completions.count_loss(topic, records, true, Reason::Timeout, why, &mut self.cx.wake);
    }

    /// Counts an error that the owner has met, and logs it at a limited rate.
    pub fn report_error(&mut self, kind: ErrorKind, text: String, now: Millis) {
        self.cx.report_error(kind, text, now);
    }

    /// The spool has failed in a way that may last or, with `None`, works again.
    pub fn report_spool(&mut self, trouble: Option<String>, now: Millis) {
        let (outage, notices) = (&mut self.spool_outage, &mut self.cx.notices);
        match trouble {
            Some(text) => outage.fail(ErrorKind::Spool, text.clone(), text, 0, notices, now),
            None => outage.end("the spool recovered", notices, now),
        }
        self.cx.wake.at_once();
    }
}

/// What it tells of itself.
impl Producer {
    pub fn stats(&self) -> &Stats {
        self.completions.stats()
    }

    /// They are indexed by [`ErrorKind`].
    pub fn errors(&self) -> &[u64; ErrorKind::ALL.len()] {
        &self.cx.notices.errors
    }

    /// Returns the latest since the last call.
    pub fn take_last_error(&mut self) -> Option<String> {
        self.cx.notices.last_error.take()
    }

    pub fn buffered(&self) -> Backlog {
        self.accumulator.ring().live()
    }

    /// Counts the records in the ring that the spool does not also have.
    #[inline]
    pub fn held(&self) -> usize {
        self.buffered().records - self.completions.leased().records
    }

    /// Lists the [held](Self::held) records by topic. A topic may come more than once.
    pub fn held_by_topic(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let held = self.accumulator.held_by_topic().chain(self.accumulator.tentative_by_topic());
        held.map(|(topic, records)| (self.metadata[topic].name().as_bytes(), records))
    }

    pub fn capacity(&self) -> usize {
        self.accumulator.ring().capacity()
    }

    /// No larger record is accepted.
    pub fn max_record(&self) -> usize {
        self.accumulator.max_record()
    }

    /// The next record will get this serial.
    pub fn next_serial(&self) -> u64 {
        self.accumulator.ring().next_serial()
    }

    /// Every record with a lower serial is settled.
    pub fn settled_below(&self) -> u64 {
        let oldest = self.accumulator.ring().fronts().map(|record| record.serial()).min();
        oldest.unwrap_or(self.next_serial())
    }

    /// This is [`Ring::safe_count`].
    pub fn safe_count(&self) -> u32 {
        self.accumulator.ring().safe_count()
    }

    /// Returns when the oldest record was first queued, in milliseconds since the Unix epoch.
    pub fn oldest(&self, now: Millis) -> Option<i64> {
        self.accumulator.ring().fronts().map(|it| self.completions.wall_time(&it, now)).min()
    }

    /// It rises whenever a linger ends.
    #[inline]
    pub fn round(&self) -> u64 {
        self.scheduler.round()
    }

    /// Returns how much one event encodes, which is less where compression makes that slow.
    pub fn bytes_per_event(&self) -> usize {
        self.encoder.bytes_per_event()
    }

    /// Returns how long the slowest broker usually takes over a batch, with any throttle.
    pub fn round_trip(&self) -> Millis {
        self.cx.network.longest_round_trip()
    }

    /// Whether anything has lately been delivered on time.
    pub fn is_flowing(&self, now: Millis) -> bool {
        self.accumulator.is_flowing(&self.cx, now)
    }

    /// Lists the brokers that there is recent news of, each with whether it is up.
    pub fn brokers(&self, now: Millis) -> impl Iterator<Item = (&Address, bool)> {
        let nodes = self.cx.network.node_ids().filter_map(|id| self.cx.network.node(id));
        nodes.filter_map(move |node| Some((&node.address, node.health(now)?)))
    }

    /// Whether every broker is known to be down, or every configured address while no broker is
    /// known. A caller that then sends nothing would never learn of their return, so this also has
    /// them tried again.
    pub fn check_unreachable(&mut self, now: Millis) -> bool {
        let has_tried = self.cx.network.retry_if_none_is_up(now);
        if has_tried {
            // Only an answer tells of brokers that have moved, and ends an outage in the log.
            if let Some(&topic) = self.metadata.ids().first() {
                self.metadata.refresh_soon(topic, &mut self.cx, now);
            }
            self.cx.wake.at_once();
        }
        self.cx.network.is_unreachable(now)
    }

    /// It is quoted and escaped. There is none until a broker has given one.
    pub fn cluster_id(&self) -> Option<String> {
        self.metadata.cluster_id()
    }
}

impl Client for Producer {
    #[inline]
    fn deadline(&self) -> Millis {
        self.cx.wake.time()
    }

    fn advance(&mut self, now: Millis) {
        self.cx.wake = Wake::NEVER;
        if self.is_halted || !self.cx.wake.reached(self.paused_until, now) {
            return;
        }
        self.watch_connections(now);
        self.fail_postponed_topics(now);
        self.send_what_is_due(now);
        self.remove_excess_topics(now);
        let Context { config, network, notices, wake, .. } = &mut self.cx;
        let encoding = self.encoder.connection().map(|connection| connection.node);
        let is_in_use = |node| encoding == Some(node) || self.scheduler.needs(node);
        network.maintain(is_in_use, config, notices, wake, now);
        self.accumulator.tidy(wake, now);
        self.completions.log_drops(notices, wake, now);
    }

    fn poll_notice(&mut self) -> Option<Notice> {
        self.cx.notices.pop()
    }

    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis) {
        self.handle_event(connection, event, now);
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.cx.network.poll_action()
    }

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]> {
        let unsent = self.cx.network.connection(connection).and_then(|open| open.unsent());
        unsent.map_or(Vec::new(), |unsent| encoder::pieces(unsent, self.accumulator.ring()))
    }
}

fn name_of<'a>(topic: Topic<'a>, metadata: &'a Metadata) -> &'a [u8] {
    match topic {
        Topic::Literal(id) => metadata[id].name().as_bytes(),
        Topic::Given(name) | Topic::Variable(name) => name,
    }
}
