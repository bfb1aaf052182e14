//! JSON's tokens. Each function is given where one starts, and returns where it ends.

use ngx_kafka_render::first_special;

/// A number is read in one step, so it needs a limit. Jackson's is the same.
const MAX_NUMBER: usize = 1000;

/// Finds the next quote, backslash or control character, or else the end of `text`.
#[inline(always)]
pub(super) fn plain_run(text: &[u8], mut at: usize) -> usize {
    while let Some(block) = text.get(at..at + 16).and_then(<[u8]>::first_chunk) {
        if let Some(offset) = first_special::<0xff>(*block) {
            return at + offset;
        }
        at += 16;
    }
    while text.get(at).is_some_and(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}

/// Half of a surrogate pair passes. The grammar allows it, and JavaScript writes one for a text
/// that was cut within a character.
pub(super) fn escape(text: &[u8], at: usize) -> Option<usize> {
    match text.get(at + 1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(at + 2),
        b'u' => text.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit).then_some(at + 6),
        _ => None,
    }
}

/// Reads a number, `true`, `false` or `null`.
#[inline(always)]
pub(super) fn scalar(text: &[u8], at: usize) -> Result<usize, &'static str> {
    match &text[at..] {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Ok(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Ok(at + 5),
        [b'N', b'a', b'N', ..] | [b'I', b'n', b'f', ..] | [b'-', b'I', b'n', b'f', ..] => {
            Err("NaN or Infinity, which JSON does not have,")
        }
        [b'/', b'/' | b'*', ..] => Err("a comment, which JSON does not have,"),
        rest @ [b'-' | b'0'..=b'9', ..] => {
            let rest = &rest[..rest.len().min(MAX_NUMBER + 1)];
            match after_number(rest).map(|after| rest.len() - after.len()) {
                Some(len @ ..=MAX_NUMBER) => Ok(at + len),
                Some(_) => Err("a number of over 1000 characters"),
                None => Err("an invalid number"),
            }
        }
        _ => Err("expected a value"),
    }
}

#[inline(always)]
fn after_number(text: &[u8]) -> Option<&[u8]> {
    let mut rest = match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'0'..=b'9', ..] => return None,
        unsigned => after_digits(unsigned)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = after_digits(fraction)?;
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
        rest = after_digits(exponent)?;
    }
    Some(rest)
}

#[inline(always)]
fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (len > 0).then(|| &text[len..])
}
