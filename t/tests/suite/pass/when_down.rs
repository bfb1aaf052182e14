//! `when_down=refuse`, and the example that fails over with it.

use std::fs;

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::{Setup, free_port, project_root, require_kafka, wait_until};

use crate::fixtures::pass::*;
use crate::fixtures::scene::{Door, texts};

#[test]
fn a_known_outage_is_refused_without_waiting_and_only_where_that_is_asked_for() {
    let locations = "location /find { kafka_pass t timeout=10ms; }
                     location /broker { kafka_pass t when_down=refuse timeout=1h; }
                     location /buffer { kafka_pass t when_down=refuse ack=buffer; }
                     location /wait { kafka_pass t when_down=wait ack=buffer; }";
    let nginx = gateway(
        &format!("127.0.0.1:{}", free_port()),
        "drain_timeout 0; check_at_start off;",
        locations,
    )
    .start();
    assert_refusal(&post(&nginx, "/find", "a"), 503, "timeout");
    nginx.wait_for_log("refused");
    for target in ["/broker", "/buffer"] {
        assert_refusal(&post(&nginx, target, "a"), 503, "unavailable");
    }
    assert_eq!(post(&nginx, "/wait", "a").status, 202);
}

#[test]
fn the_example_fails_over_and_comes_back_and_writes_each_body_to_one_cluster() {
    require_kafka!();
    let mut door = Door::new(1);
    let standby = FakeBroker::old();
    let http = fs::read_to_string(project_root().join("nginx-conf/gateway/failover.conf"))
        .unwrap()
        .replace("127.0.0.1:9092;", &format!("{}; retry_backoff 20ms max=200ms;", door.address))
        .replace("127.0.0.1:9093", &standby.server.address())
        .replace("8080", "127.0.0.1:@PORT@")
        .replace("kafka_pass events", &format!("kafka_pass {}", door.topic));
    door.open();
    let nginx = Setup::new(http).with_status().start();
    let topic = door.topic.clone();
    let mut in_first = Vec::new();
    let mut send = |body: &str| {
        let before = standby.records(&topic);
        // A body that was sent into a connection as it broke may have been written.
        let status = post(&nginx, "/events", body).status;
        let is_in_standby = standby.records(&topic) > before;
        assert!(status == 200 || (status == 504 && !is_in_standby), "{status}");
        in_first.extend((!is_in_standby).then(|| body.to_owned()));
        is_in_standby
    };
    assert!(!send("before"));
    door.shut();
    wait_until("the failover", || send("finding out"));
    // These never reach the first cluster's buffer, so they do not wait for its timeout.
    let offered = nginx.status("default").get("offered");
    assert!((0..20).all(|_| send("during")));
    assert_eq!(nginx.status("default").get("offered"), offered);
    door.open();
    wait_until("the way back", || !send("after"));
    assert_eq!(texts(&door.drain(&nginx)), in_first);
}
