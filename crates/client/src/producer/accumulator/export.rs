//! Lends records out to be written to disk, and takes them back if they were not.
//!
//! Records being written wait in a queue of their own, where nothing sends them, and leave the
//! ring when the write is synced. A batch that has been sent goes as a copy instead (`copies`).

use std::collections::VecDeque;

use ngx_kafka_store::{
    Choice, Destination, History, PublishedBatch, QueueId, Record, Ring, Run, fail_point, flag,
};

use super::Accumulator;
use super::fairness::Progress;
use crate::Millis;
use crate::producer::batch::RecordRange;
use crate::producer::completions::Completions;
use crate::producer::context::Context;
use crate::producer::idempotence::Idempotence;
use crate::producer::ids::{Lane, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::partition::Phase;
use crate::wake::Wake;

/// A run is read whole, and damage to it costs all of its records.
const RUN_SIZE: usize = 256 * 1024;
/// Beyond the linger and two round trips, a healthy broker gets this long whatever `after` says.
const GRACE: Millis = 500;

pub(super) struct Export {
    queue: QueueId,
    /// The queue's records came from these, in order, and each gave that many.
    origins: VecDeque<(TopicQueue, usize)>,
    /// A record that finds no room in the ring has found none in the spool either.
    is_spool_full: bool,
    /// There is a spool, and its disk works.
    is_spool_usable: bool,
}

/// Which records go to disk.
#[derive(Clone, Copy, PartialEq)]
pub enum ExportScope {
    /// Those go that have waited for `after`, and the oldest while the ring is filling.
    Overdue {
        after: Millis,
        is_exiting: bool,
    },
    /// All go that are not in flight.
    Waiting,
    All,
}

#[derive(Clone, Copy)]
pub struct ExportLimits {
    pub scope: ExportScope,
    /// One write should take no more.
    pub write_size: usize,
    /// The spool has these bytes free: for any record, and for stalled ones while others flow.
    pub room: usize,
    pub room_for_stalled: usize,
}

/// What one call has chosen so far.
#[derive(Default)]
struct Selection {
    runs: Vec<Run>,
    /// They take at most this much on disk.
    bytes: usize,
    /// A record has been left for lack of room.
    lacks_room: bool,
}

/// Which of one queue's records go.
struct Rule {
    after: Millis,
    /// Once one of the queue's own records is due, the younger ones go with it.
    is_due: bool,
    /// So many of the next records belong to a batch that has been sent.
    pinned: usize,
    write_size: usize,
    room: usize,
}

impl Export {
    pub fn new(ring: &mut Ring) -> Self {
        let (queue, origins) = (ring.add_queue(), VecDeque::new());
        Self { queue, origins, is_spool_full: false, is_spool_usable: false }
    }

    /// Lists the records that are being written, by the queues that they came from.
    pub fn origins(&self) -> impl Iterator<Item = (TopicQueue, usize)> {
        self.origins.iter().copied()
    }

    pub fn has_room(&self) -> bool {
        self.is_spool_usable && !self.is_spool_full
    }
}

impl Accumulator {
    /// Whether records should go to disk before their time.
    #[inline]
    pub fn is_filling(&self, completions: &Completions) -> bool {
        self.ring.live().bytes.saturating_sub(completions.leased().bytes) > self.ring.capacity() / 2
    }

    pub fn is_spool_full(&self) -> bool {
        self.export.is_spool_full
    }

    pub fn note_spool_full(&mut self) {
        self.export.is_spool_full = true;
    }

    pub fn set_spool_usable(&mut self, is_usable: bool) {
        self.export.is_spool_usable = is_usable;
    }

    /// Sets records aside, oldest first, until each queue's are [finished](Self::finish_export).
    /// The runs that have a history are [copies](Self::finish_copy).
    pub fn export(
        &mut self,
        limits: ExportLimits,
        metadata: &Metadata,
        completions: &Completions,
        idempotence: &mut Idempotence,
        cx: &Context,
        now: Millis,
    ) -> Vec<Run> {
        let is_leaving = !matches!(limits.scope, ExportScope::Overdue { .. });
        let (is_filling, capacity) = (self.is_filling(completions), self.ring.capacity());
        let (mut selection, mut stuck) = (Selection::default(), 0);
        for (_, age, queue) in self.exportable(is_leaving, metadata, now) {
            let progress = self.progress(queue, metadata, cx, now);
            let after = self.time_to_export(limits.scope, progress);
            // Stalled records that must stay are no reason to spool those that flow.
            let is_pressed = is_filling && self.ring.live().bytes - stuck > (capacity - stuck) / 2;
            if selection.bytes >= limits.write_size || !(age >= after || is_pressed) {
                continue;
            }
            let is_behind = !is_leaving && self.falls_behind(progress, age, cx, now);
            let room = if is_behind { limits.room_for_stalled } else { limits.room };
            if let TopicQueue::Partition(id) = queue
                && (limits.scope == ExportScope::All || self[id].phase() != Phase::InFlight)
                && (self[id].copy_size() == 0 || selection.has_room(self[id].copy_size(), room))
                && let Some(copy) = self.copy(id, completions, now)
            {
                match selection.reserve(copy.size(), room) {
                    true => selection.runs.push(self.lend_copy(copy, idempotence)),
                    false => self.update(id, |lane| lane.note_copy_size(copy.size())),
                }
            }
            if queue.partition().is_none_or(|id| id.lane == Lane::LIVE) {
                let pinned = self.topics[queue.topic()].pinned(queue);
                let write_size = limits.write_size;
                let rule = Rule { after, is_due: is_pressed, pinned, write_size, room };
                self.set_aside(queue, rule, &mut selection, metadata, completions, now);
            }
            if is_behind && selection.lacks_room {
                stuck += self.ring.backlog(self.ring_queue(queue)).bytes;
            }
        }
        if let records @ 1.. = self.ring.backlog(self.export.queue).records {
            let batch = PublishedBatch { records, partition: 0, history: History::Unsent };
            self.ring.publish_batch(self.export.queue, Some(batch));
            self.ring.set_in_write(self.export.queue, true);
        }
        fail_point::reach("export");
        self.export.is_spool_full = selection.lacks_room;
        selection.runs
    }

    /// Settles the records that the next queue gave or, if they were not written, puts them back.
    /// Returns that queue, and `None` when none is left.
    pub fn finish_export(
        &mut self,
        is_written: bool,
        completions: &mut Completions,
        wake: &mut Wake,
    ) -> Option<TopicQueue> {
        let Some((origin, records)) = self.export.origins.pop_front() else {
            self.ring.publish_batch(self.export.queue, None);
            return None;
        };
        let queues = &mut self.topics[origin.topic()];
        queues.exporting -= 1;
        if is_written {
            completions.begin();
            let range = RecordRange::all(&self.ring, self.export.queue).first(records);
            range.settle(&mut self.ring, |_, record| {
                completions.spooled(&record, origin.partition().map(|id| id.index));
                true
            });
        } else {
            let (queue, pinned) = (queues.queue(origin), queues.pinned(origin));
            self.ring.restore(self.export.queue, records, queue, pinned);
            if let TopicQueue::Unassigned(topic) = origin {
                self.route_later(topic, wake);
            }
        }
        Some(origin)
    }

    /// Returns how long a queue's records wait before they go to disk.
    pub(super) fn time_to_export(&self, scope: ExportScope, progress: Progress) -> Millis {
        let ExportScope::Overdue { after, .. } = scope else { return 0 };
        let round_trips = if progress.is_failing { 0 } else { 2 * progress.round_trip };
        after.max(self.linger + GRACE + round_trips)
    }

    /// Lists each queue with the serial and the age of its oldest record, oldest first.
    fn exportable(
        &self,
        is_leaving: bool,
        metadata: &Metadata,
        now: Millis,
    ) -> Vec<(u64, Millis, TopicQueue)> {
        // A name from a request that the cluster refuses will fail soon, and is not worth the disk.
        let is_worth_it =
            |topic| metadata[topic].is_trusted() || metadata[topic].refusal().is_none();
        let queues = self.occupied_queues().filter(|it| is_leaving || is_worth_it(it.topic()));
        let oldest = queues.filter_map(|queue| {
            let record = self.ring.front(self.ring_queue(queue))?;
            Some((record.serial(), record.age(now), queue))
        });
        let mut all: Vec<_> = oldest.collect();
        all.sort_unstable();
        all
    }

    fn set_aside(
        &mut self,
        origin: TopicQueue,
        mut rule: Rule,
        selection: &mut Selection,
        metadata: &Metadata,
        completions: &Completions,
        now: Millis,
    ) {
        let destination = Destination {
            topic: metadata[origin.topic()].name().as_bytes().into(),
            partition: origin.partition().map(|id| id.index),
        };
        let queues = &mut self.topics[origin.topic()];
        let before = self.ring.backlog(self.export.queue);
        let expected = self.ring.backlog(queues.queue(origin)).bytes;
        self.ring.extract(queues.queue(origin), self.export.queue, |record| {
            let choice = rule.choose(&record, selection, now);
            if matches!(choice, Choice::Take) {
                selection.add(&destination, record, completions.wall_time(&record, now), expected);
            }
            choice
        });
        let records = self.ring.backlog(self.export.queue).records - before.records;
        if records > 0 {
            self.export.origins.push_back((origin, records));
            queues.exporting += 1;
            if let TopicQueue::Partition(id) = origin {
                queues.update(id, |partition| partition.rest_if_failing(now));
            }
        }
    }
}

impl Rule {
    fn choose(&mut self, record: &Record, selection: &mut Selection, now: Millis) -> Choice {
        let is_pinned = self.pinned > 0;
        self.pinned -= usize::from(is_pinned);
        if record.has(flag::LEASED) {
            return Choice::Skip;
        }
        self.is_due |= record.age(now) >= self.after;
        if is_pinned || !self.is_due || record.has(flag::AWAITED) {
            Choice::Skip
        } else if selection.bytes < self.write_size
            && selection.has_room(record.size() + Run::overhead(record.topic()), self.room)
        {
            Choice::Take
        } else {
            Choice::Stop
        }
    }
}

impl Selection {
    fn has_room(&mut self, size: usize, room: usize) -> bool {
        let fits = self.bytes + size <= room;
        self.lacks_room |= !fits;
        fits
    }

    fn reserve(&mut self, size: usize, room: usize) -> bool {
        let fits = self.has_room(size, room);
        self.bytes += if fits { size } else { 0 };
        fits
    }

    /// At most `expected` bytes go to that destination.
    fn add(&mut self, destination: &Destination, record: Record, queued_at: i64, expected: usize) {
        let takes_more = |run: &Run| {
            run.body.len() < RUN_SIZE
                && run.destination == *destination
                && run.history == History::Unsent
        };
        if !self.runs.last().is_some_and(takes_more) {
            let mut run = Run::new(destination.clone());
            // A body that grew by doubling would be copied again and again.
            run.body.reserve_exact(expected.min(RUN_SIZE + RUN_SIZE / 64));
            self.runs.push(run);
            self.bytes += Run::overhead(&destination.topic);
        }
        let Some(run) = self.runs.last_mut() else { return };
        let before = run.body.len();
        run.push(&record.into(), queued_at);
        self.bytes += run.body.len() - before;
    }
}
