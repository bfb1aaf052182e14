//! Disks, directories and files that let the spool down.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Folder, Nginx, Setup, require_kafka, wait_until};

use crate::fixtures::scene::*;
use crate::fixtures::storage::{SPOOL, files};

const DISK_FAULTS: &str = include_str!("../../../src/disk_faults.c");

fn assert_reported(nginx: &Nginx, text: &str) {
    assert!(nginx.wait_for_log(text).contains("[error]"));
    wait_until("the count", || nginx.status("default").get("errors.spool") > 0);
}

#[test]
fn records_stay_in_order_in_memory_while_the_disk_is_full_or_failing() {
    require_kafka!();
    for (fault, message) in [("full", "No space left on device"), ("failing", "Input/output error")]
    {
        let mut door = Door::new(1);
        let faults = Folder::new("faults");
        faults.write(fault, "");
        let nginx = door.setup(SPOOL).under(&faults.preload(DISK_FAULTS)).start();
        send_numbered(nginx.port, 0..500);
        assert_reported(&nginx, message);
        send_numbered(nginx.port, 500..1000);
        nginx.wait_for_counts(&[("buffered", 1000), ("spooled", 0)]);
        let records = door.drain(&nginx);
        assert_exactly_once(&records, 1000);
        assert_ordered(&records);

        door.shut();
        faults.remove(fault);
        send_numbered(nginx.port, 1000..2000);
        nginx.wait_for_counts(&[("spooled", 1000)]);
        nginx.wait_for_log("the spool recovered");
        assert_exactly_once(&door.drain(&nginx), 2000);
    }
}

#[test]
fn a_disk_that_hangs_holds_up_neither_requests_nor_kafka() {
    require_kafka!();
    let mut door = Door::new(2);
    let faults = Folder::new("faults");
    faults.write("slow", "");
    let nginx = door.setup(SPOOL).under(&faults.preload(DISK_FAULTS)).start();
    send_numbered(nginx.port, 0..10);
    wait_until("the disk to hang", || faults.path().join("stuck").exists());
    send_numbered(nginx.port, 10..3000);
    door.open();
    wait_until("the others' delivery", || nginx.status("default").get("delivered") >= 2990);
    faults.remove("slow");
    assert_exactly_once(&door.drain(&nginx), 3000);
}

#[test]
fn a_removed_directory_is_counted_and_made_again_and_an_unwritable_one_is_waited_for() {
    require_kafka!();
    let mut door = Door::new(1);
    let nginx = door.setup("spool outer after=100ms;").user("nobody nogroup").start();
    let folder = nginx.folder().path().join("outer");
    let permit = |path: &std::path::Path, mode| {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap()
    };
    permit(&folder, 0o500);
    send_numbered(nginx.port, 1000..1300);
    assert_reported(&nginx, "cannot be used: Permission denied");
    permit(&folder, 0o700);
    nginx.wait_for_counts(&[("spooled", 300)]);

    permit(nginx.folder().path(), 0o777);
    fs::rename(&folder, folder.with_file_name("taken-away")).unwrap();
    assert_reported(&nginx, "has been removed by someone else");
    send_numbered(nginx.port, 0..200);
    wait_until("the rest to be spooled", || nginx.status("default").get("buffered") == 0);
    let records = door.drain(&nginx);
    assert_eq!(assert_none_lost(&records, 200), 0);
    // A run that had been read for replay is not lost with its file.
    nginx.wait_for_counts(&[("delivered", records.len()), ("dropped.lost", 500 - records.len())]);
}

#[test]
fn damage_costs_its_run_and_files_that_are_not_understood_are_kept() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = door.setup(SPOOL).start();
    for round in 1..=4 {
        // One record is one run, whatever the timing.
        nginx.get(&format!("/?id={round}"));
        nginx.wait_for_counts(&[("spooled", round)]);
    }
    nginx.stop();
    let [file] = &files(&nginx)[..] else { panic!() };
    let mut bytes = fs::read(file).unwrap();
    let mut newer = fs::read(file).unwrap();
    let second = bytes.windows(3).position(|it| it == b"2 .").unwrap();
    bytes[second] ^= 4;
    fs::write(file, &bytes[..bytes.len() - 30]).unwrap();
    newer[8] = 3;
    let checksum = crc32fast::hash(&newer[..28]).to_le_bytes();
    newer[28..32].copy_from_slice(&checksum);
    let newer_name = format!("{:032x}.{:016x}.spool", 1, 2);
    let strangers = [(newer_name, newer), ("notes\n.txt".into(), b"keep".into())];
    strangers.iter().for_each(|(name, bytes)| fs::write(file.with_file_name(name), bytes).unwrap());

    nginx.start_again();
    for text in [
        "is cut short or damaged",
        "is damaged: 1 records",
        "has format 3, from a newer release",
        "notes\\n.txt is not a spool file",
    ] {
        assert_reported(&nginx, text);
    }
    assert_eq!(numbers(&door.drain(&nginx)), [1, 3]);
    nginx.wait_for_counts(&[
        ("recovered", 4),
        ("delivered", 2),
        ("dropped.corrupt", 2),
        ("errors.spool", 4),
    ]);
    assert_eq!(
        files(&nginx).iter().map(|it| fs::read(it).unwrap()).collect::<Vec<_>>(),
        strangers.map(|it| it.1)
    );
}

#[test]
fn a_second_nginx_keeps_out_of_the_directory_until_the_first_has_gone() {
    require_kafka!();
    let mut ours = Door::new(1);
    let mut theirs = Door::new(1);
    let mut first = ours.setup(SPOOL).start();
    send_numbered(first.port, 0..100);
    first.wait_for_counts(&[("spooled", 100)]);

    let shared = format!("spool {}/spool after=100ms;", first.folder().path().display());
    let second = Setup::new(theirs.http(&shared)).with_status().start();
    send_numbered(second.port, 0..50);
    assert_reported(&second, "another nginx is using it");
    first.kill_worker(first.workers()[0]);
    assert_exactly_once(&ours.drain(&first), 100);
    second.wait_for_counts(&[("buffered", 50), ("spooled", 0), ("recovered", 0)]);
    first.stop();
    second.wait_for_counts(&[("spooled", 50)]);
    assert_exactly_once(&theirs.drain(&second), 50);
}

#[test]
fn records_in_a_spool_that_a_reload_has_dropped_are_counted_and_stay_there() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = door.setup(SPOOL).start();
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_counts(&[("spooled", 100)]);
    nginx.reconfigure(&door.http(""));
    nginx.wait_for_counts(&[("spooled", 0), ("dropped.shutdown", 100)]);
    nginx.wait_for_log("directory that the cluster no longer has");
    nginx.reconfigure(&door.http(SPOOL));
    nginx.wait_for_counts(&[("recovered", 100)]);
    assert_exactly_once(&door.drain(&nginx), 100);
}

#[test]
fn files_removed_between_a_worker_and_its_adopter_are_counted_as_lost() {
    require_kafka!();
    let door = Door::new(1);
    let mut nginx = door.setup(SPOOL).start();
    // A takeover from before the worker's end is no excuse.
    send_numbered(nginx.port, 0..300);
    nginx.wait_for_counts(&[("spooled", 300)]);
    nginx.stop();
    nginx.start_again();
    for (round, takes_directory) in [(1, false), (2, true)] {
        nginx.wait_for_counts(&[("spooled", 300)]);
        let worker = nginx.workers()[0];
        nginx.freeze_worker(worker);
        files(&nginx).iter().for_each(|file| fs::remove_file(file).unwrap());
        if takes_directory {
            fs::remove_dir_all(nginx.folder().path().join("spool")).unwrap();
        }
        nginx.kill_worker(worker);
        nginx.wait_for_counts(&[("dropped.lost", round * 300), ("delivered", 0), ("spooled", 0)]);
        send_numbered(nginx.port, 0..300);
    }
    assert_reported(
        &nginx,
        "300 records of a worker that has gone are no longer in its files: someone",
    );
}

#[test]
fn files_that_the_other_binary_of_an_upgrade_has_taken_are_not_counted_as_lost() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = door.setup(SPOOL).upgradable().start();
    send_numbered(nginx.port, 0..300);
    nginx.wait_for_counts(&[("spooled", 300)]);
    let old = nginx.workers()[0];
    let new_binary = nginx.start_new_binary();
    nginx.signal(libc::SIGWINCH);
    wait_until("the old worker to go", || !nginx.workers().contains(&old));
    door.open();
    wait_until("their delivery", || files(&nginx).is_empty());
    // The upgrade is called off, and the old master starts a worker again.
    drop(new_binary);

    assert_reported(
        &nginx,
        "300 records of a worker that has gone are no longer in its files: another",
    );
    nginx.wait_for_counts(&[("spooled", 0), ("dropped", 0)]);
    assert_exactly_once(&door.kafka.read(&door.topic), 300);
}
