//! The escapes of `log_format`, and JSON strings in valid UTF-8.

mod plain;
mod vector;

use crate::output::Output;
use plain::{copy_plain, is_plain};
pub use vector::first_special;

/// `log_format`'s `escape=` parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escape {
    /// `"`, `\`, control characters and everything above `~` become `\xXX`.
    Default,
    /// These are JSON's escapes. Bytes above 127 pass unchecked, as in nginx.
    Json,
    None,
}

/// Writes the value as [`Escape::Default`] has it.
#[inline(always)]
pub(crate) fn put_with_hex_escapes(value: &[u8], out: &mut Output) -> Option<()> {
    match put_plain::<b'~'>(value, out)? {
        [] => Some(()),
        rest => out.aside(|out| put_escaped::<b'~'>(rest, out, put_hex_escape)),
    }
}

/// Writes the value as [`Escape::Json`] has it.
#[inline(always)]
pub(crate) fn put_with_json_escapes(value: &[u8], out: &mut Output) -> Option<()> {
    match put_plain::<0xff>(value, out)? {
        [] => Some(()),
        rest => out.aside(|out| put_escaped::<0xff>(rest, out, put_json_escape)),
    }
}

/// Quotes the value as a field of `kafka_json` would, for answers rather than records.
pub fn quote_json(value: &[u8]) -> String {
    // No byte takes more than `\u0000`.
    let mut buffer = vec![0; 6 * value.len() + 2];
    let len = Output::fill(&mut buffer, |out| put_json_string(value, out)).unwrap_or(0);
    String::from_utf8_lossy(&buffer[..len]).into()
}

/// Writes a quoted JSON string. Each invalid UTF-8 sequence becomes U+FFFD.
#[inline(always)]
pub(crate) fn put_json_string(value: &[u8], out: &mut Output) -> Option<()> {
    out.put(b"\"")?;
    let rest = put_plain::<0x7f>(value, out)?;
    if !rest.is_empty() {
        out.aside(|out| put_repaired(rest, out))?;
    }
    out.put(b"\"")
}

#[inline(never)]
fn put_repaired(value: &[u8], out: &mut Output) -> Option<()> {
    for chunk in value.utf8_chunks() {
        put_with_json_escapes(chunk.valid().as_bytes(), out)?;
        if !chunk.invalid().is_empty() {
            out.put("\u{fffd}".as_bytes())?;
        }
    }
    Some(())
}

/// Writes the value as it is. Also returns `None` when it is not UTF-8.
#[inline(always)]
pub(crate) fn put_if_utf_8(value: &[u8], out: &mut Output) -> Option<()> {
    match put_plain::<0x7f>(value, out)? {
        [] => Some(()),
        rest => out.put(str::from_utf8(rest).ok()?.as_bytes()),
    }
}

/// Returns how many bytes come before the first that JSON has to escape.
#[inline]
pub(crate) fn json_plain_len(text: &[u8]) -> usize {
    let (blocks, rest) = text.as_chunks();
    for (index, block) in blocks.iter().enumerate() {
        if let Some(at) = vector::first_special::<0xff>(*block) {
            return index * block.len() + at;
        }
    }
    text.len() - rest.len() + rest.iter().take_while(|&&byte| is_plain::<0xff>(byte)).count()
}

/// Writes up to the first byte that needs escaping, and returns the value from there on.
#[inline(always)]
fn put_plain<'v, const LAST: u8>(value: &'v [u8], out: &mut Output) -> Option<&'v [u8]> {
    match copy_plain::<LAST>(value, out.spare(value.len())?) {
        None => out.advance(value.len()).map(|()| &[][..]),
        Some(special) => out.advance(special).and(value.get(special..)),
    }
}

#[inline(never)]
fn put_escaped<const LAST: u8>(
    mut value: &[u8],
    out: &mut Output,
    put_escape: impl Fn(u8, &mut Output) -> Option<()>,
) -> Option<()> {
    while let Some((&byte, rest)) = value.split_first() {
        if is_plain::<LAST>(byte) {
            value = put_plain::<LAST>(value, out)?;
        } else {
            put_escape(byte, out)?;
            value = rest;
        }
    }
    Some(())
}

fn put_hex_escape(byte: u8, out: &mut Output) -> Option<()> {
    let [high, low] = hex(byte);
    out.put(&[b'\\', b'x', high, low])
}

fn put_json_escape(byte: u8, out: &mut Output) -> Option<()> {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        _ => {
            let [high, low] = hex(byte);
            return out.put(&[b'\\', b'u', b'0', b'0', high, low]);
        }
    };
    out.put(&[b'\\', letter])
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}
