//! The names after `keep=` and `drop=`, compared in any case.

use std::borrow::Cow;

pub const MAX_NAME_LEN: usize = 64;
/// Folding shrinks a character to a third at most, so no longer text can be one of the names.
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
        let has = |name| self.0.binary_search_by(|other| other.chars().cmp(fold(name))).is_ok();
        str::from_utf8(name).is_ok_and(has)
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
        self.bytes.get(..self.len).is_some_and(|name| names.contains(name))
    }
}
