//! The parts of a line: `2026/01/31 09:30:00 [error] 12#12: *3 message, client: ..., server: ...`
//!
//! nginx escapes nothing, so a client can put text that looks like these parts into the message.

use memchr::memmem::find;

/// What nginx appends in quotes after the server, in its order.
const QUOTED: [&str; 5] = ["request", "subrequest", "upstream", "host", "referrer"];
/// This follows a stream session's upstream.
const STREAM_BYTES: &[u8] = b"\", bytes from/to client:";

#[derive(Debug, Default, PartialEq)]
pub struct Line<'a> {
    /// All of it, without its newline.
    pub text: &'a [u8],
    pub level: &'a [u8],
    pub pid: Option<u64>,
    pub connection: Option<u64>,
    /// All that follows the connection's number, the parts below included.
    pub message: &'a [u8],
    pub client: Option<&'a [u8]>,
    pub server: Option<&'a [u8]>,
    pub request: Option<&'a [u8]>,
    pub upstream: Option<&'a [u8]>,
    pub host: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    /// Text of another shape is all message.
    pub fn parse(text: &'a [u8]) -> Self {
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let mut line = Self { text, message: text, ..Self::default() };
        if line.read_start().is_some() {
            line.read_context();
        }
        line
    }

    fn read_start(&mut self) -> Option<()> {
        let (_time, rest) = split(self.text, b" [")?;
        let (level, rest) = split(rest, b"] ")?;
        let (pid, rest) = split(rest, b"#")?;
        let (_thread, message) = split(rest, b": ")?;
        self.pid = Some(number(pid)?);
        self.level = level;
        self.message = message;
        if let Some((digits, rest)) = message.strip_prefix(b"*").and_then(|it| split(it, b" "))
            && let Some(connection) = number(digits)
        {
            self.connection = Some(connection);
            self.message = rest;
        }
        Some(())
    }

    /// Each part is looked for only where the one before it ends, so the Referer, which is last,
    /// cannot stand in for one that is absent.
    fn read_context(&mut self) -> Option<()> {
        let starts = [&b", client: "[..], b", udp client: "].map(|it| split(self.message, it));
        let (_, rest) = starts.into_iter().flatten().min_by_key(|(before, _)| before.len())?;
        let (client, rest) = until_comma(rest);
        self.client = Some(client);
        let (server, mut rest) = until_comma(rest.strip_prefix(b", server: ")?);
        self.server = Some(server);
        for (position, name) in QUOTED.iter().enumerate() {
            let Some(quoted) = rest.strip_prefix(opening(name).as_bytes()) else { continue };
            let value;
            (value, rest) = until_closing_quote(quoted, &QUOTED[position + 1..]);
            match *name {
                "request" => self.request = Some(value),
                "upstream" => self.upstream = Some(value),
                "host" => self.host = Some(value),
                _ => {}
            }
        }
        Some(())
    }
}

fn opening(name: &str) -> String {
    format!(", {name}: \"")
}

/// A value may have quotes of its own, so it ends where a `later` part begins, or the line does.
fn until_closing_quote<'a>(text: &'a [u8], later: &[&str]) -> (&'a [u8], &'a [u8]) {
    let ends = later.iter().map(|name| find(text, format!("\"{}", opening(name)).as_bytes()));
    match ends.chain([find(text, STREAM_BYTES)]).flatten().min() {
        Some(end) => (&text[..end], &text[end + 1..]),
        None => (text.strip_suffix(b"\"").unwrap_or(text), b""),
    }
}

fn until_comma(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(find(text, b", ").unwrap_or(text.len()))
}

fn split<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    find(text, separator).map(|at| (&text[..at], &text[at + separator.len()..]))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "2026/01/31 09:30:00 [error] 12#13: *4 failed";

    fn context(rest: &str) -> String {
        let text = format!("{START}{rest}\n");
        let line = Line::parse(text.as_bytes());
        assert_eq!((line.level, line.pid, line.connection), (&b"error"[..], Some(12), Some(4)));
        assert_eq!(line.message, format!("failed{rest}").as_bytes());
        let parts = [line.client, line.server, line.request, line.upstream, line.host];
        parts.map(|part| part.map_or("-", |it| str::from_utf8(it).unwrap())).join("|")
    }

    #[test]
    fn each_shape_that_nginx_writes_gives_its_parts() {
        for (rest, expected) in [
            ("", "-|-|-|-|-"),
            (", client: ::1, server: 0.0.0.0:80", "::1|0.0.0.0:80|-|-|-"),
            (
                r#", client: a, server: , request: "GET /" x", subrequest: "/s", upstream: "u", host: "h""#,
                r#"a||GET /" x|u|h"#,
            ),
            (r#", udp client: a, server: s, upstream: "u", bytes from/to client:0/0"#, "a|s|-|u|-"),
            (r#", client: a, server: s, request: "GET /cut"#, "a|s|GET /cut|-|-"),
            (
                r#", client: a, server: s, request: "r", referrer: "x", upstream: "u", client: b""#,
                "a|s|r|-|-",
            ),
        ] {
            assert_eq!(context(rest), expected);
        }
    }

    #[test]
    fn a_line_that_is_cut_anywhere_keeps_its_text() {
        let text = format!(r#"{START}, client: a, server: s, request: "r", host: "h""#);
        for len in 0..=text.len() {
            let cut = &text.as_bytes()[..len];
            assert!(cut.ends_with(Line::parse(cut).message) && Line::parse(cut).text == cut);
        }
    }
}
