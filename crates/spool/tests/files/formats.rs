//! Files as releases wrote them, and the reader that looks into one.

use std::iter::once;
use std::path::{Path, PathBuf};

use ngx_kafka_spool::{Disk, History, NotASegment, SegmentReader, Spool, SpoolRequest};
use ngx_kafka_store::StoredRecord;
use ngx_kafka_testkit::seeded;

use crate::disk::Model;
use crate::exercise::{self, FIXTURE_NAME, all_of, records, recover};
use crate::progress::{batch_id, replay};
use crate::{numbers, run, three_runs, written};

fn fixture_path(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}/{FIXTURE_NAME}"))
}

fn fixture(version: u32) -> Vec<u8> {
    std::fs::read(fixture_path(version)).unwrap()
}

/// The file has every kind of block, history and mark that format 2 knows. It must never change.
#[test]
fn a_file_of_format_2_opens_whole() {
    let recovery = exercise::segment(&fixture(2));
    assert!(recovery.damaged == 0 && recovery.remarks.is_empty(), "{recovery:?}");
    let found =
        recovery.runs.iter().map(|run| (numbers([run]), run.destination.partition, run.history));
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            (vec![100, 101], Some(0), History::Numbered(batch_id(40))),
            (vec![200], Some(0), History::MaybeWritten),
            (vec![2, 4, 5], Some(3), History::Numbered(batch_id(2))),
            ([3].into_iter().chain(6..50).collect(), None, History::Unsent),
            (vec![301], Some(0), History::MaybeWritten),
        ]
    );
    let awaited = records(&recovery.runs[0]).into_iter().map(|record| record.is_awaited);
    assert!(awaited.eq([false, true]));
    assert!(records(&recovery.runs[3]).iter().all(|record| record.value == Some(b"value")));
}

#[test]
fn a_file_of_format_1_is_replayed_beside_a_new_one_and_changes_only_once_that_has_begun() {
    let (_, new, _) = written(vec![run("a", 0..2)]);
    let old = (String::from(FIXTURE_NAME), fixture(1));
    let disk = Model::with_files(new.files().into_iter().chain([old]));
    let mut spool = Spool::new(disk.clone(), 2, 1000, 0);
    let response = spool.serve(SpoolRequest { survey: Some(Vec::new()), ..replay() });
    assert_eq!((response.surveyed.records, response.leased.len()), (5, 3));
    assert!(disk.files().iter().any(|(_, bytes)| *bytes == fixture(1)));

    let first = all_of(&response.leased[1]).start;
    spool.serve(SpoolRequest {
        settled: once(first..first + 1).collect(),
        ..SpoolRequest::default()
    });
    let recovery = recover(&disk);
    assert!(recovery.remarks.is_empty(), "{recovery:?}");
    assert!(recovery.runs.iter().map(|run| run.records).eq([2, 1, 1]));
    assert_eq!(records(&recovery.runs[1])[0].key, Some(&b"key"[..]));
}

/// The file is as the first release wrote it, with one run already finished. It must never change.
#[test]
fn a_file_of_format_1_opens_whole() {
    let recovery = exercise::segment(&fixture(1));
    let [partitioned, unassigned] = &recovery.runs[..] else { panic!("{recovery:?}") };
    assert!(recovery.damaged == 0 && recovery.remarks.is_empty());
    let places = [partitioned, unassigned].map(|run| (run.destination.partition, run.oldest));
    assert_eq!(places, [(Some(7), 1_798_200_000_000), (None, 1_798_200_000_500)]);
    let plain = || StoredRecord {
        topic: b"access-log",
        partition: None,
        is_hash: false,
        is_trusted: true,
        is_awaited: false,
        timestamp: 1_798_200_000_001,
        key: None,
        value: Some(b"{\"status\":200}"),
        headers: Vec::new(),
    };
    let headers: Vec<(&[u8], &[u8])> = vec![(b"trace", b"\xff\x00"), (b"empty", b"")];
    assert_eq!(
        records(partitioned),
        [
            plain(),
            StoredRecord { partition: Some(7), key: Some(b"key"), value: None, headers, ..plain() }
        ]
    );
    let topic = &b"events"[..];
    let partition = Some(u32::MAX);
    let empty = Some(&b""[..]);
    assert_eq!(
        records(unassigned),
        [StoredRecord {
            topic,
            partition,
            is_hash: true,
            is_trusted: false,
            key: empty,
            value: empty,
            ..plain()
        }]
    );
}

#[test]
fn the_reader_shows_what_waits_in_a_file_that_it_may_only_read() {
    let path = fixture_path(1);
    let open = |name| SegmentReader::open(name, std::fs::File::open(&path).unwrap()).unwrap();
    let reader = open(FIXTURE_NAME).unwrap();
    let runs = reader.entries().iter().map(|entry| reader.load(entry).unwrap().unwrap());
    assert_eq!(runs.collect::<Vec<_>>(), exercise::segment(&fixture(1)).runs);
    assert_eq!((reader.damage(), reader.missing()), (None, 0));
    assert_eq!(open("notes.txt").err(), Some(NotASegment::Foreign));
}

#[test]
fn the_reader_tells_of_damage_and_leaves_it_as_it_is() {
    let (_, disk, name) = written(three_runs());
    disk.edit(&name, |bytes| bytes[32] ^= 1);
    let before = disk.files();
    let reader = SegmentReader::open(&name, disk.open(&name).unwrap()).unwrap().unwrap();
    assert_eq!((reader.damage(), reader.missing(), reader.entries().len()), (Some(32), 2, 2));
    assert_eq!(disk.files(), before);
}

/// With `CORPUS=folder`, this also writes a sound input there for the fuzzer to start from.
#[test]
fn damage_to_a_file_is_survived() {
    let mut rng = seeded();
    if let Ok(corpus) = std::env::var("CORPUS") {
        for version in [1, 2] {
            std::fs::write(format!("{corpus}/segment/v{version}"), fixture(version)).unwrap();
        }
    }
    for round in 0..400 {
        let mut file = fixture(1 + round % 2);
        for _ in 0..30 {
            let at = rng.usize(..file.len());
            file[at] = rng.u8(..);
            exercise::segment(&file);
        }
    }
}
