//! Every record ends here: counted, and reported to its sender or to the log.

mod fate;

use std::collections::VecDeque;

use ngx_kafka_store::{Backlog, Record, Ring, flag};

use super::batch::{Encoded, RecordRange};
use crate::report::{ByTopic, Drops, Notices};
use crate::wake::Wake;
use crate::{Cause, DURATION_BOUNDS, Millis, Reason, Stats};
pub use fate::{Delivery, Failure, Fate, LeaseEnd, Outcome, Receipt, Release, Returned};

/// This is enough for a megabyte of short lines in one body, so usual traffic never allocates.
const KEPT_OUTCOMES: usize = 8192;

#[derive(Default)]
pub(crate) struct Completions {
    stats: Stats,
    by_topic: ByTopic,
    outcomes: VecDeque<Outcome>,
    receipts: VecDeque<Receipt>,
    /// The receipts from here on are about the records being settled, and may grow.
    open_from: usize,
    /// These records in the ring are still in the spool too.
    leased: Backlog,
    /// These have left the ring, and the spool has yet to hear of it.
    released: VecDeque<Release>,
    /// This leads from the monotonic clock to milliseconds since the Unix epoch.
    wall_offset: i64,
    drops: Drops,
}

/// Records with one of these flags differ in more than a [`Alike`] compares.
const ONE_BY_ONE: u8 = flag::AWAITED | flag::LEASED | flag::IMPORTED;

/// Neighbours in a batch that are delivered alike, and so are accounted for together.
#[derive(Default)]
struct Alike {
    /// This is their sender, flags and age.
    likeness: Option<(u32, u8, Millis)>,
    start: usize,
    duration: Millis,
    receipt: Option<usize>,
    is_leased: bool,
}

impl Completions {
    pub fn stats(&self) -> &Stats {
        &self.stats
    }

    pub fn count_by_topic(&mut self, by_topic: ByTopic) {
        self.by_topic = by_topic;
    }

    pub fn by_topic(&self) -> &ByTopic {
        &self.by_topic
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        // Outcomes are large, so after a burst that outgrew the usual room none of it is kept.
        if self.outcomes.is_empty() && self.outcomes.capacity() > KEPT_OUTCOMES {
            self.drop_spare_buffers();
        }
        self.outcomes.pop_front()
    }

    pub fn poll_receipt(&mut self) -> Option<Receipt> {
        self.receipts.pop_front()
    }

    pub fn poll_released(&mut self) -> Option<Release> {
        self.released.pop_front()
    }

    pub fn drop_spare_buffers(&mut self) {
        self.outcomes.shrink_to_fit();
    }

    pub fn set_wall_clock(&mut self, wall: u64, now: Millis) {
        self.wall_offset = wall as i64 - now as i64;
    }

    #[inline]
    pub fn leased(&self) -> Backlog {
        self.leased
    }

    pub fn lease(&mut self, records: Backlog) {
        self.leased.add_all(records);
    }

    /// The ring no longer has the leased records, and the spool will give them again.
    pub fn forget_leases(&mut self) {
        (self.leased, self.released) = Default::default();
    }

    #[inline(always)]
    pub fn count_offered(&mut self, records: usize) {
        self.stats.offered += records as u64;
    }

    pub fn count_refused(&mut self, reason: Reason, topic: &[u8]) {
        self.stats.refused[reason as usize] += 1;
        self.by_topic.count_failed(topic, reason, 1);
    }

    /// Takes back the counts of the last record, which was refused for this reason.
    pub fn forget_refusal(&mut self, reason: Reason) {
        self.stats.offered -= 1;
        self.widen_refusal(reason, reason, 0);
    }

    /// A refusal that has been counted for one record stands for that many, under `shared`.
    pub fn widen_refusal(&mut self, counted: Reason, shared: Reason, records: usize) {
        self.stats.refused[counted as usize] -= 1;
        self.stats.refused[shared as usize] += records as u64;
        self.by_topic.widen_failure(shared, records);
    }

    pub fn count_encoded(&mut self, batch: &Encoded) {
        self.stats.record_bytes += batch.plain_bytes as u64;
        self.stats.sent_bytes += batch.sent_bytes as u64;
    }

    pub fn count_retry(&mut self) {
        self.stats.retries += 1;
    }

    pub fn count_repeats(&mut self, records: usize) {
        self.stats.maybe_duplicated += records as u64;
    }

    pub fn count_spooled(&mut self, records: usize) {
        self.stats.spooled += records as u64;
    }

    /// The spool has noted that these were delivered. Counted any sooner, they would be counted again
    /// by whoever repeats them after a death.
    pub fn count_replayed(&mut self, records: usize) {
        self.stats.spooled = self.stats.spooled.saturating_sub(records as u64);
        self.stats.delivered += records as u64;
    }

    pub fn count_dead_lettered(&mut self, records: usize) {
        self.stats.dead_lettered += records as u64;
    }

    /// Counts and logs records that are not in the ring. The topic is empty if it is not known.
    pub fn count_loss(
        &mut self,
        topic: &[u8],
        records: usize,
        were_spooled: bool,
        reason: Reason,
        why: &str,
        wake: &mut Wake,
    ) {
        if records > 0 {
            let spooled = if were_spooled { records as u64 } else { 0 };
            self.stats.spooled = self.stats.spooled.saturating_sub(spooled);
            self.stats.dropped[reason as usize] += records as u64;
            self.by_topic.count_failed(topic, reason, records);
            self.drops.note(reason, topic, records as u64, &Cause::Other(why.into()), wake);
        }
    }

    /// The records that follow are of one queue, and are all delivered or all fail for one cause.
    pub fn begin(&mut self) {
        self.open_from = self.receipts.len();
    }

    /// `first` is where the first of the records went.
    pub fn deliver(&mut self, ring: &mut Ring, range: RecordRange, first: Delivery, now: Millis) {
        let mut alike = Alike::default();
        self.begin();
        range.mark_delivered(ring, self.leased.records > 0);
        range.settle(ring, |position, record| {
            let likeness = (record.sender(), record.flags(), record.age(now));
            if alike.likeness != Some(likeness) {
                if position > 0 {
                    self.end_alike(&alike, position, first);
                }
                alike = self.start_alike(record, position, first, now);
                alike.likeness = Some(likeness).filter(|_| !record.has(ONE_BY_ONE));
            }
            true
        });
        self.end_alike(&alike, range.len(), first);
    }

    pub fn failed(
        &mut self,
        record: &Record,
        partition: Option<u32>,
        failure: Failure,
        cause: &Cause,
        wake: &mut Wake,
    ) {
        if record.has(flag::LEASED) && failure.reason == Reason::Shutdown {
            // It is still on disk.
            return self.leased.remove(record.size());
        }
        self.count_failure(record.topic(), record.has(flag::TOLD), failure.reason, cause, wake);
        self.report_failure(record, partition, failure, cause);
    }

    /// Tells the record's sender, or the spool, and counts nothing. That is all that a record needs
    /// whose dead letter has taken its place in the counts.
    pub fn report_failure(
        &mut self,
        record: &Record,
        partition: Option<u32>,
        failure: Failure,
        cause: &Cause,
    ) {
        if record.has(flag::LEASED) {
            self.end_lease(record, LeaseEnd::Failed);
        } else if record.has(flag::AWAITED) && record.sender() != 0 {
            let (sender, serial) = (record.sender(), record.serial());
            self.outcomes.push_back(Outcome {
                sender,
                serial,
                result: Err((failure, cause.clone())),
            });
        } else if record.sender() != 0 {
            let fate = || Fate::Failed { failure, cause: cause.clone(), contents: Vec::new() };
            if let Fate::Failed { failure: shared, contents, .. } =
                self.fate_of(record, partition, fate)
            {
                shared.maybe_written |= failure.maybe_written;
                contents.extend(record.has(flag::TOLD).then(|| Returned {
                    key: record.key().map(Vec::from),
                    value: record.value().map(Vec::from),
                    is_marked: record.has(flag::MARKED),
                }));
            }
        }
    }

    pub fn spooled(&mut self, record: &Record, partition: Option<u32>) {
        self.stats.spooled += 1;
        if record.sender() != 0 {
            self.fate_of(record, partition, || Fate::Spooled);
        }
    }

    /// A leased record leaves the ring, and stays in the spool.
    pub fn returned(&mut self, record: &Record) {
        self.end_lease(record, LeaseEnd::Returned);
    }

    /// The spool's record of that number, which took `size` in the ring, is no longer there.
    pub fn release(&mut self, number: u32, size: usize, end: LeaseEnd) {
        if end == LeaseEnd::Failed {
            self.stats.spooled = self.stats.spooled.saturating_sub(1);
        }
        match self.released.back_mut() {
            Some(last) if last.numbers.end == number && last.end == end => {
                last.numbers.end += 1;
                last.bytes += size;
            }
            _ => self.released.push_back(Release { numbers: number..number + 1, bytes: size, end }),
        }
    }

    pub fn wall_clock(&self, now: Millis) -> i64 {
        now as i64 + self.wall_offset
    }

    /// Returns when the record was first queued, in milliseconds since the Unix epoch. Of one that
    /// has come from elsewhere, only its timestamp tells.
    #[inline]
    pub fn wall_time(&self, record: &Record, now: Millis) -> i64 {
        let here = (now as i64 - record.age(now) as i64) + self.wall_offset;
        if record.has(flag::IMPORTED) { record.timestamp().clamp(0, here.max(0)) } else { here }
    }

    pub fn count_failure(
        &mut self,
        topic: &[u8],
        sender_is_told: bool,
        reason: Reason,
        cause: &Cause,
        wake: &mut Wake,
    ) {
        if sender_is_told {
            self.count_refused(reason, topic);
        } else {
            self.stats.dropped[reason as usize] += 1;
            self.by_topic.count_failed(topic, reason, 1);
            self.drops.note(reason, topic, 1, cause, wake);
        }
    }

    pub fn log_drops(&mut self, notices: &mut Notices, wake: &mut Wake, now: Millis) {
        self.drops.log(&self.stats, notices, wake, now);
    }

    #[inline(never)]
    fn start_alike(&mut self, record: Record, start: usize, first: Delivery, now: Millis) -> Alike {
        let (sender, mut receipt) = (record.sender(), None);
        if sender != 0 && record.has(flag::LEASED) {
            self.end_lease(&record, LeaseEnd::Delivered);
        } else if sender != 0 && record.has(flag::AWAITED) {
            let result = Ok(first.plus(start));
            self.outcomes.push_back(Outcome { sender, serial: record.serial(), result });
        } else if sender != 0 {
            let fate = || Fate::Delivered { last_offset: None };
            receipt = Some(self.receipt_for(&record, Some(first.partition), fate));
        }
        let duration = (now as i64 + self.wall_offset - self.wall_time(&record, now)) as Millis;
        Alike { likeness: None, start, duration, receipt, is_leased: record.has(flag::LEASED) }
    }

    #[inline(never)]
    fn end_alike(&mut self, alike: &Alike, end: usize, first: Delivery) {
        let (stats, records) = (&mut self.stats, (end - alike.start) as u64);
        stats.delivered += if alike.is_leased { 0 } else { records };
        stats.durations[DURATION_BOUNDS.partition_point(|&bound| bound < alike.duration)] +=
            records;
        stats.duration_sum = stats.duration_sum.wrapping_add(alike.duration.wrapping_mul(records));
        if let Some(receipt) = alike.receipt.map(|at| &mut self.receipts[at]) {
            receipt.records += end - alike.start;
            receipt.fate = Fate::Delivered { last_offset: first.plus(end - 1).offset };
        }
    }

    fn end_lease(&mut self, record: &Record, end: LeaseEnd) {
        self.leased.remove(record.size());
        self.release(record.sender(), record.size(), end);
    }

    /// Adds the record to its sender's receipt.
    fn fate_of(
        &mut self,
        record: &Record,
        partition: Option<u32>,
        new: impl FnOnce() -> Fate,
    ) -> &mut Fate {
        let at = self.receipt_for(record, partition, new);
        let receipt = &mut self.receipts[at];
        receipt.records += 1;
        &mut receipt.fate
    }

    fn receipt_for(
        &mut self,
        record: &Record,
        partition: Option<u32>,
        new: impl FnOnce() -> Fate,
    ) -> usize {
        let (sender, mut open) = (record.sender(), self.open_from..self.receipts.len());
        open.rfind(|&at| self.receipts[at].sender == sender).unwrap_or_else(|| {
            let topic = record.topic().into();
            self.receipts.push_back(Receipt { sender, topic, partition, records: 0, fate: new() });
            self.receipts.len() - 1
        })
    }
}

#[cfg(test)]
mod tests;
