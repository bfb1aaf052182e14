//! The table beside a shared ring, which says what has been done with its records.
//!
//! An entry is about the records of one queue that are tagged with [`IN_BATCH`]. It is published by
//! a store to its first word. Whoever finds another number of records than it names does not trust
//! its numbers, so a death at any step can cause a duplicate, but never a loss.

use std::sync::atomic::{Ordering, compiler_fence};

use crate::record::RECORD_OVERHEAD;
use crate::{BatchId, History, Memory};

/// This bit of a record's queue number says that the queue's entry is about it.
pub(super) const IN_BATCH: u32 = 1 << 31;

const ENTRY: usize = 64;
/// The first entry's place holds the highest index that has been used.
const HIGHEST: usize = 0;

/// Offsets in an entry.
const STATE: usize = 0;
const QUEUE: usize = 4;
const RECORDS: usize = 8;
const PARTITION: usize = 12;
const ID: usize = 16;

/// The values of an entry's first word.
const FREE: u32 = 0;
const UNSENT: u32 = 1;
const NUMBERED: u32 = 2;
const MAYBE_WRITTEN: u32 = 3;
const SETTLED: u32 = 4;
/// This bit stands beside one of them.
const IN_WRITE: u32 = 8;

/// The oldest records of a queue, as an adopter is told of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PublishedBatch {
    pub records: usize,
    pub partition: u32,
    pub history: History,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub queue: u32,
    pub batch: PublishedBatch,
    /// Kafka has its records, some of which may not have been freed yet.
    pub is_settled: bool,
    /// Its records are in the write to the spool that is under way.
    pub is_in_write: bool,
}

/// An entry's place. It is never zero.
pub(super) type EntryIndex = u32;

pub(crate) struct BatchTable {
    memory: Memory,
    /// Its owner has used no entry above this. Any that an earlier owner left there are overwritten.
    highest: EntryIndex,
    free: Vec<EntryIndex>,
}

impl BatchTable {
    /// This is enough for every partition, and for the batches that a producer takes from others.
    pub const MAX_ENTRIES: usize = 1 << 18;
    pub const MAX_SIZE: usize = Self::MAX_ENTRIES * ENTRY;

    pub fn new(memory: Memory) -> Self {
        Self { memory, highest: 0, free: Vec::new() }
    }

    /// A batch has at least one record.
    pub fn size_for(ring: usize) -> usize {
        (1 + ring / RECORD_OVERHEAD).min(Self::MAX_ENTRIES) * ENTRY
    }

    /// Returns a free entry, unless the table is full.
    pub fn allocate(&mut self) -> Option<EntryIndex> {
        self.free.pop().or_else(|| {
            let index = Some(self.highest + 1).filter(|&index| index < self.capacity())?;
            self.set_state(index, FREE);
            self.memory.publish(HIGHEST, index);
            self.highest = index;
            Some(index)
        })
    }

    pub fn remove(&mut self, index: EntryIndex) {
        self.set_state(index, FREE);
        self.free.push(index);
    }

    pub fn clear(&mut self) {
        self.memory.publish(HIGHEST, 0);
        compiler_fence(Ordering::SeqCst);
        self.highest = 0;
        self.free.clear();
    }

    pub(super) fn get(&self, index: EntryIndex) -> Option<Entry> {
        let at = index as usize * ENTRY;
        let state = self.word(at + STATE);
        let history = match state & !IN_WRITE {
            FREE => return None,
            UNSENT | SETTLED => History::Unsent,
            NUMBERED => History::Numbered(BatchId::read(&mut &self.memory[at + ID..])?),
            _ => History::MaybeWritten,
        };
        let records = self.word(at + RECORDS) as usize;
        Some(Entry {
            queue: self.word(at + QUEUE),
            batch: PublishedBatch { records, partition: self.word(at + PARTITION), history },
            is_settled: state & !IN_WRITE == SETTLED,
            is_in_write: state & IN_WRITE != 0,
        })
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (EntryIndex, Entry)> {
        let used = (1..self.capacity()).take(self.word(HIGHEST) as usize);
        used.filter_map(|index| Some((index, self.get(index)?)))
    }

    /// The entry no longer vouches for any numbers, so its fields and its tags may change.
    pub fn withdraw_numbers(&mut self, index: EntryIndex) {
        self.set_state(index, MAYBE_WRITTEN);
    }

    /// The entry is free, or its numbers are withdrawn.
    pub fn publish(&mut self, index: EntryIndex, queue: u32, batch: PublishedBatch) {
        let at = index as usize * ENTRY;
        self.memory.publish(at + QUEUE, queue);
        self.memory.publish(at + RECORDS, batch.records as u32);
        self.memory.publish(at + PARTITION, batch.partition);
        let state = match batch.history {
            History::Unsent => UNSENT,
            History::MaybeWritten => MAYBE_WRITTEN,
            History::Numbered(id) => {
                self.memory[at + ID..][..BatchId::LEN].copy_from_slice(&id.to_bytes());
                NUMBERED
            }
        };
        self.set_state(index, state);
    }

    pub fn mark_settled(&mut self, index: EntryIndex) {
        self.set_state(index, SETTLED);
    }

    pub fn set_in_write(&mut self, index: EntryIndex, is_in_write: bool) {
        let state = self.word(index as usize * ENTRY + STATE) & !IN_WRITE;
        self.set_state(index, if is_in_write { state | IN_WRITE } else { state });
    }

    pub fn release_all(&mut self) {
        self.memory.release_all();
    }

    /// No store on either side of it may change sides.
    fn set_state(&mut self, index: EntryIndex, state: u32) {
        self.memory.publish(index as usize * ENTRY + STATE, state);
        compiler_fence(Ordering::SeqCst);
    }

    fn capacity(&self) -> u32 {
        (self.memory.len() / ENTRY) as u32
    }

    fn word(&self, at: usize) -> u32 {
        self.memory[at..].first_chunk().map_or(0, |word| u32::from_ne_bytes(*word))
    }
}
