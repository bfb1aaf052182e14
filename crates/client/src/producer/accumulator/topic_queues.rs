//! The queues of one topic.

use std::collections::BTreeMap;
use std::ops::Index;

use ngx_kafka_store::{QueueId, Ring};

use super::fill::Fill;
use crate::Millis;
use crate::producer::idempotence::SequenceState;
use crate::producer::ids::{Lane, PartitionId, TopicId, TopicQueue};
use crate::producer::partition::{Attempts, PartitionQueue, Phase};

pub(super) struct TopicQueues {
    /// These are the live lanes.
    partitions: Vec<PartitionQueue>,
    /// The others are made when they are needed, and may be for partitions that are not yet known.
    lanes: BTreeMap<(u32, Lane), PartitionQueue>,
    last_lane: Lane,
    /// So many lanes are failing.
    failing: usize,
    /// These are the live queues again. A new record needs no more, and so misses the cache less.
    pub queues: Vec<QueueId>,
    /// Its records have no partition yet. While there are any, new ones join them, to keep order.
    pub unassigned: QueueId,
    /// Some of those may be leased from the spool.
    pub has_unassigned_leases: bool,
    /// These count against the unassigned records.
    pub attempts: Attempts,
    pub is_routing_due: bool,
    pub sticky: Sticky,
    /// Until then it is taken to have no partition that records could flow to.
    pub closed_until: Millis,
    /// This is the largest batch to send, and until when, after a broker called one too large.
    pub batch_limit: (usize, Millis),
    pub fill: Fill,
    /// Records with a lower serial may have been written by an attempt that is no longer
    /// remembered, perhaps to a topic of this name that has been deleted since.
    pub maybe_written_below: u64,
    /// So many of its queues have records in the write to the spool that is under way.
    pub exporting: usize,
}

/// The partition that a topic's keyless records are filling.
#[derive(Default)]
pub(super) struct Sticky {
    pub index: Option<u32>,
    /// It holds for this round of lingering only.
    pub round: Option<u64>,
    /// So much was taken from a backlog, which spreads by size since it spans many rounds.
    pub bytes: usize,
    /// Until then, every partition is taken to be down.
    pub all_down_until: Millis,
}

impl Sticky {
    pub fn leave(&mut self) {
        self.round = None;
    }
}

impl TopicQueues {
    pub fn new(unassigned: QueueId) -> Self {
        Self {
            partitions: Vec::new(),
            lanes: BTreeMap::new(),
            last_lane: Lane::REPLAY,
            failing: 0,
            queues: Vec::new(),
            unassigned,
            has_unassigned_leases: false,
            attempts: Attempts::default(),
            is_routing_due: false,
            sticky: Sticky::default(),
            closed_until: 0,
            batch_limit: (0, 0),
            fill: Fill::NONE,
            maybe_written_below: 0,
            exporting: 0,
        }
    }

    pub fn reserve(&mut self, count: usize) {
        let more = count.saturating_sub(self.partitions.len());
        self.partitions.reserve_exact(more);
        self.queues.reserve_exact(more);
    }

    pub fn add_partition(&mut self, queue: QueueId) {
        self.partitions.push(PartitionQueue::new(queue));
        self.queues.push(queue);
    }

    pub fn next_lane(&mut self) -> Lane {
        self.last_lane = self.last_lane.next();
        self.last_lane
    }

    pub fn add_lane(&mut self, id: PartitionId, lane: PartitionQueue) {
        self.lanes.insert((id.index, id.lane), lane);
    }

    /// The lane is idle. Returns its queue.
    pub fn remove_lane(&mut self, id: PartitionId) -> Option<QueueId> {
        self.lanes.remove(&(id.index, id.lane)).map(|lane| lane.queue())
    }

    /// Lists every lane, with its id in the topic `topic`.
    pub fn lanes(&self, topic: TopicId) -> impl Iterator<Item = (PartitionId, &PartitionQueue)> {
        let live = (0..).map(|index| (index, Lane::LIVE)).zip(&self.partitions);
        let all = live.chain(self.lanes.iter().map(|(&key, lane)| (key, lane)));
        all.map(move |((index, lane), it)| (PartitionId { topic, index, lane }, it))
    }

    #[inline]
    pub fn lane(&self, id: PartitionId) -> Option<&PartitionQueue> {
        match id.lane {
            Lane::LIVE => self.partitions.get(id.index as usize),
            lane => self.lanes.get(&(id.index, lane)),
        }
    }

    #[inline]
    pub fn update<T>(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut PartitionQueue) -> T,
    ) -> T {
        let partition = match id.lane {
            Lane::LIVE => &mut self.partitions[id.index as usize],
            lane => self.lanes.get_mut(&(id.index, lane)).expect("only idle lanes are removed"),
        };
        let was_failing = partition.is_failing();
        let result = change(partition);
        self.failing =
            self.failing + usize::from(partition.is_failing()) - usize::from(was_failing);
        result
    }

    pub fn has_failing_partition(&self) -> bool {
        self.failing > 0
    }

    pub fn end_sequences(&mut self) -> Vec<SequenceState> {
        let all = self.partitions.iter_mut().chain(self.lanes.values_mut());
        all.filter_map(PartitionQueue::end_sequence).collect()
    }

    #[inline]
    pub fn queue(&self, queue: TopicQueue) -> QueueId {
        queue.partition().map_or(self.unassigned, |id| self[id].queue())
    }

    /// That queue's records with a lower serial must stay as they are.
    pub fn pinned_below(&self, queue: TopicQueue) -> u64 {
        queue.partition().map_or(0, |id| self[id].pinned_below())
    }

    /// Counts the records at the queue's front that belong to a batch. Serials do not tell that
    /// exactly: a large body's records join their queue behind younger ones.
    pub fn pinned(&self, queue: TopicQueue) -> usize {
        let outstanding = queue.partition().and_then(|id| self[id].outstanding());
        outstanding.map_or(0, |(batch, _)| batch.len())
    }

    pub fn is_idle(&self, ring: &Ring) -> bool {
        ring.backlog(self.unassigned).records == 0
            && self.exporting == 0
            && self.partitions.iter().chain(self.lanes.values()).all(|it| it.phase() == Phase::Idle)
    }
}

impl Index<PartitionId> for TopicQueues {
    type Output = PartitionQueue;

    #[inline]
    fn index(&self, id: PartitionId) -> &PartitionQueue {
        self.lane(id).expect("only idle lanes are removed")
    }
}
