//! One attribute, or a record's body.

use super::any_value::{self, ARRAY, BYTES, DOUBLE, ELEMENT, INT, KEY, STRING, VALUE};
use super::protobuf::{put_field, put_fixed64, string_field, varint_field};
use crate::escape::put_if_utf_8;
use crate::output::{Literal, Output};
use crate::{Encoding, FieldType, Value};

/// A length up to this takes one byte.
const MAX_SHORT: usize = 127;
/// A field with such a length starts with two bytes.
const HEADER: usize = 2;
/// The most that a number takes, with its tag.
const MAX_NUMBER: usize = 11;
/// A double holds every integer below this.
const MAX_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

pub(super) struct Entry {
    tag: u8,
    /// An attribute's key, as a field. A body has none.
    key: Option<Vec<u8>>,
    /// All that comes before a short string's bytes, or before a number's field. Each length in it
    /// lacks only theirs.
    opening: Literal,
    shortcut: Shortcut,
    /// The longest string that may follow the opening.
    room: usize,
    pub encoding: Encoding,
}

/// The values for which the opening is made.
#[derive(Clone, Copy, PartialEq)]
enum Shortcut {
    None,
    Number,
    String,
    StringInArray,
}

impl Entry {
    pub fn new(tag: u8, key: Option<&str>, encoding: Encoding) -> Self {
        let key = key.map(|key| string_field(KEY, key));
        let (mut shortcut, inner): (_, &[u8]) = match encoding.field_type {
            _ if encoding.is_bare_number => (Shortcut::Number, &[]),
            FieldType::String => (Shortcut::String, &[STRING, 0]),
            FieldType::StringInArray => {
                (Shortcut::StringInArray, &[ARRAY, 4, ELEMENT, 2, STRING, 0])
            }
            _ => (Shortcut::None, &[]),
        };
        let contents = match &key {
            Some(key) => [key, &[VALUE, inner.len() as u8][..], inner].concat(),
            None => inner.to_vec(),
        };
        let room = MAX_SHORT.saturating_sub(contents.len());
        if room < MAX_NUMBER {
            shortcut = Shortcut::None;
        }
        let opening = Literal::new(&[&[tag, contents.len() as u8], &contents[..]].concat());
        Self { tag, key, opening, shortcut, room: room.min(encoding.max), encoding }
    }

    /// A value that would be `null` in JSON is left out.
    #[inline(always)]
    pub fn put(&self, value: Value, out: &mut Output) -> Option<()> {
        let is_number = self.shortcut == Shortcut::Number;
        match value {
            Value::Unset => Some(()),
            Value::Text([]) | Value::Plain([]) if self.encoding.omits_empty => Some(()),
            Value::Text(text) | Value::Plain(text) => {
                if let Some(len) = out.attempt(
                    #[inline(always)]
                    |out| self.put_short_string(text, out),
                ) {
                    return out.advance(len);
                }
                out.aside(|out| self.put_any(text, out))
            }
            Value::Number(number) | Value::Padded(number)
                if is_number && i64::try_from(number).is_ok() =>
            {
                let (field, len) = varint_field(INT, number);
                self.put_opening::<1>(len, out)?;
                out.put_part(&field, len)
            }
            Value::Seconds(millis @ ..MAX_EXACT) if is_number => {
                self.put_opening::<1>(1 + size_of::<f64>(), out)?;
                put_fixed64(DOUBLE, (millis as f64 / 1000.0).to_bits(), out)
            }
            _ => out.aside(|out| self.put_any(value.text(&mut [0; _])?, out)),
        }
    }

    /// Also returns `None` for any other type, and for a string that must be cut or repaired.
    #[inline(always)]
    fn put_short_string(&self, text: &[u8], out: &mut Output) -> Option<()> {
        match self.shortcut {
            Shortcut::String if text.len() <= self.room => self.put_opening::<2>(text.len(), out),
            Shortcut::StringInArray if text.len() <= self.room => {
                self.put_opening::<4>(text.len(), out)
            }
            _ => None,
        }?;
        put_if_utf_8(text, out)
    }

    /// The opening starts with a header and ends with `N`. In a body, the first is one of those.
    #[inline(always)]
    fn put_opening<const N: usize>(&self, len: usize, out: &mut Output) -> Option<()> {
        out.put_patched(&self.opening, |opening| {
            let end = opening.len();
            opening[1] = (end - HEADER + len) as u8;
            let headers = &mut opening[end - N * HEADER..];
            for level in 0..N {
                headers[level * HEADER + 1] = (len + (N - 1 - level) * HEADER) as u8;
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
        if let Some(len) = out.attempt(|out| self.put_long_string(value, out)) {
            return out.advance(len);
        }
        out.put_encoded(
            |out| encoding.put_any(value, out),
            |json, out| match json.trim_ascii() {
                b"null" => Some(()),
                json => self.put_around(out, |out| any_value::put(json, out)),
            },
        )
    }

    /// It returns `None` as [`Self::put_short_string`] does.
    #[inline(always)]
    fn put_long_string(&self, text: &[u8], out: &mut Output) -> Option<()> {
        let put_string = |out: &mut Output| put_field(STRING, out, |out| put_if_utf_8(text, out));
        match self.encoding.field_type {
            _ if text.len() > self.encoding.max => None,
            FieldType::String => self.put_around(out, put_string),
            FieldType::StringInArray => self.put_around(out, |out| {
                put_field(ARRAY, out, |out| put_field(ELEMENT, out, put_string))
            }),
            _ => None,
        }
    }

    #[inline(always)]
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
