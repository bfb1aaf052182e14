//! Bytes on their way out.

use std::ops::{Deref, DerefMut, Range};

/// Like a `Vec`, but what was written once stays initialised. So a buffer that is used again offers
/// [room](Self::room) to write in without clearing it first.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Takes no pages until they are written.
    pub fn reserve(&mut self, more: usize) {
        self.bytes.reserve_exact((self.len + more).saturating_sub(self.bytes.len()));
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// At least `len` bytes after the end, which count once [`Self::advance`] is called.
    #[inline(always)]
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.bytes.len() < self.len + len {
            self.grow(len);
        }
        &mut self.bytes[self.len..]
    }

    #[inline(always)]
    pub fn advance(&mut self, len: usize) {
        self.len += len;
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        ngx_kafka_store::copy(bytes, &mut self.room(bytes.len())[..bytes.len()]);
        self.advance(bytes.len());
    }

    pub fn replace(&mut self, old: Range<usize>, new: &[u8]) {
        let (end, len) = (old.start + new.len(), self.len);
        if end != old.end {
            self.room(new.len());
            self.bytes.copy_within(old.end..len, end);
        }
        self.bytes[old.start..end].copy_from_slice(new);
        self.len = len - old.len() + new.len();
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let len = self.len + more;
        if len > self.capacity() {
            // Doubling would take a full request beyond what is kept for reuse.
            self.reserve(more.max(128 + self.len / 4));
        }
        self.bytes.resize(len, 0);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_vec_would() {
        let mut rng = ngx_kafka_testkit::seeded();
        let (mut buffer, mut model) = (Buffer::default(), Vec::new());
        for _ in 0..10_000 {
            let bytes: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            let at = rng.usize(..=model.len());
            match rng.u8(..8) {
                0 => {
                    buffer.truncate(at);
                    model.truncate(at);
                }
                1 | 2 => {
                    let old = at..rng.usize(at..=model.len());
                    buffer.replace(old.clone(), &bytes);
                    model.splice(old, bytes);
                }
                3 => buffer.room(bytes.len()).fill(0xee),
                _ => {
                    buffer.put(&bytes);
                    model.extend(bytes);
                }
            }
            assert_eq!(*buffer, *model);
        }
    }
}
