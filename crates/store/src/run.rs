//! Records that leave a ring together, to be stored.

use crate::{Backlog, History, RECORD_OVERHEAD, StoredRecord};

/// Records for one partition, or for a topic whose partitions were not known.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub destination: Destination,
    pub records: usize,
    /// When the first of them was queued, in milliseconds since the Unix epoch.
    pub oldest: i64,
    pub history: History,
    /// Each record stands here as [`StoredRecord::write`] has it.
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    /// It has at most 255 bytes.
    pub topic: Vec<u8>,
    pub partition: Option<u32>,
}

impl Run {
    /// What a file of the spool needs around a run, apart from its topic.
    pub const FRAMING: usize = 130;

    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            records: 0,
            oldest: i64::MAX,
            history: History::Unsent,
            body: Vec::new(),
        }
    }

    pub fn push(&mut self, record: &StoredRecord, queued_at: i64) {
        record.write(&mut self.body);
        self.records += 1;
        self.oldest = self.oldest.min(queued_at);
    }

    /// Reads the records of the body.
    pub fn stored(&self) -> impl Iterator<Item = StoredRecord<'_>> {
        let mut rest = &self.body[..];
        std::iter::from_fn(move || StoredRecord::read(&self.destination.topic, &mut rest))
    }

    /// Gives its records to a topic that the operator has chosen, to be placed there anew. They lose
    /// their batch's numbers, under which a broker could take them for others and discard them.
    pub fn retargeted(&self, topic: &[u8]) -> Self {
        let destination = Destination { topic: topic.into(), partition: None };
        let mut run = Self { history: self.history.without_numbers(), ..Self::new(destination) };
        for record in self.stored() {
            run.push(&StoredRecord { is_trusted: true, ..record }, self.oldest);
        }
        run
    }

    /// Its records take at most this much of a ring.
    pub fn size_in_ring(&self) -> Backlog {
        let each = RECORD_OVERHEAD + self.destination.topic.len() + 3 - StoredRecord::OVERHEAD;
        Backlog { records: self.records, bytes: self.body.len() + self.records * each }
    }

    /// At most this much of a file is taken, with the file's own header.
    pub fn size(&self) -> usize {
        self.body.len() + Self::overhead(&self.destination.topic)
    }

    /// At most this much of a file is taken beside the body.
    pub fn overhead(topic: &[u8]) -> usize {
        Self::FRAMING + topic.len()
    }

    /// What a run of that many bytes costs to replay, in bytes. Even the smallest takes some work.
    pub fn weight(len: usize) -> usize {
        len.max(4096)
    }
}
