//! The parameters of a URI, a query string or a form.
//!
//! Servers differ on what separates parameters, and a value may be a URI with its own. So a name
//! may start after any of `&;?#`, while a value that is redacted ends only at `&`.

use super::names::Candidate;
use super::{Draft, Names, REDACTED, Selection};

pub(super) fn redact(value: &[u8], selection: &Selection, out: &mut Draft) -> Option<()> {
    let query = match split_scheme(value) {
        Some((scheme, rest)) => put_up_to_parameters(scheme, rest, out),
        None if is_query(value) => value,
        None => return None,
    };
    let mut candidate = Candidate::new();
    for (index, parameter) in query.split(|&byte| byte == b'&').enumerate() {
        if index > 0 {
            out.put(b"&");
        }
        let secret = match selection {
            Selection::Keep(names) => find_other(parameter, names, &mut candidate),
            Selection::Drop(names) => find_named(parameter, names, &mut candidate),
        };
        out.put(&parameter[..secret.unwrap_or(parameter.len())]);
        if secret.is_some() {
            out.put(REDACTED);
        }
    }
    Some(())
}

/// Returns false if dropping these names is quickly seen to change nothing.
pub fn may_have_secrets(query: &[u8], names: &Names) -> bool {
    let is_plain = |byte: u8| {
        byte.is_ascii() & (byte != b'%') & (byte != b'[') & (byte != b']') & (byte != b'+')
    };
    // Without an early end, the compiler looks at many bytes at once.
    let is_all_plain = query.iter().fold(true, |so_far, &byte| so_far & is_plain(byte));
    !is_all_plain || memchr::memchr_iter(b'=', query).any(|at| names.has_end_of(&query[..at]))
}

/// Splits a URI before its authority, or else before its path. A method may stand before it, as in
/// `$request`. Returns `None` for what is not a URI.
fn split_scheme(value: &[u8]) -> Option<(&[u8], &[u8])> {
    let method = value.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let target = value[method..].strip_prefix(b" ").unwrap_or(value);
    let is_of_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let rest = match target {
        [b'/' | b'?', ..] => target,
        _ => target[target.iter().take_while(is_of_scheme).count()..].strip_prefix(b"://")?,
    };
    Some(value.split_at(value.len() - rest.len()))
}

/// Writes the start of a URI without any user and password, and returns the rest.
fn put_up_to_parameters<'a>(scheme: &[u8], mut rest: &'a [u8], out: &mut Draft) -> &'a [u8] {
    let len_before =
        |text: &[u8], ends: &[u8]| text.iter().take_while(|byte| !ends.contains(byte)).count();
    out.put(scheme);
    if let Some(at) = rest[..len_before(rest, b"/?#")].iter().rposition(|&byte| byte == b'@') {
        out.put(REDACTED);
        rest = &rest[at..];
    }
    // A query string may start as a path does, so its separators end the path too.
    let (path, parameters) = rest.split_at(len_before(rest, b"?#&;"));
    out.put(path);
    parameters
}

/// JSON, XML, multipart forms and binary data would otherwise pass as names without values.
fn is_query(value: &[u8]) -> bool {
    let is_foreign = |&byte: &u8| byte <= b' ' || matches!(byte, b'"' | b'{' | b'<' | 0x7f);
    let has_foreign_name =
        |parameter: &[u8]| parameter.iter().take_while(|&&byte| byte != b'=').any(is_foreign);
    !value.split(|&byte| byte == b'&').any(has_foreign_name)
}

/// Returns where the first value starts whose name is not one of these.
fn find_other(parameter: &[u8], names: &Names, name: &mut Candidate) -> Option<usize> {
    let mut is_in_name = true;
    let mut at = 0;
    name.clear();
    while let Some(&raw) = parameter.get(at) {
        let (byte, len) = decode(raw, &parameter[at + 1..]);
        at += len;
        match raw {
            b';' | b'?' | b'#' => {
                is_in_name = true;
                name.clear();
            }
            // A query that was encoded once too often has its values after `%3D`.
            _ if byte == b'=' && is_in_name && !name.is_among(names) => return Some(at),
            b'=' => is_in_name = false,
            _ => name.push(byte),
        }
    }
    None
}

/// Returns where the first value starts that has one of these names. The name may be a part of a
/// longer one, as in `user[password]`, or be inside an encoded URI, as in `next=%2F%3Ftoken%3D`.
fn find_named(parameter: &[u8], names: &Names, word: &mut Candidate) -> Option<usize> {
    let mut is_named = false;
    let mut start = 0;
    let mut has_brackets = false;
    let mut at = 0;
    word.clear();
    while let Some(&raw) = parameter.get(at) {
        let (byte, len) = decode(raw, &parameter[at + 1..]);
        match byte {
            b'[' | b']' => {
                is_named |= word.is_among(names);
                has_brackets = true;
                word.clear();
            }
            b'=' | b'&' | b';' | b'?' | b'#' => {
                if byte == b'=' {
                    is_named |= word.is_among(names);
                    is_named |= has_brackets && is_whole_name(&parameter[start..at], names, word);
                    if is_named {
                        return Some(at + len);
                    }
                }
                // To a server, an encoded separator is a part of the name.
                is_named &= len > 1;
                has_brackets = false;
                start = at + len;
                word.clear();
            }
            _ => word.push(byte),
        }
        at += len;
    }
    None
}

fn is_whole_name(mut encoded: &[u8], names: &Names, name: &mut Candidate) -> bool {
    name.clear();
    while let [raw, rest @ ..] = encoded {
        let (byte, len) = decode(*raw, rest);
        name.push(byte);
        encoded = &encoded[len..];
    }
    name.is_among(names)
}

/// Returns the byte that `first` stands for, and how many bytes that takes.
#[inline]
fn decode(first: u8, rest: &[u8]) -> (u8, usize) {
    let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
    match first {
        b'+' => (b' ', 1),
        b'%' => {
            digit(0).zip(digit(1)).map_or((b'%', 1), |(high, low)| ((high << 4 | low) as u8, 3))
        }
        _ => (first, 1),
    }
}
