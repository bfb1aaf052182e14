//! Counts by topic. The owner keeps them, and decides which topics have counts of their own.

use std::cell::Cell;
use std::rc::Rc;

use super::Reason;

/// Where the counts go. A request's log phase calls this, so it must not allocate.
pub trait TopicCounts {
    /// The cluster has described the topic.
    fn confirm(&self, topic: &[u8]);
    /// Returns the row that the topic's records count in, which other topics may share.
    fn row(&self, topic: &[u8]) -> usize;
    fn add_delivered(&self, row: usize, records: u64);
    fn add_failed(&self, row: usize, reason: Reason, records: u64);
}

#[derive(Default)]
pub(crate) struct ByTopic {
    counts: Option<Rc<dyn TopicCounts>>,
    /// The latest failures are held back, since their reason may change and a count never goes down.
    failures: Cell<Option<Failures>>,
}

#[derive(Clone, Copy)]
struct Failures {
    row: usize,
    reason: Reason,
    records: u64,
}

impl ByTopic {
    pub fn new(counts: Rc<dyn TopicCounts>) -> Self {
        Self { counts: Some(counts), failures: Cell::default() }
    }

    pub fn confirm(&self, topic: &[u8]) {
        if let Some(counts) = &self.counts {
            counts.confirm(topic);
        }
    }

    pub fn count_delivered(&self, topic: &[u8], records: usize) {
        if let Some(counts) = &self.counts {
            counts.add_delivered(counts.row(topic), records as u64);
        }
    }

    pub fn count_failed(&self, topic: &[u8], reason: Reason, records: usize) {
        if let Some(counts) = &self.counts {
            self.flush();
            let row = counts.row(topic);
            self.failures.set(Some(Failures { row, reason, records: records as u64 }));
        }
    }

    /// The failure that was counted last stands for that many records, under this reason.
    pub fn widen_failure(&self, reason: Reason, records: usize) {
        let widen = |last| Failures { reason, records: records as u64, ..last };
        self.failures.update(|last| last.map(widen));
    }

    #[inline]
    pub fn flush(&self) {
        if let (Some(failures), Some(counts)) = (self.failures.take(), &self.counts) {
            counts.add_failed(failures.row, failures.reason, failures.records);
        }
    }
}
