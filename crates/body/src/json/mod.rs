//! JSON in a body: checking it, splitting it, and finding a field in a record.

mod field;
mod path;
mod pointer;
mod scanner;
mod tokens;

pub use field::find;
pub use pointer::Pointer;
pub(crate) use scanner::{Layout, Scanner};
