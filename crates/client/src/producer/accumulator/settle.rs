//! The ways out for records: delivered, failed or withdrawn. Each says whether a record may have
//! been written.

use ngx_kafka_store::{Record, fail_point, flag};

use super::Accumulator;
use crate::producer::batch::{Batch, RecordRange};
use crate::producer::completions::{Completions, Delivery, Failure};
use crate::producer::idempotence::SequenceState;
use crate::producer::ids::{Lane, PartitionId, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::partition::{PartitionQueue, Proof};
use crate::{Millis, Reason};

/// By default a broker remembers a producer for this long after its last batch's newest timestamp.
const PRODUCER_MEMORY: i64 = 24 * 3_600_000;

impl Accumulator {
    /// Tells the batch's partition that a broker has acknowledged it.
    pub fn acknowledge(&mut self, batch: &Batch, now: Millis) -> Proof {
        let proof = self.update(batch.partition, |partition| partition.acknowledge(batch, now));
        if proof != Proof::Written {
            self.topics[batch.partition.topic].maybe_written_below = self.ring.next_serial();
        }
        proof
    }

    /// `first` is where the first of the records went.
    pub fn deliver(
        &mut self,
        range: RecordRange,
        first: Delivery,
        completions: &mut Completions,
        now: Millis,
    ) {
        completions.deliver(&mut self.ring, range, first, now);
    }

    /// Shows `fails` each record with its position and whether it may have been written, and
    /// removes those that it answers `true` for. Returns the partition's count if that has ended.
    pub fn fail(
        &mut self,
        id: PartitionId,
        range: RecordRange,
        mut fails: impl FnMut(usize, &Record, bool) -> bool,
    ) -> Option<SequenceState> {
        let (unconfirmed, mut removed) = (self[id].unconfirmed().len(), 0);
        let maybe_written_below = self.topics[id.topic].maybe_written_below;
        let before = self.backlog(id).records;
        range.settle(&mut self.ring, |position, record| {
            let is_unconfirmed = position < unconfirmed;
            let has_failed =
                fails(position, &record, is_unconfirmed || record.serial() < maybe_written_below);
            removed += usize::from(has_failed && is_unconfirmed);
            has_failed
        });
        let is_changed = self.backlog(id).records < before;
        let ended = self.update(id, |partition| {
            let ended = is_changed.then(|| partition.break_batch()).flatten();
            partition.remove_unconfirmed(removed).or(ended)
        });
        self.publish_batch(id);
        fail_point::reach("failed");
        ended
    }

    /// Removes unassigned records, and shows `report` each with whether it may have been written.
    pub fn fail_unassigned(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        mut report: impl FnMut(&Record, bool),
    ) {
        let maybe_written_below = self.topics[topic].maybe_written_below;
        range.settle(&mut self.ring, |_, record| {
            report(&record, record.serial() < maybe_written_below);
            true
        });
    }

    /// Removes an awaited record, unless it is on its way or may have been written, which is the
    /// error. Returns `None` if the record has an outcome.
    pub fn withdraw(
        &mut self,
        serial: u64,
        metadata: &Metadata,
    ) -> Option<Result<Failure, Failure>> {
        let (record, queue) = self.ring.find(serial)?;
        let id = metadata.find(record.topic())?;
        let topic = &self.topics[id];
        let index = self.partition_of_queue.get(queue.number()).copied();
        let index = index.filter(|&index| topic.queues.get(index as usize) == Some(&queue));
        if serial < topic.pinned_below(TopicQueue::of(id, index, Lane::LIVE)) {
            return Some(Err(Failure { reason: Reason::Timeout, maybe_written: true }));
        }
        // What the cluster says of a name from a request would have failed it in the end.
        let refusal = metadata[id].refusal().filter(|_| !metadata[id].is_trusted());
        let reason = refusal.unwrap_or(Reason::Timeout);
        let failure = Failure { reason, maybe_written: serial < topic.maybe_written_below };
        self.ring.remove(serial);
        Some(Ok(failure))
    }

    /// Counts records that will be sent again where no broker can recognise them, each only once.
    pub fn count_repeated(&mut self, range: RecordRange, completions: &mut Completions) {
        completions.count_repeats(range.set_flag(&mut self.ring, flag::REPEATED));
    }

    /// Lets the partition's unconfirmed records go again like any others, at the risk of duplicates.
    pub fn repeat_unconfirmed(&mut self, id: PartitionId, completions: &mut Completions) {
        self.count_repeated(self[id].unconfirmed(), completions);
        self.forget_unconfirmed(id);
    }

    /// The topic as it is now does not have the unconfirmed records.
    pub fn forget_unconfirmed(&mut self, id: PartitionId) {
        if self.update(id, PartitionQueue::forget_unconfirmed) {
            self.topics[id.topic].maybe_written_below = self.ring.next_serial();
            self.publish_batch(id);
        }
    }

    /// Counts the unconfirmed records if they are so old that the broker may have forgotten their
    /// producer. It would then write them again without a word.
    pub fn count_if_forgotten(
        &mut self,
        id: PartitionId,
        completions: &mut Completions,
        now: Millis,
    ) {
        let (range, limit) =
            (self[id].unconfirmed(), completions.wall_clock(now) - PRODUCER_MEMORY);
        if range.len() > 0 && range.records(&self.ring).all(|record| record.timestamp() < limit) {
            self.count_repeated(range, completions);
        }
    }

    /// Ends the count of each of the topic's partitions. Their producer id is given up as well.
    pub fn end_sequences(&mut self, topic: TopicId) {
        self.topics[topic].end_sequences();
    }
}
