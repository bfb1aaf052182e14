//! Keeps records that cannot be delivered from taking the room of those that can.

use ngx_kafka_store::QueueId;

use super::Accumulator;
use crate::producer::context::Context;
use crate::producer::ids::{PartitionId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::{Cause, Millis};

/// A queue whose oldest record is this late, with no delivery for as long, is stalled. A record
/// waits for the batch before its own and then for that, so two round trips come on top.
const STALL: Millis = 1_000;
/// A queue that is known to be failing is stalled much sooner.
const FAILING_STALL: Millis = 100;
/// Other records flow if one was delivered on time this recently.
const FLOW: Millis = 10_000;
/// Stalled bytes are counted this often, and less often with many queues.
const SURVEY_INTERVAL: Millis = 50;

#[derive(Default)]
pub(super) struct Fairness {
    /// A batch was last delivered then without having been late.
    flowed_at: Millis,
    stalled_bytes: usize,
    next_survey: Millis,
}

/// How a partition's queue, or a topic's unassigned one, is getting on.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    queue: QueueId,
    delivered_at: Millis,
    stall_after: Millis,
    pub is_failing: bool,
    pub round_trip: Millis,
}

impl Progress {
    fn new(queue: QueueId, delivered_at: Millis, is_failing: bool, round_trip: Millis) -> Self {
        let stall_after = if is_failing { FAILING_STALL } else { STALL + 2 * round_trip };
        Self { queue, delivered_at, stall_after, is_failing, round_trip }
    }
}

impl Accumulator {
    /// Whether anything has lately been delivered on time.
    pub fn is_flowing(&self, cx: &Context, now: Millis) -> bool {
        let lately = FLOW + self.linger + cx.network.round_trip_to(None);
        self.fairness.flowed_at > 0 && now - self.fairness.flowed_at < lately
    }

    /// The partition's oldest records are about to be settled as delivered.
    pub fn note_flow(&mut self, id: PartitionId, metadata: &Metadata, cx: &Context, now: Millis) {
        let lateness = self.lateness(self[id].queue(), now);
        let round_trip = || cx.network.round_trip_to(metadata.leader(id, cx));
        if lateness <= STALL || lateness <= STALL + 2 * round_trip() {
            self.fairness.flowed_at = now;
        }
    }

    /// Whether a record of this size is taken whatever its queue.
    #[inline]
    pub(super) fn has_room_for_all(&self, size: usize) -> bool {
        self.ring.live().bytes + size <= self.ring.capacity() / 2
    }

    pub(super) fn progress(
        &self,
        queue: TopicQueue,
        metadata: &Metadata,
        cx: &Context,
        now: Millis,
    ) -> Progress {
        let Some(id) = queue.partition() else {
            let topic = queue.topic();
            let (queue, is_refused) =
                (self.topics[topic].unassigned, metadata[topic].refusal().is_some());
            return Progress::new(queue, 0, is_refused, cx.network.round_trip_to(None));
        };
        let (partition, leader) = (&self[id], metadata.leader(id, cx));
        let node = leader.and_then(|id| cx.network.node(id));
        let is_failing = partition.is_failing() || node.is_none_or(|node| node.is_down(now));
        let round_trip = cx.network.round_trip_to(leader);
        Progress::new(partition.queue(), partition.delivered_at(), is_failing, round_trip)
    }

    pub(super) fn is_stalled(&self, progress: Progress, now: Millis) -> bool {
        let Progress { queue, delivered_at, stall_after, .. } = progress;
        now > delivered_at + stall_after && self.lateness(queue, now) > stall_after
    }

    /// Says whether a record may join this queue in a ring that is over half full.
    #[cold]
    pub(super) fn check_share(
        &mut self,
        progress: Progress,
        size: usize,
        metadata: &Metadata,
        cx: &Context,
        now: Millis,
    ) -> Result<(), Cause> {
        let Some(oldest) = self.ring.front(progress.queue) else { return Ok(()) };
        let (live, lateness) = (self.ring.live(), self.lateness(progress.queue, now));

        // The last sixteenth is for queues that keep up. Without it, one that filled the ring
        // during an outage, or before it was seen to stall, would shut the others out for good.
        let is_large = self.ring.backlog(progress.queue).bytes > self.ring.capacity() / 16;
        let is_behind = self.ring.next_serial() - oldest.serial() > live.records as u64 / 2
            && (is_large || lateness > progress.stall_after);
        if is_behind && live.bytes + size > self.ring.usable() / 16 * 15 {
            return Err(Cause::BufferFull);
        }

        if !self.is_stalled(progress, now) {
            return Ok(());
        }
        // A spool with room takes stalled records from half full on, so they need no limit here.
        if !self.export.has_room()
            && self.others_flow(lateness, progress.stall_after, cx, now)
            && self.stalled_bytes(metadata, cx, now) + size > self.ring.capacity() / 2
        {
            return Err(Cause::ShareFull);
        }
        self.fairness.stalled_bytes += size;
        Ok(())
    }

    /// Whether a queue whose oldest record has this age is stalled while others flow. The spool
    /// keeps such a queue young, so one that is known to be failing counts whatever its age.
    pub(super) fn falls_behind(
        &self,
        progress: Progress,
        age: Millis,
        cx: &Context,
        now: Millis,
    ) -> bool {
        let stall = STALL + 2 * cx.network.round_trip_to(None);
        let others_just_flowed = now - self.fairness.flowed_at < stall + self.linger;
        (progress.is_failing && others_just_flowed)
            || self.others_flow(age.saturating_sub(self.linger), stall, cx, now)
    }

    /// Only what flowed after a queue stalled counts: before that, it may be an outage.
    fn others_flow(
        &self,
        lateness: Millis,
        stall_after: Millis,
        cx: &Context,
        now: Millis,
    ) -> bool {
        let since_flow = now - self.fairness.flowed_at;
        self.is_flowing(cx, now) && lateness > since_flow + stall_after
    }

    /// Returns how long the oldest record has waited beyond the linger.
    fn lateness(&self, queue: QueueId, now: Millis) -> Millis {
        let age = self.ring.front(queue).map_or(0, |oldest| oldest.age(now));
        age.saturating_sub(self.linger)
    }

    fn stalled_bytes(&mut self, metadata: &Metadata, cx: &Context, now: Millis) -> usize {
        if now >= self.fairness.next_survey {
            let queues = self.occupied_queues();
            let all = queues.map(|queue| self.progress(queue, metadata, cx, now));
            let stalled = all.filter(|&progress| self.is_stalled(progress, now));
            self.fairness.stalled_bytes = stalled.map(|it| self.ring.backlog(it.queue).bytes).sum();
            self.fairness.next_survey = now + SURVEY_INTERVAL + metadata.survey_pause();
        }
        self.fairness.stalled_bytes
    }

    /// Lists the queues that hold records.
    pub(super) fn occupied_queues(&self) -> impl Iterator<Item = TopicQueue> {
        self.topics.iter().flat_map(move |(id, topic)| {
            let lanes = topic.lanes(id).map(|(id, lane)| (TopicQueue::Partition(id), lane.queue()));
            let all = lanes.chain([(TopicQueue::Unassigned(id), topic.unassigned)]);
            all.filter(|&(_, queue)| self.ring.backlog(queue).records > 0).map(|(it, _)| it)
        })
    }
}
