//! Follows a pointer while a value is scanned, and says which values are records.
//!
//! A value's depth is the number of arrays and objects around it.

use super::Pointer;
use crate::Error;

pub(super) struct Path {
    pointer: Pointer,
    /// So many of the open arrays and objects lie on the way to the records.
    open: usize,
    /// The deepest value on the way that has been met in this top-level value had this depth.
    reached: usize,
    /// What the next value directly in the innermost of them is known by.
    next: Next,
}

enum Next {
    Element(usize),
    Member { is_on_path: bool },
}

impl Path {
    pub fn new(pointer: Pointer) -> Self {
        Self { pointer, open: 0, reached: 0, next: Next::Member { is_on_path: false } }
    }

    /// Nothing that lies deeper than this need be reported.
    #[inline]
    pub fn depth(&self) -> usize {
        self.open
    }

    /// `key` is what stands between the quotes.
    pub fn name(&mut self, key: &[u8]) {
        let segment = self.open.checked_sub(1).and_then(|at| self.pointer.segments().get(at));
        self.next = Next::Member { is_on_path: segment.is_some_and(|it| it.is_named(key)) };
    }

    /// A value starts with this byte, at [`Self::depth`]. Returns whether it is a record.
    #[inline]
    pub fn start_value(&mut self, first: u8) -> Result<bool, Error> {
        let target = self.pointer.segments().len();
        if self.open > target || (target == 0 && first != b'[') {
            return Ok(true);
        } else if self.open > 0 && !self.take_next() {
            return Ok(false);
        } else if self.open > 0 && self.reached >= self.open {
            // Parsers differ in which of the two they take.
            return Err(self.no_array("a name on the way there is given twice"));
        }
        self.reached = self.open;
        self.next = match first {
            b'[' => Next::Element(0),
            _ if self.open == target => return Err(self.no_array("the value there is not one")),
            b'{' => Next::Member { is_on_path: false },
            _ => return Ok(false),
        };
        self.open += 1;
        Ok(false)
    }

    /// A value that is not a record has ended, at no more than [`Self::depth`].
    pub fn end_value(&mut self, depth: usize) -> Result<(), Error> {
        if depth < self.open {
            self.open = depth;
            self.next = Next::Member { is_on_path: false };
        }
        if depth == 0 && self.reached < self.pointer.segments().len() {
            return Err(self.no_array("the body has nothing there"));
        }
        Ok(())
    }

    /// Returns whether the next value lies on the way.
    fn take_next(&mut self) -> bool {
        match &mut self.next {
            Next::Member { is_on_path } => *is_on_path,
            Next::Element(index) => {
                let is_on_path = self.pointer.segments()[self.open - 1].index == Some(*index);
                *index += 1;
                is_on_path
            }
        }
    }

    #[cold]
    fn no_array(&self, problem: &'static str) -> Error {
        Error::NoArray { pointer: self.pointer.to_string(), problem }
    }
}
