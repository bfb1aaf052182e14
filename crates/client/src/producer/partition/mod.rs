//! One partition's state machine. An answer goes in, and what to do about it comes out.
//!
//! A lane of a partition has at most one batch that is in flight or unconfirmed. That is what keeps
//! its records in order, and lets a broker recognise a repeat.
//!
//! A batch is *sealed* once its numbers are on disk or come from someone else. Those numbers then
//! belong to exactly its records for ever. It is sent as it is, or the numbers are given up.

mod attempts;
mod unconfirmed;
mod verdict;

use std::mem;

use ngx_kafka_store::{Backlog, BatchId, History, QueueId, Ring};

use super::batch::{Batch, RecordRange};
use super::idempotence::{Idempotence, Numbers, SequenceState};
use super::ids::Lane;
use crate::report::Outage;
use crate::wire::batch::Sequence;
use crate::{Millis, Reason};
pub(crate) use attempts::Attempts;
use unconfirmed::UnconfirmedBatch;
pub(crate) use verdict::Verdict;

/// So many hints at a new leader are followed without a pause. Brokers may pass us round for ever.
const PROMPT_HINTS: u32 = 3;
/// A partition whose records failed and went to disk gets none back for this long.
const REST: Millis = 5_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// It has no records.
    Idle,
    /// Its oldest record waits for the end of the round.
    Lingering,
    /// It waits for its turn, a backoff, a leader or a producer id.
    Waiting,
    /// The spool is noting the numbers of its next batch.
    Noting,
    /// A batch of its records is in a request.
    InFlight,
}

/// What to do about the answer to a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Deliver,
    /// Back off, and send the batch again. Nothing is logged until that has gone on for `grace`.
    Retry {
        grace: Millis,
        needs_metadata: bool,
    },
    /// Retry, as long as the topic is worth waiting for.
    AwaitAccess,
    /// Retry under new numbers. `is_unwritten` says that no earlier attempt was written either.
    Renumber {
        grace: Millis,
        is_unwritten: bool,
        needs_new_id: bool,
    },
    StopNumbering,
    StopCompressing,
    /// Send the topic's records in smaller batches.
    Shrink,
    /// Find the records that the broker objects to, and fail those.
    Split,
    Fail(Reason),
}

impl Step {
    /// Returns how long a failure goes unlogged, for the steps that can end in a backoff.
    pub fn grace(self) -> Option<Millis> {
        match self {
            Self::Retry { grace, .. } | Self::Renumber { grace, .. } => Some(grace),
            Self::AwaitAccess | Self::StopNumbering => Some(0),
            Self::Deliver | Self::StopCompressing | Self::Shrink | Self::Split | Self::Fail(_) => {
                None
            }
        }
    }
}

/// What a broker's acknowledgement proves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Proof {
    Written,
    /// The batch is written, and so a longer attempt before it was not.
    WrittenInstead,
    /// It may be for an earlier attempt, which had other records.
    Ambiguous,
}

pub(crate) struct PartitionQueue {
    queue: QueueId,
    phase: Phase,
    sequence: Option<SequenceState>,
    unconfirmed: Option<Box<UnconfirmedBatch>>,
    /// The last batch had so many records, and went with this.
    last_batch: (usize, History),
    /// A copy of it would take this much of the spool, which had no room. It is zero until one is tried.
    copy_size: usize,
    is_sealed: bool,
    /// The records that are in flight, unconfirmed or sealed have lower serials.
    sent_below: u64,
    attempts: Attempts,
    /// This is halved to find a record that the broker rejects without pointing to it.
    max_records: usize,
    /// The last answer was an old broker's `CORRUPT_MESSAGE`.
    was_called_corrupt: bool,
    /// They are counted from the last delivery.
    failures: u32,
    retry_at: Millis,
    delivered_at: Millis,
    /// Nothing is replayed to it before this.
    resting_until: Millis,
}

impl PartitionQueue {
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            phase: Phase::Idle,
            sequence: None,
            unconfirmed: None,
            last_batch: (0, History::Unsent),
            copy_size: 0,
            is_sealed: false,
            sent_below: 0,
            attempts: Attempts::default(),
            max_records: usize::MAX,
            was_called_corrupt: false,
            failures: 0,
            retry_at: 0,
            delivered_at: 0,
            resting_until: 0,
        }
    }

    /// Makes a lane for all the queue's records, which someone else has sent under that id.
    pub fn repeating(ring: &Ring, queue: QueueId, id: BatchId) -> Self {
        let mut lane = Self::new(queue);
        lane.send(RecordRange::all(ring, queue), History::Numbered(id));
        lane.seal_for_others();
        lane.linger();
        lane
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn is_resting(&self, now: Millis) -> bool {
        now < self.resting_until
    }

    pub fn retry_at(&self) -> Millis {
        self.retry_at
    }

    pub fn delivered_at(&self) -> Millis {
        self.delivered_at
    }

    pub fn has_sequence(&self) -> bool {
        self.sequence.is_some()
    }

    pub fn attempts(&mut self) -> &mut Attempts {
        &mut self.attempts
    }

    /// Records with a lower serial belong to a batch that must stay as it is.
    pub fn pinned_below(&self) -> u64 {
        if self.has_batch() { self.sent_below } else { 0 }
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Returns the id of its sealed batch, if that has numbers.
    pub fn sealed_id(&self) -> Option<BatchId> {
        match self.last_batch {
            (_, History::Numbered(id)) if self.is_sealed => Some(id),
            _ => None,
        }
    }

    /// Returns the records that are in flight, unconfirmed or sealed, as another process must know them.
    #[inline]
    pub fn outstanding(&self) -> Option<(RecordRange, History)> {
        let (last, history) = self.last_batch;
        let (records, history) = match &self.unconfirmed {
            _ if !self.has_batch() => return None,
            Some(earlier) if !earlier.is_only(last) => {
                let in_flight = if self.phase == Phase::InFlight { last } else { 0 };
                (earlier.covered().max(in_flight), History::MaybeWritten)
            }
            _ => (last, history),
        };
        Some((RecordRange::new(self.queue, records, self.sent_below), history))
    }

    pub fn copy_size(&self) -> usize {
        self.copy_size
    }

    pub fn note_copy_size(&mut self, size: usize) {
        self.copy_size = size;
    }

    /// Returns the records that an earlier attempt may have written, which are often none.
    pub fn unconfirmed(&self) -> RecordRange {
        let records = self.unconfirmed.as_ref().map_or(0, |it| it.covered());
        RecordRange::new(self.queue, records, self.sent_below)
    }

    /// Its last record has left.
    pub fn become_idle(&mut self) {
        (self.phase, self.retry_at, self.failures) = (Phase::Idle, 0, 0);
        self.attempts.reset();
    }

    #[inline]
    pub fn linger(&mut self) {
        self.phase = Phase::Lingering;
    }

    /// Having no leader counts as failing.
    pub fn wait(&mut self, has_leader: bool) {
        self.phase = Phase::Waiting;
        self.failures = self.failures.max(u32::from(!has_leader));
    }

    /// Metadata names another leader, which need not wait for the last one's backoff.
    pub fn follow_leader(&mut self) {
        self.retry_at = 0;
    }

    /// A broker has named another leader in its answer.
    pub fn follow_hint(&mut self) {
        if self.failures <= PROMPT_HINTS {
            self.retry_at = 0;
        }
    }

    /// Some of its records have gone to disk.
    pub fn rest_if_failing(&mut self, now: Millis) {
        if self.is_failing() {
            self.resting_until = now + REST;
        }
    }

    /// `interruptions` are those before the batch's connection was opened.
    pub fn numbers(
        &mut self,
        lane: Lane,
        idempotence: &mut Idempotence,
        interruptions: u64,
    ) -> Numbers {
        match &self.unconfirmed {
            _ if self.is_sealed => {
                self.sealed_id().map_or(Numbers::None, |id| Numbers::Given(id.into()))
            }
            Some(unconfirmed) if unconfirmed.sequence().is_none() => Numbers::None,
            _ => idempotence.numbers(lane, &mut self.sequence, interruptions),
        }
    }

    /// Whether a batch with these numbers would write again what may be written already.
    pub fn would_duplicate(&self, sequence: Option<Sequence>) -> bool {
        self.unconfirmed.as_ref().is_some_and(|it| sequence.is_none() || it.sequence() != sequence)
    }

    /// Returns at least one record, and exactly the last attempt if that may have been written.
    /// The number is their bytes.
    pub fn next_batch(&self, ring: &Ring, limit: Backlog) -> (RecordRange, usize) {
        let fitting =
            |records, bytes| RecordRange::fitting(ring, self.queue, Backlog { records, bytes });
        let sealed = self.is_sealed.then_some(self.last_batch.0);
        if let Some(records) = sealed.or(self.unconfirmed.as_ref().and_then(|it| it.must_repeat()))
        {
            return fitting(records, usize::MAX);
        }
        let (range, bytes) = fitting(limit.records.min(self.max_records), limit.bytes);
        match &self.unconfirmed {
            Some(unconfirmed) => fitting(unconfirmed.best_count(range.len()), bytes),
            None => (range, bytes),
        }
    }

    pub fn send(&mut self, range: RecordRange, history: History) {
        self.phase = Phase::InFlight;
        self.last_batch = (range.len(), history);
        self.copy_size = 0;
        let earlier = if self.unconfirmed.is_some() { self.sent_below } else { 0 };
        self.sent_below = range.below().max(earlier);
    }

    /// Its batch has been answered, or never will be. Returns false if it had none in a request.
    #[inline]
    pub fn end_flight(&mut self) -> bool {
        let was_in_flight = self.phase == Phase::InFlight;
        if was_in_flight {
            self.phase = Phase::Waiting;
        }
        was_in_flight
    }

    /// Seals its next batch, which has not been sent.
    pub fn start_noting(&mut self, range: RecordRange, history: History) {
        self.send(range, history);
        self.phase = Phase::Noting;
        self.is_sealed = true;
    }

    /// The spool has noted the batch with only its first `records`, or with zero not at all.
    pub fn finish_noting(&mut self, records: usize) {
        self.phase = Phase::Waiting;
        if records > 0 {
            self.last_batch.0 = self.last_batch.0.min(records);
        }
    }

    /// Seals its outstanding batch, which others may send too. Its count ends with that batch, so the
    /// caller gives up the producer id.
    pub fn seal_for_others(&mut self) {
        self.is_sealed = true;
        self.sequence = None;
        let sequence = self.sealed_id().map(Sequence::from);
        self.unconfirmed.get_or_insert_default().add_attempt(self.last_batch.0, sequence);
    }

    /// Some of its records have failed, so the last batch will not be sent as it was. If that was
    /// sealed, its count ends, and is returned.
    pub fn break_batch(&mut self) -> Option<SequenceState> {
        self.withdraw_numbers();
        mem::take(&mut self.is_sealed).then(|| self.end_sequence())?
    }

    /// Its outstanding batch is left to someone else. Returns the count, which ends with that.
    pub fn abandon_batch(&mut self) -> Option<SequenceState> {
        self.withdraw_numbers();
        self.is_sealed = false;
        self.unconfirmed = None;
        self.end_sequence()
    }

    pub fn answer(&mut self, batch: &Batch, verdict: Verdict) -> Step {
        let records = batch.range.len();
        let was_called_corrupt =
            mem::replace(&mut self.was_called_corrupt, verdict == Verdict::CorruptOrBad);
        let retry = |grace, needs_metadata| Step::Retry { grace, needs_metadata };
        let renumber = |grace, is_unwritten, needs_new_id| Step::Renumber {
            grace,
            is_unwritten,
            needs_new_id,
        };
        match verdict {
            Verdict::Written => Step::Deliver,
            Verdict::WrittenBefore if self.unconfirmed.is_some() => Step::Deliver,
            Verdict::Moved => {
                self.leave_unconfirmed(batch);
                retry(Outage::ROUTINE, true)
            }
            Verdict::Uncertain => {
                self.leave_unconfirmed(batch);
                retry(0, true)
            }
            Verdict::Unavailable => retry(0, false),
            Verdict::Forbidden => Step::AwaitAccess,
            // A first attempt that is called a duplicate has numbers that the broker cannot use.
            Verdict::OutOfSequence | Verdict::WrittenBefore => {
                // Under someone else's numbers it may have been followed by batches that we never saw.
                let is_last = !self.is_sealed || self.sequence.is_some();
                let is_unwritten =
                    is_last && self.unconfirmed.as_ref().is_some_and(|it| it.is_only(records));
                renumber(Outage::ROUTINE, is_unwritten, false)
            }
            Verdict::Forgotten => renumber(Outage::ROUTINE, false, false),
            Verdict::Fenced => renumber(0, false, true),
            Verdict::NoIdempotence => Step::StopNumbering,
            Verdict::NoCompression => Step::StopCompressing,
            Verdict::TooLarge if records > 1 => {
                self.allow_reshaping();
                Step::Shrink
            }
            Verdict::TooLarge => Step::Fail(Reason::TooLarge),
            // Damage on the way does not strike twice in a row.
            Verdict::CorruptOrBad if !was_called_corrupt => retry(Outage::ROUTINE, false),
            Verdict::BadRecords | Verdict::CorruptOrBad => {
                self.allow_reshaping();
                Step::Split
            }
            Verdict::InvalidTopic => Step::Fail(Reason::InvalidTopic),
        }
    }

    /// The batch may have been written, and no answer says whether it was.
    pub fn leave_unconfirmed(&mut self, batch: &Batch) {
        self.unconfirmed.get_or_insert_default().add_attempt(batch.range.len(), batch.sequence);
    }

    /// `pause` is given the number of failures in a row.
    pub fn back_off(&mut self, pause: impl FnOnce(u32) -> Millis, now: Millis) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + pause(self.failures);
    }

    /// The broker has rejected a batch of that many records without saying which is bad.
    pub fn halve(&mut self, records: usize) {
        self.max_records = records / 2;
    }

    pub fn acknowledge(&mut self, batch: &Batch, now: Millis) -> Proof {
        let (records, is_numbered) = (batch.range.len(), batch.sequence.is_some());
        if let Some(sequence) = self.sequence.as_mut().filter(|_| is_numbered) {
            sequence.advance(records);
        }
        (self.failures, self.resting_until, self.delivered_at) = (0, 0, now);
        self.is_sealed = false;
        self.max_records = self.max_records.saturating_mul(2);
        self.attempts.reset();
        match self.unconfirmed.take() {
            Some(earlier) if is_numbered && earlier.is_ambiguous(records) => {
                self.withdraw_numbers();
                Proof::Ambiguous
            }
            Some(earlier) if is_numbered && earlier.covered() > records => Proof::WrittenInstead,
            Some(mut earlier) if earlier.covered() > records => {
                earlier.remove(records);
                self.unconfirmed = Some(earlier);
                Proof::Written
            }
            _ => Proof::Written,
        }
    }

    /// That many unconfirmed records have failed. With the last of them the count ends, and is
    /// returned, because whether the broker has used up their numbers will never be known.
    pub fn remove_unconfirmed(&mut self, records: usize) -> Option<SequenceState> {
        self.unconfirmed.as_mut()?.remove(records);
        self.unconfirmed.take_if(|it| it.covered() == 0)?;
        self.end_sequence()
    }

    /// Lets the unconfirmed records go again like any others. Returns whether there were some.
    pub fn forget_unconfirmed(&mut self) -> bool {
        let had_some = self.unconfirmed.take().is_some();
        if had_some && !self.is_sealed {
            self.withdraw_numbers();
        }
        had_some
    }

    /// The next attempt has no numbers, so no later one can be recognised either.
    pub fn send_unnumbered(&mut self) {
        self.unconfirmed.iter_mut().for_each(|it| it.forget_sequence());
    }

    /// The caller [retires](Idempotence::retire) the count, unless its producer id is given up.
    pub fn end_sequence(&mut self) -> Option<SequenceState> {
        self.sequence.take()
    }

    /// The unconfirmed batch cannot go as it is.
    pub fn allow_reshaping(&mut self) {
        self.unconfirmed.iter_mut().for_each(|it| it.allow_reshaping());
    }

    /// The last batch's numbers may stand for other records than those that are now in front. The lane
    /// is still in flight while an answer is handled, and must not publish them again.
    fn withdraw_numbers(&mut self) {
        self.last_batch.1 = self.last_batch.1.without_numbers();
        self.copy_size = 0;
    }

    #[inline]
    fn has_batch(&self) -> bool {
        self.phase == Phase::InFlight || self.unconfirmed.is_some() || self.is_sealed
    }
}

#[cfg(test)]
mod tests;
