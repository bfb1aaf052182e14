//! Takes a body through its stages: decoding, checking and splitting.

use std::io::Read;

use crate::decode::Decoder;
use crate::json::{Layout, Scanner};
use crate::lines::Lines;
use crate::{BYTE_ORDER_MARK, Encoding, Error, MAX_BODY, Pointer, Values, text};

/// One step reads, writes or looks at about this many bytes.
const STEP: usize = 16 * 1024;
/// A decoded body grows by copying up to this size, and then gets all the room that it may need.
/// Pages cost nothing until they are written.
const GROWN: usize = 256 * 1024;

/// What a body holds, and what of it becomes a record.
#[derive(Clone)]
pub enum Shape {
    Whole {
        is_json: bool,
    },
    Lines {
        are_json: bool,
    },
    /// There is a record for each element of the array at the pointer, in each of the body's values.
    /// With the empty pointer, a value that is no array is a record itself.
    Json(Pointer),
}

pub struct Reader {
    shape: Shape,
    limit: usize,
    step: usize,
    stage: Stage,
    values: Values,
}

enum Stage {
    Decoding(Decoder),
    Scanning(Scanner),
    Lines(Lines),
    Done,
}

impl Reader {
    /// The body takes `sent` bytes as it was sent, and may take `limit` once it is decoded.
    pub fn new(
        shape: Shape,
        encoding: Option<Encoding>,
        sent: usize,
        limit: usize,
    ) -> Result<Self, Error> {
        let limit = limit.min(MAX_BODY);
        let encoding = encoding.filter(|_| sent > 0);
        if sent > encoding.map_or(limit, |it| it.largest(limit)) {
            return Err(Error::TooLarge(limit));
        }
        let stage = Stage::Decoding(Decoder::new(encoding, sent, limit)?);
        Ok(Self { shape, limit, step: STEP, stage, values: Values::default() })
    }

    /// Has it decode into memory that an earlier body has used. It comes before the first step.
    pub fn with_buffer(mut self, mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        self.values.text = buffer;
        self
    }

    /// The result does not depend on the length of the steps, which tests show with short ones.
    pub fn with_step(self, step: usize) -> Self {
        Self { step: step.max(1), ..self }
    }

    /// `source` gives the rest of the body as it was sent. Returns whether the values are ready.
    /// After an error there is no further step.
    pub fn step(&mut self, source: &mut impl Read) -> Result<bool, Error> {
        let Values { text, places } = &mut self.values;
        match &mut self.stage {
            Stage::Decoding(decoder) => {
                if text.len() >= GROWN && !decoder.is_plain() {
                    text.reserve_exact(self.limit + self.step - text.len());
                }
                let is_done = decoder.step(source, self.step, text)?;
                if text.len() > self.limit {
                    return Err(Error::TooLarge(self.limit));
                } else if is_done {
                    self.stage = self.after_decoding()?;
                }
            }
            Stage::Scanning(scanner) => match scanner.step(text, self.step, places) {
                Ok(false) => {}
                Ok(true) => {
                    places.is_blank = scanner.is_blank();
                    self.stage = self.after_scanning();
                }
                // To name another format helps more than the place of its first byte.
                Err(error @ Error::InvalidJson { .. }) => {
                    return Err(text::check(text).err().unwrap_or(error));
                }
                Err(error) => return Err(error),
            },
            Stage::Lines(lines) => {
                if lines.step(text, self.step, places)? {
                    self.values.places.is_blank = self.values.is_empty();
                    self.stage = Stage::Done;
                }
            }
            Stage::Done => {}
        }
        Ok(matches!(self.stage, Stage::Done))
    }

    /// They mean nothing unless the last step has said that they are ready.
    pub fn into_values(self) -> Values {
        self.values
    }

    fn after_decoding(&mut self) -> Result<Stage, Error> {
        if let Shape::Lines { .. } = self.shape {
            text::check(&self.values.text)?;
        }
        Ok(match &self.shape {
            Shape::Whole { is_json: false } => {
                self.values.places.is_blank = self.values.text.is_empty();
                self.take_whole(0)
            }
            Shape::Whole { is_json: true } => Stage::Scanning(Scanner::new(Layout::One)),
            Shape::Lines { are_json: false } => Stage::Lines(Lines::default()),
            Shape::Lines { are_json: true } => Stage::Scanning(Scanner::new(Layout::Lines)),
            Shape::Json(pointer) => Stage::Scanning(Scanner::splitting(pointer.clone())),
        })
    }

    fn after_scanning(&mut self) -> Stage {
        match self.shape {
            // A consumer's parser would not take the mark.
            Shape::Whole { .. } if self.values.text.starts_with(BYTE_ORDER_MARK) => {
                self.take_whole(BYTE_ORDER_MARK.len())
            }
            Shape::Whole { .. } => self.take_whole(0),
            Shape::Lines { .. } => Stage::Lines(Lines::default()),
            Shape::Json(_) => Stage::Done,
        }
    }

    fn take_whole(&mut self, start: usize) -> Stage {
        let Values { text, places } = &mut self.values;
        if !places.is_blank {
            let _ = places.add(start..text.len());
        }
        Stage::Done
    }
}
