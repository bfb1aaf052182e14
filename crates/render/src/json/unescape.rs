//! The text that a JSON string stands for.

use super::validate::code_unit;

/// Gives `visit` the pieces of what stands between a string's quotes. An escape that is invalid, or
/// is half of a pair, becomes U+FFFD.
pub fn unescape(mut text: &[u8], mut visit: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
    while let Some(backslash) = memchr::memchr(b'\\', text) {
        visit(&text[..backslash])?;
        let (character, rest) = split_escape(&text[backslash..]);
        visit(
            character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes(),
        )?;
        text = rest;
    }
    visit(text)
}

/// `text` starts with a backslash.
fn split_escape(text: &[u8]) -> (Option<char>, &[u8]) {
    if let Some((unit, rest)) = code_unit(text) {
        return match (unit, code_unit(rest)) {
            (0xd800..0xdc00, Some((low @ 0xdc00..0xe000, rest))) => {
                (char::from_u32(0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00)), rest)
            }
            _ => (char::from_u32(unit), rest),
        };
    }
    let character = match text.get(1) {
        Some(b'b') => Some('\x08'),
        Some(b'f') => Some('\x0c'),
        Some(b'n') => Some('\n'),
        Some(b'r') => Some('\r'),
        Some(b't') => Some('\t'),
        Some(&byte @ (b'"' | b'\\' | b'/')) => Some(byte.into()),
        _ => None,
    };
    (character, text.get(2..).unwrap_or_default())
}
