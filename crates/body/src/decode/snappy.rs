//! Snappy's block format. The `snap` crate decodes a block only whole, and a body is one block.

use std::io::BufRead;

use super::Input;
use crate::{Encoding, Error};

const DAMAGED: Error = Error::Damaged(Encoding::Snappy);
/// An element's tag and its numbers take at most this, and so does the block's length.
const LONGEST_HEAD: usize = 5;

pub(crate) struct Snappy {
    limit: usize,
    /// The block starts by saying how long it is once decoded.
    len: Option<usize>,
    /// So much of a literal is still to be copied.
    literal: usize,
}

enum Element {
    Literal(usize),
    Copy { distance: usize, len: usize },
}

impl Snappy {
    pub fn new(limit: usize) -> Self {
        Self { limit, len: None, literal: 0 }
    }

    /// `out` holds all that has been decoded so far. Returns whether the block has ended.
    pub fn step(
        &mut self,
        input: &mut Input,
        step: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        let mut rest = input.unread();
        let total = match self.len {
            Some(len) => len,
            None => *self.len.insert(take_length(&mut rest).ok_or(DAMAGED)?),
        };
        if total > self.limit {
            return Err(Error::TooLarge(self.limit));
        }
        let needed = if input.has_more() { LONGEST_HEAD } else { 1 };
        let pause_at = out.len() + step;
        loop {
            let (literal, after) = rest.split_at(self.literal.min(rest.len()));
            out.extend_from_slice(literal);
            self.literal -= literal.len();
            rest = after;
            if rest.len() < needed || out.len() >= pause_at {
                break;
            }
            let room = total - out.len();
            match take_element(&mut rest).ok_or(DAMAGED)? {
                Element::Literal(len) if len <= room => self.literal = len,
                Element::Copy { distance, len }
                    if len <= room && (1..=out.len()).contains(&distance) =>
                {
                    repeat(out, distance, len);
                }
                _ => return Err(DAMAGED),
            }
        }
        input.consume(input.unread().len() - rest.len());
        match input.is_at_end() {
            true if out.len() < total => Err(DAMAGED),
            is_at_end => Ok(is_at_end),
        }
    }
}

fn take_length(rest: &mut &[u8]) -> Option<usize> {
    let last = rest.iter().take(LONGEST_HEAD).position(|byte| byte & 0x80 == 0)?;
    let bytes = rest.split_off(..=last)?;
    let len = bytes.iter().rfold(0, |len, byte| len << 7 | u64::from(byte & 0x7f));
    u32::try_from(len).ok().map(|len| len as usize)
}

#[inline]
fn take_element(rest: &mut &[u8]) -> Option<Element> {
    let tag = usize::from(*rest.split_off_first()?);
    let mut number = |width: usize| {
        let bytes = rest.split_off(..width)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let upper = tag >> 2;
    Some(match tag & 3 {
        0 if upper < 60 => Element::Literal(upper + 1),
        0 => Element::Literal(number(upper - 59)?.checked_add(1)?),
        1 => Element::Copy { distance: (upper >> 3) << 8 | number(1)?, len: (upper & 7) + 4 },
        2 => Element::Copy { distance: number(2)?, len: upper + 1 },
        _ => Element::Copy { distance: number(4)?, len: upper + 1 },
    })
}

/// A copy may be longer than its distance, and then repeats what it has just written.
#[inline]
fn repeat(out: &mut Vec<u8>, distance: usize, len: usize) {
    let start = out.len() - distance;
    let end = out.len() + len;
    while out.len() < end {
        let part = (out.len() - start).min(end - out.len());
        out.extend_from_within(start..start + part);
    }
}
