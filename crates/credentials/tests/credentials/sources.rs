//! What each source asks, and what it makes of the answers.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ngx_kafka_credentials::http::Response;
use ngx_kafka_credentials::{Grant, Source};
use ngx_kafka_testkit::seeded;

use crate::exercise::{self, SECRET, Variables, WALL, aws, azure, google, run, source, text_of};
use crate::{add_to_corpus, damage};

const HOUR: u64 = 3_600_000;
const TOKEN: &str = r#"{"access_token":"s3cret","expires_in":3600}"#;
const KEYS: &str = r#"{"AccessKeyId":"ID","SecretAccessKey":"s3cret","Token":"s3cret",
    "Expiration":"2026-01-01T01:00:00Z"}"#;
const XML: &str = "<?xml version='1.0'?><R xmlns='a'><Credentials><AccessKeyId>ID</AccessKeyId>
    <SecretAccessKey>s3cret</SecretAccessKey><SessionToken>\n  s3cret\n</SessionToken>
    <Expiration>2026-01-01T01:00:00.000Z</Expiration></Credentials></R>";
/// These are the answers that each of [`source`]'s needs.
const ANSWERS: [&[&str]; 7] = [
    &[TOKEN],
    &[XML],
    &[KEYS],
    &["s3cret", "role", KEYS],
    &[KEYS, XML],
    &[TOKEN],
    &[r#"{"email":"a@b"}"#, TOKEN],
];

fn answer(status: u16, body: &str) -> Response {
    Response { status, body: body.into() }
}

fn from_issuer(status: u16, body: &str) -> Result<Grant, String> {
    run(&*source(0), WALL, |_| answer(status, body))
}

fn endpoints(source: Result<impl Source, String>) -> String {
    let source = source.unwrap();
    assert!(source.endpoints().iter().all(|url| !url.is_exposed()));
    source.endpoints().iter().map(|url| url.to_string()).collect::<Vec<_>>().join(" ")
}

fn decode(text: &str) -> String {
    String::from_utf8(URL_SAFE_NO_PAD.decode(text).unwrap()).unwrap()
}

#[test]
fn damaged_answers_give_a_token_or_an_error_without_their_words() {
    let rng = &mut seeded();
    for (choice, answers) in ANSWERS.iter().enumerate() {
        let input = format!("{}\x01{}", choice as u8 as char, answers.join("\0\x01")).into_bytes();
        assert_eq!(exercise::answers(&input).unwrap().lifetime, HOUR, "{choice}");
        for _ in 0..3000 {
            let damaged = [&input[..1], &damage(rng, &input[1..])].concat();
            // An instance's role is named in the log, and damage can put anything in its place.
            let why = exercise::answers(&damaged).err().filter(|_| choice != 3);
            assert!(!why.is_some_and(|why| why.contains(SECRET)), "{damaged:?}");
        }
        add_to_corpus("credentials", choice, &input);
    }
}

#[test]
fn deep_nesting_is_refused_without_using_up_the_stack() {
    for (choice, opening) in [(0, "["), (0, "{\"a\":"), (1, "<a>")] {
        let input = format!("{}\x01{}", choice as u8 as char, opening.repeat(12_000));
        assert!(exercise::answers(input.as_bytes()).is_err());
    }
}

#[test]
fn a_tokens_lifetime_comes_from_the_answer_or_the_token_or_is_assumed() {
    let jwt = |seconds: u64| {
        format!(
            "e30.{}.x",
            URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{}}}"#, WALL / 1000 + seconds))
        )
    };
    let lifetime = |token: &str, more: &str| {
        from_issuer(200, &format!(r#"{{"access_token":"{token}"{more}}}"#)).map(|it| it.lifetime)
    };
    assert_eq!(lifetime(&jwt(60), r#","expires_in":5"#), Ok(5000));
    assert_eq!(lifetime("opaque", r#","expires_in":"5""#), Ok(5000));
    assert_eq!(lifetime("opaque", r#","expires_in":3599.5"#), Ok(3_599_500));
    assert_eq!(lifetime("opaque", r#","expires_on":"1767225607""#), Ok(7000));
    assert_eq!(lifetime(&jwt(60), r#","expires_in":null"#), Ok(60_000));
    assert_eq!(lifetime("a.b.c", ""), Ok(300_000));
    assert!(lifetime(&jwt(0), "").unwrap_err().contains("check this machine's clock"));
    assert!(lifetime("opaque", r#","expires_in":-1"#).unwrap_err().contains("expired"));
    assert!(lifetime("opaque", r#","expires_in":"soon""#).unwrap_err().contains("not a number"));
}

#[test]
fn a_refusal_has_its_status_and_only_codes_that_are_known() {
    let entra =
        r#"{"error":"invalid_client","error_description":"s3cret","error_codes":[7000215]}"#;
    let why = from_issuer(401, entra).err().unwrap();
    assert!(why.starts_with("http://127.0.0.1:1/: status 401, invalid_client (AADSTS7000215): "));
    let why = from_issuer(403, r#"{"error":"s3cret"}"#).err().unwrap();
    assert!(why.ends_with("status 403, it does not accept the credentials"), "{why}");
}

#[test]
fn a_secret_that_escaping_would_change_is_tried_in_both_forms() {
    for (status, expected) in [(401, &["id:s3cret+", "id:s3cret%2B"][..]), (503, &["id:s3cret+"])] {
        let mut sent = Vec::new();
        let _ = run(&*source(0), WALL, |request| {
            let text = text_of(request);
            let basic = text.lines().find_map(|line| line.strip_prefix("Authorization: Basic "));
            sent.push(String::from_utf8(STANDARD.decode(basic.unwrap()).unwrap()).unwrap());
            answer(status, "")
        });
        assert_eq!(sent, expected);
    }
}

/// These addresses are only compared: no test may connect to one.
#[test]
fn the_default_endpoints_are_the_vendors_own() {
    let of_aws = |region, variables: Variables| endpoints(aws(Some(region), None, "a", variables));
    let web = [("AWS_WEB_IDENTITY_TOKEN_FILE", "a"), ("AWS_ROLE_ARN", "b")];
    assert_eq!(of_aws("eu-west-1", &web), "https://sts.eu-west-1.amazonaws.com/");
    assert_eq!(of_aws("cn-north-1", &web), "https://sts.cn-north-1.amazonaws.com.cn/");
    let relative = [("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/v2/credentials/a")];
    assert_eq!(of_aws("eu-west-1", &relative), "http://169.254.170.2/v2/credentials/a");
    assert_eq!(of_aws("eu-west-1", &[]), "http://169.254.169.254/");
    let ipv6 = [("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6")];
    assert_eq!(of_aws("eu-west-1", &ipv6), "http://[fd00:ec2::254]/");

    assert_eq!(endpoints(azure("", &[])), "http://169.254.169.254/metadata/identity/oauth2/token");
    let pod =
        [("AZURE_FEDERATED_TOKEN_FILE", "a"), ("AZURE_TENANT_ID", "t"), ("AZURE_CLIENT_ID", "c")];
    assert_eq!(endpoints(azure("", &pod)), "https://login.microsoftonline.com/t/oauth2/v2.0/token");
    assert_eq!(
        endpoints(google(&[])),
        "http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/"
    );
}

#[test]
fn aws_takes_the_first_source_that_is_named() {
    let all = [
        ("AWS_ACCESS_KEY_ID", "a"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "a"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://localhost/container"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://localhost/instance"),
        ("AWS_SECRET_ACCESS_KEY", "a"),
        ("AWS_ROLE_ARN", "a"),
        ("AWS_ENDPOINT_URL", "http://localhost/any"),
        ("AWS_ENDPOINT_URL_STS", "http://localhost/sts"),
    ];
    for (skipped, expected) in ["", "sts", "container", "instance"].into_iter().enumerate() {
        let found = endpoints(aws(Some("us-east-1"), None, "a", &all[skipped..]));
        assert_eq!(found.trim_start_matches("http://localhost/"), expected);
    }
}

#[test]
fn environments_that_cannot_work_are_refused_by_name() {
    let container =
        |url| aws(Some("us-east-1"), None, "a", &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)]);
    assert!(container("http://agent.example/").err().unwrap().contains("needs https"));
    for allowed in ["https://agent.example/", "http://169.254.170.23/", "http://[fd00:ec2::23]/"] {
        assert_eq!(endpoints(container(allowed)), allowed);
    }
    let arc = [("IDENTITY_ENDPOINT", "http://localhost/"), ("IMDS_ENDPOINT", "http://localhost/")];
    assert!(azure("", &arc).err().unwrap().contains("Azure Arc"));
    assert!(azure("", &arc[..1]).err().unwrap().contains("but not IDENTITY_HEADER"));
    assert!(
        google(&[("GOOGLE_APPLICATION_CREDENTIALS", "a")]).err().unwrap().contains("key files")
    );
}

#[test]
fn a_value_with_a_line_end_never_reaches_a_header() {
    let variables =
        [("IDENTITY_ENDPOINT", "http://localhost/"), ("IDENTITY_HEADER", "s3cret\r\nA: b")];
    let why = azure("", &variables).err().unwrap();
    assert!(why.contains("IDENTITY_HEADER is not one line") && !why.contains(SECRET));

    let container = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://localhost/"),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "a"),
    ];
    let source = aws(Some("us-east-1"), None, "a", &container).unwrap();
    let ngx_kafka_credentials::Step::Read(_, next) = source.fetch(WALL) else { panic!() };
    let ngx_kafka_credentials::Step::Send(request, _) = next("a\r\nB: c".into()) else { panic!() };
    assert!(request.encode().unwrap_err().contains("Authorization is not one line"));
}

#[test]
fn the_region_comes_from_the_setting_then_the_broker_then_the_environment() {
    let variables =
        [("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b"), ("AWS_REGION", "us-west-2")];
    for (setting, broker, region) in [
        (Some("eu-west-3"), "b-1.a.c2.kafka.us-east-1.amazonaws.com", "eu-west-3"),
        (None, "b-1.a.c2.kafka.us-gov-east-1.amazonaws.com:9098", "us-gov-east-1"),
        (None, "boot-a.c1.kafka-serverless.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        (None, "ec2-1-2-3-4.compute-1.amazonaws.com", "us-west-2"),
        (None, "kafka.example", "us-west-2"),
    ] {
        let grant = run(&aws(setting, None, broker, &variables).unwrap(), WALL, |_| panic!());
        let address = decode(grant.unwrap().credential(WALL).secret.expose());
        assert!(
            address.starts_with(&format!("https://kafka.{region}.amazonaws.com/?")),
            "{address}"
        );
    }
}

#[test]
fn each_login_to_aws_is_signed_anew() {
    let grant = run(&*source(2), WALL, |_| answer(200, KEYS)).unwrap();
    let later = decode(grant.credential(WALL + 61_000).secret.expose());
    assert!(later.contains("&X-Amz-Date=20260101T000101Z&"), "{later}");
}

#[test]
fn googles_token_wraps_the_access_token_and_names_its_principal() {
    let variables =
        [("GCE_METADATA_HOST", "localhost"), ("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL", "a\"b")];
    let grant = run(&google(&variables).unwrap(), WALL, |_| answer(200, TOKEN)).unwrap();
    let credential = grant.credential(WALL + 1000);
    let parts: Vec<_> = credential.secret.expose().split('.').map(decode).collect();
    let claims = r#"{"exp":1767229200,"iat":1767225601,"scope":"kafka","sub":"a\"b"}"#;
    assert_eq!(parts, [r#"{"typ":"JWT","alg":"GOOG_OAUTH2_TOKEN"}"#, claims, SECRET]);
}
