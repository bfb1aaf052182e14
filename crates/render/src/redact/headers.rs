//! A request's or a response's headers as one JSON object.

use std::cmp::Ordering;

use super::names::Candidate;
use super::{Draft, Names};
use crate::escape::put_with_json_escapes;
use crate::output::Output;

/// More headers than this, of those that are kept, are not understood.
pub const MAX_HEADERS: usize = 256;
/// These carry credentials.
const LEFT_OUT: [&str; 4] = ["authorization", "proxy-authorization", "cookie", "set-cookie"];
/// Text is escaped in pieces of this size.
const PIECE: usize = 64;

/// It takes `_` for `-`, as nginx's variables do.
pub struct HeaderFilter {
    names: Names,
    keeps_named: bool,
}

impl HeaderFilter {
    pub fn keeping(names: &[String]) -> Self {
        Self::new(names.iter().map(String::as_str), true)
    }

    /// The headers with credentials are dropped too.
    pub fn dropping(names: &[String]) -> Self {
        Self::new(names.iter().map(String::as_str).chain(LEFT_OUT), false)
    }

    fn new<'a>(names: impl Iterator<Item = &'a str>, keeps_named: bool) -> Self {
        Self { names: Names::new(names.map(|name| name.replace('_', "-"))), keeps_named }
    }

    /// Returns the object in memory from `allocate`. Sorting the names brings repeated ones together.
    pub fn apply<'a, 'm>(
        &self,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        allocate: impl FnMut(usize) -> Option<&'m mut [u8]>,
    ) -> Option<&'m [u8]> {
        let mut kept = [(&[][..], 0, &[][..]); MAX_HEADERS];
        let mut count = 0;
        let mut candidate = Candidate::new();
        for (name, value) in headers.filter(|(name, _)| self.keeps(name, &mut candidate)) {
            *kept.get_mut(count)? = (name, count, value);
            count += 1;
        }
        let kept = &mut kept[..count];
        kept.sort_unstable_by(|a, b| compare(a.0, b.0).then(a.1.cmp(&b.1)));
        let expected_len = kept.iter().map(|(name, _, value)| name.len() + value.len()).sum();
        Draft::store(expected_len, allocate, |out| put_object(kept, out))
    }

    fn keeps(&self, name: &[u8], candidate: &mut Candidate) -> bool {
        candidate.clear();
        for &byte in name.trim_ascii() {
            candidate.push(if byte == b'_' { b'-' } else { byte });
        }
        candidate.is_among(&self.names) == self.keeps_named
    }
}

/// Each header has its name, its place among the others and its value.
fn put_object(sorted: &[(&[u8], usize, &[u8])], out: &mut Draft) -> Option<()> {
    out.put(b"{");
    for (index, repeats) in sorted.chunk_by(|a, b| a.0.eq_ignore_ascii_case(b.0)).enumerate() {
        let name = repeats[0].0;
        out.put(if index > 0 { b",\"" } else { b"\"" });
        put_escaped(name, <[u8]>::make_ascii_lowercase, out)?;
        out.put(b"\":\"");
        for (index, (.., value)) in repeats.iter().enumerate() {
            if index > 0 {
                out.put(if name.eq_ignore_ascii_case(b"cookie") { b"; " } else { b", " });
            }
            put_escaped(value, |_| {}, out)?;
        }
        out.put(b"\"");
    }
    out.put(b"}");
    Some(())
}

fn compare(a: &[u8], b: &[u8]) -> Ordering {
    a.iter().map(u8::to_ascii_lowercase).cmp(b.iter().map(u8::to_ascii_lowercase))
}

/// Writes the inside of a JSON string, with the changes that `adjust` makes to each piece.
fn put_escaped(text: &[u8], adjust: impl Fn(&mut [u8]), out: &mut Draft) -> Option<()> {
    // No byte takes more than `\u0000`.
    let mut escaped = [0; 6 * PIECE];
    for chunk in text.utf8_chunks() {
        for piece in chunk.valid().as_bytes().chunks(PIECE) {
            let len = Output::fill(&mut escaped, |out| put_with_json_escapes(piece, out))?;
            adjust(&mut escaped[..len]);
            out.put(&escaped[..len]);
        }
        if !chunk.invalid().is_empty() {
            out.put("\u{fffd}".as_bytes());
        }
    }
    Some(())
}
