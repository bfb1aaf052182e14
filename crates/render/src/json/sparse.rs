//! An object in which some fields may be left out, with the objects that this empties.

use super::Encoding;
use crate::output::{Literal, Output};
use crate::source::{Source, put_joined};
use crate::{Value, Variables};

pub(crate) struct SparseObject<V> {
    steps: Vec<Step<V>>,
}

/// A field, after any constant ones that always come with it.
pub(super) struct Step<V> {
    pub name: Name,
    /// A step of constants alone has none.
    pub value: Option<(Source<V>, Encoding)>,
    /// How many inner objects are open after it.
    pub depth: usize,
}

/// The text from one value to the next.
pub(super) struct Name {
    /// This is the text when the field before it was written.
    usual: Literal,
    /// How many inner objects it has in common with that field.
    shared: usize,
    /// This is the text that opens every object on its path.
    whole: Vec<u8>,
    /// Where each name of the path starts in `whole`.
    starts: Vec<usize>,
}

/// What has been written, as far as the next name depends on it.
#[derive(Clone, Copy)]
struct Position {
    /// The inner objects that are open, or `None` before the first field.
    depth: Option<usize>,
    /// Once fields have been left out, how many of those objects they were all in.
    shared: Option<usize>,
}

impl<V: Copy> SparseObject<V> {
    pub(super) fn new(steps: Vec<Step<V>>) -> Self {
        Self { steps }
    }

    #[inline(never)]
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        Output::fill(buffer, |out| {
            let mut position = Position { depth: None, shared: None };
            out.put(b"{")?;
            for step in &self.steps {
                if step.put(position, variables, out)? {
                    position = Position { depth: Some(step.depth), shared: None };
                } else {
                    position.shared = Some(step.name.shared_with(position));
                }
            }
            put_closing(position.depth.unwrap_or(0) + 1, out)
        })
    }
}

impl<V: Copy> Step<V> {
    pub fn is_optional(&self) -> bool {
        self.value.as_ref().is_some_and(|(_, encoding)| encoding.omits_empty)
    }

    /// Returns whether it was written.
    #[inline(always)]
    fn put(
        &self,
        position: Position,
        variables: &impl Variables<V>,
        out: &mut Output,
    ) -> Option<bool> {
        match &self.value {
            None => self.name.put(position, out).map(|()| true),
            Some((Source::Variable(variable), encoding)) => {
                let mut scratch = [0; _];
                let value = variables.get(*variable, &mut scratch);
                if encoding.omits(value) {
                    return Some(false);
                }
                self.name.put(position, out)?;
                encoding.put(value, out).map(|()| true)
            }
            Some((Source::Text(text), encoding)) => {
                let mut is_written = false;
                let put_field = |value: &[u8], out: &mut Output| {
                    if encoding.omits(Value::Text(value)) {
                        return Some(());
                    }
                    is_written = true;
                    self.name.put(position, out)?;
                    encoding.put_any(value, out)
                };
                out.aside(|out| put_joined(text, encoding, variables, out, put_field))?;
                Some(is_written)
            }
        }
    }
}

impl Name {
    /// Both paths hold quoted names. `previous` is empty for the first field.
    pub fn new(previous: &[String], path: &[String]) -> Self {
        // Two fields differ in their last names at the latest, so only objects are counted.
        let shared = previous.iter().zip(path).take_while(|(old, new)| old == new).count();
        let mut whole = Vec::new();
        let mut starts = Vec::new();
        for name in path {
            if !starts.is_empty() {
                whole.push(b'{');
            }
            starts.push(whole.len());
            whole.extend(name.bytes().chain([b':']));
        }
        let mut usual = Vec::new();
        if !previous.is_empty() {
            usual.extend(b"}".repeat(previous.len() - 1 - shared));
            usual.push(b',');
        }
        usual.extend(&whole[starts[shared]..]);
        Self { usual: Literal::new(&usual), shared, whole, starts }
    }

    pub fn usual(&self) -> &[u8] {
        self.usual.bytes()
    }

    pub fn append(&mut self, text: &[u8]) {
        self.usual = Literal::new(&[self.usual(), text].concat());
        self.whole.extend(text);
    }

    /// Returns how many of the open objects it is in.
    #[inline(always)]
    fn shared_with(&self, position: Position) -> usize {
        position.shared.map_or(self.shared, |shared| shared.min(self.shared))
    }

    #[inline(always)]
    fn put(&self, position: Position, out: &mut Output) -> Option<()> {
        match position.shared {
            None => out.put_literal(&self.usual),
            Some(_) => {
                let shared = self.shared_with(position);
                out.aside(|out| self.put_after_gap(position.depth, shared, out))
            }
        }
    }

    #[inline(never)]
    fn put_after_gap(&self, depth: Option<usize>, shared: usize, out: &mut Output) -> Option<()> {
        if let Some(depth) = depth {
            put_closing(depth - shared, out)?;
            out.put(b",")?;
        }
        out.put(&self.whole[self.starts[shared]..])
    }
}

#[inline(always)]
fn put_closing(objects: usize, out: &mut Output) -> Option<()> {
    (0..objects).try_for_each(|_| out.put(b"}"))
}
