//! Lends copies of the batches that have been sent, to be written to disk with their numbers.
//!
//! They stay in the ring, where an answer can still settle them. Once written they count as leased
//! from the spool. Whoever replays the copy repeats it, so its partition goes on under another
//! producer id: a later batch under the same one would make the broker forget this one.

use std::collections::VecDeque;
use std::ops::Range;

use ngx_kafka_store::{Backlog, Destination, History, Record, Run, fail_point, flag};

use super::Accumulator;
use crate::Millis;
use crate::producer::batch::RecordRange;
use crate::producer::completions::Completions;
use crate::producer::idempotence::Idempotence;
use crate::producer::ids::{Lane, PartitionId};
use crate::producer::partition::PartitionQueue;

/// The batches in the write that is under way, in its order.
#[derive(Default)]
pub(super) struct Copies(VecDeque<Copied>);

struct Copied {
    partition: PartitionId,
    range: RecordRange,
    /// Each record's serial comes with its position in the run. They are sorted.
    serials: Vec<(u64, u32)>,
}

/// A copy that has not been lent yet.
pub(super) struct Copy(Run, Copied);

/// What has become of a copy's records by the time that it is written.
#[derive(Default)]
pub struct CopyLease {
    /// So many are in the ring, and leased from now on.
    pub leased: usize,
    /// The others have these numbers. They are settled already, or their senders wait for them.
    pub others: Vec<Range<u32>>,
}

impl Copy {
    pub fn size(&self) -> usize {
        self.0.size()
    }
}

impl Accumulator {
    /// Returns `None` unless the partition has sent records that are not yet on disk.
    pub(super) fn copy(
        &self,
        id: PartitionId,
        completions: &Completions,
        now: Millis,
    ) -> Option<Copy> {
        let (range, mut history) = self[id].outstanding().filter(|_| id.lane != Lane::REPLAY)?;
        let mut unawaited = range.records(&self.ring).filter(|it| !has_waiting_sender(it));
        let first = unawaited.next()?;
        if first.has(flag::LEASED) && self[id].is_sealed() {
            return None;
        } else if first.has(flag::LEASED) || unawaited.any(|it| it.has(flag::LEASED)) {
            history = history.without_numbers();
        }
        // An awaited record may be written again only where a broker would recognise it.
        let left_out = match history {
            History::Numbered(_) => 0,
            _ => flag::LEASED | flag::AWAITED,
        };
        let destination = Destination { topic: first.topic().into(), partition: Some(id.index) };
        let mut run = Run { history, ..Run::new(destination) };
        let mut serials = Vec::new();
        for (record, position) in range.records(&self.ring).filter(|it| !it.has(left_out)).zip(0..)
        {
            run.push(&record.into(), completions.wall_time(&record, now));
            serials.push((record.serial(), position));
        }
        serials.sort_unstable();
        fail_point::reach("copy");
        (run.records > 0).then_some(Copy(run, Copied { partition: id, range, serials }))
    }

    pub(super) fn lend_copy(&mut self, Copy(run, copied): Copy, ids: &mut Idempotence) -> Run {
        let id = copied.partition;
        if let History::Numbered(batch) = run.history {
            ids.discard(batch.producer_id);
            self.update(id, PartitionQueue::seal_for_others);
        }
        self.publish_batch(id);
        self.ring.set_in_write(self[id].queue(), true);
        self.topics[id.topic].exporting += 1;
        self.copies.0.push_back(copied);
        run
    }

    /// The spool has the next copy under the numbers from `first` on. With `None`, it has not.
    pub fn finish_copy(&mut self, first: Option<u32>, completions: &mut Completions) -> CopyLease {
        let Some(Copied { partition, range, serials }) = self.copies.0.pop_front() else {
            return CopyLease::default();
        };
        let topic = &mut self.topics[partition.topic];
        topic.exporting -= 1;
        let queue = topic.lane(partition).map(PartitionQueue::queue);
        let mut leased = Backlog::default();
        let mut is_leased = vec![false; serials.len()];
        if let (Some(first), Some(_)) = (first, queue) {
            completions.begin();
            range.mark_leased(&mut self.ring, |record| {
                let found = serials.binary_search_by_key(&record.serial(), |&(serial, _)| serial);
                let (_, position) = serials[found.ok().filter(|_| !has_waiting_sender(&record))?];
                completions.spooled(&record, Some(partition.index));
                leased.add(record.size());
                is_leased[position as usize] = true;
                Some(first + position)
            });
            completions.lease(leased);
        }
        if let Some(queue) = queue {
            self.ring.set_in_write(queue, false);
        }
        let numbers = first.into_iter().flat_map(|first| (first..).zip(&is_leased));
        let others = numbers.filter(|(_, is_leased)| !**is_leased).map(|(it, _)| it..it + 1);
        CopyLease { leased: leased.records, others: others.collect() }
    }
}

/// The sender of an awaited record that has come from elsewhere has gone.
pub(super) fn has_waiting_sender(record: &Record) -> bool {
    record.has(flag::AWAITED) && !record.has(flag::IMPORTED)
}
