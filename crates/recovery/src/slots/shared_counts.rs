//! Counts of the workers that have no slot, so that their losses show all the same.
//!
//! They all add to the same words. What such a worker holds when it is killed stays `buffered`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ngx_kafka_client::{Reason, Stats};
use ngx_kafka_store::shared_words;

use super::{Counts, Slots};

/// This name stands for all of Lua's own clients, whose names the master cannot know.
const LUA: &str = "lua/other";

type Words = [AtomicU64];
/// The master makes each cluster's words, and keeps them through reloads.
pub(super) type SharedWords = BTreeMap<String, &'static Words>;

/// One writer's part in a cluster's shared counts.
pub struct SharedCounts {
    words: &'static Words,
    added: RefCell<Counts>,
}

impl Slots {
    /// The master calls this before it starts the workers of these clusters.
    pub fn prepare_shared_counts<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut all = self.shared_words.borrow_mut();
        for name in names.chain([LUA]) {
            if !all.contains_key(name)
                && let Ok(words) = shared_words(Counts::WORDS)
            {
                all.insert(name.into(), words);
            }
        }
    }

    pub fn shared_counts(&self, name: &str) -> Option<SharedCounts> {
        let all = self.shared_words.borrow();
        let words = all.get(name).or(all.get(LUA))?;
        Some(SharedCounts { words, added: RefCell::default() })
    }

    /// Returns the shared counts that have been used, each with its cluster's name.
    pub fn all_shared_counts(&self) -> Vec<(String, Counts)> {
        let read = |words: &Words| Counts::from_words(&mut words.iter().map(|it| it.load(Relaxed)));
        let all = self.shared_words.borrow();
        let all = all.iter().map(|(name, words)| (name.clone(), read(words)));
        all.filter(|(_, counts)| counts.stats.offered > 0).collect()
    }
}

impl SharedCounts {
    /// Adds what has changed since the last call.
    pub(crate) fn publish(&self, counts: Counts) {
        let before = self.added.replace(counts.clone()).words();
        for ((word, now), before) in self.words.iter().zip(counts.words()).zip(before) {
            if now != before {
                word.fetch_add(now.wrapping_sub(before), Relaxed);
            }
        }
    }

    /// Counts a record for which the worker has no producer at all.
    pub fn count_failure(&self, sender_is_told: bool) {
        let mut counts = self.added.borrow().clone();
        let Stats { offered, refused, dropped, .. } = &mut counts.stats;
        *offered += 1;
        (if sender_is_told { refused } else { dropped })[Reason::Shutdown as usize] += 1;
        self.publish(counts);
    }
}
