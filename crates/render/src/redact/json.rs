//! The members of JSON that may have been cut short.
//!
//! The text is checked against the grammar as far as it goes. After a mistake it could not be known
//! what is a name and what a value, so nothing of it is given out.

use super::names::Candidate;
use super::{Draft, Names, REDACTED};
use crate::escape::json_plain_len;
use crate::json::unescape::unescape;
use crate::json::validate::skip_space;

/// Deeper JSON is not understood.
pub const MAX_DEPTH: usize = 512;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What the grammar allows next.
#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Value,
    ValueOrEnd,
    Name,
    NameOrEnd,
    Colon,
    CommaOrEnd,
    /// Objects and arrays may follow each other, as in a body of JSON lines.
    AnotherDocument,
    Nothing,
}

enum Token<'a> {
    Name(&'a [u8]),
    String(&'a [u8]),
    /// A number, `true`, `false` or `null`.
    Word,
    Open,
    Punctuation,
}

struct Scanner<'a> {
    /// It starts with the next token.
    rest: &'a [u8],
    /// This is `rest` with the white space before it.
    after_token: &'a [u8],
    expected: Expected,
    /// The closing bracket of each object and array that is open.
    open: [u8; MAX_DEPTH],
    depth: usize,
}

pub(super) fn redact(text: &[u8], names: &Names, out: &mut Draft) -> Option<()> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    let rest = Some(skip_space(text)).filter(|rest| !rest.is_empty())?;
    let mut scanner =
        Scanner { rest, after_token: text, expected: Expected::Value, open: [0; _], depth: 0 };
    let mut candidate = Candidate::new();
    let mut unwritten = text;
    let mut is_secret = false;
    while !scanner.rest.is_empty() {
        let from_token = scanner.rest;
        let depth = scanner.depth;
        match scanner.next()? {
            Token::Name(name) => {
                is_secret = is_named(name, names, &mut candidate);
                continue;
            }
            Token::Punctuation => continue,
            Token::String(text) => {
                is_secret = is_secret || holds_member(text, names, &mut candidate)
            }
            Token::Word | Token::Open => {}
        }
        if is_secret {
            while scanner.depth > depth && !scanner.rest.is_empty() {
                scanner.next()?;
            }
            out.put(&unwritten[..unwritten.len() - from_token.len()]);
            for piece in [b"\"", REDACTED, b"\""] {
                out.put(piece);
            }
            unwritten = scanner.after_token;
            is_secret = false;
        }
    }
    out.put(unwritten);
    Some(())
}

fn is_named(name: &[u8], names: &Names, candidate: &mut Candidate) -> bool {
    if !name.contains(&b'\\') {
        return names.contains(name);
    }
    candidate.clear();
    for_each_byte(name, |byte| candidate.push(byte));
    candidate.is_among(names)
}

/// Whether a string has `"name":` in it, as JSON inside JSON does.
fn holds_member(text: &[u8], names: &Names, word: &mut Candidate) -> bool {
    let mut follows_name = false;
    let mut is_found = false;
    if memchr::memchr(b'\\', text).is_some() {
        word.clear();
        for_each_innermost_byte(text, |byte| match byte {
            b'"' => {
                follows_name = word.is_among(names);
                word.clear();
            }
            b':' if follows_name => is_found = true,
            _ => {
                follows_name &= byte.is_ascii_whitespace();
                word.push(byte);
            }
        });
    }
    is_found
}

/// Each level of JSON inside JSON doubles an escape's backslashes, so a row of them counts as one.
fn for_each_innermost_byte(escaped: &[u8], mut visit: impl FnMut(u8)) {
    for piece in escaped.chunk_by(|&first, &second| first != b'\\' || second != b'\\') {
        for_each_byte(piece.strip_suffix(b"\\").unwrap_or(piece), &mut visit);
    }
}

fn for_each_byte(escaped: &[u8], mut visit: impl FnMut(u8)) {
    unescape(escaped, |piece| {
        piece.iter().copied().for_each(&mut visit);
        Some(())
    });
}

impl<'a> Scanner<'a> {
    /// Takes a token, or as much as there is of it, and the white space after it.
    fn next(&mut self) -> Option<Token<'a>> {
        use Expected::*;

        let (&first, after) = self.rest.split_first()?;
        let closing = self.depth.checked_sub(1).map(|last| self.open[last]);
        let (token, rest) = match (first, self.expected) {
            (b'"', Name | NameOrEnd) => {
                self.expected = Colon;
                split_string(after).map(|(name, rest)| (Token::Name(name), rest))?
            }
            (b'"', Value | ValueOrEnd) => {
                self.end_value(Nothing);
                split_string(after).map(|(text, rest)| (Token::String(text), rest))?
            }
            (b'{' | b'[', Value | ValueOrEnd | AnotherDocument) => {
                *self.open.get_mut(self.depth)? = if first == b'{' { b'}' } else { b']' };
                self.depth += 1;
                self.expected = if first == b'{' { NameOrEnd } else { ValueOrEnd };
                (Token::Open, after)
            }
            (b'}' | b']', NameOrEnd | ValueOrEnd | CommaOrEnd) if closing == Some(first) => {
                self.depth -= 1;
                self.end_value(AnotherDocument);
                (Token::Punctuation, after)
            }
            (b':', Colon) => {
                self.expected = Value;
                (Token::Punctuation, after)
            }
            (b',', CommaOrEnd) => {
                self.expected = if closing == Some(b'}') { Name } else { Value };
                (Token::Punctuation, after)
            }
            (_, Value | ValueOrEnd) => {
                self.end_value(Nothing);
                (Token::Word, skip_word(self.rest)?)
            }
            _ => return None,
        };
        self.after_token = rest;
        self.rest = skip_space(rest);
        Some(token)
    }

    fn end_value(&mut self, at_top_level: Expected) {
        self.expected = if self.depth > 0 { Expected::CommaOrEnd } else { at_top_level };
    }
}

/// `text` starts after the opening quote. Returns what stands before the closing one, and after it.
fn split_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = text;
    loop {
        rest = &rest[json_plain_len(rest)..];
        rest = match rest {
            [] | [b'\\'] => return Some((text, &[])),
            [b'"', after @ ..] => return Some((&text[..text.len() - rest.len()], after)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', after @ ..] => after,
            [b'\\', b'u', after @ ..] if after.iter().take(4).all(u8::is_ascii_hexdigit) => after,
            _ => return None,
        }
    }
}

/// Returns what follows a number, `true`, `false` or `null`. The text may end within it.
fn skip_word(text: &[u8]) -> Option<&[u8]> {
    for word in [&b"true"[..], b"false", b"null"] {
        if word.starts_with(text) || text.starts_with(word) {
            return Some(text.get(word.len()..).unwrap_or_default());
        }
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut rest = unsigned.strip_prefix(b"0").or_else(|| skip_digits(unsigned))?;
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = skip_digits(exponent)?;
    }
    Some(rest)
}

/// There must be a digit, unless the text ends here.
fn skip_digits(text: &[u8]) -> Option<&[u8]> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (len > 0 || text.is_empty()).then(|| &text[len..])
}
