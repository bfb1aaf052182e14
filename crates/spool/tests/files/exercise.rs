//! What is done with untrusted bytes, by the seeded tests here and by the fuzz target.

use std::ops::Range;

use ngx_kafka_spool::{Run, Spool, SpoolRequest};
use ngx_kafka_store::StoredRecord;

use crate::disk::Model;

/// The name of the one file in each folder of `tests/fixtures`.
pub const FIXTURE_NAME: &str = "01a2ad1285d02c6731e6a2df08f239a6.0123456789abcdef.spool";

#[derive(Debug, Default)]
pub struct Recovery {
    pub runs: Vec<Run>,
    /// Records that were reported as unreadable.
    pub damaged: usize,
    pub remarks: Vec<String>,
}

/// Replays all that a new worker finds, and checks that its counts add up.
pub fn recover(disk: &Model) -> Recovery {
    let mut spool = Spool::new(disk.clone(), 99, 1000, 0);
    let mut recovery = Recovery::default();
    let mut request = SpoolRequest { survey: Some(Vec::new()), ..SpoolRequest::default() };
    let mut expected = 0;
    for _ in 0..10_000 {
        let response = spool.serve(SpoolRequest { lease_weight: 500, ..request });
        assert!(response.error.is_none() && response.vanished == 0, "{:?}", response.error);
        expected = expected + response.surveyed.records - response.corrupt;
        recovery.damaged += response.surveyed.missing + response.corrupt;
        recovery.remarks.extend(response.remarks);
        let settled = response.leased.iter().map(all_of).collect();
        request =
            SpoolRequest { settled, rewind: response.is_exhausted, ..SpoolRequest::default() };
        recovery.runs.extend(response.leased.into_iter().map(|(_, run)| run));
        if response.bytes == 0 {
            assert_eq!(recovery.runs.iter().map(|run| records(run).len()).sum::<usize>(), expected);
            return recovery;
        }
    }
    panic!("the replay does not end");
}

/// Returns the numbers of a leased run's records.
pub fn all_of((first, run): &(u32, Run)) -> Range<u32> {
    *first..first + run.records as u32
}

pub fn records(run: &Run) -> Vec<StoredRecord<'_>> {
    let mut rest = &run.body[..];
    (0..run.records)
        .map(|_| StoredRecord::read(&run.destination.topic, &mut rest).unwrap())
        .collect()
}

pub fn segment(bytes: &[u8]) -> Recovery {
    recover(&Model::with_files([(FIXTURE_NAME.into(), bytes.into())]))
}
