//! Which of a file's records still wait, and which of those belong to a batch that has been sent.
//!
//! Notes name records by their ordinals. A later note takes its records out of any earlier batch.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ngx_kafka_store::{Destination, History};
use rangemap::RangeSet;

use super::File;
use super::format::{self, Block, FILE_HEADER, Kind, MAX_BLOCK_HEADER, Mark, TRAILER};

const SEARCH_STEP: usize = 64 * 1024;

#[derive(Default)]
pub(crate) struct Index {
    /// These are the runs whose headers and bodies are there, in the order of their ordinals.
    pub runs: Vec<Arc<Block>>,
    /// The last run's body is cut short.
    pub cut: Option<Block>,
    /// These are the records that notes call settled.
    settled: RangeSet<u32>,
    batches: Vec<NotedBatch>,
    /// This counts the records of all runs, settled or not.
    pub total: u32,
    /// Something other than a whole block first stands here.
    pub damage: Option<u64>,
    /// So many records stood in such places, as far as can be told.
    pub missing: usize,
}

/// Neighbouring records of one run.
pub(crate) type Part = (Arc<Block>, Range<u32>);

struct NotedBatch {
    partition: Option<u32>,
    history: History,
    ordinals: Vec<Range<u32>>,
}

/// Records that wait to be replayed together: what is left of a run, or a batch that has been sent.
pub struct Entry {
    pub destination: Destination,
    pub records: usize,
    /// The oldest of its runs' records was queued then, in milliseconds since the Unix epoch.
    pub oldest: i64,
    pub history: History,
    /// There is at least one.
    pub(crate) parts: Vec<Part>,
}

impl Index {
    /// Reads the headers and the notes in the first `len` bytes, and finds its way past damage.
    pub fn read(file: &impl File, id: u128, len: u64) -> io::Result<Self> {
        let mut index = Self::default();
        let mut batches = Vec::new();
        let mut at = FILE_HEADER;
        while at < len {
            let block = Block::parse(id, at, &file.read(at, MAX_BLOCK_HEADER)?);
            let Some(block) = block.filter(|block| block.ordinals.start >= index.total) else {
                index.damage.get_or_insert(at);
                at = search(file, id, at + 1, len)?;
                if at >= len {
                    index.pass_to(format::final_total(file, id, len)?.unwrap_or(index.total));
                }
                continue;
            };
            index.pass_to(block.ordinals.start);
            index.total = block.ordinals.end;
            at = block.end();
            if at > len {
                index.damage.get_or_insert(block.at);
            }
            if block.kind != Kind::Run {
                match block.read_note(file)? {
                    Some(ordinals) => batches.push((block.kind, NotedBatch::of(&block, ordinals))),
                    None => _ = index.damage.get_or_insert(block.at),
                }
            } else if at > len + TRAILER as u64 {
                index.missing +=
                    if block.mark == Some(Mark::Done) { 0 } else { block.ordinals.len() };
                index.cut = Some(block);
            } else {
                if block.history != History::Unsent {
                    batches.push((
                        Kind::Sending,
                        NotedBatch::of(&block, vec![block.ordinals.clone()]),
                    ));
                }
                index.runs.push(block.into());
            }
        }
        index.apply_notes(batches);
        Ok(index)
    }

    /// Returns what waits, less the `excluded` records. The batches come first.
    pub fn entries(&self, excluded: &RangeSet<u32>) -> Vec<Entry> {
        let mut gone = self.settled.clone();
        let done = self.runs.iter().filter(|run| run.mark == Some(Mark::Done));
        gone.extend(done.map(|run| run.ordinals.clone()).chain(excluded.iter().cloned()));
        let mut entries = Vec::new();
        for batch in &self.batches {
            let left = batch.ordinals.iter().flat_map(|range| gone.gaps(range));
            let parts: Vec<_> = left.flat_map(|range| self.parts_of(range)).collect();
            gone.extend(batch.ordinals.iter().cloned());
            entries.extend(batch.entries(parts));
        }
        for run in &self.runs {
            let parts = gone.gaps(&run.ordinals).map(|range| (run.clone(), range));
            entries.extend(Entry::of(parts.collect(), History::Unsent));
        }
        entries
    }

    /// Whether all of the run's records are settled, by the file's notes or among `others`.
    pub fn is_settled(&self, run: &Block, others: &RangeSet<u32>) -> bool {
        self.settled.gaps(&run.ordinals).all(|gap| others.gaps(&gap).next().is_none())
    }

    /// `notes` are in the file's order.
    fn apply_notes(&mut self, notes: Vec<(Kind, NotedBatch)>) {
        let mut named_later = RangeSet::new();
        for (kind, note) in notes.into_iter().rev() {
            if kind == Kind::Settled {
                self.settled.extend(note.ordinals.iter().cloned());
            } else {
                self.batches.extend(note.without(&named_later));
            }
            named_later.extend(note.ordinals);
        }
        self.batches.reverse();
    }

    fn parts_of(&self, range: Range<u32>) -> impl Iterator<Item = Part> {
        let first = self.runs.partition_point(|run| run.ordinals.end <= range.start);
        let runs = self.runs[first..].iter().take_while(move |run| run.ordinals.start < range.end);
        runs.map(move |run| {
            (run.clone(), range.start.max(run.ordinals.start)..range.end.min(run.ordinals.end))
        })
    }

    /// The records up to that ordinal are not there.
    fn pass_to(&mut self, total: u32) {
        self.missing += total.saturating_sub(self.total) as usize;
        self.total = self.total.max(total);
    }
}

impl NotedBatch {
    fn of(block: &Block, ordinals: Vec<Range<u32>>) -> Self {
        Self { partition: block.destination.partition, history: block.history, ordinals }
    }

    /// What is left of a batch may have been written, and is not what its numbers stood for.
    fn without(&self, others: &RangeSet<u32>) -> Option<Self> {
        let ordinals: Vec<_> = self.ordinals.iter().flat_map(|range| others.gaps(range)).collect();
        let is_whole = ordinals == self.ordinals;
        let history = if is_whole { self.history } else { self.history.without_numbers() };
        (!ordinals.is_empty()).then_some(Self { partition: self.partition, history, ordinals })
    }

    /// It keeps its numbers only if `parts` are all of its records.
    fn entries(&self, parts: Vec<Part>) -> Vec<Entry> {
        let by_topic = parts.chunk_by(|a, b| a.0.destination.topic == b.0.destination.topic);
        let mut entries: Vec<_> =
            by_topic.filter_map(|parts| Entry::of(parts.into(), self.history)).collect();
        let records: usize = self.ordinals.iter().map(Range::len).sum();
        for entry in &mut entries {
            entry.destination.partition = self.partition;
            if entry.records != records || self.partition.is_none() {
                entry.history = entry.history.without_numbers();
            }
        }
        entries
    }
}

impl Entry {
    fn of(parts: Vec<Part>, history: History) -> Option<Self> {
        let is_used = parts.iter().any(|(run, _)| run.mark == Some(Mark::Used));
        Some(Self {
            destination: parts.first()?.0.destination.clone(),
            records: parts.iter().map(|(_, range)| range.len()).sum(),
            oldest: parts.iter().map(|(run, _)| run.oldest).min()?,
            history: if is_used { History::MaybeWritten } else { history },
            parts,
        })
    }

    /// Returns its records' share of the bytes that their runs take in the file.
    pub fn bytes(&self) -> u64 {
        let share = |(run, range): &Part| {
            (run.end() - run.at) * range.len() as u64 / run.ordinals.len() as u64
        };
        self.parts.iter().map(share).sum()
    }

    pub(crate) fn first_ordinal(&self) -> u32 {
        self.parts.first().map_or(0, |(_, range)| range.start)
    }
}

/// Returns where the next block starts, or `len`.
fn search(file: &impl File, id: u128, from: u64, len: u64) -> io::Result<u64> {
    for start in (from..len).step_by(SEARCH_STEP) {
        let bytes = file.read(start, SEARCH_STEP + MAX_BLOCK_HEADER)?;
        let is_block = |&at: &usize| Block::parse(id, start + at as u64, &bytes[at..]).is_some();
        if let Some(at) = (0..bytes.len().min(SEARCH_STEP)).find(is_block) {
            return Ok(start + at as u64);
        }
    }
    Ok(len)
}
