//! Batches that Kafka has written and not acknowledged, through each way in which a worker can go.

use std::fs;
use std::path::PathBuf;

use ngx_kafka_tests::http::{Client, send_numbered};
use ngx_kafka_tests::kafka::{CLUSTER_ID, Kafka};
use ngx_kafka_tests::process::{SIGQUIT, SIGTERM};
use ngx_kafka_tests::proxy::Rules;
use ngx_kafka_tests::{
    Folder, Nginx, Setup, module_under_test, project_root, require_kafka, wait_until,
};

use crate::fixtures::pass::begin;
use crate::fixtures::scene::*;
use crate::fixtures::storage::files;

const UNKNOWN_PRODUCER_ID: i16 = 59;
const INVALID_PRODUCER_EPOCH: i16 = 47;
/// The records below this are replayed. So many logged ones follow, and then one that is awaited.
const REPLAYED: usize = 100;
const AWAITED: usize = 2 * REPLAYED;
const UNANSWERED: usize = AWAITED + 1;

/// An nginx whose partitions each have a replayed and a live batch that Kafka has written.
struct Unanswered {
    door: Door,
    nginx: Nginx,
}

impl Unanswered {
    fn start(mut door: Door, is_keyed: bool) -> Self {
        let key = if is_keyed { "key=$arg_id" } else { "" };
        let settings =
            "spool spool after=1h; linger 1h; drain_timeout 100ms; retry_backoff 20ms max=100ms;";
        let http = cluster(&door.address, settings)
            + &format!(
                "server {{ listen 127.0.0.1:@PORT@;
                     location / {{ kafka_topic {0} format=id {key}; return 204; }}
                     location /pass {{ kafka_pass {0} {key} timeout=1h; }} }}",
                door.topic
            );
        let mut nginx = Setup::new(http).with_status().upgradable().start();
        send_numbered(nginx.port, 0..REPLAYED);
        nginx.stop();
        nginx.start_again();
        door.open_with(Rules { hides_success: true, ..Rules::default() });
        let wait_for_kafka = |count| {
            wait_until("Kafka to have them", || door.kafka.count_records(&door.topic) == count);
        };
        wait_for_kafka(REPLAYED);
        send_numbered(nginx.port, REPLAYED..AWAITED);
        // An awaited record ends the linger, so it shares its batch with logged ones.
        let request = begin(&nginx, &format!("/pass?id={AWAITED}"), AWAITED.to_string());
        wait_for_kafka(UNANSWERED);
        drop(request);
        nginx.wait_for_counts(&[("delivered", 0), ("spooled", REPLAYED)]);
        Self { door, nginx }
    }

    /// Sends a hundred more, lets the answers through, and returns how often each record has arrived.
    fn finish(&mut self) -> Vec<usize> {
        send_numbered(self.nginx.port, UNANSWERED..UNANSWERED + 100);
        self.door.open_with(Rules::default());
        // Only an exit ends that linger.
        self.nginx.reload();
        let mut copies = vec![0; UNANSWERED + 100];
        numbers(&self.door.drain(&self.nginx)).into_iter().for_each(|number| copies[number] += 1);
        copies
    }

    fn restart(&mut self, signal: i32) {
        self.nginx.signal(signal);
        self.nginx.wait();
        self.nginx.start_again();
    }
}

/// `counts` are those at the end, beside the ones that say that nothing was dropped or repeated.
fn assert_exactly_once_through(event: fn(&mut Unanswered), counts: &[(&str, usize)]) {
    for is_keyed in [false, true] {
        let mut scene = Unanswered::start(Door::new(3), is_keyed);
        event(&mut scene);
        assert_eq!(scene.finish(), [1; UNANSWERED + 100], "keyed: {is_keyed}");
        scene.nginx.wait_for_counts(&[counts, &[("dropped", 0), ("maybe_duplicated", 0)]].concat());
    }
}

#[test]
fn a_killed_worker_duplicates_nothing_and_its_counts_are_exact() {
    require_kafka!();
    let kill_twice = |scene: &mut Unanswered| {
        for _ in 0..2 {
            let retries = scene.nginx.status("default").get("retries");
            wait_until("a repeat", || scene.nginx.status("default").get("retries") > retries + 20);
            scene.nginx.kill_worker(scene.nginx.workers()[0]);
        }
    };
    let counts = [("offered", 201), ("recovered", REPLAYED), ("delivered", 301), ("refused", 0)];
    assert_exactly_once_through(kill_twice, &counts);
}

#[test]
fn a_reload_duplicates_nothing() {
    require_kafka!();
    assert_exactly_once_through(|scene| scene.nginx.reload(), &[("delivered", 301)]);
}

#[test]
fn a_stop_duplicates_nothing() {
    require_kafka!();
    let counts = [("recovered", UNANSWERED), ("delivered", 301)];
    assert_exactly_once_through(|scene| scene.restart(SIGQUIT), &counts);
    assert_exactly_once_through(|scene| scene.restart(SIGTERM), &counts);
}

#[test]
fn a_binary_upgrade_duplicates_nothing() {
    require_kafka!();
    assert_exactly_once_through(|scene| scene.nginx.upgrade(), &[("delivered", 301)]);
}

#[test]
fn killing_every_process_duplicates_nothing() {
    require_kafka!();
    let kill_all = |scene: &mut Unanswered| {
        scene.nginx.kill_all();
        scene.nginx.start_again();
    };
    assert_exactly_once_through(
        kill_all,
        &[("recovered", REPLAYED), ("delivered", REPLAYED + 100)],
    );
}

/// What a loss of power can take from a file is the note that was added last.
#[test]
fn a_note_that_did_not_reach_the_disk_duplicates_only_its_batch() {
    require_kafka!();
    for is_keyed in [false, true] {
        let mut scene = Unanswered::start(Door::new(3), is_keyed);
        scene.nginx.kill_all();
        let file = fs::File::options().write(true).open(&files(&scene.nginx)[0]).unwrap();
        file.set_len(file.metadata().unwrap().len() - 20).unwrap();
        scene.nginx.start_again();
        let copies = scene.finish();
        let records = scene.door.kafka.read(&scene.door.topic);
        let twice = records.iter().filter(|it| copies[it.text().parse::<usize>().unwrap()] == 2);
        let mut partitions: Vec<_> = twice.map(|record| record.partition).collect();
        partitions.dedup();
        assert!(
            copies[..REPLAYED].iter().all(|it| [1, 2].contains(it))
                && copies[REPLAYED..] == [1; 201]
        );
        assert!(!is_keyed || partitions.len() == 1, "{partitions:?}");
    }
}

#[test]
fn a_broker_that_has_disowned_the_producer_gets_counted_duplicates_but_no_awaited_one() {
    require_kafka!();
    for (code, is_keyed) in [(UNKNOWN_PRODUCER_ID, false), (INVALID_PRODUCER_EPOCH, true)] {
        let mut scene = Unanswered::start(Door::new(3), is_keyed);
        scene.door.shut();
        scene.nginx.kill_worker(scene.nginx.workers()[0]);
        wait_until("the adoption", || !scene.nginx.log_lines("adopting").is_empty());
        scene.door.open_with(Rules { disowned_error: Some(code), ..Rules::default() });
        scene.nginx.wait_for_counts(&[("maybe_duplicated", AWAITED), ("refused.lost", 1)]);
        assert_eq!(scene.finish(), [&[2; AWAITED][..], &[1; 101]].concat());
        scene.nginx.wait_for_counts(&[("maybe_duplicated", AWAITED), ("dropped", 0)]);
    }
}

/// Nobody can tell whether the old topic had the awaited record, so that is not sent again.
#[track_caller]
fn assert_new_topic_has_each_once(scene: &mut Unanswered) {
    assert_eq!(scene.finish(), [&[1; AWAITED][..], &[0], &[1; 100]].concat());
    scene.nginx.wait_for_counts(&[("maybe_duplicated", AWAITED), ("dropped", 0)]);
}

#[test]
fn a_topic_that_is_made_anew_meanwhile_gets_every_record() {
    require_kafka!();
    if !ngx_kafka_tests::kafka::is_at_least(2, 8) {
        return ngx_kafka_tests::kafka::skip("topics have no ids");
    }
    for (is_keyed, is_stopped) in [(false, true), (true, false)] {
        let mut scene = Unanswered::start(Door::new(3), is_keyed);
        scene.door.shut();
        match is_stopped {
            true => scene.restart(SIGTERM),
            false => scene.nginx.kill_worker(scene.nginx.workers()[0]),
        }
        scene.door.kafka.delete_topic(&scene.door.topic);
        scene.door.kafka.create_topic(&scene.door.topic, 3, &[]);
        assert_new_topic_has_each_once(&mut scene);
    }
}

#[test]
fn a_spool_that_is_replayed_into_another_cluster_loses_nothing() {
    require_kafka!();
    if !ngx_kafka_tests::kafka::is_at_least(2, 8) {
        return ngx_kafka_tests::kafka::skip("topics have no ids");
    }
    let mut kafka = Kafka::start(1);
    let mut scene = Unanswered::start(Door::to(kafka.admin(), 1), false);
    scene.door.shut();
    scene.restart(SIGTERM);

    // The cluster has the same id. Others get the same producer ids, and use the same numbers.
    kafka.rebuild(CLUSTER_ID);
    let (admin, topic) = (kafka.admin(), scene.door.topic.clone());
    admin.create_topic(&topic, 1, &[]);
    for count in [101, REPLAYED] {
        let mut other = numbering(&admin.brokers(), "linger 1h;", &topic).start();
        let mut client = Client::new(other.port);
        (0..count).for_each(|_| assert_eq!(client.get(&format!("/?id={AWAITED}")), 204));
        other.stop();
    }
    assert_eq!(scene.finish(), [&[1; AWAITED][..], &[201], &[1; 100]].concat());
}

#[test]
fn a_spool_that_is_restored_from_a_copy_loses_nothing() {
    require_kafka!();
    let mut scene = Unanswered::start(Door::new(3), true);
    scene.door.shut();
    scene.nginx.stop();
    let copy: Vec<_> =
        files(&scene.nginx).into_iter().map(|it| (fs::read(&it).unwrap(), it)).collect();
    scene.nginx.start_again();
    assert_eq!(scene.finish(), [1; UNANSWERED + 100]);

    scene.nginx.stop();
    copy.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    scene.nginx.start_again();
    scene.nginx.wait_for_counts(&[("recovered", UNANSWERED), ("delivered", UNANSWERED)]);
    assert_exactly_once(&scene.door.drain(&scene.nginx), UNANSWERED + 100);
}

#[test]
fn without_a_spool_a_batch_whose_answer_never_comes_is_adopted_with_its_numbers() {
    require_kafka!();
    let events: [fn(&mut Nginx); 2] =
        [|nginx| nginx.kill_worker(nginx.workers()[0]), Nginx::reload];
    for event in events {
        let mut door = Door::new(2);
        door.open();
        let mut nginx = door.setup("drain_timeout 100ms;").start();
        send_numbered(nginx.port, 0..100);
        nginx.wait_for_counts(&[("delivered", 100)]);
        door.proxy.as_ref().unwrap().rules().is_frozen = true;
        send_numbered(nginx.port, 100..200);
        wait_until("a batch to be written", || door.kafka.count_records(&door.topic) > 100);
        event(&mut nginx);
        door.shut();
        assert_exactly_once(&door.drain(&nginx), 200);
        nginx.wait_for_counts(&[("delivered", 200), ("recovered", 0), ("maybe_duplicated", 0)]);
    }
}

#[test]
fn without_idempotence_what_a_killed_worker_had_in_flight_is_counted() {
    require_kafka!();
    let mut door = Door::new(1);
    door.open_with(Rules { is_frozen: true, ..Rules::default() });
    let mut nginx = door.setup("idempotence off;").start();
    send_numbered(nginx.port, 0..100);
    wait_until("a batch to be written", || door.kafka.count_records(&door.topic) > 0);
    nginx.kill_worker(nginx.workers()[0]);
    door.shut();
    let duplicates = assert_none_lost(&door.drain(&nginx), 100);
    assert!(duplicates > 0 && duplicates <= nginx.status("default").get("maybe_duplicated"));
}

#[test]
fn a_file_of_format_1_is_replayed_beside_new_ones_through_an_upgrade() {
    require_kafka!();
    let mut door = Door::new(1);
    door.kafka.create_topic("access-log", 8, &[]);
    door.kafka.create_topic("events", 1, &[]);
    let mut nginx =
        door.setup("spool spool after=100ms; drain_timeout 100ms;").upgradable().start();
    send_numbered(nginx.port, 0..100);
    let fixtures = project_root().join("crates/spool/tests/fixtures/v1");
    let fixture = fs::read_dir(fixtures).unwrap().next().unwrap().unwrap();
    let draft = nginx.folder().write("copy", fs::read(fixture.path()).unwrap());
    fs::rename(draft, nginx.folder().path().join("spool").join(fixture.file_name())).unwrap();
    nginx.wait_for_counts(&[("recovered", 3), ("spooled", 103)]);
    nginx.upgrade();
    nginx.wait_for_counts(&[("recovered", 103)]);
    assert_exactly_once(&door.drain(&nginx), 100);
    assert_eq!(["access-log", "events"].map(|topic| door.kafka.count_records(topic)), [2, 1]);
    assert_eq!(nginx.log_lines("spool \""), [""; 0]);
}

/// Both binaries spool into one directory for a while, each in its own format.
#[test]
#[ignore = "needs OLD_MODULE, a build of release 0.1"]
fn an_upgrade_from_a_binary_that_writes_format_1_loses_nothing() {
    let mut door = Door::new(3);
    let modules = Folder::new("modules");
    let install = |module: PathBuf| {
        let draft = modules.write("draft", fs::read(module).unwrap());
        fs::rename(draft, modules.path().join("ngx_kafka_module.so")).unwrap();
    };
    install(std::env::var_os("OLD_MODULE").expect("OLD_MODULE").into());
    let setup = door.setup("spool spool after=100ms; drain_timeout 100ms;").upgradable();
    let mut nginx = setup.module(modules.path().join("ngx_kafka_module.so")).workers(2).start();
    send_numbered(nginx.port, 0..5000);
    nginx.wait_for_counts(&[("spooled", 5000)]);

    install(module_under_test().unwrap());
    let new_binary = nginx.start_new_binary();
    let mut sent = 5000;
    wait_until("files of both formats", || {
        send_numbered(nginx.port, sent..sent + 10);
        sent += 10;
        let has = |version| {
            let mut all = files(&nginx).into_iter().filter_map(|it| fs::read(it).ok());
            all.any(|bytes| bytes.get(8) == Some(&version))
        };
        has(1) && has(2)
    });
    nginx.stop();
    door.open();
    wait_until("the spool to empty", || files(&nginx).is_empty());
    assert_exactly_once(&door.drain(&nginx), sent);
    drop(new_binary);
}
