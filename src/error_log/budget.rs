//! Keeps a flood of errors from taking the room of other records. Lines that are over the budget
//! stay in their queue.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ngx_kafka_client::{Fate, Millis, Producer, Receipt};
use ngx_kafka_error_log::Queue;

/// Lines may have one part in so many of the buffer, and of the spool.
const SHARE: usize = 8;
/// With their share of the spool used up, one line in this time finds out whether Kafka is back.
const PROBE_INTERVAL: Millis = 5_000;

pub struct Budget {
    /// These are the sizes of the lines in the buffer, oldest first.
    sizes: VecDeque<usize>,
    buffered: usize,
    /// This counts the lines of earlier workers too, which take room here once they are adopted. No
    /// receipt comes for those, so they count until a later line is delivered or spooled.
    buffered_by_all: &'static AtomicU64,
    /// All workers have spooled this many bytes since Kafka last took a line.
    spooled: &'static AtomicU64,
    spool_share: u64,
    last_taken: Millis,
    is_exiting: bool,
}

impl Budget {
    pub fn new(queue: &'static Queue, spool_size: Option<usize>) -> Self {
        Self {
            sizes: VecDeque::new(),
            buffered: 0,
            buffered_by_all: queue.buffered(),
            spooled: queue.spooled(),
            spool_share: spool_size.map_or(u64::MAX, |size| (size / SHARE) as u64),
            last_taken: 0,
            is_exiting: false,
        }
    }

    /// Whether a record of `size` bytes may be offered now.
    pub fn allows(&self, size: usize, producer: &Producer, now: Millis) -> bool {
        let capacity = producer.capacity();
        let wanted = self.buffered + size;
        if producer.buffered().bytes > capacity / 4 * 3 {
            false
        } else if self.spooled.load(Relaxed) + wanted as u64 > self.spool_share {
            self.sizes.is_empty() && now >= self.last_taken + PROBE_INTERVAL
        } else {
            let wanted = wanted.max(self.buffered_by_all.load(Relaxed) as usize + size);
            self.is_exiting || self.sizes.is_empty() || wanted <= capacity / SHARE
        }
    }

    pub fn take(&mut self, size: usize, now: Millis) {
        self.sizes.push_back(size);
        self.buffered += size;
        self.buffered_by_all.fetch_add(size as u64, Relaxed);
        self.last_taken = now;
    }

    /// A receipt does not say which lines it is about, so the oldest stand in for them.
    pub fn settle(&mut self, receipt: &Receipt) {
        let bytes: usize = self.sizes.drain(..receipt.records.min(self.sizes.len())).sum();
        self.buffered -= bytes;
        let left = |all: u64| match receipt.fate {
            Fate::Failed { .. } => Some(all.saturating_sub(bytes as u64)),
            _ => Some(self.buffered as u64),
        };
        _ = self.buffered_by_all.fetch_update(Relaxed, Relaxed, left);
        match receipt.fate {
            Fate::Spooled => _ = self.spooled.fetch_add(bytes as u64, Relaxed),
            Fate::Delivered { .. } => self.spooled.store(0, Relaxed),
            Fate::Failed { .. } => {}
        }
    }

    /// No request is left that could need the buffer.
    pub fn open_buffer(&mut self) {
        self.is_exiting = true;
    }
}
