//! Real senders and the examples that are made for them. `./build.sh senders` installs them.

use std::env;
use std::process::{Command, Stdio};

use ngx_kafka_tests::process::{Process, SIGTERM, is_root};
use ngx_kafka_tests::{Folder, Setup, confinement, project_root};
use serde_json::{Value, json};

use super::examples::{Example, REFUSING};

/// Runs a script in `t/senders`, which is ended if it tries to leave loopback.
fn run(script: &str, arguments: &[&str]) -> Value {
    let libraries = env::var("SENDER_LIBRARIES").unwrap();
    let program = if script.ends_with(".py") { "SENDER_PYTHON" } else { "SENDER_NODE" };
    let mut command = Command::new(env::var(program).unwrap());
    command.env_clear().env("PATH", env::var("PATH").unwrap()).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("PYTHONPATH", format!("{libraries}/python"));
    command.env("NODE_PATH", format!("{libraries}/node_modules"));
    confinement::keep_on_loopback(&mut command);
    command.arg(project_root().join("t/senders").join(script)).args(arguments);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn url(example: &Example) -> String {
    format!("http://127.0.0.1:{}", example.nginx.port)
}

/// Each pair of records is the two events that the scripts send.
#[track_caller]
fn assert_segment_events(example: &Example, pairs: usize) {
    let records = example.kafka.read(&example.topics[0]);
    assert_eq!(records.len(), 2 * pairs);
    for pair in records.chunks(2) {
        let [track, identify] =
            [0, 1].map(|at| serde_json::from_slice::<Value>(&pair[at].value).unwrap());
        assert_eq!(
            (&track["event"], &track["properties"]["plan"]),
            (&json!("Signed up"), &json!("é \"x\""))
        );
        assert_eq!(identify["traits"]["seats"], 3);
        assert_eq!([0, 1].map(|at| pair[at].key.clone().unwrap()), [&b"ann"[..], b"device-1"]);
    }
}

#[test]
#[ignore = "run by ./build.sh senders"]
fn segments_sdks_deliver_each_event_once() {
    let mut example = Example::start("segment.conf", &["segment-events"], &[]);
    assert_eq!(run("senders.py", &["segment", &url(&example)]), json!([]));
    assert_eq!(run("segment.js", &[&url(&example)]), 0);
    assert!(example.statuses().iter().all(|&status| status == 200));
    assert_segment_events(&example, 3);
}

#[test]
#[ignore = "run by ./build.sh senders"]
fn segments_sdks_do_not_send_again_what_kafka_has_refused() {
    let mut example = Example::start("segment.conf", &["segment-events"], REFUSING);
    // The topic takes records that have keys.
    let keyless = example.nginx.folder().text("http.conf");
    example.nginx.folder().write("http.conf", keyless.replace("key=$person", ""));
    example.nginx.reload();
    let errors = run("senders.py", &["segment", &url(&example)]);
    assert_eq!(run("segment.js", &[&url(&example)]), 2);
    // Python reports each batch that fails, and Node has sent one.
    assert_eq!(example.statuses(), vec![400; errors.as_array().unwrap().len() + 1]);
    assert_segment_events(&example, 0);
}

#[test]
#[ignore = "run by ./build.sh senders"]
fn the_otlp_exporters_deliver_once_and_take_a_refusal_as_final() {
    let signals = ["otlp_logs", "otlp_spans", "otlp_metrics"];
    let mut example = Example::start("otlp.conf", &signals, &[]);
    run("senders.py", &["otlp", &url(&example)]);
    assert_eq!(example.statuses(), [200; 3]);
    let brokers = example.kafka.brokers();
    let topics = example.topics.iter().map(String::as_str);
    let arguments: Vec<_> = ["read_otlp", &brokers].into_iter().chain(topics).collect();
    assert_eq!(run("senders.py", &arguments), json!([["a log line"], ["a span"], ["a.counter"]]));

    let mut example = Example::start("otlp.conf", &signals, REFUSING);
    run("senders.py", &["otlp", &url(&example)]);
    assert_eq!(example.statuses(), [400; 3]);
}

#[test]
#[ignore = "run by ./build.sh senders"]
fn the_cloudevents_sdk_reads_from_kafka_what_it_sent_over_http() {
    let example = Example::start("cloudevents.conf", &["cloud-events"], &[]);
    let target = url(&example) + "/events";
    let found =
        run("senders.py", &["cloudevents", &target, &example.kafka.brokers(), &example.topics[0]]);
    let events = json!([["order-7", true], ["order-7", true], [null, true]]);
    assert_eq!(found, json!([[204, 204, 204], events]));
    assert_eq!(example.kafka.read(&example.topics[0]).len(), 3);
}

#[test]
#[ignore = "run by ./build.sh senders"]
fn a_beacon_from_chromium_arrives_plain_and_compressed() {
    let example = Example::start("pixel.conf", &["views"], &[]);
    let script = r#"
        navigator.sendBeacon(TARGET, JSON.stringify({ seconds: 3 }));
        const gzip = new Blob(['{"seconds":4}']).stream().pipeThrough(new CompressionStream("gzip"));
        new Response(gzip).arrayBuffer().then(it => navigator.sendBeacon(TARGET + "?encoding=gzip", it));"#;
    let page = format!("<script>const TARGET = '{}/beacon'; {script}</script>", url(&example));
    let site =
        Setup::new("server { listen 127.0.0.1:@PORT@; default_type text/html; root @FOLDER@; }");
    let site = site.without_module().file("index.html", page).start();

    let profile = Folder::new("chromium");
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--disable-crash-reporter", "--no-proxy-server"]);
    // No name resolves, so it can reach nothing else.
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.args(is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.arg(format!("http://127.0.0.1:{}/", site.port)).stderr(Stdio::null());
    let _chromium = Process::start(chromium, SIGTERM);

    let records = example.kafka.wait_for_records(&example.topics[0], 2);
    let views = records.iter().map(|it| serde_json::from_slice::<Value>(&it.value).unwrap());
    let mut seconds = Vec::new();
    for view in views {
        assert!(view["user_agent"].as_str().unwrap().contains("HeadlessChrome"), "{view}");
        seconds.push(view["data"]["seconds"].as_u64().unwrap());
    }
    seconds.sort_unstable();
    assert_eq!(seconds, [3, 4]);
}
