//! One attribute, or a record's body.

use super::any_value::{self, ARRAY, BYTES, DOUBLE, ELEMENT, INT, KEY, STRING, VALUE};
use super::protobuf::{put_field, put_fixed64, short_header, string_field, varint_field};
use crate::escape::put_if_utf_8;
use crate::output::{Literal, Output};
use crate::{Encoding, FieldType, Value};

/// With the longest key, a string of this length still fits a short header.
const MAX_SHORT: usize = 8192;
const HEADER: usize = 3;
/// A double holds every integer below this.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

pub(super) struct Entry {
    tag: u8,
    /// An attribute's key, as a field. A body has none.
    key: Option<Vec<u8>>,
    /// All that comes before the contents of the `AnyValue`. It starts and ends with a short
    /// header, which for a body is the same one.
    opening: Literal,
    pub encoding: Encoding,
}

impl Entry {
    /// `key` has at most 255 bytes.
    pub fn new(tag: u8, key: Option<&str>, encoding: Encoding) -> Self {
        let key = key.map(|key| string_field(KEY, key));
        let mut opening = short_header(tag, 0).to_vec();
        if let Some(key) = &key {
            opening.extend(key);
            opening.extend(short_header(VALUE, 0));
        }
        Self { tag, key, opening: Literal::new(&opening), encoding }
    }

    /// A value that would be `null` in JSON is left out.
    #[inline(always)]
    pub fn put(&self, value: Value, out: &mut Output) -> Option<()> {
        match value {
            Value::Unset => Some(()),
            Value::Text([]) | Value::Plain([]) if self.encoding.omits_empty => Some(()),
            Value::Number(number) | Value::Padded(number)
                if self.encoding.is_bare_number && i64::try_from(number).is_ok() =>
            {
                let (field, len) = varint_field(INT, number);
                self.put_opening(len, out)?;
                out.put_part(&field, len)
            }
            Value::Seconds(millis @ ..MAX_EXACT) if self.encoding.is_bare_number => {
                self.put_opening(1 + size_of::<f64>(), out)?;
                put_fixed64(DOUBLE, (millis as f64 / 1000.0).to_bits(), out)
            }
            Value::Text(text) | Value::Plain(text) => {
                // What a failed attempt has written does not count.
                let attempt = out.aside(|out| self.put_short_string(text, out));
                attempt.or_else(|| out.aside(|out| self.put_any(text, out)))
            }
            _ => out.aside(|out| self.put_any(value.text(&mut [0; _])?, out)),
        }
    }

    /// Also returns `None` for any other type, and for a string that must be cut or repaired.
    #[inline(always)]
    fn put_short_string(&self, text: &[u8], out: &mut Output) -> Option<()> {
        let len = text.len();
        match self.encoding.field_type {
            _ if len > MAX_SHORT || len > self.encoding.max => return None,
            FieldType::String => self.put_opening(HEADER + len, out)?,
            FieldType::StringInArray => {
                self.put_opening(3 * HEADER + len, out)?;
                out.put(&short_header(ARRAY, 2 * HEADER + len))?;
                out.put(&short_header(ELEMENT, HEADER + len))?;
            }
            _ => return None,
        }
        out.put(&short_header(STRING, len))?;
        put_if_utf_8(text, out)
    }

    /// `len` is that of the `AnyValue`.
    #[inline(always)]
    fn put_opening(&self, len: usize, out: &mut Output) -> Option<()> {
        out.put_patched(&self.opening, |opening| {
            let whole = opening.len() - HEADER + len;
            opening[1..HEADER].copy_from_slice(&short_header(0, whole)[1..]);
            if let Some(length) = opening.last_chunk_mut::<2>() {
                length.copy_from_slice(&short_header(0, len)[1..]);
            }
        })
    }

    #[inline(never)]
    fn put_any(&self, value: &[u8], out: &mut Output) -> Option<()> {
        let encoding = &self.encoding;
        if encoding.omits(Value::Text(value)) {
            return Some(());
        }
        if encoding.field_type == FieldType::Base64 {
            let bytes = &value[..value.len().min(encoding.max)];
            return self.put_around(out, |out| put_field(BYTES, out, |out| out.put(bytes)));
        }
        out.put_encoded(
            |out| encoding.put_any(value, out),
            |json, out| match json.trim_ascii() {
                b"null" => Some(()),
                json => self.put_around(out, |out| any_value::put(json, out)),
            },
        )
    }

    fn put_around(
        &self,
        out: &mut Output,
        put_value: impl FnOnce(&mut Output) -> Option<()>,
    ) -> Option<()> {
        put_field(self.tag, out, |out| match &self.key {
            Some(key) => {
                out.put(key)?;
                put_field(VALUE, out, put_value)
            }
            None => put_value(out),
        })
    }
}
