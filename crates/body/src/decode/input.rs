//! The part of an encoded body that a decoder may see in one step.

use std::io::{self, BufRead, Read};

use crate::Error;

/// It is refilled once it has fewer bytes than this, which hold any element of snappy's.
const ENOUGH: usize = 8;

/// As a reader it would block when it is empty, which ends a step however little that has decoded.
pub(crate) struct Input {
    bytes: Vec<u8>,
    at: usize,
    /// So many bytes are still in the source.
    left: usize,
}

impl Input {
    pub fn new(sent: usize) -> Self {
        Self { bytes: Vec::new(), at: 0, left: sent }
    }

    pub fn refill(&mut self, source: &mut impl Read, step: usize) -> Result<(), Error> {
        if self.unread().len() < ENOUGH {
            self.bytes.drain(..std::mem::take(&mut self.at));
            // Input can be slower to decode than output: each few bytes may start a block.
            let len = self.left.min((step / 4).max(ENOUGH));
            append(source, len, &mut self.bytes)?;
            self.left -= len;
        }
        Ok(())
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    /// Whether the source has more than [`Self::unread`].
    pub fn has_more(&self) -> bool {
        self.left > 0
    }

    pub fn is_at_end(&self) -> bool {
        !self.has_more() && self.unread().is_empty()
    }
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.unread() {
            [] if self.has_more() => Err(io::ErrorKind::WouldBlock.into()),
            unread => Ok(unread),
        }
    }

    fn consume(&mut self, len: usize) {
        self.at += len;
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}

pub(super) fn append(source: &mut impl Read, len: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let read = super::extend(out, len, |room| source.read_exact(room).map(|()| len));
    read.map(drop).map_err(|_| Error::Unreadable)
}
