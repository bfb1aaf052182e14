//! A result whose length is not known in advance.

/// A longer result is written twice: once to measure it, and once in its place.
const SHORT: usize = 1024;

/// It takes a result as far as that fits, and measures all of it.
pub struct Draft<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl Draft<'_> {
    /// Returns what `write` writes, in just so much memory from `allocate`.
    pub fn store<'a>(
        allocate: impl FnOnce(usize) -> Option<&'a mut [u8]>,
        write: impl Fn(&mut Draft) -> Option<()>,
    ) -> Option<&'a [u8]> {
        let mut short = [0; SHORT];
        let len = Self::fill(&mut short, &write)?;
        let place = allocate(len)?;
        if let Some(result) = short.get(..len) {
            place.copy_from_slice(result);
            return Some(place);
        }
        // A variable that is evaluated anew may have another length by now.
        let len = Self::fill(place, &write)?;
        place.get(..len)
    }

    fn fill(buffer: &mut [u8], write: impl Fn(&mut Draft) -> Option<()>) -> Option<usize> {
        let mut draft = Draft { buffer, len: 0 };
        write(&mut draft)?;
        Some(draft.len)
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        if let Some(room) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }
}

impl std::fmt::Write for Draft<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}
