//! Queues of records. Joining one allocates nothing.

use super::batch_table::{EntryIndex, IN_BATCH};
use super::links::{Link, LinkId, NONE};
use super::{Choice, JUMP, KIND, Ring, tentative};
use crate::fail_point;
use crate::record::{Record, field, flag};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueId(pub(super) u32);

impl QueueId {
    /// Numbers are dense, and one is used again after its queue is removed.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

/// How much a queue, or the whole ring, holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub records: usize,
    /// The sum of [`Record::size`].
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Mark(usize);

#[derive(Default)]
pub(super) struct Queues {
    all: Vec<Queue>,
    free: Vec<QueueId>,
}

pub(super) struct Queue {
    pub first: LinkId,
    /// It says what has been done with the oldest records.
    pub entry: Option<EntryIndex>,
    pub last: LinkId,
    backlog: Backlog,
    /// It has taken records from other queues, so its serials may not rise.
    is_mixed: bool,
}

impl Queue {
    const EMPTY: Self = Self {
        first: NONE,
        entry: None,
        last: NONE,
        backlog: Backlog { records: 0, bytes: 0 },
        is_mixed: false,
    };
}

impl Ring {
    pub fn add_queue(&mut self) -> QueueId {
        self.queues.free.pop().unwrap_or_else(|| {
            self.queues.all.push(Queue::EMPTY);
            QueueId(self.queues.all.len() as u32 - 1)
        })
    }

    /// The queue must be empty.
    pub fn remove_queue(&mut self, queue: QueueId) {
        debug_assert_eq!(self.backlog(queue).records, 0);
        self.publish_batch(queue, None);
        self.queues.free.push(queue);
    }

    #[inline]
    pub fn backlog(&self, queue: QueueId) -> Backlog {
        self.queues.all[queue.0 as usize].backlog
    }

    #[inline]
    pub fn front(&self, queue: QueueId) -> Option<Record<'_>> {
        self.records(queue).next()
    }

    #[inline]
    pub fn records(&self, queue: QueueId) -> impl Iterator<Item = Record<'_>> {
        self.chain(queue).map(|link| self.linked(link))
    }

    /// Returns the first records that stay within `limit`, or the first alone, and their highest
    /// serial.
    pub fn fitting(&self, queue: QueueId, limit: Backlog) -> Option<(Backlog, u64)> {
        let mut taken = Backlog::default();
        let mut last = None;
        for link in self.chain(queue) {
            let size = link.size as usize;
            if last.is_some()
                && (taken.records >= limit.records || taken.bytes + size > limit.bytes)
            {
                break;
            }
            taken.add(size);
            last = Some(link);
        }
        let highest = match self.queues.all[queue.0 as usize].is_mixed {
            true => self.records(queue).take(taken.records).map(|record| record.serial()).max()?,
            false => self.linked(last?).serial(),
        };
        Some((taken, highest))
    }

    /// Returns the first record of every queue that has one.
    pub fn fronts(&self) -> impl Iterator<Item = Record<'_>> {
        let queues = if self.live.records == 0 { &[] } else { &self.queues.all[..] };
        let firsts = queues.iter().map(|queue| queue.first);
        firsts.filter(|&id| id != NONE).map(|id| self.linked(self.links.get(id)))
    }

    /// Only awaited records can be found by their serial.
    pub fn find(&self, serial: u64) -> Option<(Record<'_>, QueueId)> {
        let record = self.record(self.awaited.get(serial)?);
        Some((record, queue_of(record)))
    }

    /// Settles an awaited record, wherever in its queue it is.
    pub fn remove(&mut self, serial: u64) {
        if let Some(at) = self.awaited.remove(serial) {
            let record = self.record(at);
            self.settle_one(queue_of(record), LinkId(record.number(field::LINK)));
            self.reclaim(1);
        }
    }

    /// Returns where the next record will be found from, for [`Self::remove_since`].
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.extents.head())
    }

    /// Settles the records that were committed after `mark`. Nothing else has changed since.
    pub fn remove_since(&mut self, Mark(mut at): Mark) {
        while at != self.extents.head() {
            let word = self.number(at + field::WORD);
            let rest = (word & !KIND) as usize;
            if word & KIND == JUMP {
                at = rest;
                continue;
            }
            let record = self.record(at);
            let queue = queue_of(record);
            let link = record.number(field::LINK);
            self.awaited.remove(record.serial());
            self.settle_one(queue, LinkId(link));
            at += rest;
        }
        self.reclaim(0);
    }

    /// Sets `flag` on the first `count` records of `queue`. Returns how many did not have it.
    pub fn set_flag(&mut self, queue: QueueId, count: usize, flag: u8) -> usize {
        let first = self.queue(queue).first;
        let mut newly_set = 0;
        for link in self.links.chain(first).take(count) {
            let flags = &mut self.memory[link.at as usize + field::FLAGS];
            newly_set += usize::from(*flags & flag == 0);
            *flags |= flag;
        }
        newly_set
    }

    /// Makes those of the first `count` records [leased](flag::LEASED) that `number` gives the
    /// spool's number for.
    pub fn mark_leased(
        &mut self,
        queue: QueueId,
        count: usize,
        mut number: impl FnMut(Record) -> Option<u32>,
    ) {
        for link in self.chain(queue).take(count).collect::<Vec<_>>() {
            if let Some(number) = number(self.linked(link)) {
                let entry = &mut self.memory[link.at as usize..];
                entry[field::SENDER..][..4].copy_from_slice(&number.to_ne_bytes());
                entry[field::FLAGS] |= flag::LEASED;
                if entry[field::FLAGS] & flag::AWAITED == 0 {
                    entry[field::FLAGS] &= !flag::TOLD;
                }
                fail_point::reach("leased");
            }
        }
    }

    /// Moves the first record of `from`, which has one, to the end of `to`.
    pub fn transfer(&mut self, from: QueueId, to: QueueId) {
        let id = self.queue(from).first;
        self.detach(from, id);
        self.insert(to, id, NONE);
    }

    /// Moves up to `most` records from the front of `from` to the end of another queue, for as long
    /// as `moves` says so. They move as one piece. Returns how much that was.
    #[inline]
    pub fn transfer_while(
        &mut self,
        from: QueueId,
        to: QueueId,
        most: usize,
        mut moves: impl FnMut(Record) -> bool,
    ) -> Backlog {
        debug_assert_ne!(from, to);
        let first = self.queue(from).first;
        let (mut last, mut next, mut moved) = (NONE, first, Backlog::default());
        while next != NONE && moved.records < most {
            let link = self.links.get(next);
            if !moves(self.linked(link)) {
                break;
            }
            self.memory.publish(link.at as usize + field::QUEUE, to.0);
            moved.add(link.size as usize);
            (last, next) = (next, link.next);
        }
        if last != NONE {
            let end = self.queue(to).last;
            self.connect(from, NONE, next);
            self.connect(to, end, first);
            self.connect(to, last, NONE);
            self.queue(from).backlog.remove_all(moved);
            self.queue(to).backlog.add_all(moved);
            self.queue(to).is_mixed = true;
        }
        moved
    }

    /// Moves the records of `from` that are chosen to the end of `to`.
    pub fn extract(
        &mut self,
        from: QueueId,
        to: QueueId,
        mut choose: impl FnMut(Record) -> Choice,
    ) {
        let mut id = self.queue(from).first;
        while id != NONE {
            let link = self.links.get(id);
            match choose(self.linked(link)) {
                Choice::Stop => break,
                Choice::Skip => {}
                Choice::Take => {
                    self.detach(from, id);
                    self.insert(to, id, NONE);
                }
            }
            id = link.next;
        }
    }

    /// Moves the first `count` records of `from` into `to`, behind the first `staying` there.
    pub fn restore(&mut self, from: QueueId, count: usize, to: QueueId, staying: usize) {
        let mut after = self.queue(to).first;
        for _ in 0..staying.min(self.backlog(to).records) {
            after = self.links.get(after).next;
        }
        for _ in 0..count.min(self.backlog(from).records) {
            let id = self.queue(from).first;
            self.detach(from, id);
            self.insert(to, id, after);
        }
    }

    /// Shows `settles` each of the first `count` records with its position, and removes for good
    /// those that it answers `true` for.
    #[inline]
    pub fn settle(
        &mut self,
        queue: QueueId,
        count: usize,
        mut settles: impl FnMut(usize, Record) -> bool,
    ) {
        let mut kept = NONE;
        let mut id = self.queue(queue).first;
        let mut settled = Backlog::default();
        for position in 0..count.min(self.backlog(queue).records) {
            let link = self.links.get(id);
            let record = self.linked(link);
            let awaited = record.has(flag::AWAITED).then(|| record.serial());
            if settles(position, record) {
                if let Some(serial) = awaited {
                    self.awaited.remove(serial);
                }
                settled.add(link.size as usize);
                self.links.remove(id);
                self.mark_settled(link.at as usize, link.size as usize);
                fail_point::reach("free");
            } else {
                self.connect(queue, kept, id);
                kept = id;
            }
            id = link.next;
        }
        self.queue(queue).backlog.remove_all(settled);
        self.live.remove_all(settled);
        self.connect(queue, kept, id);
        self.queue(queue).is_mixed &= self.backlog(queue).records > 0;
        self.reclaim(settled.records);
    }

    /// Gives a record its link, at the end of `queue`.
    #[inline(always)]
    pub(super) fn link(&mut self, queue: QueueId, at: usize, size: usize) {
        let id = self.append(queue, at, size);
        let numbers = [queue.0, id.0].map(u32::to_ne_bytes);
        self.memory[at + field::QUEUE..][..8].copy_from_slice(numbers.as_flattened());
    }

    #[inline(always)]
    fn append(&mut self, queue: QueueId, at: usize, size: usize) -> LinkId {
        let state = &mut self.queues.all[queue.0 as usize];
        let previous = state.last;
        let id = self.links.add(Link { at: at as u32, size: size as u32, previous, next: NONE });
        self.links.set_next(previous, id);
        state.first = if previous == NONE { id } else { state.first };
        state.last = id;
        state.backlog.add(size);
        id
    }

    /// Points the link of a record that was copied to `at` at the copy.
    pub(super) fn relink(&mut self, at: usize) {
        let id = LinkId(self.number(at + field::LINK));
        self.links.set_at(id, at as u32);
    }

    /// Moves the links to the start of their table.
    pub(super) fn renew_links(&mut self) {
        let queues = (0..self.queues.all.len() as u32).map(QueueId);
        let all: Vec<_> =
            queues.flat_map(|it| self.chain(it).map(move |link| (it, link))).collect();
        self.links.start_over();
        for queue in &mut self.queues.all {
            *queue = Queue { is_mixed: queue.is_mixed, entry: queue.entry, ..Queue::EMPTY };
        }
        for (queue, Link { at, size, .. }) in all {
            // The record's queue stays as it is written, with its tag.
            let id = self.append(queue, at as usize, size as usize);
            self.memory.publish(at as usize + field::LINK, id.0);
        }
    }

    fn settle_one(&mut self, queue: QueueId, id: LinkId) {
        let Link { at, size, .. } = self.links.get(id);
        self.detach(queue, id);
        self.links.remove(id);
        self.live.remove(size as usize);
        self.mark_settled(at as usize, size as usize);
    }

    fn detach(&mut self, queue: QueueId, id: LinkId) {
        let Link { size, previous, next, .. } = self.links.get(id);
        self.connect(queue, previous, next);
        self.queue(queue).backlog.remove(size as usize);
    }

    /// Puts a detached record in front of `after`, or with none at the end.
    fn insert(&mut self, queue: QueueId, id: LinkId, after: LinkId) {
        let Link { at, size, .. } = self.links.get(id);
        let before =
            if after == NONE { self.queue(queue).last } else { self.links.get(after).previous };
        self.connect(queue, before, id);
        self.connect(queue, id, after);
        self.queue(queue).backlog.add(size as usize);
        self.queue(queue).is_mixed = true;
        self.memory[at as usize + field::QUEUE..][..4].copy_from_slice(&queue.0.to_ne_bytes());
    }

    fn connect(&mut self, queue: QueueId, before: LinkId, after: LinkId) {
        match before {
            NONE => self.queue(queue).first = after,
            _ => self.links.set_next(before, after),
        }
        match after {
            NONE => self.queue(queue).last = before,
            _ => self.links.set_previous(after, before),
        }
    }

    #[inline]
    pub(super) fn chain(&self, queue: QueueId) -> impl Iterator<Item = Link> {
        self.links.chain(self.first_link(queue))
    }

    #[inline]
    pub(super) fn first_link(&self, queue: QueueId) -> LinkId {
        self.queues.all[queue.0 as usize].first
    }

    #[inline]
    pub(super) fn linked(&self, link: Link) -> Record<'_> {
        Record::new(&self.memory[link.at as usize..link.at as usize + link.size as usize])
    }

    #[inline]
    pub(super) fn queue(&mut self, queue: QueueId) -> &mut Queue {
        &mut self.queues.all[queue.0 as usize]
    }
}

fn queue_of(record: Record) -> QueueId {
    QueueId(record.number(field::QUEUE) & !(IN_BATCH | tentative::TAGS))
}

impl Backlog {
    #[inline]
    pub fn add(&mut self, size: usize) {
        self.records += 1;
        self.bytes += size;
    }

    #[inline]
    pub fn remove(&mut self, size: usize) {
        self.records -= 1;
        self.bytes -= size;
    }

    pub fn add_all(&mut self, more: Self) {
        self.records += more.records;
        self.bytes += more.bytes;
    }

    pub fn remove_all(&mut self, part: Self) {
        self.records -= part.records;
        self.bytes -= part.bytes;
    }
}
