//! What service managers, core dumps and Lua do to a worker's process.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use ngx_kafka_tests::http::{connect, send_numbered};
use ngx_kafka_tests::process::SIGQUIT;
use ngx_kafka_tests::proxy::Rules;
use ngx_kafka_tests::{Nginx, lua, project_root, require_kafka, wait_until};

use crate::fixtures::scene::*;

const LUA_SENDS: &str = r#"
    location /send {
        content_by_lua_block {
            local cluster = assert(require("resty.kafka").cluster())
            for number = tonumber(ngx.var.arg_from), tonumber(ngx.var.arg_to) - 1 do
                assert(cluster:send("@TOPIC@", tostring(number)))
            end
            ngx.exit(204)
        }
    }"#;

fn with_lua(door: &Door, settings: &str, http: &str, server: &str) -> Nginx {
    let http = cluster(&door.address, &format!("retry_backoff 20ms max=200ms; {settings}")) + http;
    let server = format!("{LUA_SENDS} {server}").replace("@TOPIC@", &door.topic);
    lua::setup(&[], &http, &server).with_status().start()
}

fn send_from_lua(nginx: &Nginx, from: usize, to: usize) {
    assert_eq!(nginx.get(&format!("/send?from={from}&to={to}")), 204);
}

/// The worker has delivered 100 records. It must still have its connection to the broker, and then
/// its buffer.
fn assert_worker_is_unharmed(nginx: &mut Nginx, door: &mut Door) {
    send_from_lua(nginx, 100, 200);
    nginx.wait_for_counts(&[("offered", 200), ("delivered", 200), ("retries", 0)]);
    door.shut();
    send_from_lua(nginx, 200, 300);
    nginx.wait_for_counts(&[("buffered", 100)]);
    nginx.kill_worker(nginx.workers()[0]);
    assert_exactly_once(&door.drain(nginx), 300);
}

#[test]
fn a_child_that_lua_forks_touches_nothing_of_the_workers() {
    require_kafka!();
    let forks = r#"
        location /fork {
            content_by_lua_block {
                local ffi, cluster = require("ffi"), assert(require("resty.kafka").cluster())
                ffi.cdef("int fork(void); void exit(int); int kill(int, int);")
                local child = ffi.C.fork()
                if child == 0 then
                    if ngx.var.arg_sends then
                        pcall(cluster.send, cluster, "@TOPIC@", "1000")
                        collectgarbage()
                    end
                    ffi.C.exit(0)
                end
                while ffi.C.kill(child, 0) == 0 do ngx.sleep(0.01) end
                ngx.exit(204)
            }
        }"#;
    // A child that only exits is what `ngx.pipe` leaves when its program is missing.
    for target in ["/fork", "/fork?sends=1"] {
        let mut door = Door::new(1);
        door.open();
        let mut nginx = with_lua(&door, "", "", forks);
        send_from_lua(&nginx, 0, 100);
        nginx.wait_for_counts(&[("delivered", 100)]);
        assert_eq!(nginx.get(target), 204);
        assert_worker_is_unharmed(&mut nginx, &mut door);
    }
}

/// The privileged agent is a helper process that runs Lua. This makes a worker say that it is one.
const POSE_AS_HELPER: &str = r#"init_worker_by_lua_block {
    if not io.open("@FOLDER@/as-a-worker") then
        local ffi = require("ffi")
        ffi.cdef("extern uintptr_t ngx_process;")
        ffi.C.ngx_process = 4
    end
}"#;

#[test]
fn a_helper_process_that_sends_is_counted_and_adopted_and_says_that_it_has_no_spool() {
    require_kafka!();
    let mut door = Door::new(1);
    let mut nginx = with_lua(&door, "spool spool after=100ms;", POSE_AS_HELPER, "");
    send_from_lua(&nginx, 0, 100);
    assert!(nginx.wait_for_log("its records are not spooled").contains("[warn]"));
    wait_until("its gauges", || {
        let status = nginx.status("default");
        status.get("oldest_record_age_seconds") > 0 && status.0["brokers"][&door.address] == 0
    });
    nginx.wait_for_counts(&[("buffered", 100), ("spooled", 0)]);
    nginx.folder().write("as-a-worker", "");
    nginx.kill_worker(nginx.workers()[0]);
    nginx.wait_for_counts(&[("spooled", 100)]);
    assert_exactly_once(&door.drain(&nginx), 100);
}

#[test]
fn a_helper_process_that_exits_normally_leaves_its_records_to_a_worker() {
    require_kafka!();
    let mut door = Door::new(1);
    let settings = "spool spool after=100ms; drain_timeout 100ms;";
    let mut nginx = with_lua(&door, settings, POSE_AS_HELPER, "");
    send_from_lua(&nginx, 0, 100);
    nginx.wait_for_log("its records are not spooled");
    nginx.folder().write("as-a-worker", "");
    nginx.reload();
    nginx.wait_for_log("exited with code 0");
    nginx.wait_for_log("adopting 100 records");
    nginx.wait_for_counts(&[("spooled", 100), ("dropped", 0)]);
    assert_exactly_once(&door.drain(&nginx), 100);
}

/// Only the first agent sends, and not the one that follows a reload.
const SEND_FROM_AGENT: &str = r#"
    init_by_lua_block { assert(require("ngx.process").enable_privileged_agent()) }
    init_worker_by_lua_block {
        if require("ngx.process").type() == "privileged agent" and not io.open("@FOLDER@/sent") then
            local cluster = assert(require("resty.kafka").cluster())
            for number = 0, 99 do assert(cluster:send("@TOPIC@", tostring(number))) end
        end
    }"#;

#[test]
#[ignore = "needs OpenResty"]
fn openrestys_privileged_agent_delivers_or_leaves_its_records_to_a_worker() {
    require_kafka!();
    for is_kafka_up in [true, false] {
        let mut door = Door::new(1);
        if is_kafka_up {
            door.open();
        }
        let agent = SEND_FROM_AGENT.replace("@TOPIC@", &door.topic);
        let mut nginx =
            with_lua(&door, "spool spool after=100ms; drain_timeout 100ms;", &agent, "");
        nginx.wait_for_log("its records are not spooled");
        nginx.wait_for_counts(&[(if is_kafka_up { "delivered" } else { "buffered" }, 100)]);
        nginx.folder().write("sent", "");
        nginx.reload();
        if !is_kafka_up {
            nginx.wait_for_counts(&[("spooled", 100), ("dropped", 0)]);
            door.drain(&nginx);
        }
        nginx.stop();
        assert_exactly_once(&door.kafka.read(&door.topic), 100);
    }
}

#[test]
#[ignore = "needs OpenResty"]
fn a_program_from_openrestys_pipe_leaves_the_workers_connection_and_buffer_alone() {
    require_kafka!();
    let spawns = r#"
        location /spawn {
            content_by_lua_block {
                local has_run = assert(require("ngx.pipe").spawn({ ngx.var.arg_program })):wait()
                ngx.exit(has_run and 204 or 404)
            }
        }"#;
    for (program, status) in [("/bin/true", 204), ("/missing", 404)] {
        let mut door = Door::new(1);
        door.open();
        let mut nginx = with_lua(&door, "", "", spawns);
        send_from_lua(&nginx, 0, 100);
        nginx.wait_for_counts(&[("delivered", 100)]);
        assert_eq!(nginx.get(&format!("/spawn?program={program}")), status);
        assert_worker_is_unharmed(&mut nginx, &mut door);
    }
}

#[test]
fn a_core_dump_leaves_out_the_buffers() {
    let nginx = numbering("127.0.0.1:1", "buffer 256m; drain_timeout 0;", "t").start();
    nginx.get("/");
    for id in [nginx.master(), nginx.workers()[0]] {
        let maps = fs::read_to_string(format!("/proc/{id}/smaps")).unwrap();
        let mut dumped = 0;
        let mut left_out = 0;
        let mut size = 0;
        for line in maps.lines() {
            if let Some(kilobytes) = line.strip_prefix("Size:") {
                size = kilobytes.trim_end_matches("kB").trim().parse().unwrap();
            } else if line.starts_with("VmFlags:") && line.contains(" wr ") {
                *(if line.contains(" dd") { &mut left_out } else { &mut dumped }) += size;
            }
        }
        assert!(dumped < 32 * 1024, "{dumped} kB would be dumped");
        assert!(id == nginx.master() || left_out > 256 * 1024);
    }
}

/// Returns once a batch has been written, of which nginx has heard nothing, and more records wait.
fn stop_with_a_frozen_broker(door: &mut Door) -> (Nginx, usize) {
    let (mut nginx, in_flight) = start_with_a_frozen_broker(door, "1h");
    nginx.signal(SIGQUIT);
    (nginx, in_flight)
}

fn start_with_a_frozen_broker(door: &mut Door, drain_timeout: &str) -> (Nginx, usize) {
    let settings =
        format!("spool spool after=1h; drain_timeout {drain_timeout}; request_timeout 1h;");
    let nginx = door.setup(&settings).start();
    door.open_with(Rules { is_frozen: true, ..Rules::default() });
    send_numbered(nginx.port, 0..100);
    wait_until("a batch", || door.kafka.count_records(&door.topic) > 0);
    let in_flight = door.kafka.count_records(&door.topic);
    send_numbered(nginx.port, 100..200);
    (nginx, in_flight)
}

/// Returns connections whose requests lack their last line, and so keep an exiting worker.
fn begin_requests(nginx: &Nginx, count: usize) -> Vec<TcpStream> {
    let begin = |_| {
        let mut connection = connect(nginx.port);
        connection.write_all(b"GET /?id=1000 HTTP/1.0\r\n").unwrap();
        connection
    };
    let connections = (0..count).map(begin).collect();
    // The worker accepts in order, so it has them all when it answers this.
    nginx.status("default");
    connections
}

/// Counts the records that wait in the spool's files.
fn records_on_disk(nginx: &Nginx) -> usize {
    let mut tool = Command::new(project_root().join("target/debug/ngx-kafka-spool"));
    let dump = tool.arg("dump").arg(nginx.folder().path().join("spool")).output().unwrap();
    String::from_utf8_lossy(&dump.stdout).lines().count()
}

#[test]
fn a_stopping_worker_has_everything_on_disk_before_a_service_manager_kills_it() {
    require_kafka!();
    let mut door = Door::new(1);
    let (mut nginx, _) = stop_with_a_frozen_broker(&mut door);
    // Neither `after` nor any timeout would put them there within the hour.
    wait_until("all of them to be on disk", || records_on_disk(&nginx) >= 200);
    wait_until("the last file to have its name", || {
        crate::fixtures::storage::files(&nginx)
            .iter()
            .all(|file| file.extension().unwrap() == "spool")
    });
    nginx.kill_all();
    door.open_with(Rules::default());
    nginx.start_again();
    nginx.wait_for_counts(&[("recovered", 200)]);
    assert_exactly_once(&door.drain(&nginx), 200);
}

#[test]
fn an_answer_that_comes_after_its_batch_was_copied_to_disk_leaves_no_duplicate() {
    require_kafka!();
    let mut door = Door::new(1);
    let (mut nginx, in_flight) = stop_with_a_frozen_broker(&mut door);
    wait_until("all of them to be on disk", || records_on_disk(&nginx) >= 200);
    door.proxy.as_ref().unwrap().rules().is_frozen = false;
    nginx.wait();
    nginx.start_again();
    nginx.wait_for_counts(&[("recovered", 200 - in_flight)]);
    assert_exactly_once(&door.drain(&nginx), 200);
}

#[test]
fn the_batch_in_flight_reaches_the_disk_while_a_client_outlasts_a_short_drain() {
    require_kafka!();
    let mut door = Door::new(1);
    let (mut nginx, _) = start_with_a_frozen_broker(&mut door, "1s");
    let _open = begin_requests(&nginx, 1);
    nginx.signal(SIGQUIT);
    wait_until("all of them to be on disk", || records_on_disk(&nginx) >= 200);
    nginx.kill_all();
}

#[test]
fn requests_that_end_one_after_another_do_not_keep_older_records_from_the_disk() {
    require_kafka!();
    let mut door = Door::new(1);
    let (mut nginx, _) = start_with_a_frozen_broker(&mut door, "1h");
    let mut slow = begin_requests(&nginx, 60);
    nginx.signal(SIGQUIT);
    while records_on_disk(&nginx) < 200 {
        let mut connection = slow.pop().expect("the records wait for the last request");
        connection.write_all(b"\r\n").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    nginx.kill_all();
}
