//! Every record ends here: counted, and reported to its sender or to the log.

use std::collections::VecDeque;

use ngx_kafka_store::Record;

use crate::report::{Cause, Drops, Notices};
use crate::wake::Wake;
use crate::{Millis, Reason, Stats};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    /// As [`Producer::offer`](super::Producer::offer) returned it.
    pub serial: u64,
    pub result: Result<Delivery, Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivery {
    pub partition: u32,
    /// Unknown with `acks 0`, and from some brokers after a retry.
    pub offset: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    pub reason: Reason,
    /// When false, the record is not in Kafka and never will be.
    pub maybe_written: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub stats: Stats,
    pub outcomes: VecDeque<Outcome>,
    drops: Drops,
}

impl Ledger {
    #[inline]
    pub fn delivered(&mut self, record: &Record, delivery: impl FnOnce() -> Delivery) {
        self.stats.delivered += 1;
        if record.is_awaited() {
            self.outcomes.push_back(Outcome { serial: record.serial(), result: Ok(delivery()) });
        }
    }

    pub fn failed(&mut self, record: &Record, failure: Failure, cause: &Cause, wake: &mut Wake) {
        self.count_failure(record.topic(), record.is_awaited(), failure.reason, cause, wake);
        if record.is_awaited() {
            self.outcomes.push_back(Outcome { serial: record.serial(), result: Err(failure) });
        }
    }

    pub fn count_failure(
        &mut self,
        topic: &[u8],
        sender_is_told: bool,
        reason: Reason,
        cause: &Cause,
        wake: &mut Wake,
    ) {
        if sender_is_told {
            self.stats.refused[reason as usize] += 1;
        } else {
            self.stats.dropped[reason as usize] += 1;
            self.drops.note(reason, topic, cause, wake);
        }
    }

    pub fn log_drops(&mut self, notices: &mut Notices, wake: &mut Wake, now: Millis) {
        self.drops.log(&self.stats, notices, wake, now);
    }
}
