//! One field's value, by its type.

use base64::Engine;

use super::{Scale, number, validate};
use crate::escape::put_json_string;
use crate::output::Output;
use crate::{Value, digits};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldType {
    String,
    /// An array of strings and nulls, from one of nginx's upstream lists.
    Strings,
    /// An array of one string, as OpenTelemetry has a header.
    StringInArray,
    /// A number, or `null`.
    Number,
    /// An array of numbers and nulls, from one of nginx's upstream lists.
    Numbers,
    /// The last element of such a list.
    LastNumber,
    Boolean,
    /// The value without its line ends when it is valid JSON, else a string.
    Json,
    Base64,
    /// A string cut at its first `?`.
    NoQuery,
}

/// A field's type with its options.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub(crate) field_type: FieldType,
    /// The most bytes of the value to use, before escaping.
    pub(crate) max: usize,
    scale: Option<Scale>,
    pub(crate) omits_empty: bool,
    /// Whether it writes any number as it is. This saves each record three comparisons.
    pub(crate) is_bare_number: bool,
}

/// The values that a boolean takes for false. nginx has `.` in `$pipe` and `$ssl_session_reused`.
const FALSE: [&[u8]; 6] = [b"", b"0", b"false", b"off", b"no", b"."];

impl Encoding {
    pub const fn of(field_type: FieldType) -> Self {
        let is_bare_number = matches!(field_type, FieldType::Number);
        Self { field_type, max: usize::MAX, scale: None, omits_empty: false, is_bare_number }
    }

    pub const fn with_max(self, max: usize) -> Self {
        Self { max, is_bare_number: false, ..self }
    }

    /// Only the types of numbers heed it.
    pub const fn with_scale(self, scale: Scale) -> Self {
        Self { scale: Some(scale), is_bare_number: false, ..self }
    }

    /// The field is left out when its value is empty, or gives `null`, `""`, `[]` or `{}`.
    pub const fn omitting_empty(self) -> Self {
        Self { omits_empty: true, ..self }
    }

    /// Returns how much of a value shows whether it exceeds `max`, and where its last character
    /// ends.
    pub(crate) fn bytes_needed(&self) -> usize {
        self.max.saturating_add(4)
    }

    #[inline(always)]
    pub(crate) fn omits(&self, value: Value) -> bool {
        self.omits_empty
            && match value {
                Value::Unset | Value::Text([]) | Value::Plain([]) => true,
                Value::Text(text) | Value::Plain(text) if self.is_whole_string(text) => false,
                Value::Number(_) if self.is_bare_number => false,
                _ => self.gives_nothing(value),
            }
    }

    #[inline(always)]
    pub(crate) fn is_whole_string(&self, text: &[u8]) -> bool {
        self.field_type == FieldType::String && text.len() <= self.max
    }

    #[inline(never)]
    fn gives_nothing(&self, value: Value) -> bool {
        let mut result = [0; b"null".len()];
        let len = Output::fill(&mut result, |out| self.put(value, out));
        len.is_some_and(|len| matches!(&result[..len], b"null" | b"\"\"" | b"[]" | b"{}"))
    }

    #[inline(always)]
    pub(crate) fn put(&self, value: Value, out: &mut Output) -> Option<()> {
        match value {
            Value::Unset => out.put(b"null"),
            Value::Text(text) | Value::Plain(text) if self.is_whole_string(text) => {
                put_json_string(text, out)
            }
            Value::Number(number) | Value::Padded(number) if self.is_bare_number => {
                digits::put_number(number, out)
            }
            Value::Seconds(millis) if self.is_bare_number => digits::put_thousandths(millis, out),
            Value::Seconds(millis) => out.aside(|out| self.put_seconds(millis, out)),
            _ => out.aside(|out| self.put_any(value.text(&mut [0; _])?, out)),
        }
    }

    /// A time in a smaller unit needs no detour through text.
    #[inline(never)]
    fn put_seconds(&self, millis: u64, out: &mut Output) -> Option<()> {
        let is_any_number = self.field_type == FieldType::Number && self.max == usize::MAX;
        let scale = self.scale.filter(|_| is_any_number);
        match scale.and_then(|scale| scale.whole_product_of_thousandths(millis)) {
            Some(product) => digits::put_number(product, out),
            None => self.put_any(Value::Seconds(millis).text(&mut [0; _])?, out),
        }
    }

    /// A cut never turns one number into another: it gives `null`, fewer elements or a string.
    pub(crate) fn put_any(&self, value: &[u8], out: &mut Output) -> Option<()> {
        let whole = value.len() <= self.max;
        let scale = self.scale.as_ref();
        match self.field_type {
            FieldType::Number if whole => number::put(value, scale, out),
            FieldType::LastNumber if whole => number::put_last(value, scale, out),
            FieldType::Boolean if whole => {
                let is_false = FALSE.iter().any(|word| word.eq_ignore_ascii_case(value));
                out.put(if is_false { b"false" } else { b"true" })
            }
            FieldType::Number | FieldType::LastNumber | FieldType::Boolean => out.put(b"null"),
            FieldType::Numbers if whole => number::put_list(value, scale, out),
            FieldType::Numbers => {
                let end = value[..=self.max].iter().rposition(number::is_separator);
                number::put_list(&value[..end.unwrap_or(0)], scale, out)
            }
            FieldType::Strings => put_strings(value, self.max, out),
            FieldType::StringInArray => {
                out.put(b"[")?;
                put_json_string(cut(value, self.max), out)?;
                out.put(b"]")
            }
            FieldType::Json if whole && validate::is_json(value) => put_on_one_line(value, out),
            FieldType::Base64 => put_base64(&value[..value.len().min(self.max)], out),
            FieldType::String | FieldType::Json | FieldType::NoQuery => {
                let mut value = cut(value, self.max);
                if self.field_type == FieldType::NoQuery {
                    value = value.split(|&byte| byte == b'?').next().unwrap_or_default();
                }
                put_json_string(value, out)
            }
        }
    }
}

/// Writes the elements that end within `max` bytes. An address has colons of its own, so only one
/// between spaces separates.
fn put_strings(list: &[u8], max: usize, out: &mut Output) -> Option<()> {
    out.put(b"[")?;
    let mut start = 0;
    for end in 0..=list.len().min(max) {
        let separator = match list[end..] {
            [] if !list.is_empty() => 0,
            [b',', ..] => 1,
            [b' ', b':', b' ', ..] if end >= start => 3,
            _ => continue,
        };
        if start > 0 {
            out.put(b",")?;
        }
        match list[start..end].trim_ascii() {
            b"-" => out.put(b"null"),
            element => put_json_string(element, out),
        }?;
        start = end + separator;
    }
    out.put(b"]")
}

/// Returns at most `max` bytes, without the start of a character that continues past them.
fn cut(value: &[u8], max: usize) -> &[u8] {
    if value.len() <= max {
        return value;
    }
    let crosses = |&start: &usize| {
        let window = &value[start..value.len().min(start + 4)];
        let first = window.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
        first.is_some_and(|character| start + character.len_utf8() > max)
    };
    &value[..(max.saturating_sub(3)..max).find(crosses).unwrap_or(max)]
}

/// Valid JSON has line ends only between its tokens, none of which need them to stay apart.
#[inline(never)]
fn put_on_one_line(json: &[u8], out: &mut Output) -> Option<()> {
    // These searches take a word at a time, and the split below only a byte.
    if !json.contains(&b'\n') && !json.contains(&b'\r') {
        return out.put(json);
    }
    json.split(|byte| matches!(byte, b'\n' | b'\r')).try_for_each(|line| out.put(line))
}

fn put_base64(value: &[u8], out: &mut Output) -> Option<()> {
    out.put(b"\"")?;
    let len = base64::encoded_len(value.len(), true)?;
    base64::engine::general_purpose::STANDARD.encode_slice(value, out.spare(len)?).ok()?;
    out.advance(len)?;
    out.put(b"\"")
}
