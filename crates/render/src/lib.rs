//! Turns variables into a record's bytes.
//!
//! Formats are compiled once, at configuration time. Rendering writes into a slice that the
//! caller owns and never allocates; it returns `None` when the slice is too short.

mod digits;
mod escape;
mod format;
mod json;
mod otlp;
mod output;
pub mod predefined;
pub mod redact;
mod source;
mod template;
mod trace;
mod value;

pub use escape::{Escape, first_special, quote_json};
pub use format::Format;
pub use json::unescape::unescape;
pub use json::{Encoding, FieldType, JsonBuilder, Scale};
pub use otlp::{OtlpBuilder, OtlpPart, RecordContext, Severity};
pub use template::{Resolved, Syntax, Template};
pub use trace::TraceParent;
pub use value::{Scratch, Value};

/// Where values come from. `V` is whatever the caller resolved a variable's name to.
pub trait Variables<V> {
    fn get<'a>(&'a self, variable: V, scratch: &'a mut Scratch) -> Value<'a>;
}
