//! A write position in a borrowed slice.

/// What is not written yet is free for any use: fast paths write whole blocks and keep a part.
pub(crate) struct Output<'a> {
    rest: &'a mut [u8],
}

impl Output<'_> {
    /// Returns how much of `buffer` was written.
    #[inline(always)]
    pub fn fill(buffer: &mut [u8], put: impl FnOnce(&mut Output) -> Option<()>) -> Option<usize> {
        let size = buffer.len();
        let mut out = Output { rest: buffer };
        put(&mut out)?;
        Some(size - out.rest.len())
    }

    /// It is for a call that is not inlined. Giving it `self` would keep the position out of
    /// registers.
    #[inline(always)]
    pub fn aside(&mut self, put: impl FnOnce(&mut Output) -> Option<()>) -> Option<()> {
        let len = Self::fill(self.rest, put)?;
        self.advance(len)
    }

    /// Returns how much `put` has written, which counts once [`Self::advance`] is called.
    #[inline(always)]
    pub fn attempt(&mut self, put: impl FnOnce(&mut Output) -> Option<()>) -> Option<usize> {
        Self::fill(self.rest, put)
    }

    /// Returns the next `len` bytes, which count once [`Self::advance`] is called.
    #[inline(always)]
    pub fn spare(&mut self, len: usize) -> Option<&mut [u8]> {
        self.rest.get_mut(..len)
    }

    #[inline(always)]
    pub fn advance(&mut self, len: usize) -> Option<()> {
        self.rest = std::mem::take(&mut self.rest).get_mut(len..)?;
        Some(())
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.spare(bytes.len())?.copy_from_slice(bytes);
        self.advance(bytes.len())
    }

    /// Writes the first `len` bytes of `block`. Copying all of it needs no call to `memcpy`.
    #[inline(always)]
    pub fn put_part<const N: usize>(&mut self, block: &[u8; N], len: usize) -> Option<()> {
        match self.rest.first_chunk_mut() {
            Some(spare) => *spare = *block,
            None => copy_part(*block, self.spare(len)?),
        }
        self.advance(len)
    }

    #[inline(always)]
    pub fn put_literal(&mut self, literal: &Literal) -> Option<()> {
        let len = literal.bytes.len();
        match self.rest.first_chunk_mut() {
            Some(spare) if len <= BLOCK => {
                *spare = literal.block;
                self.advance(len)
            }
            _ => self.put(&literal.bytes),
        }
    }

    /// Writes the literal with the changes that `patch` makes to it.
    #[inline(always)]
    pub fn put_patched(&mut self, literal: &Literal, patch: impl FnOnce(&mut [u8])) -> Option<()> {
        let len = self.attempt(|out| out.put_literal(literal))?;
        patch(self.spare(len)?);
        self.advance(len)
    }

    /// Writes what `put` writes, after a header that is made from its length.
    #[inline(always)]
    pub fn put_with_header<const N: usize>(
        &mut self,
        header: impl FnOnce(usize) -> Option<[u8; N]>,
        put: impl FnOnce(&mut Output) -> Option<()>,
    ) -> Option<()> {
        let (start, rest) = self.rest.split_first_chunk_mut()?;
        let len = Self::fill(rest, put)?;
        *start = header(len)?;
        self.advance(N + len)
    }

    /// Writes what `encode` makes of what `draft` writes. Both forms need room at once.
    pub fn put_encoded(
        &mut self,
        draft: impl FnOnce(&mut Output) -> Option<()>,
        encode: impl FnOnce(&[u8], &mut Output) -> Option<()>,
    ) -> Option<()> {
        let start = Self::fill(self.rest, draft)?;
        let (drafted, rest) = self.rest.split_at_mut(start);
        let len = Self::fill(rest, |out| encode(drafted, out))?;
        self.rest.copy_within(start..start + len, 0);
        self.advance(len)
    }
}

/// Gives `write` ever longer buffers until it has room, and returns what it has written.
pub(crate) fn to_vec(write: impl Fn(&mut [u8]) -> Option<usize>) -> Vec<u8> {
    let mut buffer = vec![0; 256];
    loop {
        if let Some(len) = write(&mut buffer) {
            buffer.truncate(len);
            return buffer;
        }
        buffer.resize(2 * buffer.len(), 0);
    }
}

#[cold]
fn copy_part<const N: usize>(block: [u8; N], to: &mut [u8]) {
    to.copy_from_slice(&block[..to.len()]);
}

const BLOCK: usize = 32;

/// Constant text. A short one is copied as one fixed block.
#[derive(Clone)]
pub(crate) struct Literal {
    block: [u8; BLOCK],
    bytes: Box<[u8]>,
}

impl Literal {
    pub fn new(bytes: &[u8]) -> Self {
        let block = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        Self { block, bytes: bytes.into() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
