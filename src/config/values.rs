//! Arguments that several directives share. An error says what is allowed.

use std::ops::RangeInclusive;

use crate::nginx;

pub const DAY: u64 = 24 * 60 * 60 * 1000;
const MAX_NAMES: usize = 256;

/// An argument, with the name of what it sets.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub of: &'a str,
    pub text: &'a [u8],
}

impl<'a> Value<'a> {
    pub fn invalid(self, expected: &str) -> String {
        format!("invalid value {} for \"{}\", expected {expected}", quote(self.text), self.of)
    }

    /// Returns the rest of `name=rest`.
    pub fn parameter(self, name: &'a str) -> Option<Self> {
        let (start, rest) = self.text.split_at_checked(name.len())?;
        let text =
            rest.strip_prefix(b"=").filter(|_| start.eq_ignore_ascii_case(name.as_bytes()))?;
        Some(Self { of: name, text })
    }

    pub fn is(self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword.as_bytes())
    }

    pub fn keyword<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, String> {
        let found = choices.iter().find(|(keyword, _)| self.is(keyword));
        found
            .map(|choice| choice.1)
            .ok_or_else(|| self.invalid(&one_of(choices.iter().map(|it| it.0))))
    }

    /// Splits `name:value` at its first colon.
    pub fn name_and_value(self) -> Result<(String, Self), String> {
        let colon = self.text.iter().position(|&byte| byte == b':');
        let name = colon.and_then(|colon| Self { text: &self.text[..colon], ..self }.name().ok());
        let name = name.filter(|name| !name.contains('$')).ok_or_else(|| {
            self.invalid("name:value, with a name of 1 to 255 bytes and no variables")
        })?;
        let value = Self { text: &self.text[name.len() + 1..], ..self };
        Ok((name, value))
    }

    pub fn number(self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let number = str::from_utf8(self.text).ok().and_then(|text| text.parse().ok());
        let expected =
            || self.invalid(&format!("a number from {} to {}", range.start(), range.end()));
        number.filter(|number| range.contains(number)).ok_or_else(expected)
    }

    pub fn size(self, range: RangeInclusive<usize>) -> Result<usize, String> {
        let [min, max] = [range.start(), range.end()].map(|&size| show_size(size));
        let size = nginx::parse_size(self.text).and_then(|size| size.try_into().ok());
        let expected = || self.invalid(&format!("a size from {min} to {max}"));
        size.filter(|size| range.contains(size)).ok_or_else(expected)
    }

    /// Returns milliseconds, of which there must be at least `min`.
    pub fn time(self, min: u64) -> Result<u64, String> {
        let time = nginx::parse_millis(self.text).filter(|time| (min..=DAY).contains(time));
        time.ok_or_else(|| self.invalid(&format!("a time from {min}ms to 24h")))
    }

    /// Reads a time for which records may be kept, in milliseconds.
    pub fn age(self) -> Result<u64, String> {
        let time = nginx::parse_millis(self.text).filter(|time| (1_000..=365 * DAY).contains(time));
        time.ok_or_else(|| self.invalid("a time from 1s to 365d"))
    }

    /// Insists on a unit, for settings that other clients give in milliseconds, where nginx would
    /// read seconds.
    pub fn time_with_unit(self, min: u64) -> Result<u64, String> {
        if self.text != b"0" && self.text.last().is_some_and(u8::is_ascii_digit) {
            return Err(self.invalid("a time with a unit, such as 100ms"));
        }
        self.time(min)
    }

    /// Reads a name of the user's choosing.
    pub fn name(self) -> Result<String, String> {
        let name = str::from_utf8(self.text).ok().filter(|name| (1..=255).contains(&name.len()));
        name.map(String::from).ok_or_else(|| self.invalid("1 to 255 bytes of UTF-8"))
    }

    /// Reads names with commas between them, each of at most `max_len` bytes.
    pub fn names(self, max_len: usize) -> Result<Vec<String>, String> {
        let text = str::from_utf8(self.text).unwrap_or_default();
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: Vec<_> = names.map(String::from).collect();
        if !(1..=MAX_NAMES).contains(&names.len()) || names.iter().any(|it| it.len() > max_len) {
            return Err(self.invalid(&format!(
                "1 to {MAX_NAMES} names in UTF-8 of up to {max_len} bytes, with commas between them"
            )));
        }
        Ok(names)
    }

    /// Reads the `$name` of a variable that is being defined.
    pub fn variable_name(self) -> Result<String, String> {
        let name = self.text.strip_prefix(b"$").and_then(|name| str::from_utf8(name).ok());
        let is_valid = |name: &&str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        name.filter(is_valid)
            .map(String::from)
            .ok_or_else(|| self.invalid("a variable, such as $pod"))
    }
}

/// Returns the arguments of the directive `of`.
pub fn arguments<'a>(of: &'a str, words: &'a [Vec<u8>]) -> Vec<Value<'a>> {
    words.iter().skip(1).map(|text| Value { of, text }).collect()
}

pub fn usage(name: &str, arguments: &str) -> String {
    format!("invalid number of arguments in \"{name}\", expected \"{name} {arguments}\"")
}

/// Stores a parameter that may be given once.
pub fn set_once<T>(slot: &mut Option<T>, value: T, parameter: Value) -> Result<(), String> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(format!("duplicate \"{}=\" with {}", parameter.of, quote(parameter.text))),
    }
}

pub fn quote(text: &[u8]) -> String {
    let more = if text.len() > 100 { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&text[..text.len().min(100)]))
}

pub fn one_of<'a>(choices: impl IntoIterator<Item = &'a str>) -> String {
    let mut choices: Vec<_> = choices.into_iter().map(|it| quote(it.as_bytes())).collect();
    let last = choices.pop().unwrap_or_default();
    if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) }
}

fn show_size(size: usize) -> String {
    let mut units = [(30, "g"), (20, "m"), (10, "k")].into_iter();
    let (shift, unit) = units.find(|(shift, _)| size.trailing_zeros() >= *shift).unwrap_or((0, ""));
    format!("{}{unit}", size >> shift)
}
