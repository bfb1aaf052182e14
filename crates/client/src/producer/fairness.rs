//! Keeps records that cannot be delivered from taking the room of those that can.

use ngx_kafka_store::QueueId;

use super::topics::PartitionId;
use super::{Producer, TopicId};
use crate::Millis;
use crate::report::Cause;

/// A queue whose oldest record is this late, with no delivery for as long, is stalled.
const STALL: Millis = 1_000;
/// Other records flow if one was delivered on time this recently.
const FLOW: Millis = 10_000;
const SURVEY_INTERVAL: Millis = 50;

#[derive(Default)]
pub(super) struct Fairness {
    /// When a batch was last delivered without having been late.
    flowed_at: Millis,
    stalled_bytes: usize,
    next_survey: Millis,
}

impl Producer {
    /// Whether a record may join its partition's queue, or with `None` its topic's.
    #[inline]
    pub(super) fn check_share(
        &mut self,
        topic: TopicId,
        target: Option<u32>,
        size: usize,
        now: Millis,
    ) -> Result<(), Cause> {
        if self.ring.live().bytes + size <= self.ring.capacity() / 2 {
            return Ok(());
        }
        let partition = target.map(|index| &self.topics[PartitionId { topic, index }]);
        let (queue, delivered_at) =
            partition.map_or((self.topics[topic].unassigned, 0), |it| (it.queue, it.delivered_at));
        self.check_share_under_pressure(queue, delivered_at, size, now)
    }

    pub(super) fn is_stalled(&self, queue: QueueId, delivered_at: Millis, now: Millis) -> bool {
        now > delivered_at + STALL
            && self.ring.front(queue).is_some_and(|oldest| self.is_late(oldest.age(now)))
    }

    /// Call before the batch at the front of `queue` is settled.
    pub(super) fn note_flow(&mut self, queue: QueueId, now: Millis) {
        if self.ring.front(queue).is_some_and(|oldest| !self.is_late(oldest.age(now))) {
            self.fairness.flowed_at = now;
        }
    }

    #[cold]
    fn check_share_under_pressure(
        &mut self,
        queue: QueueId,
        delivered_at: Millis,
        size: usize,
        now: Millis,
    ) -> Result<(), Cause> {
        let Some(oldest) = self.ring.front(queue) else { return Ok(()) };
        let live = self.ring.live();

        // The last sixteenth is for queues that keep up. Without it, one that filled the ring
        // during an outage, or before it was seen to stall, would shut the others out for good.
        let is_behind = self.ring.next_serial() - oldest.serial() > live.records as u64 / 2;
        if is_behind && live.bytes + size > self.ring.usable() / 16 * 15 {
            return Err(Cause::BufferFull);
        }

        if !self.is_stalled(queue, delivered_at, now) {
            return Ok(());
        }
        // Only what flowed after this queue stalled counts: before that, it may be an outage.
        let since_flow = now - self.fairness.flowed_at;
        let others_flow = since_flow < FLOW + self.config.linger
            && self.is_late(oldest.age(now).saturating_sub(since_flow));
        if others_flow && self.stalled_bytes(now) + size > self.ring.capacity() / 2 {
            return Err(Cause::ShareFull);
        }
        self.fairness.stalled_bytes += size;
        Ok(())
    }

    fn is_late(&self, age: Millis) -> bool {
        age > self.config.linger + STALL
    }

    fn stalled_bytes(&mut self, now: Millis) -> usize {
        if now >= self.fairness.next_survey {
            let queues = self.topics.iter().flat_map(|(_, topic)| {
                let partitions = topic.partitions.iter().map(|it| (it.queue, it.delivered_at));
                partitions.chain([(topic.unassigned, 0)])
            });
            let stalled = queues.filter(|&(queue, at)| self.is_stalled(queue, at, now));
            self.fairness.stalled_bytes =
                stalled.map(|(queue, _)| self.ring.backlog(queue).bytes).sum();
            self.fairness.next_survey = now + SURVEY_INTERVAL;
        }
        self.fairness.stalled_bytes
    }
}
