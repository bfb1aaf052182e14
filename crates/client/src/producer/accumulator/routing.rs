//! Gives each record its partition. Once it has one it keeps it, which is what keeps order.

use ngx_kafka_store::{QueueId, Record, flag};

use super::Accumulator;
use super::topic_queues::Sticky;
use crate::backoff::search_pause;
use crate::producer::context::Context;
use crate::producer::ids::{Lane, PartitionId, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::partition::{PartitionQueue, Phase};
use crate::producer::scheduler::Scheduler;
use crate::wake::Wake;
use crate::{Cause, Millis, Partitioner};

/// What a record says about its partition.
#[derive(Clone, Copy)]
pub(crate) enum PartitionChoice {
    Partition(u32),
    KeyHash(u32),
    Any,
}

/// What became of a topic's oldest unassigned record.
pub(crate) enum Routed {
    /// So many records went there: it, and those behind it that had no choice of their own either.
    To(PartitionId, usize),
    /// It asks for a partition that the topic does not have, and is for the caller to fail.
    Nowhere(Cause),
    /// It waits for metadata, or there is none.
    NotYet,
}

impl PartitionChoice {
    #[inline(always)]
    pub fn of(partition: Option<u32>, is_hash: bool, key: Option<&[u8]>, by: Partitioner) -> Self {
        match partition {
            Some(hash) if is_hash => Self::KeyHash(hash),
            Some(index) => Self::Partition(index),
            None => key.map_or(Self::Any, |key| Self::KeyHash(by.hash(key))),
        }
    }

    #[inline(always)]
    fn of_record(record: Record, by: Partitioner) -> Self {
        Self::of(record.partition(), record.has(flag::HASHED), record.key(), by)
    }

    /// Returns `None` if there is no such partition among `count`, or one is still to be chosen.
    #[inline(always)]
    fn index(self, count: u32, sticky: &Sticky, round: u64) -> Option<u32> {
        let index = match self {
            Self::KeyHash(hash) => return hash.checked_rem(count),
            Self::Partition(index) => index,
            Self::Any => sticky.index.filter(|_| sticky.round == Some(round))?,
        };
        (index < count).then_some(index)
    }
}

impl Accumulator {
    /// The topic's unassigned records get a look in the next event.
    #[inline(never)]
    pub fn route_later(&mut self, topic: TopicId, wake: &mut Wake) {
        if !std::mem::replace(&mut self.topics[topic].is_routing_due, true) {
            self.routing_due.push(topic);
        }
        wake.at_once();
    }

    /// Takes the topics that are due for a look. Small backlogs come first, so that a large one
    /// cannot keep the event's budget from them.
    pub fn start_routing(&mut self) -> Vec<TopicId> {
        let mut due = std::mem::take(&mut self.routing_due);
        due.retain(|&id| self.topics.get(id).is_some());
        due.sort_unstable_by_key(|&id| self.ring.backlog(self.topics[id].unassigned).records);
        due
    }

    /// Returns how many records have entered the ring since the last call.
    pub fn take_arrivals(&mut self) -> usize {
        let serial = self.ring.next_serial();
        (serial - std::mem::replace(&mut self.routed_at, serial)) as usize
    }

    /// Nothing more of the topic can move for now.
    pub fn finish_topic(&mut self, topic: TopicId) {
        self.topics[topic].is_routing_due = false;
    }

    /// `unfinished` is what is left of the list from [`Self::start_routing`].
    pub fn finish_routing(&mut self, mut unfinished: Vec<TopicId>, wake: &mut Wake) {
        // A partition that has gone can add to the list meanwhile.
        unfinished.append(&mut self.routing_due);
        if !unfinished.is_empty() {
            wake.at_once();
        }
        self.routing_due = unfinished;
    }

    /// Routes at most `most` records, and at least one if that can be done.
    pub fn route_oldest(
        &mut self,
        topic: TopicId,
        most: usize,
        metadata: &mut Metadata,
        scheduler: &Scheduler,
        cx: &mut Context,
        now: Millis,
    ) -> Routed {
        let unassigned = self.topics[topic].unassigned;
        let Some(record) = self.ring.front(unassigned) else { return Routed::NotYet };
        let (size, serial, lane) = (record.size(), record.serial(), lane_of(record));
        let choice = PartitionChoice::of_record(record, self.partitioner);
        if let Some(index) = self.route(topic, choice, scheduler.round(), metadata, cx, now) {
            let id = PartitionId { topic, index, lane };
            let queue = self.open_queue(TopicQueue::Partition(id));
            self.ring.transfer(unassigned, queue);
            let mut followers = 0;
            if matches!(choice, PartitionChoice::Any) {
                self.topics[topic].sticky.bytes += size;
                followers = self.fill_sticky(id, queue, most - 1, scheduler.batch_size());
            }
            return Routed::To(id, 1 + followers);
        }

        let count = metadata[topic].partition_count();
        match choice {
            PartitionChoice::Partition(index)
                if (1..=index).contains(&count) && metadata[topic].freshness().covers(serial) =>
            {
                return Routed::Nowhere(Cause::NoPartition { index, count });
            }
            // The partition may be new. Its neighbours wait for the answer, so do not back off.
            _ if count > 0 => metadata.refresh_at(topic, now, &mut cx.wake),
            _ => metadata.refresh_soon(topic, cx, now),
        }
        Routed::NotYet
    }

    /// Moves up to `most` unassigned records into the sticky partition's `queue`, until one has a
    /// choice of its own or the partition has had its batch. Returns how many.
    fn fill_sticky(
        &mut self,
        id: PartitionId,
        queue: QueueId,
        most: usize,
        batch_size: usize,
    ) -> usize {
        let queues = &mut self.topics[id.topic];
        let (sticky, partitioner) = (&mut queues.sticky, self.partitioner);
        let moved = self.ring.transfer_while(queues.unassigned, queue, most, |record| {
            let follows = sticky.bytes < batch_size
                && matches!(PartitionChoice::of_record(record, partitioner), PartitionChoice::Any)
                && lane_of(record) == id.lane;
            sticky.bytes += if follows { record.size() } else { 0 };
            follows
        });
        if sticky.bytes >= batch_size {
            sticky.leave();
        }
        moved.records
    }

    /// Has all of a lane's records placed anew. None of them is outstanding.
    pub fn vacate(&mut self, id: PartitionId, wake: &mut Wake) {
        let (queue, unassigned) = (self[id].queue(), self.topics[id.topic].unassigned);
        self.ring.transfer_while(queue, unassigned, usize::MAX, |_| true);
        self.topics[id.topic].has_unassigned_leases = true;
        self.route_later(id.topic, wake);
    }

    /// Returns the queue of a new record that only joins others in its partition, as most do.
    #[inline(always)]
    pub(super) fn forming_queue(
        &self,
        topic: TopicId,
        choice: PartitionChoice,
        metadata: &Metadata,
        round: u64,
        now: Millis,
    ) -> Option<QueueId> {
        let (known, queues) = (&metadata[topic], &self.topics[topic]);
        let index = choice.index(known.partition_count(), &queues.sticky, round);
        let queue = queues.queues[index.filter(|_| known.is_described(now))? as usize];
        let is_empty = |queue| self.ring.backlog(queue).records == 0;
        (is_empty(queues.unassigned) && !is_empty(queue)).then_some(queue)
    }

    /// Returns `None` when the record must wait among the topic's unassigned ones.
    #[inline(always)]
    pub(super) fn route_new(
        &mut self,
        topic: TopicId,
        choice: PartitionChoice,
        round: u64,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> Option<u32> {
        if self.ring.backlog(self.topics[topic].unassigned).records > 0 {
            return None;
        }
        self.route(topic, choice, round, metadata, cx, now)
    }

    /// Returns the queue for a record about to be committed, whose arrival will now be noticed.
    #[inline(always)]
    pub(super) fn expect_record(
        &mut self,
        target: TopicQueue,
        scheduler: &mut Scheduler,
        wake: &mut Wake,
    ) -> QueueId {
        let queue = self.open_queue(target);
        let is_empty = self.ring.backlog(queue).records == 0;
        match target.partition() {
            None if is_empty => self.route_later(target.topic(), wake),
            Some(id) if is_empty && self[id].phase() == Phase::Idle => {
                self.update(id, PartitionQueue::linger);
                scheduler.linger(id);
            }
            id => debug_assert!(id.is_none_or(|id| self[id].phase() != Phase::Idle)),
        }
        queue
    }

    #[inline(always)]
    fn route(
        &mut self,
        topic: TopicId,
        choice: PartitionChoice,
        round: u64,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> Option<u32> {
        if !metadata[topic].is_described(now) {
            return None;
        }
        let index =
            choice.index(metadata[topic].partition_count(), &self.topics[topic].sticky, round);
        match (index, choice) {
            (None, PartitionChoice::Any) => Some(self.move_sticky(topic, round, metadata, cx, now)),
            _ => index,
        }
    }

    /// Partitions take turns, skipping those that are down unless all are.
    #[cold]
    fn move_sticky(
        &mut self,
        topic: TopicId,
        round: u64,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> u32 {
        let count = metadata[topic].partition_count();
        let Sticky { index: last, mut all_down_until, .. } = self.topics[topic].sticky;
        let last = last.unwrap_or_else(|| cx.rng.u32(..count));
        let mut up = None;
        if now >= all_down_until {
            let mut turns = (1..=count).map(|step| (last + step) % count);
            up =
                turns.find(|&index| self.probe(PartitionId::live(topic, index), metadata, cx, now));
            all_down_until = if up.is_none() { now + search_pause(count as usize) } else { 0 };
        }
        let index = up.unwrap_or((last + 1) % count);
        self.topics[topic].sticky =
            Sticky { index: Some(index), round: Some(round), bytes: 0, all_down_until };
        index
    }

    /// Whether a partition is up. One that is avoided gets no records that would show its return,
    /// so this also asks for what will.
    fn probe(
        &self,
        id: PartitionId,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> bool {
        match metadata.leader(id, cx).and_then(|node| cx.network.node_mut(node)) {
            None => metadata.refresh_soon(id.topic, cx, now),
            Some(node) if node.is_down(now) => node.want(),
            Some(_) => {
                let progress = self.progress(TopicQueue::Partition(id), metadata, cx, now);
                return !self[id].is_failing() && !self.is_stalled(progress, now);
            }
        }
        false
    }
}

fn lane_of(record: Record) -> Lane {
    if record.has(flag::LEASED) { Lane::REPLAY } else { Lane::LIVE }
}
