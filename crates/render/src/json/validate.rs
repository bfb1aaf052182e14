//! Decides whether a value may be embedded as JSON.
//!
//! The parsers on crates.io allocate for nesting or escapes, which the log phase must not. This
//! is also stricter than the grammar where consumers are: surrogates must pair, numbers must fit
//! a double, and depth is limited. Each `skip_*` returns what follows the thing that it names.

use super::number::skip_unsigned;

const MAX_DEPTH: u32 = 64;

pub(super) fn is_json(value: &[u8]) -> bool {
    skip_value(value, 0) == Some(&[]) && str::from_utf8(value).is_ok()
}

/// Skips the white space on both sides too.
pub(crate) fn skip_value(text: &[u8], depth: u32) -> Option<&[u8]> {
    let text = skip_space(text);
    let rest = match text.split_first()? {
        (b'"', rest) => skip_string(rest),
        (b'[', rest) if depth < MAX_DEPTH => {
            skip_list(rest, b']', |element| skip_value(element, depth + 1))
        }
        (b'{', rest) if depth < MAX_DEPTH => skip_list(rest, b'}', |member| {
            let after_name = skip_string(skip_space(member).strip_prefix(b"\"")?)?;
            skip_value(skip_space(after_name).strip_prefix(b":")?, depth + 1)
        }),
        (b't', rest) => rest.strip_prefix(b"rue"),
        (b'f', rest) => rest.strip_prefix(b"alse"),
        (b'n', rest) => rest.strip_prefix(b"ull"),
        (b'-', rest) => skip_unsigned(rest),
        _ => skip_unsigned(text),
    };
    rest.map(skip_space)
}

fn skip_list(
    mut text: &[u8],
    close: u8,
    skip_item: impl Fn(&[u8]) -> Option<&[u8]>,
) -> Option<&[u8]> {
    if let Some(rest) = skip_space(text).strip_prefix(&[close]) {
        return Some(rest);
    }
    loop {
        match skip_item(text)?.split_first()? {
            (b',', rest) => text = rest,
            (&byte, rest) => return (byte == close).then_some(rest),
        }
    }
}

/// `text` starts after the opening quote.
pub(crate) fn skip_string(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        text = match text {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\', ..] => match code_unit(text)? {
                (0xd800..0xdc00, rest) => match code_unit(rest)? {
                    (0xdc00..0xe000, rest) => rest,
                    _ => return None,
                },
                (0xdc00..0xe000, _) => return None,
                (_, rest) => rest,
            },
            [b' '..=0xff, rest @ ..] => rest,
            _ => return None,
        }
    }
}

pub(super) fn code_unit(text: &[u8]) -> Option<(u32, &[u8])> {
    let (digits, rest) = text.strip_prefix(b"\\u")?.split_at_checked(4)?;
    let add = |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?);
    Some((digits.iter().try_fold(0, add)?, rest))
}

pub(crate) fn skip_space(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}
