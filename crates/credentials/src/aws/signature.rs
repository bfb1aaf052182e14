//! Signature Version 4, for the two requests that need it.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use ngx_kafka_client::Millis;
use sha2::{Digest, Sha256};

use super::keys::Keys;
use crate::http::{Request, USER_AGENT, form};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// Later times cannot be written with a year of four digits.
const LAST_SECOND: u64 = 253_402_300_799;

struct Signer<'a> {
    keys: &'a Keys,
    /// As in `20261226T120000Z`.
    timestamp: String,
    /// The date, the region, the service and a constant, between slashes.
    scope: String,
}

/// Returns what MSK takes for a token: a presigned address, to which nothing is ever sent.
pub fn token(keys: &Keys, region: &str, wall: Millis) -> String {
    let signer = Signer::new(keys, region, "kafka-cluster", wall);
    let host = format!("kafka.{region}.amazonaws.com");
    let start = form(&[
        ("Action", "kafka-cluster:Connect"),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", &signer.credential()),
        ("X-Amz-Date", &signer.timestamp),
        ("X-Amz-Expires", "900"),
    ]);
    let session = ("X-Amz-Security-Token", keys.session_token.expose());
    let headers = ("X-Amz-SignedHeaders", "host");
    // The signature is over the sorted query, while AWS's signer for Python sends the session last.
    let sorted = format!("{start}&{}", form(&[session, headers]));
    let signature = signer.sign("GET", "/", &sorted, &[("host", &host)], "");
    let end =
        form(&[headers, session, ("X-Amz-Signature", &signature), ("User-Agent", USER_AGENT)]);
    URL_SAFE_NO_PAD.encode(format!("https://{host}/?{start}&{end}"))
}

pub fn sign_for_sts(mut request: Request, keys: &Keys, region: &str, wall: Millis) -> Request {
    let signer = Signer::new(keys, region, "sts", wall);
    let host = request.url().authority();
    let mut headers = vec![("host", host.as_str()), ("x-amz-date", &signer.timestamp)];
    if !keys.session_token.expose().is_empty() {
        headers.push(("x-amz-security-token", keys.session_token.expose()));
    }
    let signature = signer.sign("POST", &request.url().target(), "", &headers, request.body());
    let authorization = format!(
        "{ALGORITHM} Credential={}, SignedHeaders={}, Signature={signature}",
        signer.credential(),
        names(&headers)
    );
    // Every request has its host already.
    for &(name, value) in &headers[1..] {
        request = request.header(name, value);
    }
    request.header("Authorization", authorization)
}

impl<'a> Signer<'a> {
    fn new(keys: &'a Keys, region: &str, service: &str, wall: Millis) -> Self {
        let time = UNIX_EPOCH + Duration::from_secs((wall / 1000).min(LAST_SECOND));
        let timestamp = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "");
        let scope = format!("{}/{region}/{service}/aws4_request", &timestamp[..8]);
        Self { keys, timestamp, scope }
    }

    fn credential(&self) -> String {
        format!("{}/{}", self.keys.id, self.scope)
    }

    /// The query and the headers are sorted, and the headers' names are in lower case.
    fn sign(
        &self,
        method: &str,
        path: &str,
        query: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> String {
        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let request = [method, path, query, &lines, &names(headers), &digest(body)].join("\n");
        let statement = [ALGORITHM, &self.timestamp, &self.scope, &digest(&request)].join("\n");
        let secret = format!("AWS4{}", self.keys.secret.expose()).into_bytes();
        let key = self.scope.split('/').fold(secret, |key, part| mac(&key, part));
        hex(&mac(&key, &statement))
    }
}

fn names(headers: &[(&str, &str)]) -> String {
    headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";")
}

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

fn digest(text: &str) -> String {
    hex(&Sha256::digest(text))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
