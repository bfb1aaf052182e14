//! Kafka's delegation tokens.

use ngx_kafka_tests::kafka::federated::Listener;
use ngx_kafka_tests::{federated_kafka, kafka};

use crate::fixtures::scene::{assert_delivers, assert_held_back, numbering};

#[test]
fn a_token_logs_in_with_either_hash_and_only_as_a_token() {
    let kafka = federated_kafka!();
    if !kafka::is_at_least(3, 6) {
        return kafka::skip("delegation tokens without ZooKeeper need Kafka 3.6");
    }
    let (id, hmac) = kafka.create_delegation_token();
    let broker = kafka.address(Listener::Passwords);
    let login = |bits: u32, hmac: &str, switch: &str| {
        format!(
            "sasl SCRAM-SHA-{bits}; sasl_user {id}; sasl_password {hmac}; sasl_delegation_token {switch};"
        )
    };
    for bits in [256, 512] {
        let log = assert_delivers(&kafka.admin, |topic| {
            numbering(&broker, &login(bits, &hmac, "on"), topic).log_level("debug")
        });
        assert!(!log.contains(&hmac));
    }
    assert_held_back(&broker, &login(256, &hmac, "off"), &["check the user and the password"]);
    assert_held_back(&broker, &login(256, "wrong", "on"), &["the delegation token's id and HMAC"]);
}
