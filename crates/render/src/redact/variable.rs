//! The value of a variable that `kafka_redact` defines.

use super::{Draft, Redactor};
use crate::{Template, Variables};

pub struct Redaction<V> {
    pub value: Template<V>,
    pub redactor: Redactor,
}

impl<V: Copy> Redaction<V> {
    /// Returns `None` when the value is not set or not understood, or `allocate` fails.
    pub fn evaluate<'a>(
        &self,
        variables: &impl Variables<V>,
        allocate: impl Fn(usize) -> Option<&'a mut [u8]>,
    ) -> Option<&'a [u8]> {
        let [mut scratch, mut digits] = [[0; _]; 2];
        let value = match self.value.as_variable() {
            Some(variable) => variables.get(variable, &mut scratch).text(&mut digits)?,
            None => Draft::store(0, &allocate, |out| {
                self.value.try_for_each_piece(variables, |piece| {
                    out.put(piece);
                    Some(())
                })
            })?,
        };
        self.redactor.apply(value, allocate)
    }
}
