//! Amazon MSK's IAM, on a broker that checks each token with AWS's own signer.

use std::thread;
use std::time::{Duration, SystemTime};

use ngx_kafka_tests::certificates::Certificates;
use ngx_kafka_tests::endpoint::{Answer, Call, Endpoint};
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Setup, federated_kafka, wait_until};
use serde_json::json;

use crate::fixtures::login::*;
use crate::fixtures::scene::{assert_exactly_once, cluster};

const REGION: &str = "eu-central-1";
const IDENTITY: &str = "sasl_identity aws region=eu-central-1;";
const ROLE: &str = "arn:aws:iam::123456789012:role/nginx";
const SECRET: &str = "s3cret/key+";
const SESSION: &str = "s3cret/session+token==";
const CONTAINER: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";

/// Returns the id of new keys, and when they expire.
fn keys(mint: &Mint, principal: Option<&str>) -> (String, String) {
    let expiry = SystemTime::now() + Duration::from_secs(SHORT);
    let id = mint.issue(principal, SHORT, &[REGION, SECRET, SESSION]);
    (id, humantime::format_rfc3339_millis(expiry).to_string())
}

fn keys_in_json(mint: &Mint, principal: Option<&str>) -> Answer {
    let (id, expiry) = keys(mint, principal);
    Answer::ok(json!({
        "Code": "Success", "AccessKeyId": id, "SecretAccessKey": SECRET, "Token": SESSION,
        "Expiration": expiry,
    }))
}

fn sts(mint: &Mint) -> Endpoint {
    let mint = mint.clone();
    Endpoint::start(move |call| {
        let fields = call.fields();
        let action = &fields["Action"];
        let (id, expiry) = keys(&mint, Some(&fields["RoleSessionName"]));
        Answer::ok(format!(
            "<{action}Response xmlns=\"https://sts.amazonaws.com/doc/2011-06-15/\">
               <{action}Result><Credentials>
                 <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>
                 <SessionToken>{SESSION}</SessionToken><Expiration>{expiry}</Expiration>
               </Credentials></{action}Result>
             </{action}Response>"
        ))
    })
}

fn wait_for_call(endpoint: &Endpoint, is_it: impl Fn(&Call) -> bool) {
    wait_until("the call", || endpoint.calls().iter().any(&is_it));
}

#[test]
fn keys_from_the_environment_outlast_a_binary_upgrade_and_a_wrong_one_is_refused() {
    let kafka = federated_kafka!();
    let mint = Mint::new(kafka);
    let id = mint.issue(None, LONG, &[REGION, SECRET]);
    let start = |secret: &str| {
        let (topic, setup) = mint.setup("sasl_identity aws;");
        let setup = setup.env("AWS_ACCESS_KEY_ID", &id).env("AWS_SECRET_ACCESS_KEY", secret);
        (topic, setup.env("AWS_REGION", REGION).upgradable().start())
    };
    let (topic, mut nginx) = start(SECRET);
    send_numbered(nginx.port, 0..50);
    nginx.upgrade();
    send_numbered(nginx.port, 50..100);
    nginx.stop();
    assert_exactly_once(&kafka.admin.read(&topic), 100);

    let (_, nginx) = start("s3cret/other");
    send_numbered(nginx.port, 0..1);
    nginx.wait_for_log("OAUTHBEARER authentication failed: it answered SASL_AUTHENTICATION_FAILED");
    assert!(!nginx.log().contains("s3cret"));
}

#[test]
fn a_web_identity_is_exchanged_over_tls_through_expiry_and_rotation() {
    let mint = Mint::new(federated_kafka!());
    let sts = sts(&mint);
    let certificates = Certificates::generate();
    let front = https_front(&certificates, "server", sts.server.port);
    let (topic, setup) = mint.setup(IDENTITY);
    let mut nginx = setup
        .file("jwt", "first")
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", "@FOLDER@/jwt")
        .env("AWS_ROLE_ARN", ROLE)
        .env("AWS_ENDPOINT_URL_STS", &format!("https://localhost:{}", front.port))
        .env("AWS_CA_BUNDLE", &certificates.path("root.pem"))
        .start();
    let file = nginx.folder().path().join("jwt");
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_for_call(&sts, |call| call.fields()["WebIdentityToken"] == "first");
            std::fs::write(file, "second").unwrap();
        });
        mint.assert_renews(&topic, &mut nginx);
    });
    let last = sts.calls().pop().unwrap().fields();
    assert_eq!([&last["WebIdentityToken"], &last["RoleArn"]], ["second", ROLE]);
}

/// EKS Pod Identity gives each set of keys another session name, and so another principal.
#[test]
fn a_containers_keys_last_through_expiry_rotation_and_changes_of_principal() {
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let agent = Endpoint::start(move |_| keys_in_json(&copy, None));
    let (topic, setup) = mint.setup(IDENTITY);
    let mut nginx = setup
        .file("jwt", "first")
        .env(CONTAINER, &agent.url("/v1/credentials"))
        .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "@FOLDER@/jwt")
        .start();
    let file = nginx.folder().path().join("jwt");
    thread::scope(|scope| {
        scope.spawn(|| {
            wait_for_call(&agent, |call| call.header("authorization") == "first");
            std::fs::write(file, "second\n").unwrap();
        });
        mint.assert_renews(&topic, &mut nginx);
    });
    let last = agent.calls().pop().unwrap();
    assert_eq!([last.header("authorization"), &last.path], ["second", "/v1/credentials"]);
}

#[test]
fn an_instances_keys_last_through_expiry_and_rotation() {
    const ROLES: &str = "/latest/meta-data/iam/security-credentials/";
    let mint = Mint::new(federated_kafka!());
    let copy = mint.clone();
    let service = Endpoint::start(move |call| {
        let has_lifetime = call.header("x-aws-ec2-metadata-token-ttl-seconds") == "21600";
        match (&*call.method, call.path.strip_prefix(ROLES)) {
            ("PUT", _) if call.path == "/latest/api/token" && has_lifetime => {
                Answer::ok("session==")
            }
            _ if call.header("x-aws-ec2-metadata-token") != "session==" => {
                Answer::Status(401, String::new())
            }
            ("GET", Some("")) => Answer::ok("web+role\n"),
            ("GET", Some("web+role")) => keys_in_json(&copy, Some("instance")),
            _ => Answer::Status(404, String::new()),
        }
    });
    let (topic, setup) = mint.setup(IDENTITY);
    let setup = setup.env(CONTAINER, "").env("AWS_EC2_METADATA_DISABLED", "false");
    let mut nginx = setup.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &service.url("/")).start();
    mint.assert_renews(&topic, &mut nginx);
}

#[test]
fn a_role_is_assumed_with_other_keys_through_expiry() {
    let mint = Mint::new(federated_kafka!());
    let sts = sts(&mint);
    let (topic, setup) = mint.setup(&format!("sasl_identity aws region={REGION} role={ROLE};"));
    let setup = setup.env("AWS_ACCESS_KEY_ID", "BASE").env("AWS_SECRET_ACCESS_KEY", SECRET);
    mint.assert_renews(&topic, &mut setup.env("AWS_ENDPOINT_URL", &sts.url("")).start());
    let call = &sts.calls()[0];
    assert_eq!([&call.fields()["Action"], &call.fields()["RoleArn"]], ["AssumeRole", ROLE]);
    assert!(call.header("authorization").starts_with("AWS4-HMAC-SHA256 Credential=BASE/"));
}

#[test]
fn a_refusal_by_sts_is_named_by_its_code_alone() {
    let mint = Mint::new(federated_kafka!());
    let refusal =
        "<ErrorResponse><Error><Code>AccessDenied</Code><Message>s3cret</Message></Error>";
    let sts = Endpoint::start(move |_| Answer::Status(403, format!("{refusal}</ErrorResponse>")));
    let (_, setup) = mint.setup(IDENTITY);
    let setup = setup.file("jwt", "s3cret").env("AWS_WEB_IDENTITY_TOKEN_FILE", "@FOLDER@/jwt");
    let nginx = setup.env("AWS_ROLE_ARN", ROLE).env("AWS_ENDPOINT_URL", &sts.url("")).start();
    send_numbered(nginx.port, 0..1);
    nginx.wait_for_log(&format!("{}: status 403, AccessDenied: check the role", sts.url("/")));
    assert!(!nginx.log().contains("s3cret"));
}

#[test]
fn an_environment_that_cannot_work_fails_the_test_of_the_configuration() {
    for (name, value, expected) in [
        (CONTAINER, "", "found no credentials"),
        ("AWS_ACCESS_KEY_ID", "a", "but not AWS_SECRET_ACCESS_KEY"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "a", "but not AWS_ROLE_ARN"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "s3cret\r\nA: b", "is not one line"),
        ("AWS_PROFILE", "a", "profiles are not read"),
    ] {
        let setup = Setup::new(cluster("a", &format!("ssl on; {IDENTITY}"))).env(name, value);
        let message = setup.test().unwrap_err();
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
    }
}
