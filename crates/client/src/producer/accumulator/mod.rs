//! The ring and its queues: where records wait, and every way by which they come and go.
//!
//! Each topic has a queue for every lane of its partitions, and one for records that have no partition yet.

mod abandoned;
mod copies;
mod export;
mod fairness;
mod fill;
mod import;
mod intake;
mod leased;
mod rebuild;
mod repeats;
mod routing;
mod settle;
mod tentative;
mod topic_queues;

use std::collections::VecDeque;
use std::ops::Index;

use ngx_kafka_store::{Backlog, PublishedBatch, QueueId, Ring};

use super::batch::RecordRange;
use super::idempotence::SequenceState;
use super::ids::{Lane, PartitionId, TopicId, TopicQueue, TopicTable};
use super::partition::{Attempts, PartitionQueue};
use crate::wake::Wake;
use crate::{Config, Millis, Partitioner};
pub use copies::CopyLease;
pub use export::{ExportLimits, ExportScope};
pub(crate) use fill::Fill;
pub(crate) use import::Import;
pub use import::{Admission, Flow, ImportSource};
pub use leased::UnnotedBatch;
pub use repeats::BatchAdmission;
pub(crate) use routing::Routed;
use topic_queues::TopicQueues;

/// One event moves at most this many bytes of stalled records within the ring.
const COMPACTION_PER_EVENT: usize = 512 * 1024;
/// Backlogs that come and go do not make the ring's pages do so more often than this.
const TRIM_INTERVAL: Millis = 5_000;
/// A topic's batches stay small for this long after one was too large. Its limit may be raised.
const BATCH_LIMIT_LIFETIME: Millis = 300_000;

pub(crate) struct Accumulator {
    ring: Ring,
    topics: TopicTable<TopicQueues>,
    /// By a queue's number, this is the index of the partition that it was last given to.
    partition_of_queue: Vec<u32>,
    /// The unassigned records of these topics may be able to move.
    routing_due: Vec<TopicId>,
    /// The ring's next serial when records were last routed.
    routed_at: u64,
    fairness: fairness::Fairness,
    export: export::Export,
    copies: copies::Copies,
    noting: leased::Noting,
    tentative: tentative::Tentative,
    abandoned: VecDeque<abandoned::Abandoned>,
    /// So many lanes repeat someone else's batch.
    repeats: usize,
    linger: Millis,
    partitioner: Partitioner,
    /// This is the largest record, by its size in the ring, that a request can carry.
    max_record: usize,
    /// A record that finds no room is measured here, to tell too large from full. Content may
    /// need twice its size to work in.
    scratch: Vec<u8>,
    /// The ring's pages are being given back, some in each event.
    is_trimming: bool,
    next_trim: Millis,
}

impl Accumulator {
    /// A batch has room for `max_batch` bytes of records.
    pub fn new(mut ring: Ring, max_batch: usize, config: &Config) -> Self {
        Self {
            topics: TopicTable::default(),
            partition_of_queue: Vec::new(),
            routing_due: Vec::new(),
            routed_at: 0,
            fairness: Default::default(),
            export: export::Export::new(&mut ring),
            copies: Default::default(),
            noting: Default::default(),
            tentative: tentative::Tentative::new(&mut ring),
            abandoned: VecDeque::new(),
            repeats: 0,
            linger: config.linger,
            partitioner: config.partitioner,
            max_record: max_batch.max(config.max_lone_record),
            scratch: vec![0; 2 * max_batch.min(ring.largest_record())],
            is_trimming: false,
            next_trim: 0,
            ring,
        }
    }

    #[inline(always)]
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    pub fn add_topic(&mut self, id: TopicId) {
        self.topics.insert(id, TopicQueues::new(self.ring.add_queue()));
        // With room for every topic, a record can be queued without allocating.
        self.routing_due.reserve(self.topics.slots().saturating_sub(self.routing_due.len()));
    }

    /// The topic is idle. Returns its partitions' counts, which have ended.
    pub fn remove_topic(&mut self, id: TopicId) -> Vec<SequenceState> {
        let Some(mut topic) = self.topics.remove(id) else { return Vec::new() };
        self.ring.remove_queue(topic.unassigned);
        topic.lanes(id).for_each(|(_, lane)| self.ring.remove_queue(lane.queue()));
        topic.end_sequences()
    }

    /// Gives the topic at least that many partitions.
    pub fn grow(&mut self, id: TopicId, count: usize) {
        let topic = &mut self.topics[id];
        topic.reserve(count);
        for index in topic.queues.len()..count {
            let queue = self.ring.add_queue();
            if queue.number() >= self.partition_of_queue.len() {
                self.partition_of_queue.resize(queue.number() + 1, 0);
            }
            self.partition_of_queue[queue.number()] = index as u32;
            topic.add_partition(queue);
        }
    }

    /// Lists every lane of the topic's partitions, without borrowing them.
    pub fn partitions(&self, topic: TopicId) -> impl Iterator<Item = PartitionId> + use<> {
        self.topics[topic].lanes(topic).map(|(id, _)| id).collect::<Vec<_>>().into_iter()
    }

    /// Every change of a partition's state goes through here.
    #[inline]
    pub fn update<T>(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut PartitionQueue) -> T,
    ) -> T {
        self.topics[id.topic].update(id, change)
    }

    /// Tells whoever may adopt the ring which of the lane's records may have been written. That must
    /// come before a batch's first byte is sent. The spool's files do the same for a replay.
    #[inline]
    pub fn publish_batch(&mut self, id: PartitionId) {
        let outstanding = self[id].outstanding().filter(|_| id.lane != Lane::REPLAY);
        let batch = outstanding.map(|(range, history)| PublishedBatch {
            records: range.len(),
            partition: id.index,
            history,
        });
        self.ring.publish_batch(self[id].queue(), batch);
    }

    /// The lane's last record has left. One that was made for a repeat ends with that.
    pub fn become_idle(&mut self, id: PartitionId) {
        self.update(id, PartitionQueue::become_idle);
        if id.lane.is_repeat()
            && let Some(queue) = self.topics[id.topic].remove_lane(id)
        {
            self.ring.remove_queue(queue);
            self.repeats -= 1;
        }
    }

    /// Metadata names another leader for the partition.
    pub fn follow_leader(&mut self, id: PartitionId) {
        for id in [id, id.in_lane(Lane::REPLAY)] {
            if self.topics[id.topic].lane(id).is_some() {
                self.update(id, PartitionQueue::follow_leader);
            }
        }
    }

    /// Whether the topic holds no record, and nothing refers to its partitions.
    pub fn is_idle(&self, id: TopicId) -> bool {
        self.topics[id].is_idle(&self.ring) && self.tentative.topic != Some(id)
    }

    pub fn has_failing_partition(&self, id: TopicId) -> bool {
        self.topics[id].has_failing_partition()
    }

    pub fn backlog(&self, id: PartitionId) -> Backlog {
        self.ring.backlog(self[id].queue())
    }

    pub fn all_of(&self, id: PartitionId) -> RecordRange {
        RecordRange::all(&self.ring, self[id].queue())
    }

    pub fn unassigned(&self, id: TopicId) -> RecordRange {
        RecordRange::all(&self.ring, self.topics[id].unassigned)
    }

    /// Counts a failed attempt against a queue. If it was the last, returns the records to give up.
    pub fn count_attempt(&mut self, queue: TopicQueue, limit: u32) -> Option<RecordRange> {
        let (ring, topic) = (&self.ring, &mut self.topics[queue.topic()]);
        let count = |attempts: &mut Attempts, queue| {
            let below = attempts.add(limit, ring.front(queue)?.serial(), ring.next_serial())?;
            Some(RecordRange::before(ring, queue, below))
        };
        match queue {
            TopicQueue::Unassigned(_) => count(&mut topic.attempts, topic.unassigned),
            TopicQueue::Partition(id) => {
                let queue = topic.queue(queue);
                topic.update(id, |partition| count(partition.attempts(), queue))
            }
        }
    }

    /// Returns the records that the partition would send next, and their bytes.
    pub fn next_batch(
        &self,
        id: PartitionId,
        mut limit: Backlog,
        now: Millis,
    ) -> (RecordRange, usize) {
        let (bytes, until) = self.topics[id.topic].batch_limit;
        if now < until {
            limit.bytes = limit.bytes.min(bytes);
        }
        // An adopter must find room for the whole batch beside its own records.
        limit.bytes = limit.bytes.min(self.ring.capacity() / 2);
        self[id].next_batch(&self.ring, limit)
    }

    pub fn limit_batches(&mut self, id: TopicId, bytes: usize, now: Millis) {
        self.topics[id].batch_limit = (bytes, now + BATCH_LIMIT_LIFETIME);
    }

    pub fn fill(&self, id: TopicId) -> Fill {
        self.topics[id].fill
    }

    pub fn adjust_fill(&mut self, id: TopicId, adjust: impl FnOnce(&mut Fill)) {
        adjust(&mut self.topics[id].fill);
    }

    /// Does one event's share of closing the ring's holes and giving its pages back.
    pub fn tidy(&mut self, wake: &mut Wake, now: Millis) {
        if self.ring.compact(COMPACTION_PER_EVENT) {
            wake.at_once();
        }
        if self.is_trimming || (self.ring.can_trim() && wake.reached(self.next_trim, now)) {
            self.is_trimming = self.ring.trim();
            self.next_trim = now + TRIM_INTERVAL;
        }
        if self.is_trimming {
            // A pause between the steps leaves most of the time to requests.
            wake.at(now + 1);
        }
    }

    /// Does one share of closing the ring's holes. Returns false once nothing more is to be gained.
    pub fn close_holes(&mut self) -> bool {
        let before = self.ring.used();
        self.ring.compact(COMPACTION_PER_EVENT) || self.ring.used() < before
    }

    pub fn start_trimming(&mut self) {
        self.is_trimming = true;
    }

    /// Gives back all pages now, because whoever frees them later may have requests to serve.
    pub fn trim_if_empty(&mut self) {
        while self.ring.live().records == 0 && self.ring.trim() {}
    }

    #[inline]
    fn ring_queue(&self, queue: TopicQueue) -> QueueId {
        self.topics[queue.topic()].queue(queue)
    }

    /// Makes the queue exist, if it is a replay's.
    fn open_queue(&mut self, queue: TopicQueue) -> QueueId {
        let topic = &mut self.topics[queue.topic()];
        if let Some(id) = queue.partition().filter(|&id| topic.lane(id).is_none()) {
            topic.add_lane(id, PartitionQueue::new(self.ring.add_queue()));
        }
        topic.queue(queue)
    }
}

impl Index<PartitionId> for Accumulator {
    type Output = PartitionQueue;

    #[inline]
    fn index(&self, id: PartitionId) -> &PartitionQueue {
        &self.topics[id.topic][id]
    }
}

#[cfg(test)]
mod tests;
