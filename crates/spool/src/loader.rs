//! Reads the records of entries. A run that several share is decompressed only once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::io;
use std::ops::Range;

use ngx_kafka_store::{History, Run, StoredRecord};

use super::format::Block;
use super::{Entry, File};

/// Runs are kept up to this many bytes, which is more than a replay has under way.
const KEPT: usize = 32 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Loader {
    /// They are keyed by their offsets in the one file that is being read. A damaged run is `None`.
    runs: BTreeMap<u64, Option<Records>>,
    kept_bytes: usize,
}

pub(crate) struct Loaded {
    /// It has no records if all of them are damaged.
    pub run: Run,
    /// These belong to the run's records, in their order.
    pub ordinals: Vec<u32>,
    pub damaged: Vec<Range<u32>>,
}

struct Records {
    body: Vec<u8>,
    /// These are where each record starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Loader {
    pub fn load(&mut self, file: &impl File, entry: &Entry) -> io::Result<Loaded> {
        let run = Run { oldest: entry.oldest, ..Run::new(entry.destination.clone()) };
        let mut loaded = Loaded { run, ordinals: Vec::new(), damaged: Vec::new() };
        for (block, range) in &entry.parts {
            match self.records(file, block)? {
                Some(Records { body, bounds }) => {
                    let [start, end] = [range.start, range.end]
                        .map(|ordinal| bounds[(ordinal - block.ordinals.start) as usize]);
                    loaded.run.body.extend_from_slice(&body[start..end]);
                    loaded.ordinals.extend(range.clone());
                }
                None => loaded.damaged.push(range.clone()),
            }
            if *range == block.ordinals {
                self.runs.remove(&block.at);
            }
        }
        loaded.run.records = loaded.ordinals.len();
        let is_whole = loaded.damaged.is_empty();
        loaded.run.history = if is_whole { entry.history } else { entry.history.without_numbers() };
        Ok(loaded)
    }

    fn records(&mut self, file: &impl File, block: &Block) -> io::Result<&Option<Records>> {
        if self.kept_bytes > KEPT && !self.runs.contains_key(&block.at) {
            *self = Self::default();
        }
        Ok(match self.runs.entry(block.at) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => {
                self.kept_bytes += block.plain_len;
                let body = block.read_body(file)?;
                place.insert(body.and_then(|body| Records::split(body, block.ordinals.len())))
            }
        })
    }
}

impl Loaded {
    /// Returns the ordinals of the records that it has removed.
    ///
    /// A batch that has been sent goes whole or not at all. With a part of it gone, the rest could
    /// neither keep its numbers nor be sent without the risk of duplicates.
    pub fn remove_older_than(&mut self, time: i64) -> Vec<u32> {
        let Self { run, ordinals, .. } = self;
        if run.history != History::Unsent && run.stored().any(|record| record.timestamp >= time) {
            return Vec::new();
        }
        let mut kept = Run { history: run.history, ..Run::new(run.destination.clone()) };
        let mut removed = Vec::new();
        for (record, ordinal) in run.stored().zip(std::mem::take(ordinals)) {
            if record.timestamp < time {
                removed.push(ordinal);
            } else {
                kept.push(&record, run.oldest);
                ordinals.push(ordinal);
            }
        }
        *run = kept;
        removed
    }
}

impl Records {
    /// Returns `None` unless the body holds exactly that many.
    fn split(body: Vec<u8>, records: usize) -> Option<Self> {
        let mut bounds = vec![0];
        let mut rest = &body[..];
        for _ in 0..records {
            StoredRecord::read(b"", &mut rest)?;
            bounds.push(body.len() - rest.len());
        }
        rest.is_empty().then_some(Self { body, bounds })
    }
}
