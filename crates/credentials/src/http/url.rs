//! An endpoint's address, and the escaping of values in it.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ngx_kafka_client::Address;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_URL: usize = 4096;
/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It has only printable ASCII without spaces, so no part of it can end a line of a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    is_secure: bool,
    address: Address,
    path: String,
    query: String,
}

impl Url {
    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.address.host();
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether a request would show its secret to a network. The clouds' metadata services are
    /// answered by the machine's own host.
    pub fn is_exposed(&self) -> bool {
        let host = self.address.host();
        let is_metadata = host == crate::Google::METADATA_HOST
            || host.starts_with("fd00:ec2::")
            || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_link_local());
        !self.is_secure && !self.is_loopback() && !is_metadata
    }

    /// Returns a line for the log that names this endpoint.
    pub fn blame(&self, why: impl Display) -> String {
        format!("{self}: {why}")
    }

    /// Returns the address of something below this one. `path` is escaped already.
    pub(crate) fn join(&self, path: &str) -> Self {
        let path = format!("{}/{path}", self.path.trim_end_matches('/'));
        Self { path, query: String::new(), ..self.clone() }
    }

    /// Adds to the query, as [`form`] writes it.
    pub(crate) fn with_query(mut self, pairs: &[(&str, &str)]) -> Self {
        let separator = if self.query.is_empty() { "" } else { "&" };
        self.query += &format!("{separator}{}", form(pairs));
        self
    }

    /// Returns the value of the header `Host`.
    pub(crate) fn authority(&self) -> String {
        let whole = self.address.to_string();
        let usual_port = if self.is_secure { ":443" } else { ":80" };
        whole.strip_suffix(usual_port).unwrap_or(&whole).into()
    }

    /// Returns the path and the query.
    pub(crate) fn target(&self) -> String {
        let separator = if self.query.is_empty() { "" } else { "?" };
        format!("{}{separator}{}", self.path, self.query)
    }
}

/// The errors do not show the text, which may have a secret in it.
impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (is_secure, rest) = match text.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("it must start with https:// or http://"),
        };
        if rest.len() > MAX_URL || !rest.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it must be at most 4096 characters of ASCII, without spaces");
        }
        let rest = rest.split_once('#').map_or(rest, |(before, _)| before);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if authority.contains('@') {
            return Err("it must have no user or password in it");
        }
        let address = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => Address::new(host.as_bytes(), port.parse().unwrap_or(0)),
            None => Address::new(authority.as_bytes(), if is_secure { 443 } else { 80 }),
        }?;
        Ok(Self { is_secure, address, path: format!("/{path}"), query: query.into() })
    }
}

/// The query is left out, since it may hold a key.
impl Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(out, "{scheme}://{}{}", self.authority(), self.path)
    }
}

pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// Returns a query, or the body of a form. A pair whose value is empty is left out.
pub(crate) fn form(pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    let pairs: Vec<_> = given.map(|(name, value)| format!("{name}={}", escape(value))).collect();
    pairs.join("&")
}
