//! Writing Kafka's primitive types.

use super::{Api, Buffer};

/// One request. [`seal`](super::seal) completes its header.
pub(crate) struct Writer {
    pub bytes: Buffer,
    pub version: i16,
    pub flexible: bool,
}

impl Writer {
    pub fn new(mut bytes: Buffer, api: Api, version: i16, client_id: &str) -> Self {
        bytes.truncate(0);
        let mut writer = Self { bytes, version, flexible: false };
        writer.i32(0).i16(api as i16).i16(version).i32(0);
        // The client id keeps its old encoding in flexible headers.
        writer.string(client_id.as_bytes());
        writer.flexible = api.is_flexible(version);
        writer.no_tags();
        writer
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.put(bytes);
        self
    }

    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.raw(&[value.into()])
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    /// Shorter than 32 kB.
    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        if self.flexible { self.count(text.len()) } else { self.i16(text.len() as i16) }.raw(text)
    }

    pub fn null_string(&mut self) -> &mut Self {
        if self.flexible { self.raw(&[0]) } else { self.i16(-1) }
    }

    /// The length of an array or of bytes.
    pub fn count(&mut self, count: usize) -> &mut Self {
        if !self.flexible {
            return self.i32(count as i32);
        }
        put_varint(&mut self.bytes, count as u64 + 1);
        self
    }

    pub fn null_array(&mut self) -> &mut Self {
        if self.flexible { self.raw(&[0]) } else { self.i32(-1) }
    }

    /// Ends a structure.
    pub fn no_tags(&mut self) -> &mut Self {
        if self.flexible { self.raw(&[0]) } else { self }
    }
}

#[inline(always)]
pub(super) fn put_varint(out: &mut Buffer, mut value: u64) {
    let (room, mut last) = (&mut out.room(10)[..10], 0);
    while value >= 0x80 {
        room[last] = value as u8 | 0x80;
        (value, last) = (value >> 7, last + 1);
    }
    room[last] = value as u8;
    out.advance(last + 1);
}

#[inline(always)]
pub(super) fn varint_len(value: u64) -> usize {
    (((value | 1).ilog2() * 9 + 73) / 64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varint_len_is_what_put_varint_writes() {
        for value in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut out = Buffer::default();
            put_varint(&mut out, value);
            assert_eq!(varint_len(value), out.len(), "{value}");
        }
    }
}
