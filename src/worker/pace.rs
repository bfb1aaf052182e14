//! Keeps a replay to under half of a worker's time. Flat out, requests would queue behind it.

use ngx_kafka_client::Millis;
use ngx_kafka_store::Backlog;

/// What a record costs beyond its bytes.
const RECORD_COST: usize = 256;
/// Enough for a coarse `timer_resolution`.
const MAX_MADE_UP: Millis = 100;

#[derive(Default)]
pub struct Pace {
    /// Bytes. The last record of a millisecond may overdraw it.
    credit: isize,
    credited_at: Option<Millis>,
}

impl Pace {
    /// The bytes that may be fed now. A core takes about a millisecond for `bytes_per_event`.
    pub fn allowance(&mut self, bytes_per_event: usize, now: Millis) -> usize {
        let per_milli = (bytes_per_event / 4) as isize;
        let millis = self.credited_at.replace(now).map_or(1, |last| (now - last).min(MAX_MADE_UP));
        // Only time spent waiting for credit is made up for.
        if self.credit <= 0 {
            self.credit += millis as isize * per_milli;
        } else if millis > 0 {
            self.credit = self.credit.max(per_milli);
        }
        self.credit.max(0) as usize
    }

    /// Returns whether any credit is left.
    pub fn spend(&mut self, fed: Backlog) -> bool {
        self.credit -= (fed.bytes + fed.records * RECORD_COST) as isize;
        self.credit > 0
    }
}
