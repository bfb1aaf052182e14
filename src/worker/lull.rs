//! Notices that a backlog or a burst is over, so that the memory it took can be given back.

use std::cell::Cell;

use ngx_kafka_client::Producer;

/// Bytes that wait at a tick, or have been sent since the last.
const BUSY: u64 = 256 * 1024;
const CALM_TICKS: u8 = 8;

#[derive(Default)]
pub struct Lull {
    record_bytes: Cell<u64>,
    /// Zero once the lull has been reported.
    ticks_left: Cell<u8>,
}

impl Lull {
    /// Called at each tick, and true once for each lull.
    pub fn has_begun(&self, producer: &Producer) -> bool {
        let stats = producer.stats();
        let sent = stats.record_bytes - self.record_bytes.replace(stats.record_bytes);
        let is_busy = stats.spooled > 0 || sent + producer.buffered().bytes as u64 >= BUSY;
        let left = self.ticks_left.get();
        self.ticks_left.set(if is_busy { CALM_TICKS } else { left.saturating_sub(1) });
        !is_busy && left == 1
    }
}
