//! The way in for new records. Nothing here allocates, except for records that are awaited.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ngx_kafka_store::{
    Backlog, Content, Envelope, Mark, QueueId, RECORD_OVERHEAD, StageError, Staged, flag, measure,
};

use super::Accumulator;
use super::routing::PartitionChoice;
use crate::producer::context::Context;
use crate::producer::ids::{Lane, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::scheduler::Scheduler;
use crate::{Cause, Config, Millis, Reason};

/// Why a record could not be staged.
#[derive(Debug)]
pub(crate) enum Unfit {
    NoRoom,
    TooLarge,
    Panicked(Box<dyn Any + Send>),
}

impl Accumulator {
    /// A panic is also logged here, whoever is told of the record.
    #[cold]
    pub fn explain(&self, unfit: Unfit, cx: &mut Context, now: Millis) -> (Reason, Cause) {
        match unfit {
            Unfit::NoRoom => (Reason::BufferFull, Cause::BufferFull),
            Unfit::TooLarge => (Reason::TooLarge, self.size_limit(&cx.config)),
            Unfit::Panicked(panic) => {
                let owned = panic.downcast_ref::<String>().map(String::as_str);
                let message = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                let text = format!("internal error in rendering: {}", message.escape_debug());
                cx.notices.push_limited(text.clone(), false, now);
                cx.wake.at_once();
                (Reason::Lost, Cause::Other(text.into()))
            }
        }
    }

    /// No larger record is accepted.
    pub fn max_record(&self) -> usize {
        self.max_record.min(self.ring.largest_record())
    }

    /// Names the setting that makes a record too large.
    pub fn size_limit(&self, config: &Config) -> Cause {
        if self.max_record <= self.ring.largest_record() {
            Cause::Exceeds { setting: "max_request_size", bytes: config.max_request_size }
        } else {
            Cause::Exceeds { setting: "buffer", bytes: self.ring.capacity() }
        }
    }

    /// Renders a record into the ring, where it is not yet part of any queue.
    #[inline(always)]
    pub fn stage(&mut self, envelope: &Envelope, content: &impl Content) -> Result<Staged, Unfit> {
        // Bytes that exist already are only copied, and catching costs more than that.
        if content.known_size().is_some() {
            return self.write(envelope, content);
        }
        // Nothing has changed yet, so a panic in the content need cost no other record a rebuild.
        let staged = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || self.write(envelope, content),
        ));
        staged.unwrap_or_else(|panic| Err(Unfit::Panicked(panic)))
    }

    #[inline(always)]
    fn write(&mut self, envelope: &Envelope, content: &impl Content) -> Result<Staged, Unfit> {
        match self.ring.stage(envelope, content, self.max_record) {
            Ok(staged) => Ok(staged),
            Err(StageError::Full) => Err(Unfit::NoRoom),
            Err(StageError::NoSpace)
                if measure(envelope.topic, content, &mut self.scratch)
                    .is_some_and(|size| size <= self.max_record()) =>
            {
                Err(Unfit::NoRoom)
            }
            Err(_) => Err(Unfit::TooLarge),
        }
    }

    /// Returns what a staged record says about its partition.
    #[inline(always)]
    pub fn choice_of_staged(
        &self,
        staged: &Staged,
        partition: Option<u32>,
        flags: u8,
    ) -> PartitionChoice {
        let key = if partition.is_none() { self.ring.staged_key(staged) } else { None };
        PartitionChoice::of(partition, flags & flag::HASHED != 0, key, self.partitioner)
    }

    /// Finds the queue for a new record of `size` bytes, or says why it may not have the room.
    #[inline(always)]
    pub fn queue_for(
        &mut self,
        (topic, choice): (TopicId, PartitionChoice),
        size: usize,
        metadata: &mut Metadata,
        scheduler: &mut Scheduler,
        cx: &mut Context,
        now: Millis,
    ) -> Result<QueueId, Cause> {
        let has_room = self.has_room_for_all(size);
        match self.forming_queue(topic, choice, metadata, scheduler.round(), now) {
            Some(queue) if has_room => Ok(queue),
            _ => self.find_queue((topic, choice), size, metadata, scheduler, cx, now),
        }
    }

    #[inline(always)]
    pub fn commit(&mut self, staged: Staged, queue: QueueId) {
        self.ring.commit(staged, queue);
    }

    /// Removes what was committed since `mark`.
    pub fn take_back(&mut self, mark: Mark) {
        self.ring.remove_since(mark);
    }

    /// Whether not even an empty ring could take `count` records, of which the first are those
    /// committed since it held `before`. Their values take at least `least_bytes` together.
    pub fn can_never_fit(&self, before: Backlog, count: usize, least_bytes: usize) -> bool {
        let live = self.ring.live();
        let (records, bytes) = (live.records - before.records, live.bytes - before.bytes);
        let least = (bytes + (count - records) * RECORD_OVERHEAD)
            .max(least_bytes + count * RECORD_OVERHEAD);
        records > 0 && (before.records == 0 || least > self.ring.capacity() / 8 * 7)
    }

    #[inline(never)]
    fn find_queue(
        &mut self,
        (topic, choice): (TopicId, PartitionChoice),
        size: usize,
        metadata: &mut Metadata,
        scheduler: &mut Scheduler,
        cx: &mut Context,
        now: Millis,
    ) -> Result<QueueId, Cause> {
        let target = self.route_new(topic, choice, scheduler.round(), metadata, cx, now);
        let target = TopicQueue::of(topic, target, Lane::LIVE);
        if !self.has_room_for_all(size) {
            let progress = self.progress(target, metadata, cx, now);
            self.check_share(progress, size, metadata, cx, now)
                .inspect_err(|_| self.topics[topic].sticky.leave())?;
        }
        Ok(self.expect_record(target, scheduler, &mut cx.wake))
    }
}
