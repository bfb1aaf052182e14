//! An OAuth issuer that is not ours: mock-oauth2-server, which signs real JWTs.

use std::env;
use std::net::TcpStream;

use serde_json::json;

use super::java;
use crate::process::{Process, SIGKILL};
use crate::{Folder, free_port, http, wait_until};

/// Its tokens last this long. They have the client's id as their subject.
pub const TOKEN_SECONDS: u64 = 5;
pub const AUDIENCE: &str = "kafka";

pub(super) struct Issuer {
    pub port: u16,
    _process: Process,
    _folder: Folder,
}

impl Issuer {
    pub fn start() -> Self {
        let port = free_port();
        let folder = Folder::new("issuer");
        let claims = json!({ "sub": "${clientId}", "aud": [AUDIENCE], "iss": "issuer" });
        let rule = json!({ "requestParam": "audience", "match": AUDIENCE, "claims": claims });
        let realm =
            json!({ "issuerId": "realm", "tokenExpiry": TOKEN_SECONDS, "requestMappings": [rule] });
        let main = "no.nav.security.mock.oauth2.StandaloneMockOAuth2ServerKt";
        let mut command =
            java::command_with(&format!("{}/*", env::var("ISSUER_JARS").unwrap()), &[], main);
        command.env("SERVER_HOSTNAME", "127.0.0.1").env("SERVER_PORT", port.to_string());
        let settings = json!({ "httpServer": "NettyWrapper", "tokenCallbacks": [realm] });
        command.env("JSON_CONFIG", settings.to_string());
        command.stdout(folder.append("log")).stderr(folder.append("log"));
        Self { port, _process: Process::start(command, SIGKILL), _folder: folder }
    }

    /// Its first token takes seconds, in which a short one would expire.
    pub fn warm_up(&self) {
        wait_until("the issuer", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        let form = format!("grant_type=client_credentials&audience={AUDIENCE}");
        let headers =
            "Content-Type: application/x-www-form-urlencoded\r\nAuthorization: Basic YTpi\r\n";
        let response = http::request(self.port, "POST /realm/token", headers, form.as_bytes());
        assert_eq!(response.status, 200, "{}", response.text());
    }
}
