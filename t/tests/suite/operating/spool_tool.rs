//! The manual's recipes for `ngx-kafka-spool`, run as they are written. Its crate tests the rest.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Nginx, Setup, kafka, process, project_root, require_kafka, unique};

use crate::fixtures::scene::{Door, assert_exactly_once, cluster, count_by_partition};
use crate::fixtures::storage::SPOOL;

const MANUALS_SPOOL: &str = "/var/spool/nginx-kafka";

/// Returns the commands under that heading.
fn recipe(heading: &str) -> String {
    let page = fs::read_to_string(project_root().join("docs/spool-tool.md")).unwrap();
    let section = page.split_once(heading).unwrap().1;
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.into()
}

fn shell(commands: &str) -> Output {
    let tools = project_root().join("target/debug");
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    Command::new("sh").args(["-ec", commands]).env("PATH", path).output().unwrap()
}

#[track_caller]
fn run(commands: &str) -> String {
    let output = shell(commands);
    assert!(output.status.success(), "{commands}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn spool_of(nginx: &Nginx) -> String {
    nginx.folder().path().join("spool").display().to_string()
}

fn owner_of(path: impl AsRef<Path>) -> String {
    std::os::unix::fs::MetadataExt::uid(&fs::metadata(path).unwrap()).to_string()
}

/// Where the tests run as root, the workers are then another user, as on a real host.
fn as_on_a_host(setup: Setup) -> Setup {
    if process::is_root() { setup.user("daemon") } else { setup }
}

#[test]
fn a_misspelt_topics_records_reach_the_right_one() {
    require_kafka!();
    let kafka = kafka::shared();
    let (right, misspelt) = (kafka.new_topic(3), unique("misspelt"));
    let http = |topic: &str| {
        cluster(&kafka.brokers(), &format!("{SPOOL} auto_create_topics off; drain_timeout 0;"))
            + &format!("kafka_topic {topic} format=id key=$arg_id header=id:$arg_id;")
            + "server { listen 127.0.0.1:@PORT@; return 204; }"
    };
    let mut nginx = as_on_a_host(Setup::new(http(&misspelt))).with_status().workers(2).start();
    send_numbered(nginx.port, 0..500);
    nginx.wait_for_counts(&[("spooled", 500)]);
    send_numbered(nginx.port, 500..600);
    nginx.reconfigure(&http(&right));
    nginx.wait_for_counts(&[("spooled", 600), (&format!("topics.{misspelt}.waiting"), 600)]);

    let recipe = recipe("## Records wait under a misspelt topic")
        .replace(MANUALS_SPOOL, &spool_of(&nginx))
        .replace("acess-log", &misspelt)
        .replace("access-log", &right);
    let commands = recipe.strip_prefix("systemctl stop nginx\n").unwrap();
    let commands = commands.strip_suffix("systemctl start nginx\n").unwrap();
    let refusal = shell(commands);
    assert_eq!(refusal.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("a running nginx"), "{refusal:?}");

    nginx.stop();
    assert!(run(commands).contains(&format!("retargeted 600 records of \"{misspelt}\"")));
    nginx.start_again();
    nginx.wait_for_counts(&[("recovered", 600), ("delivered", 600), ("spool_bytes", 0)]);
    let records = kafka.read(&right);
    assert_exactly_once(&records, 600);
    assert_eq!(count_by_partition(&records).len(), 3);
    for record in &records {
        assert_eq!(record.key.as_ref(), Some(&record.value));
        assert_eq!(record.headers, format!("id={}", record.text()));
    }
}

#[test]
fn a_dead_machines_records_are_delivered_by_an_nginx_that_keeps_running() {
    require_kafka!();
    let mut door = Door::new(2);
    let mut dead = door.setup(SPOOL).workers(2).start();
    send_numbered(dead.port, 0..500);
    dead.wait_for_counts(&[("spooled", 500)]);
    dead.kill_all();

    door.open();
    let alive = as_on_a_host(door.setup(SPOOL)).workers(2).start();
    send_numbered(alive.port, 500..600);
    let commands = recipe("## A machine has died")
        .replace("/mnt/dead/nginx-kafka", &spool_of(&dead))
        .replace(MANUALS_SPOOL, &spool_of(&alive))
        .replace("www-data", &owner_of(spool_of(&alive)));
    assert_eq!(run(&commands), "500 records can be read, and nothing is damaged\n");
    alive.wait_for_counts(&[("recovered", 500), ("delivered", 600)]);
    assert_exactly_once(&door.drain(&alive), 600);
    assert_eq!(alive.log_lines("[error]"), [""; 0]);
}
