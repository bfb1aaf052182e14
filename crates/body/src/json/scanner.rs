//! Checks JSON against RFC 8259, and can stop and go on anywhere. No parser on crates.io can both do
//! that and give a value's own text.
//!
//! When it splits, it closes up each record where that stands, over the white space in it.

use super::path::Path;
use super::{Pointer, tokens};
use crate::values::Places;
use crate::{BYTE_ORDER_MARK, Error, Position};

const MAX_DEPTH: usize = u128::BITS as usize;
const CUT_SHORT: &str = "the JSON ends too soon";
const TRAILING_COMMA: &str = "a comma before the closing bracket";

/// How the top-level values stand in the text.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    One,
    /// Each line that is not blank has one.
    Lines,
    Row,
}

pub(crate) struct Scanner {
    layout: Layout,
    at: usize,
    expected: Expected,
    depth: usize,
    /// It has a bit for each open array or object, the innermost lowest, which is set for an object.
    objects: u128,
    /// The last string's text starts here.
    string_start: usize,
    line: usize,
    line_start: usize,
    /// The last top-level value ended in this line.
    last_value_line: Option<usize>,
    /// Only a scanner that splits has one.
    path: Option<Path>,
    /// The depth of `path`, or zero, for the sake of speed. Deeper values are only checked.
    watched: usize,
    record: Option<OpenRecord>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Value,
    FirstElement,
    FirstName,
    Name,
    RestOfName,
    Colon,
    RestOfString,
    CommaOrClose,
}

/// Its text so far is `start..closed_up`, and then all from `pending` on.
struct OpenRecord {
    start: usize,
    closed_up: usize,
    pending: usize,
}

/// Why the scan has stopped.
enum Stop {
    /// It has come to the end of the step, at this place.
    Paused(usize, Expected),
    Failed(Box<Error>),
}

impl Scanner {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            at: 0,
            expected: Expected::Value,
            depth: 0,
            objects: 0,
            string_start: 0,
            line: 1,
            line_start: 0,
            last_value_line: None,
            path: None,
            watched: 0,
            record: None,
        }
    }

    pub fn splitting(pointer: Pointer) -> Self {
        Self { path: Some(Path::new(pointer)), ..Self::new(Layout::Row) }
    }

    pub fn is_blank(&self) -> bool {
        self.last_value_line.is_none()
    }

    /// Looks at about `step` bytes. Returns whether that was the last of them.
    pub fn step(&mut self, text: &mut [u8], step: usize, out: &mut Places) -> Result<bool, Error> {
        // Four bytes hold any character.
        let wanted = text.len().min(self.at + step.max(4));
        let (end, is_invalid) = match str::from_utf8(&text[self.at..wanted]) {
            Ok(_) => (wanted, false),
            Err(error) => {
                (self.at + error.valid_up_to(), error.error_len().is_some() || wanted == text.len())
            }
        };
        match self.scan(text, end, out) {
            Err(Stop::Paused(at, expected)) => (self.at, self.expected) = (at, expected),
            Err(Stop::Failed(error)) => return Err(*error),
        }
        if is_invalid {
            return Err(self.error(end, "invalid UTF-8"));
        } else if self.at < text.len() {
            // What is left to move must not grow from step to step.
            self.close_up(text, self.at, self.at);
            return Ok(false);
        } else if self.depth > 0 || self.expected != Expected::Value {
            return Err(self.error(text.len(), CUT_SHORT));
        }
        Ok(true)
    }

    /// Goes on until `end`, or a token's length beyond. The usual order of tokens runs straight
    /// through the loop, and `expected` says where in it to start.
    #[inline(always)]
    fn scan(
        &mut self,
        text: &mut [u8],
        end: usize,
        out: &mut Places,
    ) -> Result<std::convert::Infallible, Stop> {
        use Expected::*;

        let mut at = self.at;
        let mut expected = self.expected;
        loop {
            if matches!(expected, Name | FirstName) {
                expected = match self.next_byte(text, &mut at, end, expected)? {
                    b'"' => {
                        at += 1;
                        self.string_start = at;
                        RestOfName
                    }
                    b'}' if expected == FirstName => CommaOrClose,
                    b'}' => return Err(self.fail(at, TRAILING_COMMA)),
                    _ => return Err(self.fail(at, "expected a name in double quotes")),
                };
            }
            if expected == RestOfName {
                at = self.rest_of_string(text, at, end, RestOfName)?;
                if let (true, Some(path)) = (self.depth <= self.watched, &mut self.path) {
                    path.name(&text[self.string_start..at - 1]);
                }
                expected = Colon;
            }
            if expected == Colon {
                if self.next_byte(text, &mut at, end, Colon)? != b':' {
                    return Err(self.fail(at, "expected ':'"));
                }
                at += 1;
                expected = Value;
            }
            if matches!(expected, Value | FirstElement) {
                expected = match self.next_byte(text, &mut at, end, expected)? {
                    b']' if expected == FirstElement => CommaOrClose,
                    b']' if self.depth > 0 && self.objects & 1 == 0 => {
                        return Err(self.fail(at, TRAILING_COMMA));
                    }
                    first => self.value(text, &mut at, first, out)?,
                };
            }
            if expected == RestOfString {
                at = self.rest_of_string(text, at, end, RestOfString)?;
                expected = self.end_value(text, at, out)?;
            }
            if expected == CommaOrClose {
                let is_object = self.objects & 1 == 1;
                expected = match (self.next_byte(text, &mut at, end, CommaOrClose)?, is_object) {
                    (b',', true) => Name,
                    (b',', false) => Value,
                    (b'}', true) | (b']', false) => {
                        self.depth -= 1;
                        self.objects >>= 1;
                        self.end_value(text, at + 1, out)?
                    }
                    (_, true) => return Err(self.fail(at, "expected ',' or '}'")),
                    (_, false) => return Err(self.fail(at, "expected ',' or ']'")),
                };
                at += 1;
            }
        }
    }

    /// Reads a value's first token, and returns what must follow.
    #[inline(always)]
    fn value(
        &mut self,
        text: &mut [u8],
        at: &mut usize,
        first: u8,
        out: &mut Places,
    ) -> Result<Expected, Stop> {
        if self.depth <= self.watched {
            if self.depth == 0 && self.is_mark(text, *at) {
                *at += BYTE_ORDER_MARK.len();
                return Ok(Expected::Value);
            }
            self.start_watched(text, *at, first)?;
        }
        match first {
            b'"' => {
                *at += 1;
                Ok(Expected::RestOfString)
            }
            b'{' | b'[' if self.depth == MAX_DEPTH => {
                Err(self.fail(*at, "arrays and objects are nested over 128 deep"))
            }
            b'{' | b'[' => {
                *at += 1;
                self.depth += 1;
                self.objects = self.objects << 1 | u128::from(first == b'{');
                Ok(if first == b'{' { Expected::FirstName } else { Expected::FirstElement })
            }
            _ => {
                *at = tokens::scalar(text, *at).map_err(|problem| self.fail(*at, problem))?;
                // Nothing else would tell where one top-level value ends and the next starts.
                let runs_on = |next: &u8| !b" \t\r\n\"[{".contains(next);
                if self.depth == 0 && text.get(*at).is_some_and(runs_on) {
                    return Err(self.fail(*at, "expected white space after a value"));
                }
                self.end_value(text, *at, out)
            }
        }
    }

    /// Files that were joined each bring their mark.
    fn is_mark(&self, text: &[u8], at: usize) -> bool {
        let may_be_here = match self.layout {
            Layout::One => at == 0,
            Layout::Lines => at == self.line_start,
            Layout::Row => true,
        };
        may_be_here && text[at..].starts_with(BYTE_ORDER_MARK)
    }

    #[inline(never)]
    fn start_watched(&mut self, text: &[u8], at: usize, first: u8) -> Result<(), Stop> {
        let is_second = match self.layout {
            Layout::One => self.last_value_line.is_some(),
            Layout::Lines => self.last_value_line == Some(self.line),
            Layout::Row => false,
        };
        if is_second {
            return Err(self.fail(at, "expected nothing after the value"));
        }
        // What is no JSON at all must not be reported as a value of the wrong kind.
        if !matches!(first, b'{' | b'[' | b'"') {
            tokens::scalar(text, at).map_err(|problem| self.fail(at, problem))?;
        }
        if let Some(path) = &mut self.path {
            if path.start_value(first).map_err(Stop::failed)? {
                self.record = Some(OpenRecord { start: at, closed_up: at, pending: at });
            }
            self.watched = path.depth();
        }
        Ok(())
    }

    /// A value has ended before `at`. Returns what must follow.
    #[inline(always)]
    fn end_value(
        &mut self,
        text: &mut [u8],
        at: usize,
        out: &mut Places,
    ) -> Result<Expected, Stop> {
        if self.depth > self.watched {
            return Ok(Expected::CommaOrClose);
        }
        self.end_watched(text, at, out)?;
        Ok(if self.depth == 0 { Expected::Value } else { Expected::CommaOrClose })
    }

    #[inline(never)]
    fn end_watched(&mut self, text: &mut [u8], at: usize, out: &mut Places) -> Result<(), Stop> {
        if self.depth == 0 {
            self.last_value_line = Some(self.line);
        }
        self.close_up(text, at, at);
        if let Some(OpenRecord { start, closed_up, .. }) = self.record.take() {
            if !out.add(start..closed_up) {
                return Err(Stop::failed(Error::TooManyValues));
            }
        } else if let Some(path) = &mut self.path {
            path.end_value(self.depth).map_err(Stop::failed)?;
            self.watched = path.depth();
        }
        Ok(())
    }

    /// Returns the place after the closing quote.
    #[inline(always)]
    fn rest_of_string(
        &self,
        text: &[u8],
        mut at: usize,
        end: usize,
        expected: Expected,
    ) -> Result<usize, Stop> {
        let allowed = &text[..end];
        loop {
            at = tokens::plain_run(allowed, at);
            at = match allowed.get(at) {
                Some(b'"') => return Ok(at + 1),
                Some(b'\\') => {
                    tokens::escape(text, at).ok_or_else(|| self.fail(at, "an invalid escape"))?
                }
                Some(_) => return Err(self.fail(at, "a line end or control character in a string")),
                None => return Err(Stop::Paused(at, expected)),
            };
        }
    }

    /// Moves `at` over white space, and returns the byte there.
    #[inline(always)]
    fn next_byte(
        &mut self,
        text: &mut [u8],
        at: &mut usize,
        end: usize,
        expected: Expected,
    ) -> Result<u8, Stop> {
        if let Some(&byte @ b'!'..) = text[..end].get(*at) {
            return Ok(byte);
        }
        *at = self.skip_space(text, *at, end)?;
        text[..end].get(*at).copied().ok_or(Stop::Paused(*at, expected))
    }

    #[inline(never)]
    fn skip_space(&mut self, text: &mut [u8], from: usize, end: usize) -> Result<usize, Stop> {
        let mut at = from;
        while let Some(&byte @ (b' ' | b'\t' | b'\r' | b'\n')) = text[..end].get(at) {
            if byte == b'\n' {
                if self.layout == Layout::Lines && self.depth > 0 {
                    return Err(self.fail(at, "the line ends within a value"));
                }
                self.line += 1;
                self.line_start = at + 1;
            }
            at += 1;
        }
        self.close_up(text, from, at);
        Ok(at)
    }

    /// Joins the text before `end` to the open record, which goes on at `next`.
    #[inline]
    fn close_up(&mut self, text: &mut [u8], end: usize, next: usize) {
        let Some(record) = &mut self.record else { return };
        if record.closed_up < record.pending {
            text.copy_within(record.pending..end, record.closed_up);
        }
        record.closed_up += end - record.pending;
        record.pending = next;
    }

    #[cold]
    fn fail(&self, at: usize, problem: &'static str) -> Stop {
        Stop::failed(self.error(at, problem))
    }

    fn error(&self, at: usize, problem: &'static str) -> Error {
        let position = Position { line: self.line, column: at - self.line_start + 1 };
        Error::InvalidJson { problem, position }
    }
}

impl Stop {
    #[cold]
    fn failed(error: Error) -> Self {
        Self::Failed(error.into())
    }
}
