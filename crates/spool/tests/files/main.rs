//! The spool's files, as the next process finds them.

mod disk;
mod exercise;
mod expiry;
mod formats;
mod progress;

use std::collections::BTreeSet;

use disk::Model;
use exercise::{Recovery, all_of, records, recover};
use ngx_kafka_spool::{Destination, History, Run, Spool, SpoolRequest};
use ngx_kafka_store::StoredRecord;
use ngx_kafka_testkit::{Rng, seeded};

/// Each record's timestamp is its number.
fn run(topic: &str, numbers: std::ops::Range<i64>) -> Run {
    let topic = topic.as_bytes();
    let mut body = Vec::new();
    for timestamp in numbers.clone() {
        let key = None;
        let value = Some(&b"value"[..]);
        let headers = Vec::new();
        StoredRecord {
            topic,
            partition: None,
            is_hash: false,
            is_trusted: true,
            is_awaited: false,
            timestamp,
            key,
            value,
            headers,
        }
        .write(&mut body);
    }
    Run {
        destination: Destination { topic: topic.into(), partition: Some(0) },
        records: numbers.count(),
        oldest: 0,
        history: History::Unsent,
        body,
    }
}

fn numbers<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<i64> {
    runs.into_iter().flat_map(records).map(|record| record.timestamp).collect()
}

#[derive(Default)]
struct Story {
    synced: BTreeSet<i64>,
    /// Reported as finished; and of those, the ones whose request went through.
    finished: BTreeSet<i64>,
    marked: BTreeSet<i64>,
}

/// Two workers in turn write, replay, pass over a stalled topic, and so rewrite and remove files.
fn live(disk: &Model, seed: u64, mut after_failure: impl FnMut() -> bool) -> Story {
    let mut story = Story::default();
    let mut rng = Rng::with_seed(seed);
    let mut next = 0;
    for token in [1, 2] {
        let mut spool = Spool::new(disk.clone(), token, 600, token);
        let mut leased = Vec::<(u32, Run)>::new();
        for step in 0..12 {
            let mut request = SpoolRequest {
                survey: (step % 5 == 0).then(Vec::new),
                rewind: step % 3 == 0,
                lease_weight: 900,
                ..SpoolRequest::default()
            };
            for _ in 0..rng.u8(..4) {
                let (topic, count) =
                    if rng.u8(..5) == 0 { ("stalled", 1) } else { ("flowing", rng.i64(1..8)) };
                request.write.push(run(topic, next..next + count));
                next += count;
            }
            let written = numbers(&request.write);
            let mut finishing = Vec::new();
            for lease in leased.drain(..) {
                if lease.1.destination.topic == b"stalled" {
                    request.returned.push(all_of(&lease));
                    request.avoided.push(lease.1.destination);
                } else {
                    request.settled.push(all_of(&lease));
                    finishing.extend(numbers([&lease.1]));
                }
            }
            story.finished.extend(&finishing);
            let response = spool.serve(request);
            assert_eq!((response.corrupt, response.vanished), (0, 0));
            story.synced.extend(written.into_iter().filter(|_| response.is_written));
            story.marked.extend(finishing.into_iter().filter(|_| response.error.is_none()));
            leased = response.leased;
            if disk.has_failed() && !after_failure() {
                return story;
            }
        }
    }
    story
}

#[track_caller]
fn check(story: &Story, recovery: &Recovery) {
    let found = numbers(&recovery.runs);
    let unique: BTreeSet<_> = found.iter().copied().collect();
    assert_eq!(unique.len(), found.len(), "a record was found twice");
    assert!(
        story.synced.difference(&story.finished).all(|it| unique.contains(it)),
        "a synced record is lost"
    );
    assert!(story.marked.is_disjoint(&unique), "a finished record came back");
}

#[test]
fn power_lost_at_any_step_costs_no_synced_record() {
    let mut rng = seeded();
    let mut cuts = 0;
    for seed in (0..8).map(|_| rng.u64(..)).collect::<Vec<_>>() {
        for changes in 0.. {
            let disk = Model::default();
            disk.fail_after(Some(changes));
            let story = live(&disk, seed, || false);
            (0..4).for_each(|_| check(&story, &recover(&disk.after_power_loss(&mut rng))));
            if !disk.has_failed() {
                break;
            }
            cuts += 1;
        }
    }
    assert!(cuts > 500, "only {cuts} steps");
}

#[test]
fn a_disk_that_fails_at_any_step_and_comes_back_costs_no_synced_record() {
    let seed = seeded().u64(..);
    for changes in 0..150 {
        let disk = Model::default();
        disk.fail_after(Some(changes));
        let mut story = live(&disk, seed, || {
            disk.fail_after(None);
            true
        });
        disk.fail_after(None);
        // A write that could neither be synced nor undone may be found, and finished runs with it.
        story.marked.clear();
        check(&story, &recover(&disk));
    }
}

fn written(runs: Vec<Run>) -> (Spool<Model>, Model, String) {
    let disk = Model::default();
    let mut spool = Spool::new(disk.clone(), 1, 1000, 0);
    assert!(
        spool
            .serve(SpoolRequest { write: runs, write_id: 1, ..SpoolRequest::default() })
            .is_written
    );
    let name = disk.files().remove(0).0;
    (spool, disk, name)
}

fn three_runs() -> Vec<Run> {
    vec![run("a", 0..2), run("b", 2..5), run("c", 5..9)]
}

#[test]
fn any_flipped_bit_costs_at_most_its_run_and_is_counted() {
    let len = written(three_runs()).1.files()[0].1.len();
    for (at, bit) in (0..len).flat_map(|at| [0, 7].map(|bit| (at, bit))) {
        let (mut spool, disk, name) = written(three_runs());
        disk.edit(&name, |bytes| bytes[at] ^= 1 << bit);
        let recovery = recover(&Model::with_files(disk.files()));
        assert!(
            recovery.runs.len() >= 2 && recovery.runs.iter().all(|run| three_runs().contains(run))
        );
        assert_eq!(numbers(&recovery.runs).len() + recovery.damaged, 9, "byte {at}");
        assert!(recovery.damaged == 0 || recovery.remarks.concat().contains("damaged"));

        // The same for the worker that wrote it.
        let response =
            spool.serve(SpoolRequest { lease_weight: 1 << 20, ..SpoolRequest::default() });
        assert_eq!(
            numbers(response.leased.iter().map(|it| &it.1)).len() + response.corrupt,
            9,
            "byte {at}"
        );
    }
}

#[test]
fn what_cannot_be_read_holds_up_nothing_else_and_is_tried_again() {
    let pass = || SpoolRequest {
        survey: Some(Vec::new()),
        rewind: true,
        lease_weight: 1 << 20,
        ..SpoolRequest::default()
    };
    // In the first run's header, and in the middle of its body; for the owner, and for the next.
    for (at, is_owner) in [(40, true), (700, true), (40, false)] {
        let (mut spool, disk, name) = written(vec![run("a", 0..200), run("b", 200..201)]);
        assert!(
            spool
                .serve(SpoolRequest { write: vec![run("c", 201..202)], ..SpoolRequest::default() })
                .is_written
        );
        if !is_owner {
            spool = Spool::new(disk.clone(), 2, 1000, 0);
        }
        disk.fail_to_read(&name, Some(at));
        let response = spool.serve(pass());
        let mut leased = numbers(response.leased.iter().map(|it| &it.1));
        assert_eq!(leased, if at == 40 { &[201][..] } else { &[200, 201] });
        assert!(response.error.is_none() && response.remarks[0].contains("cannot be read"));
        assert_eq!(spool.serve(pass()).remarks, [""; 0]);

        disk.fail_to_read(&name, None);
        leased.extend(numbers(spool.serve(pass()).leased.iter().map(|it| &it.1)));
        leased.sort();
        assert_eq!(leased, Vec::from_iter(0..202));
    }
}

#[test]
fn settled_records_whose_note_is_damaged_are_counted_again_and_cost_no_other() {
    let (mut spool, disk, name) = written(vec![run("a", 0..2), run("b", 2..4)]);
    let pass = || SpoolRequest { rewind: true, lease_weight: 1 << 20, ..SpoolRequest::default() };
    let settle_first = |leased: &[(u32, Run)]| SpoolRequest {
        settled: vec![all_of(&leased[0])],
        returned: vec![all_of(&leased[1])],
        ..SpoolRequest::default()
    };
    let leased = spool.serve(pass()).leased;
    spool.serve(settle_first(&leased));
    disk.edit(&name, |bytes| *bytes.iter_mut().nth_back(10).unwrap() ^= 1);
    let response = spool.serve(pass());
    assert_eq!((response.surveyed.records, response.leased.len()), (2, 2));
    spool.serve(settle_first(&response.leased));
    assert_eq!(numbers(&recover(&disk).runs), [2, 3]);
}

#[test]
fn a_torn_tail_costs_only_what_is_cut() {
    let (_, disk, name) = written(three_runs());
    let bytes = disk.files().remove(0).1;
    let mut most = 0;
    for len in 32..=bytes.len() {
        let recovery = recover(&Model::with_files([(name.clone(), bytes[..len].into())]));
        assert!(recovery.runs.len() >= most && three_runs().starts_with(&recovery.runs));
        most = recovery.runs.len();
    }
    assert_eq!(most, 3);
    let recovery = recover(&Model::with_files([(name, bytes[..bytes.len() - 20].into())]));
    assert!(recovery.damaged == 4 && recovery.remarks[0].contains("cut short"), "{recovery:?}");
}

#[test]
fn files_that_are_not_understood_are_reported_and_kept() {
    let (_, disk, name) = written(three_runs());
    let mut newer = disk.files().remove(0).1;
    newer[8] = 3;
    let checksum = crc32fast::hash(&newer[..28]).to_le_bytes();
    newer[28..32].copy_from_slice(&checksum);
    for (name, bytes, why) in [
        (&*name, newer, "has format 3, from a newer release"),
        (&name, b"something else that is long enough to have a header".into(), "not a spool file"),
        (&name, Vec::new(), "not a spool file"),
        ("notes.txt", Vec::new(), "not a spool file"),
    ] {
        let disk = Model::with_files([(name.into(), bytes.clone())]);
        let recovery = recover(&disk);
        assert!(
            recovery.runs.is_empty()
                && recovery.remarks.len() == 1
                && recovery.remarks[0].contains(why)
        );
        assert_eq!(disk.files(), [(name.into(), bytes)]);
    }
}

#[test]
fn a_stalled_run_does_not_keep_the_space_of_its_neighbours() {
    let (mut spool, _, _) = written(vec![run("flowing", 0..1000), run("stalled", 1000..1001)]);
    let response = spool.serve(SpoolRequest {
        write: vec![run("flowing", 1001..1002)],
        lease_weight: 1 << 20,
        ..SpoolRequest::default()
    });
    let before = response.bytes;
    let [first, stalled, last] = <[_; 3]>::try_from(response.leased).unwrap();
    let settled = vec![all_of(&first), all_of(&last)];
    let returned = vec![all_of(&stalled)];
    assert!(
        spool
            .serve(SpoolRequest {
                settled,
                returned,
                avoided: vec![stalled.1.destination.clone()],
                lease_weight: 1 << 20,
                ..SpoolRequest::default()
            })
            .leased
            .is_empty()
    );
    let response = spool.serve(SpoolRequest {
        rewind: true,
        lease_weight: 1 << 20,
        ..SpoolRequest::default()
    });
    assert!(
        response.bytes < before / 10
            && response.leased.len() == 1
            && response.leased[0].1 == stalled.1
    );
}
