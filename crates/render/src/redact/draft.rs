//! A result whose length is not known in advance.

/// A result up to this length is first written on the stack, so that it takes no memory to spare.
const SHORT: usize = 1024;

/// It takes a result as far as that fits, and measures all of it.
pub(super) struct Draft<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl Draft<'_> {
    /// Returns what `write` writes, in memory from `allocate`. If the result is much longer than
    /// `expected_len`, it is written a second time.
    pub fn store<'a>(
        expected_len: usize,
        mut allocate: impl FnMut(usize) -> Option<&'a mut [u8]>,
        write: impl Fn(&mut Draft) -> Option<()>,
    ) -> Option<&'a [u8]> {
        let room = expected_len + expected_len / 4;
        let len = if room > SHORT {
            let place = allocate(room)?;
            let len = Self::fill(place, &write)?;
            if len <= room {
                return Some(&place[..len]);
            }
            len
        } else {
            let mut short = [0; SHORT];
            let len = Self::fill(&mut short, &write)?;
            if let Some(result) = short.get(..len) {
                let place = allocate(len)?;
                place.copy_from_slice(result);
                return Some(place);
            }
            len
        };
        let place = allocate(len)?;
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
    pub fn put(&mut self, bytes: &[u8]) {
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
