//! What senders are told of their records.

use std::ops::Range;

use crate::{Cause, Reason};

/// The fate of one awaited record.
#[derive(Clone)]
pub struct Outcome {
    pub sender: u32,
    /// [`Producer::offer`](crate::Producer::offer) returned this.
    pub serial: u64,
    pub result: Result<Delivery, (Failure, Cause)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivery {
    pub partition: u32,
    /// It is unknown with `acks 0`, and from some brokers after a retry.
    pub offset: Option<i64>,
}

impl Delivery {
    /// Returns where the record went that is so many after it in its batch.
    pub(super) fn plus(self, records: usize) -> Self {
        Self { offset: self.offset.and_then(|it| it.checked_add(records as i64)), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    pub reason: Reason,
    /// When false, the record is not in Kafka and never will be.
    pub maybe_written: bool,
}

/// The fate of watched records that shared it.
pub struct Receipt {
    pub sender: u32,
    pub topic: Box<[u8]>,
    /// It is `None` if they never had one.
    pub partition: Option<u32>,
    pub records: usize,
    pub fate: Fate,
}

pub enum Fate {
    /// Nothing more will be heard of them.
    Spooled,
    Delivered {
        last_offset: Option<i64>,
    },
    /// Their contents come with it, if the sender hears of failures.
    Failed {
        failure: Failure,
        cause: Cause,
        contents: Vec<Returned>,
    },
}

pub struct Returned {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub is_marked: bool,
}

impl Returned {
    /// Returns the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + [&self.key, &self.value].into_iter().flatten().map(Vec::len).sum::<usize>()
    }
}

/// Records from the spool that have left the ring.
pub struct Release {
    /// These are the spool's numbers for them.
    pub numbers: Range<u32>,
    pub bytes: usize,
    pub end: LeaseEnd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseEnd {
    /// They count as spooled until they are [noted](crate::Producer::count_replayed).
    Delivered,
    Failed,
    /// They are still to be delivered.
    Returned,
}
