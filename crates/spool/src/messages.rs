//! What a worker asks of its spool, and what it is told. A leased record goes by its number.

use std::io;
use std::ops::Range;

use ngx_kafka_store::{Destination, History, Run};

use super::{RecordsByTopic, Stamp};

#[derive(Default)]
pub struct SpoolRequest {
    /// Milliseconds since the Unix epoch.
    pub now: u64,
    /// Those that have a history are only copies, and are leased from the start.
    pub write: Vec<Run>,
    /// It tells this write from every other, and is not zero.
    pub write_id: u64,
    /// These records are delivered, or have failed.
    pub settled: Vec<Range<u32>>,
    /// These stay in the spool. Each range, here and elsewhere, lies within one leased run.
    pub returned: Vec<Range<u32>>,
    /// These are passed over until the next `rewind`.
    pub avoided: Vec<Destination>,
    pub sending: Vec<Sending>,
    pub inspect: Option<Predecessor>,
    pub claim: Option<Predecessor>,
    /// The spool claims every token that is not held, except for these.
    pub survey: Option<Vec<u64>>,
    /// The survey only takes note of a token that the last one did not see. That may be a worker's
    /// which has come and gone since the request was made.
    pub spares_new_tokens: bool,
    pub rewind: bool,
    /// The worker has lost track of its leases, so all that are not settled end.
    pub recall_leases: bool,
    /// The spool leases runs until they have this much [weight](Run::weight).
    pub lease_weight: usize,
    /// On its way it drops the records from before this time, also where they are avoided.
    pub expire_before: Option<i64>,
}

impl SpoolRequest {
    /// Whether there is no reason to send it.
    pub fn is_empty(&self) -> bool {
        self.write.is_empty()
            && self.settled.is_empty()
            && self.returned.is_empty()
            && self.sending.is_empty()
            && self.inspect.is_none()
            && self.claim.is_none()
            && self.survey.is_none()
            && !self.rewind
            && !self.recall_leases
            && self.lease_weight == 0
    }
}

#[derive(Default)]
pub struct SpoolResponse {
    /// The runs to write are on disk, and synced.
    pub is_written: bool,
    /// These are the numbers of the first records of the copies, if they were written.
    pub kept: Vec<u32>,
    /// For each batch of `sending`, so many of its first records may go under its numbers. It is
    /// zero if the files say nothing of the batch.
    pub noted: Vec<usize>,
    /// What `inspect` found, unless it has to be tried again.
    pub inspected: Option<Inspection>,
    /// What `claim` found, unless it has to be tried again.
    pub claimed: Option<Found>,
    /// What `claim` has not found is nowhere else either.
    pub is_claim_final: bool,
    pub surveyed: Found,
    /// The survey has spared files, which another may take.
    pub has_new_tokens: bool,
    pub stamp: Stamp,
    /// Records that were counted before, and have turned out damaged or gone.
    pub corrupt: usize,
    pub vanished: usize,
    /// These have been dropped for their age.
    pub expired: RecordsByTopic,
    /// Each run comes with the number of its first record.
    pub leased: Vec<(u32, Run)>,
    /// Nothing more can be leased without a `rewind`.
    pub is_exhausted: bool,
    /// The size of all this worker's files.
    pub bytes: u64,
    /// So many records wait in them.
    pub records: usize,
    /// These are the same by topic, if they have changed.
    pub topics: Option<RecordsByTopic>,
    pub oldest: Option<i64>,
    /// Something that stopped a part of the request, and may do so again.
    pub error: Option<io::Error>,
    /// What has been found wrong with single files. Each is told once.
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Found {
    pub records: usize,
    /// These stood in places that cannot be read. Some may never have been synced, or been settled.
    pub missing: usize,
}

/// A batch of leased records, which is not sent before its file says so.
#[derive(Clone, Debug, PartialEq)]
pub struct Sending {
    pub partition: u32,
    pub history: History,
    pub records: Vec<Range<u32>>,
}

/// A worker that has gone, as its slot describes it.
#[derive(Clone, Copy, Debug)]
pub struct Predecessor {
    pub token: u64,
    /// It saw this stamp last.
    pub stamp: Stamp,
    /// This is the write that it had not heard of, or zero.
    pub write_id: u64,
}

/// What a dead worker's files say, before they are taken over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Inspection {
    /// So many records wait in them.
    pub records: usize,
    /// Whether its last write is there, whole and synced. If not, none of it is. With `None`, it may
    /// be in a file that is out of reach.
    pub is_written: Option<bool>,
}
