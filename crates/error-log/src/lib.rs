//! The lines of nginx's error log on their way to records.
//!
//! Any process pushes a line into the [`Queue`]. A worker's [`Reader`] takes it out, [`Line`] finds
//! its parts, and a [`Format`] makes a record's value of them.
#![forbid(unsafe_code)]

mod format;
mod line;
mod queue;
mod standards;

pub use format::{FORMATS, Format, Style};
pub use line::Line;
pub use queue::{Queue, Reader, Turn};
