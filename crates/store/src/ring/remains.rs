//! A ring whose owner has gone, read from its bytes alone and trusting none of them.

use std::collections::{BTreeMap, VecDeque};

use super::{Choice, END, FIRST_ENTRY, JUMP, KIND, LIVE, MARKER, SETTLED, TAIL_WORD};
use crate::record::{Record, field, flag};
use crate::{Backlog, Carried, Memory};

pub struct Remains {
    memory: Memory,
    /// Each topic's records, oldest first.
    topics: Vec<VecDeque<u32>>,
    live: Backlog,
    /// Records that went with the sender who was waiting for them.
    pub awaited: usize,
    /// Some of it could not be read.
    pub is_damaged: bool,
}

impl Remains {
    /// Settles what is not to be delivered from here, so that it is not found twice: awaited
    /// records, those that the spool still has, and the copy that an interrupted move left.
    pub fn read(memory: Memory) -> Self {
        let (topics, live) = Default::default();
        let mut remains = Self { memory, topics, live, awaited: 0, is_damaged: false };
        let mut found = remains.walk();
        found.sort_by_key(|&at| remains.record(at).serial());

        let (mut topics, mut last) = (BTreeMap::<Vec<u8>, VecDeque<u32>>::new(), None);
        for at in found {
            let record = remains.record(at);
            let (is_copy, size) =
                (last.replace(record.serial()) == Some(record.serial()), record.size());
            if is_copy || record.has(flag::AWAITED | flag::BORROWED) {
                remains.awaited += usize::from(!is_copy && record.has(flag::AWAITED));
                remains.memory.publish(at as usize, size as u32 | SETTLED);
                continue;
            }
            match topics.get_mut(record.topic()) {
                Some(offsets) => offsets.push_back(at),
                None => _ = topics.insert(record.topic().into(), [at].into()),
            }
            remains.live.add(size);
        }
        remains.topics = topics.into_values().collect();
        remains
    }

    pub fn live(&self) -> Backlog {
        self.live
    }

    /// The next record of each topic.
    pub fn fronts(&self) -> impl Iterator<Item = Record<'_>> {
        self.topics.iter().filter_map(|offsets| Some(self.record(*offsets.front()?)))
    }

    /// Shows `choose` each topic's records until it stops, and at most `budget` in all. The next
    /// call goes on with another topic. A skipped record goes to the back.
    pub fn offer(&mut self, mut budget: usize, mut choose: impl FnMut(&Carried) -> Choice) {
        let mut topics = std::mem::take(&mut self.topics);
        let mut visited = 0;
        while visited < topics.len() && budget > 0 {
            let offsets = &mut topics[visited];
            for _ in 0..offsets.len().min(budget) {
                let (at, record) = (offsets[0], self.record(offsets[0]));
                budget -= 1;
                match (choose(&Carried::from(record)), record.size()) {
                    (Choice::Stop, _) => break,
                    (Choice::Skip, _) => offsets.rotate_left(1),
                    (Choice::Take, size) => {
                        self.memory.publish(at as usize, size as u32 | SETTLED);
                        self.live.remove(size);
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

    /// The sound live entries, up to the end or to a word that makes no sense.
    fn walk(&mut self) -> Vec<u32> {
        let word = |at: usize| Some(u32::from_ne_bytes(*self.memory.get(at..)?.first_chunk()?));
        let (mut found, mut at) = (Vec::new(), word(TAIL_WORD).unwrap_or(0) as usize);
        // Entries never overlap, so one that does is damage, and so is a loop.
        let mut visited = BTreeMap::new();
        let (mut start, mut is_sound) = (at, true);
        let is_ended = loop {
            let is_new = visited.range(..=at).next_back().is_none_or(|(_, &end)| end <= at);
            let word =
                word(at).filter(|_| at >= FIRST_ENTRY && at.is_multiple_of(MARKER) && is_new);
            let Some((kind, rest)) = word.map(|word| (word & KIND, (word & !KIND) as usize)) else {
                // Memory that was never made a ring is empty.
                break at == 0 && visited.is_empty();
            };
            match kind {
                END => break rest == 0,
                JUMP => {
                    visited.insert(start, at + MARKER);
                    (start, at) = (rest, rest);
                }
                _ => {
                    let is_free =
                        rest > field::SERIAL && visited.range(at..at + rest).next().is_none();
                    let Some(entry) = self.memory.get(at..at + rest).filter(|_| is_free) else {
                        break false;
                    };
                    if kind == LIVE {
                        let is_record = Record::is_sound(entry);
                        found.extend(is_record.then_some(at as u32));
                        is_sound &= is_record;
                    }
                    at += rest;
                }
            }
        };
        self.is_damaged = !is_ended || !is_sound;
        found
    }

    fn record(&self, at: u32) -> Record<'_> {
        let bytes = &self.memory[at as usize..];
        let size = bytes.first_chunk().map_or(0, |word| u32::from_ne_bytes(*word) & !KIND);
        Record::new(&bytes[..size as usize])
    }
}
