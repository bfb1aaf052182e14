//! What the files remember of a replay, and of a write, for whoever comes next.

use std::iter::once;
use std::ops::Range;

use ngx_kafka_spool::*;
use ngx_kafka_store::BatchId;

use crate::disk::Model;
use crate::exercise::{all_of, recover};
use crate::{numbers, run, three_runs, written};

pub fn batch_id(first_sequence: i32) -> BatchId {
    BatchId { producer_id: 1 << 40, epoch: 3, first_sequence, cluster: 0xc1c1_c1c1, topic: [7; 16] }
}

pub fn replay() -> SpoolRequest {
    SpoolRequest { lease_weight: 1 << 20, ..SpoolRequest::default() }
}

/// The records are given by their positions after `first`.
fn sending(first_sequence: i32, first: u32, positions: &[u32]) -> SpoolRequest {
    let history = History::Numbered(batch_id(first_sequence));
    let sending = vec![Sending { partition: 3, history, records: each(first, positions) }];
    SpoolRequest { sending, ..SpoolRequest::default() }
}

fn settled(first: u32, positions: &[u32]) -> SpoolRequest {
    SpoolRequest { settled: each(first, positions), ..SpoolRequest::default() }
}

fn each(first: u32, positions: &[u32]) -> Vec<Range<u32>> {
    positions.iter().map(|position| first + position..first + position + 1).collect()
}

/// One run of the records 0 to 5 is leased. Returns the first one's number too.
fn leased() -> (Spool<Model>, Model, u32) {
    let (mut spool, disk, _) = written(vec![run("a", 0..6)]);
    let first = spool.serve(replay()).leased[0].0;
    (spool, disk, first)
}

/// Returns what a copy of the directory gives to a new worker.
fn found(disk: &Model) -> Vec<(Vec<i64>, History)> {
    let runs = recover(&Model::with_files(disk.files())).runs;
    runs.iter().map(|run| (numbers([run]), run.history)).collect()
}

fn numbered(first_sequence: i32) -> History {
    History::Numbered(batch_id(first_sequence))
}

#[test]
fn a_noted_batch_comes_back_with_its_numbers_until_it_is_settled() {
    let (mut spool, disk, first) = leased();
    assert_eq!(spool.serve(sending(0, first, &[1, 4])).noted, [2]);
    assert_eq!(found(&disk), [(vec![1, 4], numbered(0)), (vec![0, 2, 3, 5], History::Unsent)]);
    spool.serve(SpoolRequest { settled: each(first, &[1, 4]), ..sending(2, first, &[0, 5]) });
    assert_eq!(found(&disk), [(vec![0, 5], numbered(2)), (vec![2, 3], History::Unsent)]);
}

#[test]
fn a_batch_loses_its_numbers_when_any_of_its_records_goes_another_way() {
    let (mut spool, disk, first) = leased();
    spool.serve(sending(0, first, &[0, 1, 2]));
    spool.serve(settled(first, &[1]));
    assert_eq!(
        found(&disk),
        [(vec![0, 2], History::MaybeWritten), (vec![3, 4, 5], History::Unsent)]
    );
    spool.serve(sending(5, first, &[0, 2]));
    spool.serve(sending(9, first, &[2, 3]));
    let rest = (vec![4, 5], History::Unsent);
    assert_eq!(found(&disk), [(vec![0], History::MaybeWritten), (vec![2, 3], numbered(9)), rest]);
}

#[test]
fn a_batch_is_cut_to_its_first_file() {
    let disk = Model::default();
    let mut spool = Spool::new(disk.clone(), 1, 1, 0);
    for records in [0..2, 2..5] {
        spool.serve(SpoolRequest { write: vec![run("a", records)], ..SpoolRequest::default() });
    }
    let records = spool.serve(replay()).leased.iter().map(all_of).collect();
    let sending = vec![Sending { partition: 3, history: numbered(0), records }];
    assert_eq!(spool.serve(SpoolRequest { sending, ..SpoolRequest::default() }).noted, [2]);
    assert_eq!(found(&disk), [(vec![0, 1], numbered(0)), (vec![2, 3, 4], History::Unsent)]);
}

/// Numbers on fewer records, or on others, would be a loss.
#[test]
fn no_damage_leaves_the_numbers_on_other_records() {
    let (mut spool, disk, name) = written(vec![run("a", 0..3), run("a", 3..6)]);
    let leased = spool.serve(replay()).leased;
    let mut request = sending(0, leased[0].0, &[1, 2]);
    request.sending[0].records.extend(each(leased[1].0, &[0]));
    spool.serve(request);
    let mut dissolved = 0;
    for at in 0..disk.files()[0].1.len() {
        let damaged = Model::with_files(disk.files());
        damaged.edit(&name, |bytes| bytes[at] ^= 1);
        for (records, history) in found(&damaged) {
            assert_eq!(history == numbered(0), records == [1, 2, 3], "byte {at}");
            dissolved += usize::from(history == History::MaybeWritten);
        }
    }
    assert!(dissolved > 100);
}

#[test]
fn a_batch_keeps_its_numbers_when_its_file_is_rewritten() {
    let (mut spool, disk, _) = written(vec![run("a", 0..2000)]);
    let first = spool.serve(replay()).leased[0].0;
    spool.serve(SpoolRequest {
        settled: once(first..first + 1997).collect(),
        ..sending(0, first, &[1997, 1999])
    });
    let before = disk.files()[0].1.len();
    let mut next = Spool::new(disk.clone(), 2, 1000, 0);
    next.serve(SpoolRequest { survey: Some(Vec::new()), ..replay() });
    assert!(disk.files()[0].1.len() < before / 10);
    assert_eq!(found(&disk), [(vec![1997, 1999], numbered(0)), (vec![1998], History::Unsent)]);
}

#[test]
fn on_a_full_disk_a_replay_goes_on_and_the_next_knows_what_it_may_duplicate() {
    let (mut spool, disk, _) = written(three_runs());
    disk.set_full(true);
    let leased = spool.serve(replay()).leased;
    let request =
        SpoolRequest { settled: vec![all_of(&leased[0])], ..sending(0, leased[1].0, &[0]) };
    let response = spool.serve(request);
    assert!(response.error.is_none() && response.noted == [1]);
    assert_eq!(
        found(&disk),
        [(vec![2, 3, 4], History::MaybeWritten), (vec![5, 6, 7, 8], History::Unsent)]
    );
}

#[test]
fn a_write_that_was_cut_short_is_undone_and_a_whole_one_is_found() {
    let (mut spool, disk, name) = written(vec![run("a", 100..101)]);
    let before = disk.files()[0].1.len();
    spool.serve(SpoolRequest { write: three_runs(), write_id: 2, ..SpoolRequest::default() });
    let whole = disk.files()[0].1.len();
    for len in before..=whole {
        let cut = Model::with_files(disk.files());
        cut.edit(&name, |bytes| bytes.truncate(len));
        let inspect = Some(Predecessor { token: 1, stamp: cut.stamp(), write_id: 2 });
        let response = Spool::new(cut.clone(), 2, 1000, 0)
            .serve(SpoolRequest { inspect, ..SpoolRequest::default() });
        // The trailer has no records.
        let is_written = len >= whole - 8;
        let records = if is_written { 10 } else { 1 };
        assert_eq!(response.inspected, Some(Inspection { records, is_written: Some(is_written) }));
        assert_eq!(numbers(&recover(&cut).runs).len(), records, "{len} bytes");
    }
}

#[test]
fn a_write_that_is_not_found_is_in_doubt_once_another_master_has_taken_files() {
    let (_, disk, _) = written(three_runs());
    let inspect = Some(Predecessor { token: 1, stamp: disk.stamp(), write_id: 1 });
    Spool::new(disk.clone(), 2, 1000, 0)
        .serve(SpoolRequest { survey: Some(Vec::new()), ..SpoolRequest::default() });
    let response =
        Spool::new(disk, 3, 1000, 0).serve(SpoolRequest { inspect, ..SpoolRequest::default() });
    assert_eq!(response.inspected, Some(Inspection { records: 0, is_written: None }));
}

#[test]
fn a_survey_spares_a_token_until_a_later_request_could_have_reserved_it() {
    let (_, disk, _) = written(three_runs());
    let mut spool = Spool::new(disk, 2, 1000, 0);
    let mut survey = || {
        let survey = Some(Vec::new());
        let response = spool.serve(SpoolRequest { survey, spares_new_tokens: true, ..replay() });
        (response.has_new_tokens, response.surveyed.records > 0)
    };
    assert_eq!([survey(), survey()], [(true, false), (false, true)]);
}
