//! Finds the value at a pointer in one record, which nobody need have checked.

use std::borrow::Cow;

use ngx_kafka_render::unescape;

use super::pointer::Segment;
use super::{Pointer, tokens};
use crate::BYTE_ORDER_MARK;

/// Returns a string's text without its escapes, and any other value as it is written. There is none
/// for `null`, or if the brackets and quotes around the value do not pair up.
pub fn find<'a>(record: &'a [u8], pointer: &Pointer) -> Option<Cow<'a, [u8]>> {
    let mut value = record.strip_prefix(BYTE_ORDER_MARK).unwrap_or(record).trim_ascii();
    for segment in pointer.segments() {
        value = child(value, segment)?;
    }
    match value {
        b"null" => None,
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => Some(text.into()),
        [b'"', text @ .., b'"'] => {
            let mut plain = Vec::with_capacity(text.len());
            unescape(text, |piece| {
                plain.extend_from_slice(piece);
                Some(())
            });
            Some(plain.into())
        }
        _ => Some(value.into()),
    }
}

/// Of two members with one name this takes the last, as most consumers' parsers will.
fn child<'a>(parent: &'a [u8], segment: &Segment) -> Option<&'a [u8]> {
    let (is_object, mut rest) = match parent {
        [b'{', inside @ .., b'}'] => (true, inside),
        [b'[', inside @ .., b']'] => (false, inside),
        _ => return None,
    };
    let mut found = None;
    for index in 0.. {
        let mut is_wanted = segment.index == Some(index);
        if is_object {
            let [b'"', name @ .., b'"'] = take_value(&mut rest)? else { return None };
            is_wanted = segment.is_named(name);
            rest = rest.strip_prefix(b":")?;
        }
        let value = take_value(&mut rest)?;
        if is_wanted {
            found = Some(value);
        }
        if rest.is_empty() {
            break;
        }
        rest = rest.strip_prefix(b",")?;
    }
    found
}

/// Takes the white space on both sides too.
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = rest.trim_ascii_start();
    let end = match text.first()? {
        b'"' => end_of_string(text, 1)?,
        b'{' | b'[' => end_of_brackets(text)?,
        _ => tokens::scalar(text, 0).ok()?,
    };
    *rest = text[end..].trim_ascii_start();
    Some(&text[..end])
}

fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = tokens::plain_run(text, at);
        match text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at = tokens::escape(text, at)?,
            _ => return None,
        }
    }
}

fn end_of_brackets(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    let mut depth = 1_usize;
    while depth > 0 {
        at += 1;
        match text.get(at - 1)? {
            b'"' => at = end_of_string(text, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}
