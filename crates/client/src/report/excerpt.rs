//! Untrusted bytes, made safe for a log line.

use std::fmt;

/// The first `N` bytes of some text, kept without allocating and shown quoted and escaped.
#[derive(Clone, Copy)]
pub struct Excerpt<const N: usize = 80> {
    start: [u8; N],
    len: usize,
}

impl<const N: usize> Excerpt<N> {
    pub fn of(text: &[u8]) -> Self {
        let (mut start, kept) = ([0; N], text.len().min(N));
        start[..kept].copy_from_slice(&text[..kept]);
        Self { start, len: text.len() }
    }

    /// Whether it is what [`of`](Self::of) makes of that text.
    pub fn is_of(&self, text: &[u8]) -> bool {
        self.len == text.len() && text.starts_with(&self.start[..self.len.min(N)])
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<const N: usize> fmt::Display for Excerpt<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let more = if self.len > N { "..." } else { "" };
        write!(formatter, "\"{}\"{more}", self.start[..self.len.min(N)].escape_ascii())
    }
}
