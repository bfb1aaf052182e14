//! How many records of each topic wait in a worker's files.
//!
//! Where damage costs records of unknown topics, they count until their file is rewritten or removed.

use std::collections::BTreeMap;
use std::sync::Arc;

pub type RecordsByTopic = BTreeMap<Arc<[u8]>, usize>;

#[derive(Default)]
pub(crate) struct Census {
    segments: BTreeMap<u128, RecordsByTopic>,
    /// This is their sum, without any zero.
    total: RecordsByTopic,
    has_changed: bool,
}

impl Census {
    /// Returns the total, if that has changed since the last call.
    pub fn take_news(&mut self) -> Option<RecordsByTopic> {
        std::mem::take(&mut self.has_changed).then(|| self.total.clone())
    }

    pub fn add(&mut self, segment: u128, topic: &[u8], records: usize) {
        if records > 0 {
            let name =
                self.total.get_key_value(topic).map_or_else(|| topic.into(), |it| it.0.clone());
            *self.segments.entry(segment).or_default().entry(name.clone()).or_default() += records;
            *self.total.entry(name).or_default() += records;
            self.has_changed = true;
        }
    }

    pub fn remove(&mut self, segment: u128, topic: &[u8], records: usize) {
        if let Some(topics) = self.segments.get_mut(&segment) {
            let removed = subtract(topics, topic, records);
            subtract(&mut self.total, topic, removed);
            self.has_changed |= removed > 0;
        }
    }

    pub fn forget(&mut self, segment: u128) {
        for (topic, records) in self.segments.remove(&segment).unwrap_or_default() {
            subtract(&mut self.total, &topic, records);
            self.has_changed = true;
        }
    }
}

/// Returns how many there were to take.
fn subtract(topics: &mut RecordsByTopic, topic: &[u8], records: usize) -> usize {
    let Some(left) = topics.get_mut(topic) else { return 0 };
    let taken = records.min(*left);
    *left -= taken;
    if *left == 0 {
        topics.remove(topic);
    }
    taken
}
