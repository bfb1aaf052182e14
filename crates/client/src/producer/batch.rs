//! A batch, and the range of records that it is made of.
//!
//! Records stay in the ring until they are settled, so a retry encodes them again and no batch's
//! bytes are kept in memory.

use ngx_kafka_store::{Backlog, QueueId, Record, Ring, flag};

use super::ids::PartitionId;
use crate::wire::Uuid;
use crate::wire::batch::Sequence;
use crate::wire::gaps::Gaps;

/// Records of one partition, on their way to its leader.
pub(crate) struct Batch {
    pub partition: PartitionId,
    pub topic_id: Uuid,
    pub range: RecordRange,
    /// This is what its records take in the ring.
    pub bytes: usize,
    pub sequence: Option<Sequence>,
    /// It may have been written already, and so should go exactly as it is.
    pub is_repeat: bool,
    pub encoded: Encoded,
}

/// What the encoder made of a batch.
#[derive(Default)]
pub(crate) struct Encoded {
    pub is_compressed: bool,
    /// These count the records before and after compression.
    pub plain_bytes: usize,
    pub sent_bytes: usize,
    /// Their places count from the start of the request.
    pub gaps: Gaps,
}

/// Neighbouring records of one queue.
///
/// A lane has one unsettled batch at a time, so a range starts at its queue's oldest record. Only
/// these methods rely on that, and a debug build checks it by the serials. Another process finds a
/// batch's records by the tags that they get when it is published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RecordRange {
    queue: QueueId,
    records: usize,
    /// Their serials are all lower.
    below: u64,
}

impl RecordRange {
    pub fn new(queue: QueueId, records: usize, below: u64) -> Self {
        Self { queue, records, below }
    }

    pub fn all(ring: &Ring, queue: QueueId) -> Self {
        Self::new(queue, ring.backlog(queue).records, ring.next_serial())
    }

    /// Ends before the first record that has this serial or a later one.
    pub fn before(ring: &Ring, queue: QueueId, serial: u64) -> Self {
        Self::new(queue, ring.records(queue).take_while(|it| it.serial() < serial).count(), serial)
    }

    /// Takes as many records as `limit` allows, and at least one. Also returns their bytes.
    pub fn fitting(ring: &Ring, queue: QueueId, limit: Backlog) -> (Self, usize) {
        let all = ring.backlog(queue);
        if all.bytes <= limit.bytes && all.records <= limit.records {
            return (Self::all(ring, queue), all.bytes);
        }
        let (size, highest) = ring.fitting(queue, limit).expect("the queue exceeds the limit");
        (Self::new(queue, size.records, highest + 1), size.bytes)
    }

    pub fn len(self) -> usize {
        self.records
    }

    pub fn below(self) -> u64 {
        self.below
    }

    /// Keeps at most that many of the oldest.
    pub fn first(self, records: usize) -> Self {
        Self { records: records.min(self.records), ..self }
    }

    pub fn records(self, ring: &Ring) -> impl Iterator<Item = Record<'_>> {
        ring.records(self.queue).take(self.records)
    }

    /// Is like [`Self::records`], and faster for a caller that reads all of each.
    pub fn stream(self, ring: &Ring) -> impl Iterator<Item = Record<'_>> {
        ring.stream(self.queue).take(self.records)
    }

    /// Tells the ring that the records will be streamed next.
    pub fn will_stream(self, ring: &Ring) {
        ring.prefetch(self.queue);
    }

    /// Tells the ring that the records will be settled soon.
    pub fn will_settle(self, ring: &Ring) {
        ring.prefetch_headers(self.queue);
    }

    /// Frees the records that `is_settled` picks by their position and contents.
    #[inline(always)]
    pub fn settle(self, ring: &mut Ring, mut is_settled: impl FnMut(usize, Record) -> bool) {
        ring.settle(self.queue, self.records, |position, record| {
            debug_assert!(record.serial() < self.below, "a range's records have changed");
            is_settled(position, record)
        });
    }

    /// Returns how many did not have the flag before.
    pub fn set_flag(self, ring: &mut Ring, flag: u8) -> usize {
        ring.set_flag(self.queue, self.records, flag)
    }

    /// Makes those records leased that `number` gives the spool's number for.
    pub fn mark_leased(self, ring: &mut Ring, number: impl FnMut(Record) -> Option<u32>) {
        ring.mark_leased(self.queue, self.records, number);
    }

    /// Kafka has the records, which are settled next.
    pub fn mark_delivered(self, ring: &mut Ring, may_be_leased: bool) {
        let leased = || self.records(ring).filter(|record| record.has(flag::LEASED)).count();
        ring.mark_delivered(self.queue, self.records, if may_be_leased { leased() } else { 0 });
    }
}
