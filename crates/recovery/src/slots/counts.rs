//! What has become of a cluster's records.

use ngx_kafka_client::{ErrorKind, Producer, Reason, Stats};

/// Every version that an owner publishes balances, but for records moving between slots.
#[derive(Clone, Default)]
pub struct Counts {
    pub stats: Stats,
    pub recovered: u64,
    pub buffered: u64,
    /// The ring's own count of safe records, as far as the other counts cover it.
    pub safe_count: u64,
    /// So many awaited records in an orphan's ring are counted already, and about to be freed.
    pub counted_awaited: u64,
    pub errors: [u64; ErrorKind::ALL.len()],
}

impl Counts {
    /// A slot's sequence lock holds this many, which leaves room to spare.
    pub(super) const WORDS: usize = 63;

    pub fn of(producer: &Producer) -> Self {
        Self {
            stats: producer.stats().clone(),
            recovered: 0,
            buffered: producer.held() as u64,
            safe_count: producer.safe_count().into(),
            counted_awaited: 0,
            errors: *producer.errors(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        let mut words = other.clone().words().into_iter();
        self.each(|count| *count = count.wrapping_add(words.next().unwrap_or(0)));
    }

    /// Returns how many more records have come in than are accounted for.
    pub fn imbalance(&self) -> i64 {
        let Stats { offered, delivered, refused, dropped, spooled, .. } = &self.stats;
        let failed: u64 = refused.iter().chain(dropped).sum();
        (offered + self.recovered) as i64 - (delivered + failed + self.buffered + spooled) as i64
    }

    /// Makes up for an [`imbalance`](Self::imbalance). Records that nobody counted in are a second
    /// copy. Returns how many nobody counted out, which are lost.
    pub fn make_up_for(&mut self, imbalance: i64) -> u64 {
        self.recovered += imbalance.min(0).unsigned_abs();
        let lost = imbalance.max(0) as u64;
        self.stats.dropped[Reason::Lost as usize] += lost;
        lost
    }

    pub(super) fn from_words(words: &mut dyn Iterator<Item = u64>) -> Self {
        let mut counts = Self::default();
        counts.each(|count| *count = words.next().unwrap_or(0));
        counts
    }

    pub(super) fn words(mut self) -> [u64; Self::WORDS] {
        let mut words = [0; _];
        let mut at = 0;
        self.each(|count| {
            words[at] = *count;
            at += 1;
        });
        words
    }

    fn each(&mut self, mut visit: impl FnMut(&mut u64)) {
        let Stats {
            offered,
            delivered,
            refused,
            dropped,
            maybe_duplicated,
            dead_lettered,
            spooled,
            record_bytes,
            sent_bytes,
            retries,
            durations,
            duration_sum,
        } = &mut self.stats;
        let single = [
            offered,
            delivered,
            maybe_duplicated,
            dead_lettered,
            spooled,
            record_bytes,
            sent_bytes,
            retries,
            duration_sum,
            &mut self.recovered,
            &mut self.buffered,
            &mut self.safe_count,
            &mut self.counted_awaited,
        ];
        for count in single {
            visit(count);
        }
        for group in [&mut refused[..], dropped, durations, &mut self.errors] {
            for count in group {
                visit(count);
            }
        }
    }
}
