//! The example configurations and the manual.

use std::fs;

use ngx_kafka_tests::{Setup, kafka, project_root, require_kafka, unique};

fn files(folder: &str) -> Vec<(String, String)> {
    let paths =
        fs::read_dir(project_root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_example_delivers() {
    require_kafka!();
    let kafka = kafka::shared();
    for (name, text) in files("nginx-conf") {
        let topic = unique("example");
        let http =
            text.replace("127.0.0.1:9092", &kafka.brokers()).replace("8080", "127.0.0.1:@PORT@");
        let mut nginx = Setup::new(http.replace("access-log", &topic)).start();
        assert_eq!(nginx.get("/page"), 200, "{name}");
        nginx.stop();
        let records = kafka.read(&topic);
        assert!(records.len() == 1 && records[0].text().contains("/page"), "{name}: {records:?}");
    }
}

#[test]
fn the_reference_has_every_cluster_setting() {
    let message = Setup::new("kafka_cluster { nonsense 1; }").test().unwrap_err();
    let list = message.split_once("expected ").unwrap().1.lines().next().unwrap();
    let settings: Vec<_> = list.split('"').skip(1).step_by(2).collect();
    let reference = fs::read_to_string(project_root().join("docs/directives.md")).unwrap();
    assert!(settings.len() > 15);
    for setting in settings {
        assert!(reference.contains(&format!("| `{setting} ")), "{setting} is not in the reference");
    }
}
