//! Takes in a batch that someone else has sent, to repeat it under its numbers in a lane of its own.

use ngx_kafka_store::{Backlog, NumberedBatch, RECORD_OVERHEAD, StageError, fail_point};

use super::Accumulator;
use super::import::{Arrival, ImportSource};
use crate::Millis;
use crate::producer::ids::{PartitionId, TopicId};
use crate::producer::partition::PartitionQueue;

/// The ring's table has room for so many beside the partitions' own batches.
const MAX_REPEATS: usize = 50_000;

/// What became of a batch that was offered whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchAdmission {
    Taken,
    NoRoom,
    /// This producer can never hold it whole, so its records must come one by one.
    Unfit,
}

impl Accumulator {
    /// Whether it is worth offering a batch that takes about this much in the ring.
    pub fn may_take_batch(&self, size: Backlog) -> bool {
        let live = self.ring.live();
        let limit = self.ring.usable().min(self.ring.capacity() / 8 * 7);
        let has_room = live.records == 0 || self.ring.used() + size.bytes <= limit;
        self.is_too_large_to_repeat(size) || (has_room && self.repeats < MAX_REPEATS)
    }

    /// `first` is the spool's number for its first record, if that is where it comes from. Returns
    /// its lane, and what it takes in the ring.
    pub fn import_batch(
        &mut self,
        topic: TopicId,
        batch: &NumberedBatch,
        first: Option<u32>,
        now: Millis,
    ) -> Result<(PartitionId, Backlog), BatchAdmission> {
        let size = |it| RECORD_OVERHEAD + Arrival::content_size(it);
        let bytes = batch.records.iter().map(size).sum();
        if self.is_too_large_to_repeat(Backlog { records: batch.records.len(), bytes }) {
            return Err(BatchAdmission::Unfit);
        }
        let was_empty = self.ring.live().records == 0;
        let (queue, mark) = (self.ring.add_queue(), self.ring.mark());
        for (record, position) in batch.records.iter().zip(0..) {
            let source = first.map_or(ImportSource::Ring { only_flowing: false }, |first| {
                ImportSource::Spool { number: first + position, partition: None, is_repeat: false }
            });
            let arrival = Arrival::new(record, source, Some(batch.partition), now);
            match self.ring.stage(&arrival.envelope, &arrival.content, self.max_record) {
                Ok(staged) => self.ring.commit(staged, queue),
                Err(error) => {
                    self.ring.remove_since(mark);
                    self.ring.remove_queue(queue);
                    let may_fit_later = error != StageError::TooLarge && !was_empty;
                    return Err(if may_fit_later {
                        BatchAdmission::NoRoom
                    } else {
                        BatchAdmission::Unfit
                    });
                }
            }
            fail_point::reach("import");
        }
        let lane = PartitionQueue::repeating(&self.ring, queue, batch.id);
        let id =
            PartitionId { topic, index: batch.partition, lane: self.topics[topic].next_lane() };
        self.topics[topic].add_lane(id, lane);
        self.repeats += 1;
        self.publish_batch(id);
        Ok((id, self.ring.backlog(queue)))
    }

    /// No batch of several records is made larger than half of its ring. One from a larger ring is
    /// taken too, if it leaves the quarter that may be kept free for moving records.
    fn is_too_large_to_repeat(&self, size: Backlog) -> bool {
        size.records > 1 && size.bytes > self.ring.capacity() / 4 * 3
    }
}
