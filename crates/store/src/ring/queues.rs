//! Queues of records, linked through the records' own headers so that joining one allocates
//! nothing.

use super::{Choice, Ring};
use crate::record::{Record, field, flag};

/// No entry lies at offset zero.
const NONE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueId(u32);

/// How much a queue, or the whole ring, holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub records: usize,
    /// The sum of [`Record::size`].
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Queues {
    all: Vec<Queue>,
    free: Vec<QueueId>,
}

#[derive(Default)]
struct Queue {
    first: u32,
    last: u32,
    backlog: Backlog,
}

impl Ring {
    pub fn add_queue(&mut self) -> QueueId {
        self.queues.free.pop().unwrap_or_else(|| {
            self.queues.all.push(Queue::default());
            QueueId(self.queues.all.len() as u32 - 1)
        })
    }

    /// The queue must be empty.
    pub fn remove_queue(&mut self, queue: QueueId) {
        debug_assert_eq!(self.backlog(queue).records, 0);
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
        let mut at = self.queues.all[queue.0 as usize].first;
        std::iter::from_fn(move || {
            let record = (at != NONE).then(|| self.record(at as usize))?;
            at = record.number(field::NEXT);
            Some(record)
        })
    }

    /// The first record of every queue that has one.
    pub fn fronts(&self) -> impl Iterator<Item = Record<'_>> {
        let firsts = self.queues.all.iter().map(|queue| queue.first);
        firsts.filter(|&at| at != NONE).map(|at| self.record(at as usize))
    }

    /// Only awaited records can be found by their serial.
    pub fn find(&self, serial: u64) -> Option<(Record<'_>, QueueId)> {
        let record = self.record(*self.awaited.get(&serial)? as usize);
        Some((record, QueueId(record.number(field::QUEUE))))
    }

    /// Settles an awaited record, wherever in its queue it is.
    pub fn remove(&mut self, serial: u64) {
        if let Some(at) = self.awaited.remove(&serial) {
            self.settle_at(at);
            self.reclaim();
        }
    }

    /// Settles the records from `serial` on, which are still the last of their queues.
    pub fn remove_since(&mut self, serial: u64) {
        for queue in 0..self.queues.all.len() {
            while let at @ 1.. = self.queues.all[queue].last
                && self.record(at as usize).serial() >= serial
            {
                self.settle_at(at);
            }
        }
        (serial..self.next_serial).for_each(|serial| _ = self.awaited.remove(&serial));
        self.reclaim();
    }

    fn settle_at(&mut self, at: u32) {
        let record = self.record(at as usize);
        let [queue, before, after] =
            [field::QUEUE, field::PREVIOUS, field::NEXT].map(|it| record.number(it));
        let size = record.size();
        self.connect(QueueId(queue), before, after);
        self.queue(QueueId(queue)).backlog.remove(size);
        self.live.remove(size);
        self.mark_settled(at as usize, size);
    }

    /// Moves the first record of `from`, which has one, to the end of `to`.
    pub fn transfer(&mut self, from: QueueId, to: QueueId) {
        let at = self.queue(from).first;
        let size = self.record(at as usize).size();
        self.connect(from, NONE, self.number(at as usize + field::NEXT));
        self.queue(from).backlog.remove(size);
        self.link(to, at as usize, size);
    }

    /// Moves the records of `from` that are chosen to the end of `to`.
    pub fn extract(
        &mut self,
        from: QueueId,
        to: QueueId,
        mut choose: impl FnMut(Record) -> Choice,
    ) {
        let mut at = self.queue(from).first;
        while at != NONE {
            let record = self.record(at as usize);
            let (size, before, after) =
                (record.size(), record.number(field::PREVIOUS), record.number(field::NEXT));
            match choose(record) {
                Choice::Stop => break,
                Choice::Skip => {}
                Choice::Take => {
                    self.connect(from, before, after);
                    self.queue(from).backlog.remove(size);
                    self.link(to, at as usize, size);
                }
            }
            at = after;
        }
    }

    /// Moves the first `count` records of `from` into `to`, after those at its front that `stay`.
    pub fn restore(
        &mut self,
        from: QueueId,
        count: usize,
        to: QueueId,
        stay: impl Fn(&Record) -> bool,
    ) {
        let mut after = self.queue(to).first;
        let mut before = NONE;
        while after != NONE && stay(&self.record(after as usize)) {
            (before, after) = (after, self.number(after as usize + field::NEXT));
        }
        for _ in 0..count.min(self.backlog(from).records) {
            let at = self.queue(from).first;
            let size = self.record(at as usize).size();
            self.connect(from, NONE, self.number(at as usize + field::NEXT));
            self.queue(from).backlog.remove(size);
            self.queue(to).backlog.add(size);
            self.set_number(at as usize + field::QUEUE, to.0);
            self.connect(to, before, at);
            self.connect(to, at, after);
            before = at;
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
        let (mut kept, mut at) = (NONE, self.queue(queue).first);
        let mut settled = Backlog::default();
        for position in 0..count.min(self.backlog(queue).records) {
            let record = self.record(at as usize);
            let (size, next) = (record.size(), record.number(field::NEXT));
            let awaited = record.has(flag::AWAITED).then(|| record.serial());
            if settles(position, record) {
                awaited.inspect(|serial| _ = self.awaited.remove(serial));
                settled.add(size);
                self.mark_settled(at as usize, size);
            } else {
                self.connect(queue, kept, at);
                kept = at;
            }
            at = next;
        }
        self.queue(queue).backlog.remove_all(settled);
        self.live.remove_all(settled);
        self.connect(queue, kept, at);
        self.reclaim();
    }

    #[inline]
    pub(super) fn link(&mut self, id: QueueId, at: usize, size: usize) {
        let queue = self.queue(id);
        queue.backlog.add(size);
        let last = std::mem::replace(&mut queue.last, at as u32);
        if last == NONE {
            queue.first = at as u32;
        } else {
            self.set_number(last as usize + field::NEXT, at as u32);
        }
        let links = [id.0, last, NONE].map(u32::to_ne_bytes);
        self.memory[at + field::QUEUE..at + field::SERIAL].copy_from_slice(links.as_flattened());
    }

    /// Points the neighbours of a record that was copied to `at` at the copy.
    pub(super) fn relink(&mut self, at: usize) {
        let queue = QueueId(self.number(at + field::QUEUE));
        self.connect(queue, self.number(at + field::PREVIOUS), at as u32);
        self.connect(queue, at as u32, self.number(at + field::NEXT));
    }

    fn connect(&mut self, queue: QueueId, before: u32, after: u32) {
        match before {
            NONE => self.queue(queue).first = after,
            _ => self.set_number(before as usize + field::NEXT, after),
        }
        match after {
            NONE => self.queue(queue).last = before,
            _ => self.set_number(after as usize + field::PREVIOUS, before),
        }
    }

    #[inline]
    fn queue(&mut self, queue: QueueId) -> &mut Queue {
        &mut self.queues.all[queue.0 as usize]
    }

    #[inline]
    fn set_number(&mut self, at: usize, number: u32) {
        self.memory[at..at + 4].copy_from_slice(&number.to_ne_bytes());
    }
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

    fn remove_all(&mut self, part: Self) {
        self.records -= part.records;
        self.bytes -= part.bytes;
    }
}
