//! Numbers as nginx prints them, written as JSON wants them.

use super::Scale;
use crate::output::Output;

/// Writes the number without leading zeros, or `null`.
pub(super) fn put(value: &[u8], scale: Option<&Scale>, out: &mut Output) -> Option<()> {
    let unsigned = value.strip_prefix(b"-").unwrap_or(value);
    let mut digits = unsigned;
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    if skip_unsigned(digits) != Some(&[]) {
        return out.put(b"null");
    }
    let is_negative = unsigned.len() < value.len();
    if let Some(scale) = scale {
        return scale.put_product(is_negative, digits, out);
    }
    if is_negative {
        out.put(b"-")?;
    }
    out.put(digits)
}

/// nginx separates upstream servers with `, ` and groups of them with ` : `.
pub(super) fn is_separator(byte: &u8) -> bool {
    matches!(byte, b',' | b':')
}

pub(super) fn put_list(value: &[u8], scale: Option<&Scale>, out: &mut Output) -> Option<()> {
    out.put(b"[")?;
    if !value.is_empty() {
        for (index, element) in value.split(is_separator).enumerate() {
            if index > 0 {
                out.put(b",")?;
            }
            put(element.trim_ascii(), scale, out)?;
        }
    }
    out.put(b"]")
}

pub(super) fn put_last(list: &[u8], scale: Option<&Scale>, out: &mut Output) -> Option<()> {
    put(list.rsplit(is_separator).next().unwrap_or_default().trim_ascii(), scale, out)
}

/// Returns what follows the JSON number at the start of `text`, which has no sign.
///
/// A magnitude of 1e308 or more does not count as a number: many parsers reject the whole
/// document over one that a double cannot hold.
pub(super) fn skip_unsigned(text: &[u8]) -> Option<&[u8]> {
    let mut rest = text.strip_prefix(b"0").or_else(|| skip_digits(text))?;
    let mut may_overflow = text.len() - rest.len() > 308;
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = skip_digits(exponent)?;
        may_overflow = true;
    }
    (!may_overflow || fits_a_double(&text[..text.len() - rest.len()])).then_some(rest)
}

#[cold]
fn fits_a_double(number: &[u8]) -> bool {
    str::from_utf8(number).is_ok_and(|text| text.parse().is_ok_and(|value: f64| value < 1e308))
}

fn skip_digits(text: &[u8]) -> Option<&[u8]> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (len > 0).then(|| &text[len..])
}
