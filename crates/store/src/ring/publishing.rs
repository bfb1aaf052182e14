//! How a ring's owner keeps its [`BatchTable`](super::batch_table) true. A private ring has none.

use super::batch_table::{IN_BATCH, PublishedBatch};
use super::{QueueId, Ring};
use crate::fail_point;
use crate::record::field;

impl Ring {
    /// Says what has been done with the queue's oldest records. With `None`, nothing has.
    #[inline]
    pub fn publish_batch(&mut self, queue: QueueId, batch: Option<PublishedBatch>) {
        if batch.is_some() || self.queue(queue).entry.is_some() {
            self.replace_batch(queue, batch);
        }
    }

    /// Kafka has the queue's first `records`, which the caller settles next. If those are the
    /// published batch, an adopter will finish that. The spool counts those that are `leased`.
    pub fn mark_delivered(&mut self, queue: QueueId, records: usize, leased: usize) {
        self.count_safe(records - leased);
        if let (Some(index), Some(table)) = (self.queue(queue).entry, &mut self.batches)
            && table.get(index).is_some_and(|entry| entry.batch.records == records)
        {
            table.mark_settled(index);
            fail_point::reach("settled");
        }
    }

    /// Says whether the queue's published batch is in the write to the spool that is under way.
    pub fn set_in_write(&mut self, queue: QueueId, is_in_write: bool) {
        if let (Some(index), Some(table)) = (self.queue(queue).entry, &mut self.batches) {
            table.set_in_write(index, is_in_write);
        }
    }

    fn replace_batch(&mut self, queue: QueueId, batch: Option<PublishedBatch>) {
        let mut index = self.queue(queue).entry;
        let Some(table) = &mut self.batches else { return };
        let old = index.and_then(|index| table.get(index)).filter(|entry| !entry.is_settled);
        if old.is_some_and(|entry| Some(entry.batch) == batch) {
            return;
        }
        if let Some(ended) = index.take_if(|_| old.is_none() || batch.is_none()) {
            table.remove(ended);
        }
        match index {
            Some(index) => table.withdraw_numbers(index),
            None if batch.is_some() => index = table.allocate(),
            None => {}
        }
        self.queue(queue).entry = index;

        let tagged = old.map_or(0, |entry| entry.batch.records);
        let wanted = index.and(batch).map_or(0, |batch| batch.records);
        self.tag(queue, wanted, tagged.max(wanted));
        fail_point::reach("tagged");
        if let (Some(index), Some(batch), Some(table)) = (index, batch, &mut self.batches) {
            table.publish(index, queue.0, batch);
        }
    }

    /// Of the queue's first `records`, the first `tagged` are in its batch and the others are not.
    fn tag(&mut self, queue: QueueId, tagged: usize, records: usize) {
        let first = self.queue(queue).first;
        for (position, link) in self.links.chain(first).take(records).enumerate() {
            let tag = if position < tagged { IN_BATCH } else { 0 };
            self.memory.publish(link.at as usize + field::QUEUE, queue.0 | tag);
        }
    }
}
