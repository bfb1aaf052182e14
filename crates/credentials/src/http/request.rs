//! A request, and its bytes.

use super::{Url, form};

pub(crate) const USER_AGENT: &str = concat!("ngx_kafka/", env!("CARGO_PKG_VERSION"));
const FORM: &str = "application/x-www-form-urlencoded";

pub struct Request {
    method: &'static str,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: String,
}

impl Request {
    pub(crate) fn new(method: &'static str, url: Url) -> Self {
        let headers = vec![("Host", url.authority())];
        Self { method, url, headers, body: String::new() }
    }

    /// A field whose value is empty is left out.
    pub(crate) fn post(url: Url, fields: &[(&str, &str)]) -> Self {
        Self { body: form(fields), ..Self::new("POST", url) }.header("Content-Type", FORM)
    }

    pub(crate) fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub(crate) fn body(&self) -> &str {
        &self.body
    }

    /// Fails if a value could end its header's line.
    pub fn encode(&self) -> Result<Vec<u8>, String> {
        let mut text = format!("{} {} HTTP/1.1\r\n", self.method, self.url.target());
        for (name, value) in &self.headers {
            if !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
                return Err(format!("the value for its header {name} is not one line of ASCII"));
            }
            text += &format!("{name}: {value}\r\n");
        }
        if self.method != "GET" {
            text += &format!("Content-Length: {}\r\n", self.body.len());
        }
        text += &format!("User-Agent: {USER_AGENT}\r\nConnection: close\r\n\r\n{}", self.body);
        Ok(text.into())
    }
}
