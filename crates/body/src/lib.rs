//! From a request's body, as it was sent, to the values of its records.
//!
//! A [`Reader`] works in steps of bounded length, whatever the bytes are, so that its caller can
//! serve others in between. It reads no clock and does no I/O of its own.

mod decode;
mod error;
mod json;
mod lines;
mod reader;
mod text;
mod values;

pub use decode::Encoding;
pub use error::{Error, Position};
pub use json::{Pointer, find};
pub use reader::{Reader, Shape};
pub use values::Values;

/// No body is longer than this once it is decoded.
pub const MAX_BODY: usize = 64 * 1024 * 1024;
pub const MAX_VALUES: usize = 100_000;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
