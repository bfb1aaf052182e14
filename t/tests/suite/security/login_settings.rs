//! Settings for logging in that do not go together.

use ngx_kafka_tests::Setup;

use crate::fixtures::scene::cluster;

#[test]
fn each_mistake_fails_the_test_of_the_configuration_and_is_named() {
    let cases: &[(&str, &[&str])] = &[
        ("sasl_token_url login.example;", &["\"sasl_token_url\"", "start with https://"]),
        ("sasl_token_url https://a:s3cret@c/;", &["no user or password"]),
        ("sasl_token_url https://a;", &["\"sasl_token_url\" needs", "OAUTHBEARER"]),
        ("sasl OAUTHBEARER; sasl_token_url https://a; sasl_user a;", &["\"sasl_assertion_file\""]),
        ("sasl OAUTHBEARER; sasl_audience a;", &["\"sasl_audience\" needs", "sasl_token_url"]),
        ("sasl_assertion_file missing;", &["/missing\"", "No such file"]),
        ("sasl_token_url https://a; sasl_identity google;", &["only one of"]),
        ("sasl_identity oracle;", &["\"oracle\"", "\"azure\" or \"google\""]),
        ("sasl_identity aws profile=a;", &["\"profile=a\"", "region=name or role=arn"]),
        ("sasl_identity aws role=a role=b;", &["duplicate \"role=\""]),
        ("sasl_identity google;", &["\"sasl_identity\" needs \"ssl on\""]),
        ("sasl_identity google; sasl PLAIN;", &["\"sasl_identity\" needs", "OAUTHBEARER"]),
        ("sasl_identity aws; sasl_scope a;", &["\"sasl_scope\" needs", "azure"]),
        ("ssl on; sasl_identity aws;", &["add \"region=\""]),
        ("ssl on; sasl_identity aws region=us-east1;", &["\"us-east1\" is not a region"]),
        ("ssl on; sasl_identity aws region=us-east-1 role=nginx;", &["a role's ARN"]),
        ("ssl on; sasl_identity azure; sasl_scope a b;", &["only one scope"]),
    ];
    for (settings, expected) in cases {
        let message = Setup::new(cluster("a", settings)).test().expect_err(settings);
        let is_clear = expected.iter().all(|words| message.contains(words));
        assert!(is_clear && !message.contains("s3cret"), "{settings}: {message}");
    }
}
