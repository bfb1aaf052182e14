//! `list`, `dump` and `verify`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ngx_kafka_spool::SpoolRequest;
use ngx_kafka_store::StoredRecord;
use ngx_kafka_testkit::{awkward_bytes, seeded};
use serde_json::{Value, json};

use crate::{Folder, NOON, PROGRAM, record, run, run_of, take_turn};

#[test]
fn list_sums_up_what_still_waits_by_topic() {
    let early = StoredRecord {
        timestamp: NOON - 1500,
        key: Some(b"key"),
        headers: vec![(b"h", b"v")],
        ..record(b"value")
    };
    let folder = Folder::with([vec![run("b", "123"), run("a", "4")], vec![run_of("b", &[early])]]);
    // A worker has delivered the first record, and is still running.
    let mut worker = folder.worker(2);
    let request =
        SpoolRequest { survey: Some(Vec::new()), lease_weight: 1 << 20, ..Default::default() };
    let first = worker.serve(request).leased[0].0;
    worker.serve(SpoolRequest {
        settled: std::iter::once(first..first + 1).collect(),
        ..SpoolRequest::default()
    });

    assert_eq!(
        folder.run("list").success(),
        "TOPIC     RECORDS         BYTES  OLDEST\n\
         a               1             1  2026-12-25T12:00:00.000Z\n\
         b               3            12  2026-12-25T11:59:58.500Z\n"
    );
    let listed: Value = serde_json::from_str(folder.run("list --json").success()).unwrap();
    let expected = json!({"records": 3, "bytes": 12, "oldest": "2026-12-25T11:59:58.500Z"});
    assert_eq!(listed["topics"]["b"], expected);
    assert_eq!(folder.run("dump --topic b --values").success(), "2\n3\nvalue\n");
    assert_eq!(folder.run("verify").success(), "4 records can be read, and nothing is damaged\n");
}

#[test]
fn dump_gives_a_line_for_each_record_and_loses_no_byte() {
    let rng = &mut seeded();
    let parts: Vec<_> = (0..200).map(|_| [(); 4].map(|()| awkward_bytes(rng, 40))).collect();
    let records = parts.iter().map(|[key, value, name, header]| StoredRecord {
        key: Some(key),
        headers: vec![(name, header)],
        ..record(value)
    });
    let tombstone = StoredRecord { value: None, ..record(b"") };
    let records: Vec<_> = records.chain([tombstone]).collect();
    let folder = Folder::with([vec![run_of("a", &records)]]);

    let bytes = |object: &Value, name: &str| match object[name].as_str() {
        Some(text) => text.into(),
        None => STANDARD.decode(object[format!("{name}_base64")].as_str().unwrap()).unwrap(),
    };
    let dump = folder.run("dump");
    let mut lines: Vec<Value> =
        dump.success().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = json!({
        "topic": "a", "partition": 2, "timestamp": NOON, "key": null, "value": null, "headers": []
    });
    assert_eq!(lines.pop(), Some(last));
    let read = lines.iter().map(|line| {
        let header = &line["headers"][0];
        [bytes(line, "key"), bytes(line, "value"), bytes(header, "name"), bytes(header, "value")]
    });
    assert!(read.eq(parts.clone()));
    let values = records.iter().flat_map(|it| [it.value.unwrap_or_default(), b"\n"].concat());
    assert!(values.eq(folder.run("dump --values").out));
}

#[test]
fn the_files_of_every_release_are_read() {
    take_turn();
    for (version, records) in [(1, 3), (2, 52)] {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../spool/tests/fixtures");
        let mut command = Command::new(PROGRAM);
        let output =
            command.arg("dump").arg(fixtures.join(format!("v{version}"))).output().unwrap();
        assert!(output.status.success());
        assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), records);
    }
}

#[test]
fn any_damage_that_costs_a_record_is_named_and_the_rest_is_read() {
    let folder = Folder::with([vec![run("a", "12"), run("b", "345")]]);
    let path = folder.oldest_file();
    let name = path.file_name().unwrap().to_str().unwrap();
    let sound = fs::read(&path).unwrap();
    let flipped = (0..sound.len()).map(|at| {
        let mut bytes = sound.clone();
        bytes[at] ^= 0x10;
        (bytes, true)
    });
    // A file that ends just after a block is whole.
    let cut = [0, 20, 50, sound.len() - 9].map(|len| (sound[..len].to_vec(), false));
    for (bytes, is_flipped) in flipped.chain(cut) {
        fs::write(&path, &bytes).unwrap();
        let dump = folder.run("dump --values");
        let values = dump.text().replace('\n', "");
        assert!(["12345", "12", "345"].contains(&&values[..]) || !is_flipped, "{dump:?}");
        if values != "12345" {
            dump.assert_fails(1, name);
            folder.run("verify").assert_fails(1, name);
        }
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn foreign_files_are_named_and_left_alone_by_every_command() {
    let folder = Folder::with([vec![run("a", "1")]]);
    fs::write(folder.0.join("notes\n.txt"), "mine").unwrap();
    let verified = folder.run("verify");
    verified.assert_fails(0, "\"notes\\n.txt\" is not a spool file");

    let named = |id: u8| folder.0.join(format!("f{id:031x}.{:016x}.spool", 9));
    fs::write(named(1), awkward_bytes(&mut seeded(), 5000)).unwrap();
    fs::create_dir(named(2)).unwrap();
    symlink(folder.oldest_file(), named(3)).unwrap();
    assert!(Command::new("mkfifo").arg(named(4)).status().unwrap().success());
    let foreign = |mut files: std::collections::BTreeMap<String, _>| files.split_off("f");
    let before = foreign(folder.files());
    for words in ["list", "dump", "verify", "retarget a b", "purge --topic b --drop-damaged"] {
        let outcome = folder.run(words);
        (1..=4).for_each(|id| outcome.assert_fails(1, &format!("f{id:031x}")));
        assert!(outcome.text().contains('1'), "{outcome:?}");
    }
    assert_eq!(folder.files(), before);
    assert!((1..=4).all(|id| named(id).symlink_metadata().is_ok()));
}
