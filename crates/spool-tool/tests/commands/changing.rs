//! `retarget` and `purge`.

use std::fs;
use std::process::Command;

use ngx_kafka_spool::{Destination, Directory, Disk, History, Run, Sending, SpoolRequest};

use crate::{Folder, PROGRAM, SENT, run};

fn sent(topic: &str, values: &str) -> Run {
    Run { history: SENT, ..run(topic, values) }
}

fn moved(values: &str, history: History) -> Run {
    let destination = Destination { topic: "right".into(), partition: None };
    Run { destination, history, ..run("", values) }
}

fn three_files() -> Folder {
    Folder::with([
        vec![sent("wrong", "12"), sent("other", "3"), run("wrong", "4"), run("other", "5")],
        vec![run("wrong", "67")],
        vec![run("other", "8")],
    ])
}

fn after_retarget() -> Vec<Run> {
    vec![
        moved("12", History::MaybeWritten),
        sent("other", "3"),
        moved("4", History::Unsent),
        run("other", "5"),
        moved("67", History::Unsent),
        run("other", "8"),
    ]
}

fn after_purge() -> Vec<Run> {
    vec![sent("other", "3"), run("other", "5"), run("other", "8")]
}

#[test]
fn retargeted_records_lose_their_batchs_numbers_and_others_keep_theirs() {
    let folder = three_files();
    let before = folder.files();
    let summary = "retargeted 5 records of \"wrong\" to \"right\", in 2 files\n";
    let dry_run = folder.run("retarget wrong right --dry-run");
    assert_eq!(dry_run.success(), format!("would have {summary}"));
    assert_eq!(folder.files(), before);
    assert_eq!(folder.run("retarget wrong right").success(), summary);
    assert_eq!(folder.replay(), after_retarget());
}

#[test]
fn purge_removes_a_topics_records_and_the_files_that_had_no_others() {
    let folder = three_files();
    let before = folder.files();
    let summary = "purged 5 records of \"wrong\", in 2 files\n";
    assert_eq!(
        folder.run("purge --topic wrong --dry-run").success(),
        format!("would have {summary}")
    );
    assert_eq!(folder.files(), before);
    assert_eq!(folder.run("purge --topic=wrong").success(), summary);
    assert_eq!((folder.replay(), folder.files().len()), (after_purge(), before.len() - 1));
}

#[test]
fn what_a_replay_has_noted_holds_through_a_change() {
    let folder = Folder::with([vec![run("wrong", "123"), run("other", "456")]]);
    let mut worker = folder.worker(2);
    let request =
        SpoolRequest { survey: Some(Vec::new()), lease_weight: 1 << 20, ..Default::default() };
    let firsts: Vec<_> = worker.serve(request).leased.iter().map(|(first, _)| *first).collect();
    let second = |&first: &u32| Sending {
        partition: 2,
        history: SENT,
        records: std::iter::once(first + 1..first + 2).collect(),
    };
    worker.serve(SpoolRequest {
        settled: firsts.iter().map(|&first| first..first + 1).collect(),
        sending: firsts.iter().map(second).collect(),
        ..SpoolRequest::default()
    });
    drop(worker);
    folder.run("retarget wrong right").success();
    assert_eq!(
        folder.replay(),
        [
            moved("2", History::MaybeWritten),
            sent("other", "5"),
            moved("3", History::Unsent),
            run("other", "6")
        ]
    );
}

#[test]
fn a_directory_is_held_by_an_nginx_or_by_the_program_and_never_by_both() {
    let folder = three_files();
    let before = folder.files();
    let mut nginx = Directory::new(folder.0.clone(), b"nginx");
    nginx.enter().unwrap();
    for words in ["retarget wrong right", "purge --topic wrong", "purge --topic wrong --dry-run"] {
        folder.run(words).assert_fails(1, "a running nginx");
    }
    drop(nginx);

    let mut program = Directory::new(folder.0.clone(), b"");
    assert!(program.enter_alone().unwrap());
    assert!(Directory::new(folder.0.clone(), b"nginx").enter().is_err());
    folder.run("purge --topic wrong").assert_fails(1, "another run of this program");
    assert_eq!(folder.files(), before);
}

#[test]
fn a_damaged_file_is_changed_only_on_request() {
    let folder =
        Folder::with([vec![run("wrong", "1"), run("other", "23")], vec![run("wrong", "4")]]);
    let path = folder.oldest_file();
    let mut bytes = fs::read(&path).unwrap();
    let in_last_body = bytes.len() - 10;
    bytes[in_last_body] ^= 1;
    fs::write(&path, &bytes).unwrap();

    let outcome = folder.run("retarget wrong right");
    outcome.assert_fails(1, "2 records cannot be read, so only --drop-damaged changes it");
    assert!(outcome.text().starts_with("retargeted 1 records"));
    assert_eq!(fs::read(&path).unwrap(), bytes);
    folder.run("retarget wrong right --drop-damaged").assert_fails(0, "2 records cannot be read");
    assert_eq!(folder.replay(), [moved("1", History::Unsent), moved("4", History::Unsent)]);
}

/// Returns the values that a worker would replay, in order.
fn values(runs: &[Run]) -> String {
    let mut values: Vec<_> =
        runs.iter().flat_map(Run::stored).map(|record| record.value.unwrap()[0]).collect();
    values.sort_unstable();
    String::from_utf8(values).unwrap()
}

#[test]
fn a_kill_or_an_error_at_any_step_loses_nothing_and_a_second_run_finishes() {
    let commands =
        [("retarget wrong right", after_retarget()), ("purge --topic wrong", after_purge())];
    for (words, expected) in commands {
        for fault in ["signal=KILL", "error=ENOSPC"] {
            for call in ["/^open", "write", "fsync", "/^rename", "/^unlink"] {
                for step in 1.. {
                    let folder = three_files();
                    let trace = folder.0.with_extension("trace");
                    let mut strace = Command::new("strace");
                    strace.arg("-o").arg(&trace).env_remove("LD_LIBRARY_PATH");
                    strace.arg(format!("--inject={call}:{fault}:when={step}")).arg(PROGRAM);
                    let outcome = folder.run_as(strace, words);
                    let calls = fs::read_to_string(&trace).unwrap();
                    fs::remove_file(trace).unwrap();
                    if outcome.status.is_some() && !calls.contains("(INJECTED)") {
                        assert!(step > 1 && outcome.status == Some(0), "{call}: {outcome:?}");
                        break;
                    }
                    let left = values(&folder.replay());
                    let possible = ["12345678", "35678", "123458", "358"];
                    let possible = &possible[..if words.starts_with("purge") { 4 } else { 1 }];
                    assert!(possible.contains(&&left[..]), "{words}, {call} {step}: {left}");
                    folder.run(words).success();
                    assert_eq!(folder.replay(), expected);
                    assert!(folder.files().keys().all(|name| !name.ends_with(".draft")));
                }
            }
        }
    }
}

#[test]
fn a_draft_is_synced_before_it_replaces_a_file_and_the_directory_after() {
    let folder = Folder::with([vec![run("wrong", "1")]]);
    let mut strace = Command::new("strace");
    strace.args(["-qq", "--trace=write,fsync,/^rename", PROGRAM]);
    let trace = folder.run_as(strace, "retarget wrong right").errors;
    let calls: Vec<_> = trace.lines().map(|line| &line[..5]).collect();
    assert_eq!(calls, ["write", "fsync", "renam", "fsync", "write"]);
}

#[test]
fn a_directory_that_is_no_spool_is_refused_and_gets_no_lock() {
    let folder = three_files();
    let other = Folder(folder.0.join("other"));
    fs::create_dir(&other.0).unwrap();
    fs::write(other.0.join("notes"), "mine").unwrap();
    for words in ["retarget wrong right", "purge --topic wrong", "purge --topic wrong --dry-run"] {
        other.run(words).assert_fails(1, "it is not the directory of a spool");
    }
    assert!(other.files().keys().eq(["notes"]));

    // Files that have been copied from elsewhere come without one.
    fs::remove_dir_all(&other.0).unwrap();
    fs::remove_file(folder.0.join("lock")).unwrap();
    assert!(folder.run("purge --topic wrong").success().starts_with("purged 5 records"));
}
