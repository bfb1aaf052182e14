//! A write position in a borrowed slice.

/// Bytes past `len` are free for any use: fast paths write whole blocks and keep a part.
pub(crate) struct Output<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Output<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The next `len` bytes, which count once [`Self::advance`] is called.
    #[inline(always)]
    pub fn spare(&mut self, len: usize) -> Option<&mut [u8]> {
        self.buffer.get_mut(self.len..)?.get_mut(..len)
    }

    #[inline(always)]
    pub fn advance(&mut self, len: usize) {
        self.len += len;
    }

    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.spare(bytes.len())?.copy_from_slice(bytes);
        self.advance(bytes.len());
        Some(())
    }

    #[inline(always)]
    pub fn put_literal(&mut self, literal: &Literal) -> Option<()> {
        match self.spare(BLOCK) {
            Some(spare) if literal.bytes.len() <= BLOCK => {
                spare.copy_from_slice(&literal.block);
                self.advance(literal.bytes.len());
                Some(())
            }
            _ => self.put(&literal.bytes),
        }
    }

    /// Replaces everything written since `start` with what `encode` makes of it.
    pub fn rewrite(
        &mut self,
        start: usize,
        encode: impl FnOnce(&[u8], &mut Output) -> Option<()>,
    ) -> Option<()> {
        let (written, rest) = self.buffer.split_at_mut(self.len);
        let mut encoded = Output::new(rest);
        encode(&written[start..], &mut encoded)?;
        let len = encoded.len;
        self.buffer.copy_within(self.len..self.len + len, start);
        self.len = start + len;
        Some(())
    }
}

const BLOCK: usize = 32;

/// Constant text. A short one is copied as one fixed block, which needs no call to `memcpy`.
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
