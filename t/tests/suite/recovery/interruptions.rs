//! Workers that panic, block or die at the worst moment.

use std::os::unix::fs::FileExt;

use ngx_kafka_tests::faults::Faults;
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Nginx, require_debug_module, require_kafka, wait_until};

use crate::fixtures::pass::{gateway, json, post};
use crate::fixtures::scene::*;
use crate::fixtures::storage::{SPOOL, shared_memory_path};

#[track_caller]
fn assert_all_arrive(door: &mut Door, nginx: &Nginx, count: usize) {
    let duplicates = assert_none_lost(&door.drain(nginx), count);
    let status = nginx.wait_for_counts(&[("offered", count), ("dropped", 0)]);
    assert!(duplicates <= status.get("maybe_duplicated"), "{duplicates} in {status:?}");
}

#[test]
fn after_a_panic_the_driver_is_rebuilt_from_its_ring() {
    require_kafka!();
    require_debug_module!();
    let mut door = Door::new(2);
    door.open();
    let (faults, nginx) = Faults::start(door.setup(""));
    let worker = nginx.workers();
    let mut sent = 0;
    for point in ["metadata", "commit", "dispatch", "answer", "delivered"] {
        faults.panic_at(point);
        send_numbered(nginx.port, sent..sent + 300);
        sent += 300;
        faults.wait_for_panic(&nginx, point);
        assert_all_arrive(&mut door, &nginx, sent);
    }
    assert_eq!(nginx.workers(), worker);
}

#[test]
fn a_panic_while_spooling_replaying_or_adopting_loses_nothing() {
    require_kafka!();
    require_debug_module!();
    let mut door = Door::new(2);
    let (faults, mut nginx) = Faults::start(door.setup(SPOOL));
    let mut sent = 0;
    for point in ["export", "import", "answer", "delivered", "claimed"] {
        door.shut();
        faults.panic_at(point);
        send_numbered(nginx.port, sent..sent + 3000);
        sent += 3000;
        nginx.wait_for_counts(&[("spooled", 3000)]);
        if point == "claimed" {
            nginx.kill_worker(nginx.workers()[0]);
        }
        door.open();
        faults.wait_for_panic(&nginx, point);
        assert_all_arrive(&mut door, &nginx, sent);
    }
}

#[test]
fn a_request_whose_batch_was_interrupted_by_a_panic_is_told_that_it_may_be_written() {
    require_kafka!();
    require_debug_module!();
    let mut door = Door::new(1);
    door.open();
    let locations = format!("location / {{ kafka_pass {} timeout=1h; }}", door.topic);
    let (faults, nginx) = Faults::start(gateway(&door.address, "", &locations));
    faults.panic_at("answer");
    let response = post(&nginx, "/", "0");
    assert_eq!((response.status, &json(&response)["error"]), (504, &"lost".into()));
    faults.wait_for_panic(&nginx, "answer");
    assert_eq!(post(&nginx, "/", "1").status, 200);
    assert_exactly_once(&door.drain(&nginx), 2);
}

#[test]
fn records_settled_in_a_workers_last_event_count_as_delivered() {
    require_kafka!();
    require_debug_module!();
    let mut door = Door::new(1);
    let (faults, mut nginx) = Faults::start(door.setup(""));
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_counts(&[("buffered", 100)]);
    faults.hang_at("delivered");
    door.open();
    nginx.kill_worker(faults.wait_for_hang("delivered"));
    assert_exactly_once(&door.drain(&nginx), 100);
    nginx.wait_for_counts(&[("delivered", 100), ("dropped", 0), ("recovered", 0)]);
}

#[test]
fn records_that_are_missing_for_any_other_reason_count_as_lost() {
    /// The first slot's ring starts here, and its first record two words later.
    const FIRST_RECORD: u64 = (2 << 30) + (16 << 20) + 8;
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = door.setup("").start();
    send_numbered(nginx.port, 0..100);
    nginx.wait_for_counts(&[("buffered", 100)]);
    let worker = nginx.workers()[0];
    nginx.freeze_worker(worker);
    let memory = std::fs::File::options().read(true).write(true).open(shared_memory_path(&nginx));
    let memory = memory.unwrap();
    let mut word = [0; 4];
    memory.read_exact_at(&mut word, FIRST_RECORD).unwrap();
    // This marks it as settled, as only a bug would.
    memory.write_all_at(&(u32::from_ne_bytes(word) + 1).to_ne_bytes(), FIRST_RECORD).unwrap();
    nginx.kill_worker(worker);
    assert_eq!(door.drain(&nginx).len(), 99);
    nginx.wait_for_counts(&[("delivered", 99), ("dropped.lost", 1)]);
    nginx.wait_for_log("dropped 1 record (lost): they are missing from the buffer");
}

#[test]
fn a_death_between_two_slots_leaves_the_counts_balanced_and_nothing_lost() {
    require_kafka!();
    require_debug_module!();
    for (settings, backlog, point) in [("", "buffered", "transfer"), (SPOOL, "spooled", "claimed")]
    {
        let mut door = Door::new(1);
        let (faults, mut nginx) = Faults::start(door.setup(settings));
        send_numbered(nginx.port, 0..500);
        nginx.wait_for_counts(&[(backlog, 500)]);
        faults.hang_at(point);
        nginx.kill_worker(nginx.workers()[0]);
        door.open();
        nginx.kill_worker(faults.wait_for_hang(point));
        assert_exactly_once(&door.drain(&nginx), 500);
        nginx.wait_for_counts(&[("offered", 500), ("dropped", 0)]);
    }
}

#[test]
fn a_worker_that_is_stuck_with_the_lock_for_counts_holds_up_no_other() {
    require_kafka!();
    require_debug_module!();
    let mut door = Door::new(1);
    let (faults, mut nginx) = Faults::start(door.setup(SPOOL).workers(2));
    faults.hang_at("balance");
    nginx.kill_worker(nginx.workers()[0]);
    let stuck = faults.wait_for_hang("balance");
    wait_until("the new worker", || nginx.workers().len() == 2);
    let other = |nginx: &Nginx| nginx.workers().into_iter().find(|&id| id != stuck).unwrap();
    send_numbered(nginx.port, 0..1000);
    nginx.wait_for_counts(&[("spooled", 1000)]);
    nginx.kill_worker(other(&nginx));
    assert_exactly_once(&door.drain(&nginx), 1000);

    // One that spins never goes to sleep.
    let sleeps = || ngx_kafka_tests::process::status(other(&nginx), "voluntary_ctxt_switches");
    let before = sleeps();
    wait_until("the other to sleep", || sleeps() > before + 3);
    faults.release("balance");
}
