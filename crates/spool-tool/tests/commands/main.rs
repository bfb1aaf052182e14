//! The program, run on files that the spool's own code has written.

mod changing;
mod reading;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use ngx_kafka_spool::{Destination, Directory, History, Run, Spool, SpoolRequest};
use ngx_kafka_store::{BatchId, StoredRecord};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ngx-kafka-spool");
const NOON: i64 = 1_798_200_000_000;
const SENT: History = History::Numbered(BatchId {
    producer_id: 7,
    epoch: 0,
    first_sequence: 40,
    cluster: 1,
    topic: [1; 16],
});

/// A spool's directory, which is named after its test.
struct Folder(PathBuf);

/// A child that is being started shares every lock of this process, so the tests take turns.
fn take_turn() {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local!(static HELD: MutexGuard<'static, ()> = {
        TURN.lock().unwrap_or_else(PoisonError::into_inner)
    });
    HELD.with(|_| {});
}

#[derive(Debug)]
struct Outcome {
    /// There is none after a signal.
    status: Option<i32>,
    out: Vec<u8>,
    errors: String,
}

impl Folder {
    /// Each of `files` has the runs of one.
    fn with(files: impl IntoIterator<Item = Vec<Run>>) -> Self {
        take_turn();
        let name = format!("{}-{}", process::id(), thread::current().name().unwrap());
        let folder = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
        let mut spool = folder.worker(1);
        for write in files {
            let request = SpoolRequest { write, write_id: 1, ..SpoolRequest::default() };
            assert!(spool.serve(request).is_written);
        }
        folder
    }

    fn worker(&self, token: u64) -> Spool<Directory> {
        Spool::new(Directory::new(self.0.clone(), b"nginx"), token, 1, 0)
    }

    /// Returns what the next worker would replay, from a copy of the files.
    fn replay(&self) -> Vec<Run> {
        let survey = Some(Vec::new());
        let request = SpoolRequest { survey, lease_weight: 1 << 30, ..SpoolRequest::default() };
        let files = self.files();
        let copy = Self(self.0.with_extension("copy"));
        fs::create_dir(&copy.0).unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(copy.0.join(name), bytes).unwrap());
        let response = copy.worker(3).serve(request);
        assert!(response.error.is_none() && response.is_exhausted, "{:?}", response.error);
        response.leased.into_iter().map(|(_, run)| run).collect()
    }

    /// Returns the plain files.
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let plain = entries.filter(|entry| entry.file_type().unwrap().is_file());
        plain
            .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
            .collect()
    }

    fn oldest_file(&self) -> PathBuf {
        self.0.join(self.files().into_keys().next().unwrap())
    }

    /// The directory follows the first of the words.
    fn run(&self, words: &str) -> Outcome {
        self.run_as(Command::new(PROGRAM), words)
    }

    fn run_as(&self, mut command: Command, words: &str) -> Outcome {
        let mut words = words.split(' ');
        let output = command.args(words.next()).arg(&self.0).args(words).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        Outcome { status: output.status.code(), out: output.stdout, errors }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

impl Outcome {
    fn text(&self) -> &str {
        str::from_utf8(&self.out).unwrap()
    }

    #[track_caller]
    fn success(&self) -> &str {
        assert_eq!((self.status, &self.errors[..]), (Some(0), ""));
        self.text()
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, words: &str) {
        assert!(self.status == Some(status) && self.errors.contains(words), "{self:?}");
    }
}

fn record(value: &[u8]) -> StoredRecord<'_> {
    StoredRecord {
        topic: b"",
        partition: None,
        is_hash: false,
        is_trusted: true,
        is_awaited: false,
        timestamp: NOON,
        key: None,
        value: Some(value),
        headers: Vec::new(),
    }
}

fn run_of(topic: &str, records: &[StoredRecord]) -> Run {
    let mut run = Run::new(Destination { topic: topic.into(), partition: Some(2) });
    records.iter().for_each(|record| run.push(record, NOON));
    run
}

/// Each letter is a record's value.
fn run(topic: &str, values: &str) -> Run {
    run_of(topic, &values.as_bytes().chunks(1).map(record).collect::<Vec<_>>())
}

#[test]
fn a_wrong_command_line_is_explained_and_changes_nothing() {
    let folder = Folder::with([vec![run("a", "12")]]);
    let before = folder.files();
    for (words, expected) in [
        ("show", "unknown command \"show\""),
        ("list a", "unexpected argument \"a\""),
        ("list --topic a", "list does not take --topic"),
        ("purge", "purge needs --topic"),
        ("purge --topic", "missing argument"),
        ("purge --topic a --topic b", "--topic is given twice"),
        ("purge --topic a --dryrun", "purge does not take --dryrun"),
        ("purge --topic a -n", "invalid option '-n'"),
        ("retarget a", "retarget needs DIR FROM TO"),
        ("retarget a a", "FROM and TO are the same"),
        ("retarget a b/c", "invalid topic \"b/c\": a topic name has"),
    ] {
        folder.run(words).assert_fails(2, expected);
    }
    assert_eq!(folder.files(), before);

    let missing = Folder(folder.0.join("missing"));
    for words in ["list", "verify", "purge --topic a", "purge --topic a --dry-run"] {
        missing.run(words).assert_fails(1, "missing\": No such file");
    }
    assert!(!missing.0.exists());
}
