//! The module beside the vendors' own libraries, which `./build.sh vendors` installs.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ngx_kafka_credentials::{Aws, Environment, Source, Step};
use ngx_kafka_testkit::{Rng, pick, seeded};
use ngx_kafka_tests::certificates::Certificates;
use ngx_kafka_tests::endpoint::{Answer, Call, Endpoint};
use ngx_kafka_tests::http::send_numbered;
use ngx_kafka_tests::{Folder, Server, confinement, project_root, wait_until};
use serde_json::{Value, json};

use crate::fixtures::login::https_front;
use crate::fixtures::scene::numbering;

const TOKEN: &str = "the-token";
const SCOPE: &str = "https://127.0.0.1/.default";
const ROLE: &str = "arn:aws:iam::123456789012:role/nginx";
const AWS: &str = "sasl_identity aws region=us-east-1;";
/// The others only name the client, or are about the connection.
const HEADERS: [&str; 6] = [
    "authorization",
    "metadata",
    "metadata-flavor",
    "x-aws-ec2-metadata-token",
    "x-aws-ec2-metadata-token-ttl-seconds",
    "x-identity-header",
];

type Variables<'a> = &'a [(&'a str, &'a str)];

/// Runs a function of `t/python/vendors.py`, in an environment that has nothing of this machine's.
fn python(arguments: &[&str], variables: Variables, input: &str) -> String {
    let folder = Folder::new("vendors");
    let mut command = Command::new(env::var("VENDOR_PYTHON").unwrap());
    command.env_clear().env("HOME", folder.path());
    confinement::redirect(&mut command);
    confinement::keep_on_loopback(&mut command);
    command
        .envs(variables.iter().copied())
        .env("PYTHONPATH", env::var("VENDOR_LIBRARIES").unwrap());
    // To botocore, an empty variable is one that is set.
    for (name, _) in variables.iter().filter(|(_, value)| value.is_empty()) {
        command.env_remove(name);
    }
    command.arg("-B").arg(project_root().join("t/python/vendors.py")).args(arguments);
    let output = command.stdin(File::open(folder.write("input", input)).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Starts an endpoint that plays every service.
fn services() -> Endpoint {
    const EXPIRY: &str = "2100-01-01T00:00:00Z";
    Endpoint::start(|call| match call.fields().get("Action") {
        Some(action) => Answer::ok(format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>ID</AccessKeyId>\
             <SecretAccessKey>secret</SecretAccessKey><SessionToken>{TOKEN}</SessionToken>\
             <Expiration>{EXPIRY}</Expiration></Credentials></{action}Result></{action}Response>"
        )),
        None if call.method == "PUT" => Answer::ok("session"),
        None if call.path.ends_with("/security-credentials/") => Answer::ok("role"),
        None => Answer::ok(json!({
            "Code": "Success", "AccessKeyId": "ID", "SecretAccessKey": "secret", "Token": TOKEN,
            "Expiration": EXPIRY, "access_token": TOKEN, "token_type": "Bearer", "resource": "a",
            "expires_in": 3600, "expires_on": "4102444800", "scopes": [],
            "email": "nginx@project.iam.gserviceaccount.com",
        })),
    })
}

/// Returns the first `count` calls that nginx makes. A connection to any broker sets them off.
fn calls_of_nginx(
    endpoint: &Endpoint,
    settings: &str,
    variables: Variables,
    count: usize,
) -> Vec<Call> {
    let before = endpoint.calls().len();
    let broker = Server::silent();
    let setup =
        numbering(&broker.address(), &format!("ssl on; check_at_start off; {settings}"), "t");
    let nginx = variables.iter().fold(setup, |setup, (name, value)| setup.env(name, value)).start();
    send_numbered(nginx.port, 0..1);
    wait_until("the calls", || endpoint.calls().len() >= before + count);
    endpoint.calls()[before..before + count].into()
}

#[track_caller]
fn assert_same_calls(
    endpoint: &Endpoint,
    settings: &str,
    arguments: &[&str],
    variables: Variables,
) {
    let essence = |call: &Call| {
        // Azure's library leaves this out for App Service, where MSAL sends it.
        let is_optional =
            |name: &str| name == "metadata" && !call.header("x-identity-header").is_empty();
        let headers = HEADERS.map(|name| if is_optional(name) { "" } else { call.header(name) });
        format!("{} {} {:?} {headers:?}", call.method, call.path, call.fields())
    };
    let before = endpoint.calls().len();
    assert_eq!(python(arguments, variables, ""), TOKEN);
    let theirs: Vec<_> = endpoint.calls()[before..].iter().map(essence).collect();
    let ours = calls_of_nginx(endpoint, settings, variables, theirs.len());
    assert!(!theirs.is_empty());
    assert_eq!(ours.iter().map(essence).collect::<Vec<_>>(), theirs);
}

fn our_token(case: &Value) -> String {
    let variables = BTreeMap::from([
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "session"),
        ("AWS_REGION", "region"),
    ]);
    let mut read = |name: &str| Some(case[variables.get(name)?].as_str()?.into());
    let source = Aws::new(None, None, &[], &mut Environment(&mut read)).unwrap();
    let Step::Done(Ok(grant)) = source.fetch(0) else { panic!("fixed keys need no request") };
    grant.credential(case["seconds"].as_u64().unwrap() * 1000 + 999).secret.expose().into()
}

#[test]
#[ignore = "./build.sh vendors runs it"]
fn a_token_for_msk_equals_that_of_the_signer_of_aws_but_for_the_user_agent() {
    let rng = &mut seeded();
    let word = |rng: &mut Rng, max| {
        (0..rng.usize(1..max)).map(|_| rng.char('!'..='~')).collect::<String>()
    };
    let case = |_| {
        let session = word(rng, 1500);
        json!({
            "id": word(rng, 30), "secret": word(rng, 100), "session": pick(rng, &["", &session]),
            "region": pick(rng, &["us-east-1", "ap-southeast-4", "us-gov-west-1", "cn-north-1"]),
            "seconds": rng.u64(..5_000_000_000),
        })
    };
    let cases: Vec<_> = (0..2000).map(case).collect();
    let input: Vec<_> = cases.iter().map(Value::to_string).collect();
    let theirs = python(&["msk_tokens"], &[], &input.join("\n"));
    let without_agent = |token: &str| {
        let address = String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        address.rsplit_once("&User-Agent=").unwrap().0.to_owned()
    };
    assert_eq!(theirs.lines().count(), cases.len());
    for (case, theirs) in cases.iter().zip(theirs.lines()) {
        assert_eq!(without_agent(&our_token(case)), without_agent(theirs), "{case}");
    }
}

#[test]
#[ignore = "./build.sh vendors runs it"]
fn a_role_is_assumed_with_the_signature_that_botocore_makes() {
    let endpoint = services();
    let url = endpoint.url("/");
    for session in ["", "a/b+c=="] {
        let variables = [
            ("AWS_ACCESS_KEY_ID", "ID"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_SESSION_TOKEN", session),
            ("AWS_REGION", "eu-west-1"),
            ("AWS_ENDPOINT_URL_STS", &url),
        ];
        let settings = format!("sasl_identity aws role={ROLE};");
        let call = &calls_of_nginx(&endpoint, &settings, &variables, 1)[0];
        let input = json!({ "url": url, "body": call.body, "date": call.header("x-amz-date") });
        let theirs = python(&["sts_authorization"], &variables, &input.to_string());
        assert_eq!(
            [call.header("authorization"), call.header("x-amz-security-token")],
            [&theirs, session]
        );
    }
}

#[test]
#[ignore = "./build.sh vendors runs it"]
fn each_source_of_aws_is_asked_as_botocore_asks_it() {
    const CONTAINER: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
    let endpoint = services();
    let url = &endpoint.url("/");
    let folder = Folder::new("tokens");
    let file = &folder.write("jwt", "a.web.identity").display().to_string();
    let sources: [Variables; _] = [
        &[
            ("AWS_WEB_IDENTITY_TOKEN_FILE", file),
            ("AWS_ROLE_ARN", ROLE),
            ("AWS_ROLE_SESSION_NAME", "session"),
            ("AWS_ENDPOINT_URL_STS", url),
        ],
        &[(CONTAINER, url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "Basic abc")],
        &[(CONTAINER, url), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file)],
        &[
            (CONTAINER, ""),
            ("AWS_EC2_METADATA_DISABLED", "false"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", url),
        ],
    ];
    for variables in sources {
        assert_same_calls(&endpoint, AWS, &["aws"], variables);
    }
}

#[test]
#[ignore = "./build.sh vendors runs it"]
fn azure_is_asked_as_its_own_library_asks_it() {
    let endpoint = services();
    let url = &endpoint.url("/");
    let client = ("AZURE_CLIENT_ID", "client");
    let machine = ("AZURE_POD_IDENTITY_AUTHORITY_HOST", url.as_str());
    let app = [("IDENTITY_ENDPOINT", url.as_str()), ("IDENTITY_HEADER", "proof"), client];
    for variables in [&[machine][..], &[machine, client], &app[..2], &app] {
        assert_same_calls(&endpoint, "sasl_identity azure;", &["azure_managed", SCOPE], variables);
    }

    let certificates = Certificates::generate();
    let front = https_front(&certificates, "server", endpoint.server.port);
    let folder = Folder::new("tokens");
    let root = certificates.path("root.pem");
    let variables = [
        client,
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_FEDERATED_TOKEN_FILE", &folder.write("jwt", "a.b.c").display().to_string()),
        ("AZURE_AUTHORITY_HOST", &format!("https://localhost:{}/", front.port)),
        ("REQUESTS_CA_BUNDLE", &root),
    ];
    let settings = format!("sasl_identity azure; sasl_token_trusted_certificate {root};");
    assert_same_calls(&endpoint, &settings, &["azure_workload", SCOPE], &variables);
}

#[test]
#[ignore = "./build.sh vendors runs it"]
fn google_is_asked_as_its_own_library_asks_it() {
    let endpoint = services();
    let variables = [("GCE_METADATA_HOST", &*endpoint.server.address())];
    assert_same_calls(&endpoint, "sasl_identity google;", &["google"], &variables);
}
