//! Records in arrival order, settled in any order.
//!
//! The memory alone says what is waiting. Its first word is the offset of the oldest entry, and its
//! second the [safe count](Ring::safe_count). Each entry starts with a word that is one of:
//!
//! | Low two bits | Rest of the word | |
//! |-|-|-|
//! | `END` | zero | Nothing follows yet |
//! | `LIVE` | size | A record |
//! | `SETTLED` | size | A record that is done with |
//! | `JUMP` | offset | The next entry is over there |
//!
//! An entry is written behind the `END` that it replaces, and published by one store.
//!
//! A shared ring has a table beside it, which says which records may have been written, and under
//! which numbers (`batch_table`).

mod awaited;
mod batch_table;
mod extents;
mod links;
mod orphan;
mod publishing;
mod queues;
mod read_ahead;
mod rebuild;
mod scan;
mod tentative;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;

use crate::memory::RELEASE_STEP;
use crate::record::{self, Content, Envelope, RECORD_OVERHEAD, Record, field, flag};
use crate::{Memory, cache, fail_point};
use awaited::Awaited;
pub(crate) use batch_table::BatchTable;
pub use batch_table::PublishedBatch;
use extents::{Extents, MARKER};
use links::Links;
pub use orphan::{BatchChoice, NumberedBatch, OrphanBatch, OrphanRing, Uncounted, Unfinished};
use queues::Queues;
pub use queues::{Backlog, Mark, QueueId};

const END: u32 = 0;
const LIVE: u32 = 1;
const SETTLED: u32 = 2;
const JUMP: u32 = 3;
const KIND: u32 = 3;

const TAIL_WORD: usize = 0;
const SAFE_WORD: usize = 4;
const FIRST_ENTRY: usize = 8;

/// The head goes back to the start once this much is free there.
const EARLY_WRAP: usize = 256 * 1024;
/// [`Ring::trim`] leaves this much resident: what a producer that keeps up goes round in.
const RESIDENT: usize = 1024 * 1024;

/// [`Ring::trim`] moves up to this many links out of the pages that it would give back.
const RELINKED: usize = 4096;

/// The tail passes over this many settled records at a time, beyond those that were settled just now.
/// Older ones are no longer in the cache, and a record that was stuck may have a million behind it.
const TAIL_STEP: usize = 1024;

/// The two mappings of a shared ring.
pub struct RingMemory {
    pub records: Memory,
    pub batches: Memory,
}

pub struct Ring {
    memory: Memory,
    batches: Option<BatchTable>,
    extents: Extents,
    queues: Queues,
    links: Links,
    live: Backlog,
    awaited: Awaited,
    next_serial: u64,
    /// This much is kept free, so that the oldest record can always move to the head. It is three
    /// times the largest record since the ring was empty, because free space can lie in three pieces.
    reserve: usize,
    /// No page above this has been in use since the last trim.
    touched: usize,
    /// Bytes still to pass over in the compaction under way.
    compacting: usize,
}

/// A record that is written but not published. It lapses at the ring's next change.
pub struct Staged {
    at: usize,
    size: usize,
    has_key: bool,
}

impl Staged {
    /// Returns its [`Record::size`].
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }
}

/// What to do with a record that is shown.
pub enum Choice {
    Take,
    Skip,
    Stop,
}

#[derive(Debug, PartialEq)]
pub enum StageError {
    TooLarge,
    /// It would fit in an emptier ring.
    Full,
    /// It could not be written in any free space, so its size is unknown.
    NoSpace,
}

impl Ring {
    pub const MIN_SIZE: usize = 4 * 1024;
    /// Offsets are 32 bits wide.
    pub const MAX_SIZE: usize = 2 * 1024 * 1024 * 1024;

    pub fn new(mut memory: Memory) -> io::Result<Self> {
        assert!((Self::MIN_SIZE..=Self::MAX_SIZE).contains(&memory.len()));
        memory.publish(FIRST_ENTRY, END);
        memory.publish(TAIL_WORD, FIRST_ENTRY as u32);
        Ok(Self {
            extents: Extents::new(FIRST_ENTRY..memory.len() / MARKER * MARKER),
            links: Links::new(memory.len() / RECORD_OVERHEAD)?,
            memory,
            batches: None,
            queues: Queues::default(),
            live: Backlog::default(),
            awaited: Awaited::default(),
            next_serial: 0,
            reserve: 0,
            touched: 0,
            compacting: 0,
        })
    }

    /// Makes a ring that another process can adopt.
    pub fn shared(RingMemory { records, batches }: RingMemory) -> io::Result<Self> {
        Ok(Self { batches: Some(BatchTable::new(batches)), ..Self::new(records)? })
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.memory.len()
    }

    /// The capacity, less what is kept free for moving records.
    pub fn usable(&self) -> usize {
        self.capacity() - self.reserve
    }

    /// The bytes that records take, with the settled ones that are trapped among them.
    pub fn used(&self) -> usize {
        self.extents.used()
    }

    /// The largest [`Record::size`] that an empty ring takes.
    pub fn largest_record(&self) -> usize {
        self.capacity() / MARKER * MARKER - FIRST_ENTRY - MARKER
    }

    /// The records that are not settled.
    #[inline]
    pub fn live(&self) -> Backlog {
        self.live
    }

    #[inline]
    pub fn next_serial(&self) -> u64 {
        self.next_serial
    }

    /// How many records have been settled because Kafka has them, modulo 2³² and without leased
    /// ones. After a death it tells those that were not yet counted from those that are missing.
    pub fn safe_count(&self) -> u32 {
        self.number(SAFE_WORD)
    }

    fn count_safe(&mut self, records: usize) {
        self.memory.publish(SAFE_WORD, self.safe_count().wrapping_add(records as u32));
    }

    /// Renders a record of at most `max_size` straight into free space.
    #[inline(always)]
    pub fn stage(
        &mut self,
        envelope: &Envelope,
        content: &impl Content,
        max_size: usize,
    ) -> Result<Staged, StageError> {
        let mut space = self.extents.at_head();
        loop {
            // Content may need as much again to work in.
            let end = space.end.min(space.start + 2 * max_size);
            let out = &mut self.memory[space.start..end];
            match record::write(out, self.next_serial, envelope, content) {
                Ok((len, has_key)) => {
                    let size = len.next_multiple_of(MARKER);
                    return self.admit(Staged { at: space.start, size, has_key }, max_size);
                }
                Err(_) => space = self.larger_space(space, max_size)?,
            }
        }
    }

    #[inline]
    pub fn staged(&self, staged: &Staged) -> Record<'_> {
        Record::new(&self.memory[staged.at..staged.at + staged.size])
    }

    #[inline(always)]
    pub fn staged_key(&self, staged: &Staged) -> Option<&[u8]> {
        if staged.has_key { self.staged(staged).key() } else { None }
    }

    /// Publishes the record at the end of `queue`.
    #[inline(always)]
    pub fn commit(&mut self, staged: Staged, queue: QueueId) {
        self.link(queue, staged.at, staged.size);
        self.commit_linked(staged);
    }

    #[inline(always)]
    fn commit_linked(&mut self, Staged { at, size, .. }: Staged) {
        self.publish(at, size);
        fail_point::reach("commit");
        self.live.add(size);
        self.next_serial += 1;
    }

    /// Frees the space of settled records that are trapped behind waiting ones, by moving up to
    /// `budget` bytes of those from the tail to the head. Returns whether there is more to do.
    pub fn compact(&mut self, budget: usize) -> bool {
        if self.is_tail_behind() {
            self.reclaim(0);
            return true;
        }
        if self.compacting == 0 {
            let trapped = self.extents.used() - self.live.bytes;
            let free = self.capacity() - self.extents.used();
            let worthwhile = trapped >= free.saturating_sub(self.reserve).max(self.capacity() / 32);
            if free >= self.capacity() / 4 + self.reserve || !worthwhile {
                return false;
            }
            self.compacting = self.extents.used();
        }
        let mut moved = 0;
        while moved < budget && !self.is_tail_behind() {
            let before = self.extents.used();
            let size = if before > self.live.bytes { self.move_oldest() } else { None };
            let Some(size) = size else {
                self.compacting = 0;
                return false;
            };
            moved += size;
            self.compacting = self.compacting.saturating_sub(size + before - self.extents.used());
            if self.compacting == 0 {
                break;
            }
        }
        true
    }

    /// Whether a backlog has come and gone, leaving pages for [`Self::trim`].
    pub fn can_trim(&self) -> bool {
        self.touched > 2 * self.extents.top().max(RESIDENT)
    }

    /// Returns some of the pages above the waiting records to the system, and whether more are left.
    pub fn trim(&mut self) -> bool {
        let kept = self.extents.top().max(RESIDENT);
        self.touched = self.touched.saturating_sub(RELEASE_STEP).max(kept);
        self.memory.release(self.touched);
        if self.touched > kept {
            return true;
        }
        if self.live.records <= RELINKED {
            self.renew_links();
        }
        self.links.trim()
    }

    #[inline]
    fn admit(&mut self, staged: Staged, max_size: usize) -> Result<Staged, StageError> {
        let size = staged.size;
        if size > max_size {
            return Err(StageError::TooLarge);
        }
        let reserve = self.reserve.max((3 * size).min(self.capacity() / 4));
        if self.extents.used() + size + reserve > self.capacity() && self.live.records > 0 {
            return Err(StageError::Full);
        }
        self.reserve = reserve;
        Ok(staged)
    }

    #[cold]
    fn larger_space(&self, tried: Range<usize>, max: usize) -> Result<Range<usize>, StageError> {
        match self.extents.elsewhere() {
            _ if tried.len() >= 2 * max => Err(StageError::TooLarge),
            Some(space) if space.len() > tried.len() => Ok(space),
            _ if tried.len() >= max.min(self.largest_record()) => Err(StageError::TooLarge),
            _ => Err(StageError::NoSpace),
        }
    }

    #[inline(always)]
    fn publish(&mut self, at: usize, size: usize) {
        self.memory.publish(at + size, END);
        self.memory.publish(at, size as u32 | LIVE);
        if at != self.extents.head() {
            self.jump(at);
        }
        self.extents.grow(size);
        if self.memory[at + field::FLAGS] & flag::AWAITED != 0 {
            self.locate(at);
        }
    }

    #[inline(never)]
    fn locate(&mut self, at: usize) {
        self.awaited.insert(self.record(at).serial(), at);
    }

    /// The entry at `to` is already in place.
    #[cold]
    fn jump(&mut self, to: usize) {
        self.memory.publish(self.extents.head(), to as u32 | JUMP);
        self.touched = self.touched.max(self.extents.head());
        self.extents.jump(to);
    }

    /// The copy is published before the original is settled: a crash in between leaves one
    /// serial twice, never a record missing.
    fn move_oldest(&mut self) -> Option<usize> {
        let from = self.extents.tail();
        let size = self.record(from).size();
        let fits = |space: &Range<usize>| space.len() >= size;
        let at_head = Some(self.extents.at_head()).filter(fits);
        let to = at_head.or_else(|| self.extents.elsewhere().filter(fits))?.start;
        self.memory.copy_within(from + field::QUEUE..from + size, to + field::QUEUE);
        self.publish(to, size);
        fail_point::reach("move");
        self.relink(to);
        self.mark_settled(from, size);
        self.reclaim(1);
        Some(size)
    }

    #[inline]
    fn mark_settled(&mut self, at: usize, size: usize) {
        self.memory.publish(at, size as u32 | SETTLED);
    }

    /// Whether the oldest entry is settled. [`Self::compact`] then goes on from there.
    fn is_tail_behind(&self) -> bool {
        self.number(self.extents.tail() + field::WORD) & KIND == SETTLED
    }

    /// Moves the tail towards the oldest live record, and the head to the start if it can go there.
    /// The caller has just settled so many records.
    fn reclaim(&mut self, settled: usize) {
        if self.live.records == 0 {
            self.free_all();
        } else {
            self.free_tail(settled.saturating_add(TAIL_STEP));
        }
        let tail = self.extents.tail();
        let is_empty = self.live.records == 0;
        let wrap_from = if is_empty { FIRST_ENTRY + MARKER } else { EARLY_WRAP };
        if self.extents.is_one_run() && tail >= wrap_from.max(self.extents.used()) {
            self.memory.publish(FIRST_ENTRY, END);
            self.jump(FIRST_ENTRY);
            self.free_tail(0);
        }
        if is_empty {
            self.reserve = 0;
            self.links.start_over();
        }
    }

    fn free_all(&mut self) {
        self.memory.publish(TAIL_WORD, self.extents.head() as u32);
        self.extents.clear();
    }

    /// Passes over at most `budget` settled records.
    fn free_tail(&mut self, mut budget: usize) {
        let start = self.extents.tail();
        let mut from = start;
        let mut at = start;
        loop {
            let word = self.number(at + field::WORD);
            let rest = (word & !KIND) as usize;
            if word & KIND == SETTLED && budget > 0 {
                budget -= 1;
                // Each step needs the last one's word, so only a guess can be asked for early.
                cache::prefetch(&self.memory, at + 8 * rest, 1);
                at += rest;
                continue;
            }
            self.extents.shrink(at - from);
            if word & KIND != JUMP {
                break;
            }
            self.extents.drop_oldest();
            from = rest;
            at = rest;
        }
        if at != start {
            self.memory.publish(TAIL_WORD, at as u32);
            self.extents.extend_limit();
        }
    }

    #[inline]
    fn record(&self, at: usize) -> Record<'_> {
        let size = (self.number(at + field::WORD) & !KIND) as usize;
        Record::new(&self.memory[at..at + size])
    }

    #[inline]
    fn number(&self, at: usize) -> u32 {
        let mut bytes = [0; 4];
        bytes.copy_from_slice(&self.memory[at..at + 4]);
        u32::from_ne_bytes(bytes)
    }
}
