//! Records that the spool still has: their batches wait until its files name them, and they leave
//! the ring again where they are in the way.
//!
//! They wait in the ring however slow their broker is. They go back only where they are stalled and
//! in the way of other runs, or once the worker is leaving.

use std::collections::VecDeque;
use std::ops::Range;

use ngx_kafka_store::{History, flag};

use super::copies::has_waiting_sender;
use super::{Accumulator, ExportScope};
use crate::Millis;
use crate::producer::batch::RecordRange;
use crate::producer::completions::Completions;
use crate::producer::context::Context;
use crate::producer::idempotence::Idempotence;
use crate::producer::ids::{Lane, PartitionId, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::partition::{PartitionQueue, Phase};

/// The lanes whose batches wait for the spool to note them, oldest first.
#[derive(Default)]
pub(super) struct Noting {
    lanes: VecDeque<PartitionId>,
    /// The spool has been asked about so many of them.
    asked: usize,
}

/// A batch of replayed records that is not sent before the spool has noted it.
pub struct UnnotedBatch {
    pub partition: u32,
    pub history: History,
    /// These are the spool's numbers for its records, in the batch's order.
    pub records: Vec<Range<u32>>,
}

impl Accumulator {
    /// The lane is in no list until its batch is [noted](Self::finish_noting).
    pub fn start_noting(&mut self, id: PartitionId, range: RecordRange, history: History) {
        self.update(id, |lane| lane.start_noting(range, history));
        self.noting.lanes.push_back(id);
    }

    pub fn poll_unnoted(&mut self) -> Option<UnnotedBatch> {
        let &id = self.noting.lanes.get(self.noting.asked)?;
        self.noting.asked += 1;
        let (range, history) = self[id].outstanding()?;
        let mut records = Vec::<Range<u32>>::new();
        for number in range.records(&self.ring).map(|record| record.sender()) {
            match records.last_mut() {
                Some(last) if last.end == number => last.end += 1,
                _ => records.push(number..number + 1),
            }
        }
        Some(UnnotedBatch { partition: id.index, history, records })
    }

    /// The oldest batch that was polled may go, with at most that many records. Returns its lane.
    pub fn finish_noting(
        &mut self,
        records: usize,
        completions: &mut Completions,
    ) -> Option<PartitionId> {
        self.noting.asked = self.noting.asked.checked_sub(1)?;
        let id = self.noting.lanes.pop_front()?;
        self.update(id, |lane| lane.finish_noting(records));
        if let Some((range, _)) = self[id].outstanding().filter(|_| records == 0) {
            self.count_repeated(range, completions);
        }
        Some(id)
    }

    /// Lists the records that are not leased, by topic. A topic may come more than once.
    pub fn held_by_topic(&self) -> impl Iterator<Item = (TopicId, usize)> {
        let queues = self.occupied_queues().map(|queue| (queue, self.held_in(queue)));
        let all = queues.chain(self.export.origins());
        all.filter(|&(_, records)| records > 0).map(|(queue, records)| (queue.topic(), records))
    }

    /// Only the oldest record is looked at, so this is an estimate for the rare queue that is mixed.
    fn held_in(&self, queue: TopicQueue) -> usize {
        let in_ring = self.ring_queue(queue);
        let records = self.ring.backlog(in_ring).records;
        match queue.partition() {
            _ if !self.ring.front(in_ring).is_some_and(|it| it.has(flag::LEASED)) => records,
            // Here only a copy is leased.
            Some(id) if id.lane == Lane::LIVE => {
                records.saturating_sub(self[id].outstanding().map_or(0, |(batch, _)| batch.len()))
            }
            _ => 0,
        }
    }

    /// Takes leased records out of the ring, as far as `scope` calls for that.
    pub fn return_leased(
        &mut self,
        scope: ExportScope,
        metadata: &Metadata,
        completions: &mut Completions,
        idempotence: &mut Idempotence,
        cx: &Context,
        now: Millis,
    ) {
        let leased = completions.leased();
        let is_serving = matches!(scope, ExportScope::Overdue { is_exiting: false, .. });
        if leased.records == 0 || (is_serving && leased.bytes <= self.ring.capacity() / 4) {
            return;
        }
        for queue in self.occupied_queues().collect::<Vec<_>>() {
            let progress = self.progress(queue, metadata, cx, now);
            let age = self.ring.front(self.ring_queue(queue)).map_or(0, |oldest| oldest.age(now));
            let is_due = !matches!(scope, ExportScope::Overdue { .. })
                || (age >= self.time_to_export(scope, progress) && self.is_stalled(progress, now));
            match queue {
                _ if !is_due => {}
                TopicQueue::Partition(id) => {
                    self.return_from_lane(id, completions, idempotence, now)
                }
                TopicQueue::Unassigned(topic) => {
                    if std::mem::take(&mut self.topics[topic].has_unassigned_leases) {
                        self.return_range(self.unassigned(topic), 0, completions);
                    }
                }
            }
        }
    }

    fn return_from_lane(
        &mut self,
        id: PartitionId,
        completions: &mut Completions,
        idempotence: &mut Idempotence,
        now: Millis,
    ) {
        let mut range = self.all_of(id);
        if id.lane != Lane::REPLAY {
            // Here only a copy is leased, and that stands in front.
            let copied =
                range.records(&self.ring).take_while(|it| it.has(flag::LEASED | flag::AWAITED));
            range = range.first(copied.count());
        }
        let (batch, history) = self[id].outstanding().unwrap_or((range.first(0), History::Unsent));
        let is_leased =
            |it: ngx_kafka_store::Record| it.has(flag::LEASED) && !has_waiting_sender(&it);
        let goes_whole = !matches!(self[id].phase(), Phase::InFlight | Phase::Noting)
            && batch.records(&self.ring).all(is_leased);
        if goes_whole && batch.len() > 0 {
            // The spool has its numbers, and will have it repeated.
            if let History::Numbered(batch) = history {
                idempotence.discard(batch.producer_id);
            }
            idempotence.retire(self.update(id, PartitionQueue::abandon_batch));
            self.publish_batch(id);
        }
        let before = self.backlog(id).records;
        self.return_range(range, if goes_whole { 0 } else { batch.len() }, completions);
        if self.backlog(id).records < before {
            self.update(id, |lane| lane.rest_if_failing(now));
        }
    }

    /// The first `kept` records stay, and so do those that are not leased.
    fn return_range(&mut self, range: RecordRange, kept: usize, completions: &mut Completions) {
        range.settle(&mut self.ring, |position, record| {
            let goes = position >= kept && record.has(flag::LEASED);
            if goes {
                completions.returned(&record);
            }
            goes
        });
    }
}
