//! A cluster's counts by topic, which all its workers add to, a batch at a time.
//!
//! The master gives each literal topic a row, and keeps it through reloads. A worker gives one to any
//! other topic that Kafka has confirmed, while some are left. Rows are never given back, so requests
//! cannot make the metrics grow or a count go down.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use ngx_kafka_client::{MAX_TOPIC_LEN, Reason, TopicCounts};
use ngx_kafka_store::shared_words;

/// So many topics that are not literal can have rows, which come first.
const CONFIRMED: usize = 200;
/// This row is for all topics that have none. The literal ones follow it.
pub(super) const OTHERS: usize = CONFIRMED;

/// The delivered records, and the failed ones by reason.
type Row = [AtomicU64; 1 + Reason::ALL.len()];
/// The length, which is written last, and the bytes.
type Name = [AtomicU64; 1 + MAX_TOPIC_LEN.div_ceil(8)];

#[derive(Clone)]
pub(crate) struct TopicTable {
    rows: Vec<&'static Row>,
    literals: HashMap<Box<[u8]>, usize>,
    /// A confirmed topic takes its row by writing its name's hash here, which is never zero.
    hashes: &'static [AtomicU64],
    names: &'static [Name],
    /// Workers inherit it, so their hashes agree.
    hasher: RandomState,
}

/// One topic's counts, over all workers.
#[derive(Clone, Default)]
pub struct TopicTotals {
    pub delivered: u64,
    /// These were refused or dropped. They are indexed by [`Reason`].
    pub failed: [u64; Reason::ALL.len()],
    pub waiting: u64,
}

impl TopicTable {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            rows: shared_arrays(CONFIRMED + 1)?.iter().collect(),
            literals: HashMap::default(),
            hashes: shared_words(CONFIRMED)?,
            names: shared_arrays(CONFIRMED)?,
            hasher: RandomState::default(),
        })
    }

    /// Only the master calls this. `topics` are distinct.
    pub fn add_literals(&mut self, topics: &[String]) -> io::Result<()> {
        let names = topics.iter().map(String::as_bytes);
        let new: Vec<_> = names.filter(|&name| !self.literals.contains_key(name)).collect();
        if new.is_empty() {
            return Ok(());
        }
        for (row, name) in shared_arrays(new.len())?.iter().zip(new) {
            self.literals.insert(name.into(), self.rows.len());
            self.rows.push(row);
        }
        Ok(())
    }

    /// `waiting` has rows, each with some of its records. [`OTHERS`] gets the empty name.
    pub fn totals(
        &self,
        waiting: impl Iterator<Item = (usize, u64)>,
    ) -> BTreeMap<String, TopicTotals> {
        let mut waiting_by_row = vec![0; self.rows.len()];
        for (row, records) in waiting {
            // A newer configuration has more rows.
            waiting_by_row[if row < self.rows.len() { row } else { OTHERS }] += records;
        }
        let confirmed = (0..CONFIRMED).filter_map(|row| Some((self.confirmed_name(row)?, row)));
        let literals = self.literals.iter().map(|(name, &row)| (name.to_vec(), row));
        let mut topics = BTreeMap::<String, TopicTotals>::new();
        // A topic that has become literal has two rows.
        for (name, row) in confirmed.chain(literals).chain([(Vec::new(), OTHERS)]) {
            let totals = topics.entry(String::from_utf8_lossy(&name).into()).or_default();
            let [delivered, failed @ ..] = self.rows[row].each_ref().map(|it| it.load(Relaxed));
            totals.delivered += delivered;
            totals.failed.iter_mut().zip(failed).for_each(|(sum, more)| *sum += more);
            totals.waiting += waiting_by_row[row];
        }
        topics
    }

    /// Returns the name's hash, and the rows that it may have in the order in which they are tried.
    fn probe(&self, topic: &[u8]) -> (u64, impl Iterator<Item = usize> + use<>) {
        let hash = self.hasher.hash_one(topic).max(1);
        let first = (hash % CONFIRMED as u64) as usize;
        (hash, (first..CONFIRMED).chain(0..first))
    }

    fn confirmed_name(&self, row: usize) -> Option<Vec<u8>> {
        let is_taken = self.hashes[row].load(Relaxed) != 0;
        let [len, words @ ..] = is_taken.then_some(&self.names[row])?;
        let len = len.load(Acquire) as usize;
        let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        (len > 0).then(|| bytes.take(len).collect())
    }

    /// Everyone who confirms the topic writes the same words, so a death halfway does no harm.
    fn write_name(&self, row: usize, topic: &[u8]) {
        let [len, words @ ..] = &self.names[row];
        for (word, part) in words.iter().zip(topic.chunks(8)) {
            word.store(part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
        }
        len.store(topic.len() as u64, Release);
    }
}

impl TopicCounts for TopicTable {
    fn confirm(&self, topic: &[u8]) {
        if self.literals.contains_key(topic) {
            return;
        }
        let (hash, mut rows) = self.probe(topic);
        let take = |&row: &usize| {
            let taken =
                self.hashes[row].fetch_update(Relaxed, Relaxed, |it| (it == 0).then_some(hash));
            taken.is_ok() || taken == Err(hash)
        };
        if let Some(row) = rows.find(take) {
            self.write_name(row, topic);
        }
    }

    fn row(&self, topic: &[u8]) -> usize {
        if let Some(&row) = self.literals.get(topic) {
            return row;
        }
        let (hash, rows) = self.probe(topic);
        let mut taken =
            rows.map(|row| (row, self.hashes[row].load(Relaxed))).take_while(|&(_, it)| it != 0);
        taken.find(|&(_, it)| it == hash).map_or(OTHERS, |(row, _)| row)
    }

    fn add_delivered(&self, row: usize, records: u64) {
        self.rows[row][0].fetch_add(records, Relaxed);
    }

    fn add_failed(&self, row: usize, reason: Reason, records: u64) {
        self.rows[row][1 + reason as usize].fetch_add(records, Relaxed);
    }
}

fn shared_arrays<const N: usize>(count: usize) -> io::Result<&'static [[AtomicU64; N]]> {
    Ok(shared_words(count * N)?.as_chunks().0)
}
