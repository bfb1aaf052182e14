//! Records that are accepted over several events, and then all or none.
//!
//! They wait in a queue from which nothing is sent or spooled. Once they are confirmed or cancelled
//! they leave it, some in each event.

use ngx_kafka_store::{Backlog, QueueId, RECORD_OVERHEAD, Record, Ring, Staged};

use super::Accumulator;
use super::routing::PartitionChoice;
use crate::producer::context::Context;
use crate::producer::ids::{Lane, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::scheduler::Scheduler;
use crate::{Cause, Millis, Reason};

const MOVED_PER_EVENT: usize = 1024;

pub(super) struct Tentative {
    queue: QueueId,
    /// It is `None` while there are no records, and keeps the topic from being forgotten.
    pub topic: Option<TopicId>,
    /// They are confirmed, or refused for that reason.
    verdict: Option<Result<(), Reason>>,
}

impl Tentative {
    pub fn new(ring: &mut Ring) -> Self {
        Self { queue: ring.add_queue(), topic: None, verdict: None }
    }
}

impl Accumulator {
    pub fn tentative(&self) -> Backlog {
        self.ring.backlog(self.tentative.queue)
    }

    pub fn tentative_by_topic(&self) -> impl Iterator<Item = (TopicId, usize)> {
        self.tentative.topic.iter().map(|&topic| (topic, self.tentative().records))
    }

    /// Commits the record, or says why it may not have the room.
    pub fn commit_tentative(
        &mut self,
        staged: Staged,
        (topic, choice): (TopicId, PartitionChoice),
        metadata: &mut Metadata,
        scheduler: &Scheduler,
        cx: &mut Context,
        now: Millis,
    ) -> Result<(), Cause> {
        debug_assert!(self.tentative.verdict.is_none());
        let size = staged.size();
        if !self.has_room_for_all(size) {
            // As in any large queue, the last sixteenth is left to the others.
            if self.ring.live().bytes + size > self.ring.usable() / 16 * 15 {
                return Err(Cause::BufferFull);
            }
            let target = self.route_new(topic, choice, scheduler.round(), metadata, cx, now);
            let progress =
                self.progress(TopicQueue::of(topic, target, Lane::LIVE), metadata, cx, now);
            self.check_share(progress, size, metadata, cx, now)?;
        }
        self.tentative.topic = Some(topic);
        self.ring.commit_tentative(staged, self.tentative.queue);
        Ok(())
    }

    /// Does as [`Self::can_never_fit`], for `count` records of which the first are the tentative ones.
    pub fn can_tentative_never_fit(&self, count: usize, least_bytes: usize) -> bool {
        let Backlog { records, bytes } = self.tentative();
        let least = (bytes + (count - records) * RECORD_OVERHEAD)
            .max(least_bytes + count * RECORD_OVERHEAD);
        least > self.ring.capacity() / 8 * 7 || (records > 0 && self.ring.used() == bytes)
    }

    /// A verdict stands until its records have left.
    pub fn decide_tentative(&mut self, verdict: Result<(), Reason>) {
        if self.tentative.topic.is_some() && self.tentative.verdict.is_none() {
            self.tentative.verdict = Some(verdict);
            if verdict.is_ok() {
                self.ring.confirm(self.tentative.queue);
            }
        }
    }

    /// Does one event's share of acting on the verdict, and shows `refused` each record that this
    /// removes.
    pub fn move_tentative(
        &mut self,
        mut refused: impl FnMut(Record, Reason),
        scheduler: &mut Scheduler,
        cx: &mut Context,
        now: Millis,
    ) {
        let Tentative { queue, topic: Some(topic), verdict: Some(verdict) } = self.tentative else {
            return;
        };
        let waiting = self.tentative().records;
        let count = waiting.min(MOVED_PER_EVENT);
        if let Err(reason) = verdict {
            self.ring.settle(queue, count, |_, record| {
                refused(record, reason);
                true
            });
            scheduler.note_removal(&mut cx.wake);
        } else {
            let unassigned = self.topics[topic].unassigned;
            let moved = self.ring.transfer_while(queue, unassigned, count, |_| true);
            self.route_later(topic, &mut cx.wake);
            scheduler.add_to_round(moved.bytes, true, now, &mut cx.wake);
        }
        if count == waiting {
            self.tentative = Tentative { queue, topic: None, verdict: None };
        } else {
            cx.wake.at_once();
        }
    }
}
