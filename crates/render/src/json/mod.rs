//! JSON objects that are valid whatever their variables hold.

mod builder;
mod number;
mod scale;
mod sparse;
pub(crate) mod unescape;
pub(crate) mod validate;
mod value;

pub use builder::JsonBuilder;
pub use scale::Scale;
pub(crate) use sparse::SparseObject;
pub use value::{Encoding, FieldType};

use crate::Variables;
use crate::output::{Literal, Output};
use crate::source::{Source, put_joined};

/// An object flattened to its values and the punctuation between them.
pub(crate) struct Object<V> {
    fields: Vec<Field<V>>,
    end: Literal,
}

struct Field<V> {
    before: Literal,
    source: Source<V>,
    encoding: Encoding,
}

impl<V: Copy> Object<V> {
    #[inline(never)]
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        Output::fill(buffer, |out| self.put(variables, out))
    }

    #[inline(always)]
    fn put(&self, variables: &impl Variables<V>, out: &mut Output) -> Option<()> {
        let mut scratch = [0; _];
        for Field { before, source, encoding } in &self.fields {
            out.put_literal(before)?;
            match source {
                Source::Variable(variable) => {
                    encoding.put(variables.get(*variable, &mut scratch), out)
                }
                Source::Text(text) => out.aside(|out| {
                    put_joined(text, encoding, variables, out, |it, out| encoding.put_any(it, out))
                }),
            }?;
        }
        out.put_literal(&self.end)
    }
}
