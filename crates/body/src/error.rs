//! Why a body gives no records. The messages are for whoever sent it, and repeat none of its bytes.

use std::fmt;

use crate::decode::MAX_ZSTD_WINDOW;
use crate::{Encoding, MAX_VALUES};

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The source has failed, or was shorter than announced.
    Unreadable,
    /// It is longer than this once it is decoded.
    TooLarge(usize),
    WindowTooLarge,
    TooManyLines,
    TooManyValues,
    Damaged(Encoding),
    NotText {
        kind: &'static str,
        advice: &'static str,
    },
    InvalidJson {
        problem: &'static str,
        position: Position,
    },
    NoArray {
        pointer: String,
        problem: &'static str,
    },
}

/// Lines and columns count from 1, and columns are bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable => write!(out, "the body could not be read"),
            Self::TooLarge(limit) => write!(out, "the body is over {limit} bytes"),
            Self::WindowTooLarge => write!(
                out,
                "the body's zstd window is over {} MB: compress it at level 19 or below",
                MAX_ZSTD_WINDOW >> 20
            ),
            Self::TooManyLines => write!(out, "the body has over {MAX_VALUES} lines"),
            Self::TooManyValues => write!(out, "the body has over {MAX_VALUES} records"),
            Self::Damaged(encoding) => {
                let name = match encoding {
                    Encoding::Gzip => "gzip",
                    Encoding::Deflate => "deflate in zlib's format",
                    Encoding::Zstd => "zstd",
                    Encoding::Snappy => "one block of snappy without framing",
                };
                write!(out, "the body is not {name}, or is damaged or cut short")
            }
            Self::NotText { kind, advice } => write!(out, "the body is {kind}: {advice}"),
            Self::InvalidJson { problem, position: Position { line, column } } => {
                write!(out, "{problem} at line {line}, column {column}")
            }
            Self::NoArray { pointer, problem } => {
                write!(out, "expected an array at \"{pointer}\", but {problem}")
            }
        }
    }
}

impl std::error::Error for Error {}
