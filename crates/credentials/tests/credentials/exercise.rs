//! What is done with an endpoint's bytes, by the seeded tests here and by the fuzz targets.

use std::collections::BTreeMap;

use ngx_kafka_client::{Credential, Millis};
use ngx_kafka_credentials::http::{MAX_BODY, Request, Response, ResponseReader, Url};
use ngx_kafka_credentials::*;

/// The first second of 2026.
pub const WALL: Millis = 1_767_225_600_000;
/// It is in every secret that a source is given, and must be in no error.
pub const SECRET: &str = "s3cret";

pub type Variables<'a> = &'a [(&'a str, &'a str)];

/// Reads an answer that arrives in pieces of that length, and then ends.
pub fn read_in_pieces(bytes: &[u8], len: usize) -> Result<Response, String> {
    let mut reader = ResponseReader::default();
    for piece in bytes.chunks(len) {
        if let Some(response) = reader.receive(piece)? {
            return Ok(response);
        }
    }
    reader.finish()
}

/// The first byte is the length of the pieces, which must make no difference.
pub fn http_response(input: &[u8]) -> Option<Response> {
    let (&len, bytes) = input.split_first()?;
    let response = read_in_pieces(bytes, 4096).ok();
    assert_eq!(response, read_in_pieces(bytes, usize::from(len) + 1).ok());
    let response = response?;
    assert!(response.body.len() <= MAX_BODY && !(300..400).contains(&response.status));
    Some(response)
}

/// An address that is accepted leads to a request whose lines are the client's own.
pub fn url(input: &[u8]) -> Option<Url> {
    let url: Url = str::from_utf8(input).ok()?.parse().ok()?;
    assert_eq!(url.to_string().parse::<Url>().unwrap().to_string(), url.to_string());
    let source = oauth(&url, ClientProof::Secret);
    let _ = run(&source, WALL, |request| {
        assert_eq!(text_of(request).lines().count(), 10);
        Response { status: 500, body: Vec::new() }
    });
    Some(url)
}

/// The first byte chooses a source. Its answers follow between NULs, each after a byte that chooses
/// its status.
pub fn answers(input: &[u8]) -> Result<Grant, String> {
    let (&choice, rest) = input.split_first().ok_or("there is no input")?;
    let mut answers = rest.split(|&byte| byte == 0);
    let result = run(&*source(choice), WALL, |request| {
        let text = text_of(request);
        let head = text.split("\r\n\r\n").next().unwrap();
        assert!(head.split("\r\n").all(|line| !line.contains(char::is_control)));
        let (status, body) = answers.next().and_then(<[u8]>::split_first).unwrap_or((&0, &[]));
        Response { status: [500, 200, 400, 401][usize::from(status % 4)], body: body.into() }
    });
    match &result {
        Ok(grant) => {
            let credential = grant.credential(WALL);
            let token = credential.secret.expose();
            assert!(!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
        }
        Err(why) => assert!(why.len() < 400 && !why.contains(char::is_control), "{why}"),
    }
    result
}

/// Returns one of seven, which between them read every kind of answer.
pub fn source(choice: u8) -> Box<dyn Source> {
    const MOCK: &str = "http://127.0.0.1:1";
    let aws = |role: Option<&str>, variables: Variables| -> Box<dyn Source> {
        let variables = [variables, &[("AWS_ENDPOINT_URL", MOCK)]].concat();
        Box::new(aws(Some("us-east-1"), role, "a", &variables).unwrap())
    };
    match choice % 7 {
        0 => Box::new(oauth(&MOCK.parse().unwrap(), ClientProof::Secret)),
        1 => aws(None, &[("AWS_WEB_IDENTITY_TOKEN_FILE", "jwt"), ("AWS_ROLE_ARN", "role")]),
        2 => aws(None, &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", MOCK)]),
        3 => aws(None, &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", MOCK)]),
        4 => aws(Some("arn:aws:iam::1:role/a"), &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", MOCK)]),
        5 => Box::new(azure("", &[("AZURE_POD_IDENTITY_AUTHORITY_HOST", MOCK)]).unwrap()),
        _ => Box::new(google(&[("GCE_METADATA_HOST", "127.0.0.1:1")]).unwrap()),
    }
}

pub fn oauth(url: &Url, proof: ClientProof) -> OAuth {
    OAuth { url: url.clone(), proof, scope: String::new(), audience: String::new() }
}

pub fn aws(
    region: Option<&str>,
    role: Option<&str>,
    broker: &str,
    variables: Variables,
) -> Result<Aws, String> {
    let brokers = [broker.parse().unwrap()];
    with(variables, |it| Aws::new(region.map(String::from), role.map(String::from), &brokers, it))
}

pub fn azure(scope: &str, variables: Variables) -> Result<Azure, String> {
    let broker = "example.servicebus.windows.net:9093".parse().unwrap();
    with(variables, |environment| Azure::new(None, scope, &broker, environment))
}

pub fn google(variables: Variables) -> Result<Google, String> {
    with(variables, Google::new)
}

/// Carries out a fetch without any I/O: `answer` plays every endpoint.
pub fn run(
    source: &dyn Source,
    wall: Millis,
    mut answer: impl FnMut(&Request) -> Response,
) -> Result<Grant, String> {
    let mut step = source.fetch(wall);
    loop {
        step = match step {
            Step::Password(next) => {
                next(Credential { user: "id".into(), secret: format!("{SECRET}+").as_str().into() })
            }
            Step::Read(_, next) => next(SECRET.into()),
            Step::Send(request, next) => next(answer(&request)),
            Step::Done(result) => return result,
        }
    }
}

pub fn text_of(request: &Request) -> String {
    String::from_utf8(request.encode().unwrap()).unwrap()
}

fn with<T>(variables: Variables, make: impl FnOnce(&mut Environment) -> T) -> T {
    let variables: BTreeMap<_, _> = variables.iter().copied().collect();
    make(&mut Environment(&mut |name| variables.get(name).map(|value| value.as_bytes().into())))
}
