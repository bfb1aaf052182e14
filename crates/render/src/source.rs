//! Where a field's value comes from.

use crate::output::Output;
use crate::{Encoding, FieldType, Template, Variables};

pub(crate) enum Source<V> {
    /// It is encoded from where it lies, and may be unset.
    Variable(V),
    /// It is joined first: a character or a number may span two pieces.
    Text(Template<V>),
}

impl<V: Copy> Source<V> {
    pub fn of(value: Template<V>) -> Self {
        value.as_variable().map_or(Self::Text(value), Self::Variable)
    }
}

/// Joins as much of `text` as the encoding can use, and writes what `encode` makes of that.
#[inline(never)]
pub(crate) fn put_joined<V: Copy>(
    text: &Template<V>,
    encoding: &Encoding,
    variables: &impl Variables<V>,
    out: &mut Output,
    encode: impl FnOnce(&[u8], &mut Output) -> Option<()>,
) -> Option<()> {
    let stop = (encoding.field_type == FieldType::NoQuery).then_some(b'?');
    out.put_encoded(|out| text.put_prefix(variables, encoding.bytes_needed(), stop, out), encode)
}
