//! A ring whose owner has gone, read from its bytes alone and trusting none of them.
//!
//! Its reader may die too. So every step here can be taken again, and leads to the same result.

use std::collections::{BTreeMap, VecDeque};

use super::batch_table::{BatchTable, Entry, EntryIndex, IN_BATCH};
use super::scan::{Scan, record_at};
use super::tentative::{confirms, is_tentative};
use super::{Choice, RingMemory, SAFE_WORD, SETTLED};
use crate::record::{Record, field, flag};
use crate::{Backlog, BatchId, History, Memory, StoredRecord, fail_point};

/// A record has this for its link while an adopter's copy of it is provisional.
const TAKEN: u32 = u32::MAX;

pub struct OrphanRing {
    memory: Memory,
    table: BatchTable,
    /// Each topic's records, oldest first.
    topics: Vec<VecDeque<u32>>,
    /// These are repeated whole, under their numbers.
    numbered: VecDeque<(BatchId, Group)>,
    /// These wait until it is known whether the spool has them.
    in_write: Vec<Group>,
    /// These are settled or forgotten once they have been [counted](Self::uncounted).
    awaited: Vec<u32>,
    maybe_written: Vec<(EntryIndex, usize)>,
    /// So many were to go again under new numbers, and their worker may have died before it said so.
    repeated: usize,
    taken: Vec<u32>,
    live: Backlog,
    /// Some of it could not be read.
    pub is_damaged: bool,
}

/// The moves of records that were under way when the ring was left, and how they have ended.
#[derive(Clone, Copy, Default)]
pub struct Unfinished {
    /// The records from this serial on are copies from another ring, which still has them.
    pub provisional_from: Option<u64>,
    /// Another ring has the records that are marked as taken.
    pub are_taken: bool,
    /// A write to the spool had begun, and may have happened.
    pub has_write: bool,
}

/// Records that an adopter has to count, though it does nothing else for them.
#[derive(Clone, Copy, Default)]
pub struct Uncounted {
    /// These went with the sender who was waiting for them.
    pub awaited: usize,
    /// These may be in Kafka, and will be sent again where it cannot recognise them.
    pub maybe_written: usize,
}

/// A batch that may have been written, and that Kafka would recognise.
pub struct NumberedBatch<'a> {
    pub partition: u32,
    pub id: BatchId,
    /// There is at least one, and all are of one topic.
    pub records: Vec<StoredRecord<'a>>,
}

/// The records that one entry of the table is about.
struct Group {
    index: EntryIndex,
    entry: Entry,
    offsets: Vec<u32>,
    bytes: usize,
}

/// A numbered batch that is still in the orphan's ring.
pub struct OrphanBatch<'a> {
    pub partition: u32,
    pub size: Backlog,
    id: BatchId,
    ring: &'a OrphanRing,
    offsets: &'a [u32],
}

pub enum BatchChoice {
    Take,
    Skip,
    /// Its records are offered one by one from now on, and count as maybe written.
    Dissolve,
}

impl<'a> OrphanBatch<'a> {
    pub fn first(&self) -> StoredRecord<'a> {
        self.ring.record(self.offsets[0]).into()
    }

    pub fn read(&self) -> NumberedBatch<'a> {
        let records = self.offsets.iter().map(|&at| self.ring.record(at).into()).collect();
        NumberedBatch { partition: self.partition, id: self.id, records }
    }
}

impl OrphanRing {
    /// Settles the records that are somewhere else as well, so that they are not found twice.
    pub fn read(RingMemory { records: memory, batches }: RingMemory, moves: Unfinished) -> Self {
        let Scan { records: found, is_damaged, .. } = Scan::of(&memory);
        let mut ring = Self {
            memory,
            table: BatchTable::new(batches),
            topics: Vec::new(),
            numbered: VecDeque::new(),
            in_write: Vec::new(),
            awaited: Vec::new(),
            maybe_written: Vec::new(),
            repeated: 0,
            taken: Vec::new(),
            live: Backlog::default(),
            is_damaged,
        };
        let group = |(index, entry): (_, Entry)| {
            (entry.queue | IN_BATCH, Group { index, entry, offsets: Vec::new(), bytes: 0 })
        };
        let mut groups: BTreeMap<_, _> = ring.table.entries().map(group).collect();
        let mut loose = Vec::new();
        let mut last = None;
        let is_confirmed = found.iter().any(|&at| confirms(ring.record(at)));
        for at in found {
            let record = ring.record(at);
            let is_marked = record.number(field::LINK) == TAKEN;
            let group = groups.get_mut(&record.number(field::QUEUE));
            // An interrupted move within the ring leaves one serial twice.
            let is_elsewhere = last.replace(record.serial()) == Some(record.serial())
                || record.has(flag::LEASED)
                || moves.provisional_from.is_some_and(|first| record.serial() >= first)
                || (is_marked && moves.are_taken)
                || group.as_ref().is_some_and(|group| group.entry.is_settled);
            let is_tentative = is_tentative(record);
            let size = record.size();
            ring.live.add(size);
            if is_elsewhere {
                ring.settle(at);
                continue;
            }
            ring.repeated += usize::from(ring.record(at).has(flag::REPEATED));
            if is_tentative && !is_confirmed {
                // Their sender had no answer yet, just like one who waited for Kafka.
                ring.add_awaited(at);
                continue;
            } else if is_tentative {
                // The record that confirms it may be taken first.
                ring.memory.publish(at as usize + field::QUEUE, 0);
            }
            if is_marked {
                ring.memory.publish(at as usize + field::LINK, 0);
            }
            match group {
                Some(group) => {
                    group.offsets.push(at);
                    group.bytes += size;
                }
                None => loose.push(at),
            }
        }
        for group in groups.into_values().filter(|group| !group.offsets.is_empty()) {
            if group.entry.is_in_write && moves.has_write {
                ring.in_write.push(group);
            } else {
                ring.classify(group, &mut loose);
            }
        }
        ring.add_loose(loose);
        ring
    }

    /// Returns what is left to deliver.
    pub fn live(&self) -> Backlog {
        self.live
    }

    /// Counts those of them that no sender was waiting for.
    pub fn unawaited(&self) -> usize {
        let groups = self.numbered.iter().map(|(_, group)| group).chain(&self.in_write);
        let offsets = groups.flat_map(|group| &group.offsets);
        self.live.records - offsets.filter(|&&at| self.record(at).has(flag::AWAITED)).count()
    }

    /// Returns the [`Ring::safe_count`](super::Ring::safe_count).
    pub fn safe_count(&self) -> u32 {
        self.memory[SAFE_WORD..].first_chunk().map_or(0, |word| u32::from_ne_bytes(*word))
    }

    pub fn uncounted(&self) -> Uncounted {
        let in_batches: usize = self.maybe_written.iter().map(|(_, records)| records).sum();
        Uncounted { awaited: self.awaited.len(), maybe_written: in_batches + self.repeated }
    }

    /// The caller has published its count of the [`uncounted`](Self::uncounted) records.
    pub fn note_counted(&mut self) {
        self.repeated = 0;
        for at in std::mem::take(&mut self.awaited) {
            self.mark_settled(at);
        }
        for (index, _) in std::mem::take(&mut self.maybe_written) {
            self.table.remove(index);
        }
    }

    /// Says whether the spool has the records of the last write, or with `None` that nobody can tell.
    pub fn finish_write(&mut self, is_written: Option<bool>) {
        let mut loose = Vec::new();
        for mut group in std::mem::take(&mut self.in_write) {
            let history = &mut group.entry.batch.history;
            match is_written {
                Some(true) => {
                    // A record whose sender was waiting here has not been counted as spooled.
                    let is_own = |at: &u32| {
                        self.record(*at).flags() & (flag::AWAITED | flag::IMPORTED) == flag::AWAITED
                    };
                    let (own, spooled): (Vec<_>, Vec<_>) =
                        group.offsets.into_iter().partition(is_own);
                    spooled.into_iter().for_each(|at| self.settle(at));
                    own.into_iter().for_each(|at| self.add_awaited(at));
                    continue;
                }
                None if *history == History::Unsent => *history = History::MaybeWritten,
                _ => {}
            }
            self.classify(group, &mut loose);
        }
        self.add_loose(loose);
    }

    /// Returns the next record of each topic and batch, with how many records that has.
    pub fn fronts(&self) -> impl Iterator<Item = (Record<'_>, usize)> {
        let groups = self.numbered.iter().map(|(_, group)| group).chain(&self.in_write);
        let groups = groups.map(|group| (group.offsets.first(), group.offsets.len()));
        let topics = self.topics.iter().map(|offsets| (offsets.front(), offsets.len()));
        topics.chain(groups).filter_map(|(first, len)| Some((self.record(*first?), len)))
    }

    /// Shows `choose` each numbered batch, until `budget` records are taken. Those stay until
    /// [`Self::settle_taken`].
    pub fn offer_batches(
        &mut self,
        mut budget: usize,
        mut choose: impl FnMut(OrphanBatch) -> BatchChoice,
    ) {
        for _ in 0..self.numbered.len() {
            let Some((id, mut group)) = self.numbered.pop_front() else { break };
            let size = Backlog { records: group.offsets.len(), bytes: group.bytes };
            let partition = group.entry.batch.partition;
            match choose(OrphanBatch { partition, size, id, ring: self, offsets: &group.offsets }) {
                BatchChoice::Skip => self.numbered.push_back((id, group)),
                BatchChoice::Take => {
                    budget = budget.saturating_sub(size.records);
                    group.offsets.into_iter().for_each(|at| self.take(at));
                }
                BatchChoice::Dissolve => {
                    let mut loose = Vec::new();
                    group.entry.batch.history = History::MaybeWritten;
                    self.classify(group, &mut loose);
                    self.add_loose(loose);
                }
            }
            if budget == 0 {
                break;
            }
        }
    }

    /// Shows `choose` each topic's records until it stops, and at most `budget` in all. The next
    /// call goes on with another topic. A skipped record goes to the back, and one that is taken
    /// stays until [`Self::settle_taken`].
    pub fn offer(&mut self, mut budget: usize, mut choose: impl FnMut(&StoredRecord) -> Choice) {
        let mut topics = std::mem::take(&mut self.topics);
        let mut visited = 0;
        while visited < topics.len() && budget > 0 {
            let offsets = &mut topics[visited];
            for _ in 0..offsets.len().min(budget) {
                let at = offsets[0];
                budget -= 1;
                match choose(&StoredRecord::from(self.record(at))) {
                    Choice::Stop => break,
                    Choice::Skip => offsets.rotate_left(1),
                    Choice::Take => {
                        self.take(at);
                        offsets.pop_front();
                    }
                }
            }
            visited += 1;
        }
        topics.rotate_left(visited);
        topics.retain(|offsets| !offsets.is_empty());
        self.topics = topics;
    }

    /// The adopter's copies are no longer provisional.
    pub fn settle_taken(&mut self) {
        for at in std::mem::take(&mut self.taken) {
            self.settle(at);
            fail_point::reach("taken");
        }
    }

    /// Gives back all of its pages, which for a large ring takes too long for the event loop.
    pub fn release_all(mut self) {
        self.memory.release_all();
        self.table.release_all();
    }

    /// A batch keeps its numbers only if all of its records are there, and no others.
    fn classify(&mut self, group: Group, loose: &mut Vec<u32>) {
        let Group { index, entry, offsets, .. } = &group;
        let topic = self.record(offsets[0]).topic();
        let is_whole = offsets.len() == entry.batch.records
            && offsets.iter().all(|&at| self.record(at).topic() == topic);
        match entry.batch.history {
            History::Numbered(id) if is_whole => return self.numbered.push_back((id, group)),
            History::Unsent => {}
            _ => {
                let kept = offsets.iter().filter(|&&at| !self.record(at).has(flag::AWAITED));
                self.maybe_written.push((*index, kept.count()));
            }
        }
        loose.extend(group.offsets);
    }

    /// They go before the records that their topics have already.
    fn add_loose(&mut self, mut loose: Vec<u32>) {
        loose.sort_by_key(|&at| self.record(at).serial());
        let mut topics = BTreeMap::<Vec<u8>, VecDeque<u32>>::new();
        for at in loose {
            let record = self.record(at);
            if record.has(flag::AWAITED) {
                self.add_awaited(at);
            } else if let Some(offsets) = topics.get_mut(record.topic()) {
                offsets.push_back(at);
            } else {
                topics.insert(record.topic().into(), [at].into());
            }
        }
        self.topics.splice(..0, topics.into_values());
    }

    fn add_awaited(&mut self, at: u32) {
        self.live.remove(self.record(at).size());
        self.awaited.push(at);
    }

    fn take(&mut self, at: u32) {
        self.memory.publish(at as usize + field::LINK, TAKEN);
        self.taken.push(at);
    }

    fn settle(&mut self, at: u32) {
        self.live.remove(self.record(at).size());
        self.mark_settled(at);
    }

    fn mark_settled(&mut self, at: u32) {
        self.memory.publish(at as usize, self.record(at).size() as u32 | SETTLED);
    }

    fn record(&self, at: u32) -> Record<'_> {
        record_at(&self.memory, at)
    }
}
