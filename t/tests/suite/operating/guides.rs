//! The guides' configurations do what their pages say.

use std::fs;

use ngx_kafka_tests::http::{request, send_raw};
use ngx_kafka_tests::kafka;
use ngx_kafka_tests::kafka::secured::{Listener, Secured, USER};
use ngx_kafka_tests::{
    Setup, free_port, project_root, require_kafka, require_secured_kafka, wait_until,
};

use crate::fixtures::scene::texts;

fn read(path: &str) -> String {
    fs::read_to_string(project_root().join(path)).unwrap()
}

/// Returns a file of the manifest's ConfigMap.
fn config_map_file(manifest: &str, name: &str) -> String {
    let lines = manifest.split_once(&format!("  {name}: |\n")).unwrap().1.lines();
    lines.take_while(|it| it.is_empty() || it.starts_with("    ")).collect::<Vec<_>>().join("\n")
}

#[test]
fn side_by_side_the_topics_have_what_the_files_have() {
    require_kafka!();
    let kafka = kafka::shared();
    let [access, errors] = [kafka.new_topic(1), kafka.new_topic(1)];
    let page = read("docs/replacing-the-agent.md");
    let http = page.split_once("```nginx\n").unwrap().1.split_once("```").unwrap().0;
    let http = http
        .replace("127.0.0.1:9092", &kafka.brokers())
        .replace("access-log", &access)
        .replace("error-log", &errors)
        .replace("server {", "server { listen 127.0.0.1:@PORT@; location /file { root @FOLDER@; }");
    let nginx = Setup::new(http).start();
    wait_until("the check", || nginx.get("/kafka") == 200);
    for target in ["/a", "/health", "/file"] {
        nginx.get(target);
    }
    let records = kafka.wait_for_records(&access, 2);
    assert!(nginx.folder().text("access.log").lines().eq(texts(&records)));
    assert_eq!(texts(&kafka.wait_for_records(&errors, 1)), nginx.log_lines("[error]"));
}

#[test]
fn the_guides_warnings_are_true() {
    require_kafka!();
    let kafka = kafka::shared();
    let topic = kafka.new_topic(1);
    let http = format!(
        "kafka_cluster {{ brokers {}; }} access_log off;
         kafka_format by_hand escape=json $http_user_agent; kafka_json typed {{ a $http_user_agent; }}
         kafka_topic {topic} format=by_hand; kafka_topic {topic} format=typed;",
        kafka.brokers()
    );
    let nginx = Setup::serving(http).start();
    send_raw(nginx.port, b"GET / HTTP/1.0\r\nUser-Agent: \xff\r\n\r\n");
    let records = kafka.wait_for_records(&topic, 2);
    assert_eq!(records[0].value, b"\xff");
    assert_eq!(records[1].text(), "{\"a\":\"\u{fffd}\"}");
}

#[test]
fn the_manifests_nginx_passes_its_probes_and_ships_both_logs() {
    require_secured_kafka!();
    let kafka = Secured::shared();
    let [access, errors] = [kafka.admin.new_topic(1), kafka.admin.new_topic(1)];
    let status_port = free_port();
    let manifest = read("nginx-conf/kubernetes/web.yaml");
    let http = config_map_file(&manifest, "http.conf")
        .replace("/etc/kafka/", "")
        .replace("/var/spool/nginx/", "")
        .replace("access-log", &access)
        .replace("error-log", &errors)
        .replace("8080", "127.0.0.1:@PORT@")
        .replace("8081", &format!("127.0.0.1:{status_port}"));
    // The test's own nginx.conf has the rest.
    let main = config_map_file(&manifest, "nginx.conf");
    let main = main.lines().filter(|it| it.contains("shutdown") || it.contains("error_log"));
    let environment = [
        "env".into(),
        format!("KAFKA_BROKERS={}", kafka.address(Listener::SaslOverTls)),
        "POD_NAME=web-0".into(),
    ];
    for variable in &environment[1..] {
        assert!(manifest.contains(&format!("- name: {}\n", variable.split('=').next().unwrap())));
    }
    let setup = Setup::new(http).main(&main.collect::<String>()).under(&environment);
    let setup = setup.file("ca.crt", kafka.certificates.text("root.pem"));
    let mut nginx = setup.file("user", USER.0).file("password", USER.1).workers(2).start();

    let probes = manifest.split("httpGet: { path: ").skip(1);
    let paths: Vec<_> = probes.map(|rest| rest.split(',').next().unwrap()).collect();
    assert_eq!(paths.len(), 2);
    for path in paths {
        wait_until(path, || request(status_port, &format!("GET {path}"), "", b"").status < 300);
    }
    assert_eq!(nginx.get("/page"), 200);
    send_raw(nginx.port, b"POST / HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n");
    nginx.stop();
    let records = kafka.admin.read(&access);
    // The two requests may have gone to different workers, whose records come in either order.
    assert!(records.iter().any(|it| it.text().contains("/page")));
    assert!(records.iter().all(|it| it.headers == "pod=web-0"));
    let lines = kafka.admin.read(&errors);
    assert!(lines[0].text().contains("too large body") && lines[0].text().contains("web-0"));
}
