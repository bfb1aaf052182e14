//! The names after `keep=` and `drop=`, compared in any case.

use std::borrow::Cow;

pub const MAX_NAME_LEN: usize = 64;
/// Folding changes a length by a factor of three at most, so no longer text can be one of the names.
const MAX_CANDIDATE_LEN: usize = 4 * MAX_NAME_LEN;

/// They are folded and sorted.
pub struct Names(Cow<'static, [Cow<'static, str>]>);

pub enum Selection {
    Keep(Names),
    Drop(Names),
}

/// A name from a request, as it is decoded.
pub(super) struct Candidate {
    bytes: [u8; MAX_CANDIDATE_LEN],
    /// It goes on counting when `bytes` is full.
    len: usize,
}

impl Names {
    /// Each has at most [`MAX_NAME_LEN`] bytes.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut folded: Vec<Cow<str>> =
            names.into_iter().map(|name| fold(name.as_ref()).collect()).collect();
        folded.sort();
        Self(folded.into())
    }

    /// The names must be ASCII in lower case, and sorted.
    pub const fn from_sorted(names: &'static [Cow<'static, str>]) -> Self {
        Self(Cow::Borrowed(names))
    }

    pub(super) fn contains(&self, name: &[u8]) -> bool {
        if name.len() > MAX_CANDIDATE_LEN {
            return false;
        }
        if name.is_ascii() {
            let lower = || name.iter().map(u8::to_ascii_lowercase);
            return self.0.binary_search_by(|other| other.bytes().cmp(lower())).is_ok();
        }
        let Ok(name) = str::from_utf8(name) else { return false };
        let mut folded = Candidate::new();
        for character in fold(name) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                folded.push(byte);
            }
        }
        let has = |name| self.0.binary_search_by(|other| other.as_bytes().cmp(name)).is_ok();
        folded.get().is_some_and(has)
    }

    /// Whether ASCII text ends with one of them.
    #[inline]
    pub(super) fn has_end_of(&self, text: &[u8]) -> bool {
        let last = text.last().map(u8::to_ascii_lowercase);
        let mut alike = self.0.iter().filter(|name| name.as_bytes().last() == last.as_ref());
        alike.any(|name| {
            text[text.len().saturating_sub(name.len())..].eq_ignore_ascii_case(name.as_bytes())
        })
    }
}

/// Going by way of upper case joins `ſ` with `s`, as Go's JSON parser does.
fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars()
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

impl Candidate {
    pub fn new() -> Self {
        Self { bytes: [0; _], len: 0 }
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        if let Some(room) = self.bytes.get_mut(self.len) {
            *room = byte;
        }
        self.len += 1;
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn is_among(&self, names: &Names) -> bool {
        self.get().is_some_and(|name| names.contains(name))
    }

    fn get(&self) -> Option<&[u8]> {
        self.bytes.get(..self.len)
    }
}
