//! `kafka_status`, and the alert rules and the dashboard that read it.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{request, send_numbered};
use ngx_kafka_tests::{Nginx, Server, Setup, free_port, project_root, require_kafka, wait_until};
use serde_json::{Value, json};

use crate::fixtures::scene::*;

fn promtool(nginx: &Nginx, arguments: &[&str]) {
    let metrics = fs::File::open(nginx.folder().write("metrics", nginx.metrics())).unwrap();
    let output = Command::new("promtool")
        .args(arguments)
        .current_dir(project_root())
        .stdin(metrics)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn sample(nginx: &Nginx, name: &str, labels: &str) -> f64 {
    let metrics = nginx.metrics();
    let start = format!("nginx_kafka_{name}{{cluster=\"default\"{labels}}} ");
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(&start))
        .unwrap_or_else(|| panic!("no {start} in {metrics}"))
        .parse()
        .unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("nginx_kafka_")).collect()
}

#[test]
fn totals_cover_all_workers_survive_reloads_and_agree_in_both_styles() {
    require_kafka!();
    let mut door = Door::new(3);
    let mut nginx = door
        .setup("compression lz4; buffer 1m; spool spool max_size=8m after=1h; check_at_start off;")
        .workers(3)
        .start();
    let zero = nginx.wait_for_counts(&[
        ("offered", 0),
        ("buffer_limit_bytes", 1 << 20),
        ("spool_limit_bytes", 8 << 20),
    ]);
    let reasons = "buffer_full spool_full too_large invalid_topic unknown_topic not_authorized rejected timeout shutdown corrupt lost";
    for (group, names) in [
        ("refused", reasons),
        ("dropped", reasons),
        ("errors", "dns connect tls auth protocol broker spool"),
    ] {
        assert!(zero.0[group].as_object().unwrap().keys().eq(names.split(' ')));
    }
    assert!(zero.0["last_error"].is_null());

    (0..10).for_each(|round| send_numbered(nginx.port, round * 100..(round + 1) * 100));
    nginx.get("/?topic=/");
    let status = nginx.wait_for_counts(&[
        ("offered", 1001),
        ("buffered", 1000),
        ("dropped.invalid_topic", 1),
    ]);
    assert!((50_000..300_000).contains(&status.get("buffer_bytes")));
    wait_until("the outage to show", || {
        let status = nginx.status("default");
        status.0["brokers"][&door.address] == 0
            && status.0["last_error"]["cause"]
                .as_str()
                .is_some_and(|it| it.contains("Connection refused"))
            && status.get("errors.connect") > 0
            && status.get("oldest_record_age_seconds") > 0
    });
    assert!(nginx.status("default").0["last_error"]["time"].as_str().unwrap().ends_with('Z'));

    let queued = Instant::now();
    wait_until("the newest record to be late", || queued.elapsed() > Duration::from_millis(200));
    door.drain(&nginx);
    wait_until("the broker to be up", || nginx.status("default").0["brokers"][&door.address] == 1);
    assert_eq!(sample(&nginx, "broker_up", &format!(",broker=\"{}\"", door.address)), 1.0);
    nginx.reload();
    send_numbered(nginx.port, 1000..1500);
    let status =
        nginx.wait_for_counts(&[("offered", 1501), ("delivered", 1500), ("buffer_bytes", 0)]);
    assert!(
        status.get("record_bytes") > 150_000 && (1..50_000).contains(&status.get("sent_bytes"))
    );
    for (name, key) in [
        ("records_offered_total", "offered"),
        ("records_delivered_total", "delivered"),
        ("record_bytes_total", "record_bytes"),
        ("sent_bytes_total", "sent_bytes"),
        ("spool_limit_bytes", "spool_limit_bytes"),
        ("delivery_duration_seconds_count", "delivered"),
    ] {
        assert_eq!(sample(&nginx, name, ""), status.get(key) as f64, "{name}");
    }
    assert_eq!(sample(&nginx, "records_dropped_total", ",reason=\"invalid_topic\""), 1.0);
    // Each of the first thousand has waited for 200 ms at least.
    assert!(sample(&nginx, "delivery_duration_seconds_bucket", ",le=\"0.1\"") <= 500.0);
    assert!(sample(&nginx, "delivery_duration_seconds_sum", "") > 100.0);
    promtool(&nginx, &["check", "metrics"]);
}

#[test]
fn each_kind_of_error_has_its_own_count() {
    let fake = FakeBroker::start();
    let sink = FakeBroker::old();
    let names = UdpSocket::bind("127.0.0.1:0").unwrap();
    let web = Server::start(free_port(), |mut stream| {
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    });
    let login = "sasl SCRAM-SHA-256; sasl_user a; sasl_password b";
    let clusters = [
        ("dns", format!("other.test; resolver {} ipv6=off", names.local_addr().unwrap())),
        ("connect", format!("127.0.0.1:{}", free_port())),
        ("tls", format!("{}; ssl on", web.address())),
        ("auth", format!("{}; {login}", fake.server.address())),
        ("protocol", web.address()),
        ("broker", format!("{}; idempotence off", sink.server.address())),
    ];
    names.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    thread::spawn(move || crate::fixtures::dns::serve_names(&names));
    let http = clusters.each_ref().map(|(kind, brokers)| {
        format!(
            "kafka_cluster {kind} {{ brokers {brokers}; }} kafka_topic error-19-t cluster={kind};"
        )
    });
    let nginx = Setup::serving(http.concat()).with_status().start();
    nginx.get("/");
    for (kind, _) in clusters {
        wait_until(kind, || nginx.status(kind).get("errors") > 0);
        let status = nginx.status(kind);
        assert_eq!(status.get(&format!("errors.{kind}")), status.get("errors"), "{status:?}");
    }
}

#[test]
fn buffer_bytes_are_those_of_the_fullest_worker() {
    let http = |buffer| {
        cluster(
            &format!("127.0.0.1:{}", free_port()),
            &format!("buffer {buffer}; drain_timeout 1h;"),
        ) + "kafka_topic t format=id; server { listen 127.0.0.1:@PORT@; return 204; }"
    };
    let mut nginx = Setup::new(http("1m")).with_status().start();
    send_numbered(nginx.port, 1000..1200);
    let first = nginx.wait_for_counts(&[("buffered", 200)]).get("buffer_bytes");
    // The old worker stays, with its records.
    nginx.reconfigure(&http("2m"));
    nginx.wait_for_log("gracefully shutting down");
    for (range, bytes, limit) in [(1200..1300, first, 1 << 20), (1300..1600, 2 * first, 2 << 20)] {
        send_numbered(nginx.port, range.clone());
        nginx.wait_for_counts(&[
            ("buffered", range.end - 1000),
            ("buffer_bytes", bytes),
            ("buffer_limit_bytes", limit),
        ]);
    }
}

#[test]
fn names_are_escaped_and_only_reading_is_allowed() {
    let http = format!(
        "kafka_cluster 'a\"b\\\\c\\nd\u{e4}' {{ brokers 127.0.0.1:{}; }}
         server {{ listen 127.0.0.1:@PORT@; location / {{ kafka_status; limit_except GET {{ allow all; }} }} }}",
        free_port()
    );
    let nginx = Setup::new(http).with_status().start();
    assert_eq!(nginx.status("a\"b\\c\nd\u{e4}").get("offered"), 0);
    assert!(nginx.metrics().contains("{cluster=\"a\\\"b\\\\c\\nd\u{e4}\"} 0\n"));
    promtool(&nginx, &["check", "metrics"]);
    assert_eq!(
        request(nginx.port, "GET /", "", b"").header("Content-Type"),
        Some("application/json")
    );
    let refusal = request(nginx.port, "POST /", "", b"body");
    assert_eq!((refusal.status, refusal.header("Allow")), (405, Some("GET, HEAD")));
}

#[test]
fn the_rules_the_dashboard_and_the_reference_name_real_metrics() {
    let nginx = numbering(&format!("127.0.0.1:{}", free_port()), "", "t").with_status().start();
    nginx.get("/");
    wait_until("a broker", || nginx.metrics().contains("broker_up{"));
    promtool(&nginx, &["check", "rules", "nginx-conf/alerts.yml"]);
    promtool(&nginx, &["test", "rules", "t/alerts.test.yml"]);
    let metrics = nginx.metrics();
    let read = |file| fs::read_to_string(project_root().join(file)).unwrap();
    let dashboard = read("nginx-conf/dashboard.json");
    assert!(
        serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].as_array().unwrap().len() > 5
    );
    for text in [dashboard, read("nginx-conf/alerts.yml")] {
        let names = metric_names(&text);
        assert!(names.len() > 5 && names.is_subset(&metric_names(&metrics)), "{names:?}");
    }
    let reference = read("docs/metrics.md");
    for name in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE nginx_kafka_")?.split(' ').next())
    {
        assert!(reference.contains(&format!("`{name}")), "{name} is not in the reference");
    }
    for key in nginx.status("default").0.as_object().unwrap().keys() {
        assert!(reference.contains(&format!("`{key}")), "{key} is not in the reference");
    }
}

#[test]
fn the_rules_and_the_dashboard_tell_clusters_apart_under_a_scrapes_own_label() {
    let define = |name| {
        let cluster = format!("brokers 127.0.0.1:{};", free_port());
        format!("kafka_cluster {name} {{ {cluster} }} kafka_topic t cluster={name};")
    };
    let nginx = Setup::serving(define("a") + &define("b")).with_status().start();
    nginx.get("/");
    wait_until("both brokers", || nginx.metrics().matches("broker_up{").count() == 2);
    let metrics = nginx.metrics();
    let series = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let scraped = "{instance=\"web\",cluster=\"prod\",exported_cluster=";
        let series = line.rsplit_once(' ').unwrap().0.replace("{cluster=", scraped);
        let values = if series.contains("broker_up") { "0x20" } else { "1+60x20" };
        json!({"series": series, "values": values})
    });

    let read = |file| fs::read_to_string(project_root().join(file)).unwrap();
    let rules = read("nginx-conf/alerts.yml");
    let mut queries = Vec::new();
    for rule in rules.split("- alert: ").skip(1) {
        assert!(rule.contains("$labels.instance") && rule.contains("$labels.exported_cluster"));
        queries.push(format!("ALERTS{{alertname=\"{}\"}}", rule.lines().next().unwrap()));
    }
    let dashboard: Value = serde_json::from_str(&read("nginx-conf/dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            assert!(target["legendFormat"].as_str().unwrap().contains("{{exported_cluster}}"));
            let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
            let variables = ["$cluster", "$exported_cluster", "$instance"];
            queries.push(variables.iter().fold(query, |query, name| query.replace(name, ".*")));
        }
    }
    let expect_both = |query| {
        let expr = format!("count(count by (exported_cluster) ({query}))");
        json!({"expr": expr, "eval_time": "15m", "exp_samples": [{"labels": "{}", "value": 2}]})
    };
    let test = json!({
        "rule_files": [project_root().join("nginx-conf/alerts.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": series.collect::<Vec<_>>(),
            "promql_expr_test": queries.iter().map(expect_both).collect::<Vec<_>>(),
        }],
    });
    let file = nginx.folder().write("scraped.test.yml", test.to_string());
    promtool(&nginx, &["test", "rules", file.to_str().unwrap()]);
}
