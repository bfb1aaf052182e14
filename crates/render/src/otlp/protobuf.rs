//! The wire format of Protobuf, as far as OTLP's logs need it.
//!
//! A length that is not known in advance takes four bytes, which Protobuf allows however small it
//! is. So it can be filled in after what it measures, and nothing has to be moved.

use crate::output::Output;

/// The first byte of a field: its number, which is below 16, and how its value is laid out.
pub(super) mod tag {
    pub const fn varint(number: u8) -> u8 {
        number << 3
    }

    pub const fn fixed64(number: u8) -> u8 {
        number << 3 | 1
    }

    pub const fn with_length(number: u8) -> u8 {
        number << 3 | 2
    }

    pub const fn fixed32(number: u8) -> u8 {
        number << 3 | 5
    }
}

/// Writes a message, a string or bytes, which must take less than 256 MiB.
#[inline(always)]
pub(super) fn put_field(
    tag: u8,
    out: &mut Output,
    put: impl FnOnce(&mut Output) -> Option<()>,
) -> Option<()> {
    let header = |len: usize| {
        let more = |shift: u32| (len >> shift) as u8 | 0x80;
        (len < 1 << 28).then(|| [tag, more(0), more(7), more(14), (len >> 21) as u8])
    };
    out.put_with_header(header, put)
}

#[inline(always)]
pub(super) fn put_fixed64(tag: u8, value: u64, out: &mut Output) -> Option<()> {
    let mut field = [tag; 9];
    field[1..].copy_from_slice(&value.to_le_bytes());
    out.put(&field)
}

/// Returns a field with a number, and how many of the bytes it takes.
#[inline(always)]
pub(super) fn varint_field(tag: u8, mut value: u64) -> ([u8; 16], usize) {
    let mut field = [tag; 16];
    let mut len = 1;
    while value >= 0x80 && len < 10 {
        field[len] = value as u8 | 0x80;
        value >>= 7;
        len += 1;
    }
    field[len] = value as u8;
    (field, len + 1)
}

pub(super) fn put_varint(tag: u8, value: u64, out: &mut Output) -> Option<()> {
    let (field, len) = varint_field(tag, value);
    out.put_part(&field, len)
}

/// Returns a constant string's field, with the shortest length.
pub(super) fn string_field(tag: u8, text: &str) -> Vec<u8> {
    let (header, len) = varint_field(tag, text.len() as u64);
    [&header[..len], text.as_bytes()].concat()
}
