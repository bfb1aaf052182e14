//! Finds the lines that are not blank, without their ends.

use crate::values::Places;
use crate::{BYTE_ORDER_MARK, Error};

#[derive(Default)]
pub(crate) struct Lines {
    at: usize,
    /// The line that `at` is in starts here.
    start: usize,
    /// That line has more than white space before `at`.
    has_text: bool,
}

impl Lines {
    /// Looks at up to `step` bytes. Returns whether that was the last of them.
    pub fn step(&mut self, text: &[u8], step: usize, places: &mut Places) -> Result<bool, Error> {
        let from = self.at;
        let end = text.len().min(from + step);
        let ends = memchr::memchr_iter(b'\n', &text[from..end]).map(|offset| from + offset);
        for line_end in ends.chain((end == text.len()).then_some(end)) {
            let start = self.look_up_to(text, line_end);
            if std::mem::take(&mut self.has_text) {
                let len = line_end - start - usize::from(text[line_end - 1] == b'\r');
                if !places.add(start..start + len) {
                    return Err(Error::TooManyLines);
                }
            }
            self.start = line_end + 1;
            self.at = self.start;
        }
        if end < text.len() {
            self.look_up_to(text, end);
            self.at = end;
        }
        Ok(end == text.len())
    }

    /// Notes whether the line has text before `end`, and returns where its value starts.
    #[inline]
    fn look_up_to(&mut self, text: &[u8], end: usize) -> usize {
        // Files that were joined each bring their mark.
        let has_mark = text[self.start..].starts_with(BYTE_ORDER_MARK);
        let start = self.start + if has_mark { BYTE_ORDER_MARK.len() } else { 0 };
        let unseen = text.get(start.max(self.at)..end).unwrap_or_default();
        self.has_text = self.has_text || !unseen.iter().all(u8::is_ascii_whitespace);
        start
    }
}
