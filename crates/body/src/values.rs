//! A decoded body, and where in it the values of its records are.

use std::ops::Range;

/// Giving back this much memory takes the kernel well under a millisecond.
const RELEASE_STEP: usize = 512 * 1024;

#[derive(Default)]
pub struct Values {
    pub(crate) text: Vec<u8>,
    pub(crate) places: Places,
}

#[derive(Default)]
pub(crate) struct Places {
    ranges: Vec<Range<u32>>,
    bytes: usize,
    /// The body holds nothing at all, not even an empty array.
    pub is_blank: bool,
}

impl Values {
    /// A buffer of this size is quick to drop, and small enough to keep for the next body.
    pub const SMALL_BUFFER: usize = 2 * 1024 * 1024;

    #[inline]
    pub fn len(&self) -> usize {
        self.places.ranges.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Tells a body without content from one that has only empty arrays.
    pub fn is_blank(&self) -> bool {
        self.places.is_blank
    }

    /// Returns the length of all values together.
    pub fn bytes(&self) -> usize {
        self.places.bytes
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let range = self.places.ranges.get(index)?;
        self.text.get(range.start as usize..range.end as usize)
    }

    /// Forgets the values, and frees part of their memory. Returns whether so little is left that
    /// dropping it is quick.
    pub fn release_some(&mut self) -> bool {
        self.places = Places::default();
        if self.text.len() <= Self::SMALL_BUFFER {
            return true;
        }
        self.text.truncate(self.text.len() - RELEASE_STEP);
        self.text.shrink_to_fit();
        false
    }

    pub fn into_buffer(self) -> Vec<u8> {
        self.text
    }
}

impl Places {
    /// Returns false if that would be more than [`MAX_VALUES`](crate::MAX_VALUES).
    #[inline]
    #[must_use]
    pub fn add(&mut self, range: Range<usize>) -> bool {
        if self.ranges.len() == crate::MAX_VALUES {
            return false;
        }
        self.bytes += range.len();
        self.ranges.push(range.start as u32..range.end as u32);
        true
    }
}
