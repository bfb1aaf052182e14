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
        ("sasl PLAIN; sasl_delegation_token on;", &["\"sasl_delegation_token\" needs", "SCRAM"]),
        ("sasl GSSAPI; sasl_user a;", &["needs \"sasl_user\" and \"sasl_keytab\""]),
        ("sasl GSSAPI; sasl_password s3cret;", &["\"sasl_password\" needs"]),
        ("sasl_keytab nginx.conf;", &["/nginx.conf\" is not a keytab"]),
        ("sasl_service_name kafka/host@REALM;", &["without a host"]),
        ("sasl_service_name kafka;", &["needs \"sasl GSSAPI\""]),
    ];
    for (settings, expected) in cases {
        let message = Setup::new(cluster("a", settings)).test().expect_err(settings);
        let is_clear = expected.iter().all(|words| message.contains(words));
        assert!(is_clear && !message.contains("s3cret"), "{settings}: {message}");
    }
}

#[test]
fn a_space_at_either_end_of_a_password_file_gets_a_warning() {
    let settings = "sasl SCRAM-SHA-256; sasl_user a; sasl_password_file password;";
    for (text, warns) in [("s3cret \n", true), ("\ts3cret", true), ("s3cret word\r\n", false)] {
        let output = Setup::new(cluster("a", settings)).file("password", text).test().unwrap();
        assert_eq!(output.contains("/password\" starts or ends with white space"), warns);
        assert!(!output.contains("s3cret"));
    }
}
