//! Compiles dotted field names into one object.

use super::sparse::{Name, SparseObject, Step};
use super::{Encoding, Field, Object};
use crate::escape::quote_json;
use crate::format::Kind;
use crate::output::{self, Literal, Output};
use crate::source::Source;
use crate::{Format, Template, Value};

/// With the deepest `json` value inside, a record stays within the 100 levels that the strictest
/// common parsers take.
const MAX_NESTING: usize = 32;

/// Fields keep the order in which they are added; an object stands where its first field does.
pub struct JsonBuilder<V> {
    members: Vec<(String, Member<V>)>,
}

enum Member<V> {
    Value(Template<V>, Encoding),
    Object(JsonBuilder<V>),
}

/// A value, with the quoted names that lead to it.
struct Leaf<V> {
    path: Vec<String>,
    value: Template<V>,
    encoding: Encoding,
}

impl<V> Default for JsonBuilder<V> {
    fn default() -> Self {
        Self { members: Vec::new() }
    }
}

impl<V: Copy> JsonBuilder<V> {
    /// Dots in `name` nest objects, and `\.` is a dot.
    pub fn add(
        &mut self,
        name: &[u8],
        value: Template<V>,
        encoding: Encoding,
    ) -> Result<(), String> {
        split_path(name)
            .and_then(|path| self.insert(&path, Member::Value(value, encoding)))
            .map_err(|why| format!("invalid field name \"{}\": {why}", name.escape_ascii()))
    }

    pub fn build(self) -> Format<V> {
        let mut leaves = Vec::new();
        self.flatten(&[], &mut leaves);
        let steps = plan(leaves);
        if steps.iter().any(Step::is_optional) {
            return Format(Kind::SparseJson(SparseObject::new(steps)));
        }
        let mut fields = Vec::new();
        let mut text = b"{".to_vec();
        let mut depth = 0;
        for step in steps {
            text.extend(step.name.usual());
            depth = step.depth;
            if let Some((source, encoding)) = step.value {
                fields.push(Field { before: Literal::new(&text), source, encoding });
                text.clear();
            }
        }
        text.extend(b"}".repeat(depth + 1));
        Format(Kind::Json(Object { fields, end: Literal::new(&text) }))
    }

    fn insert(&mut self, path: &[String], value: Member<V>) -> Result<(), String> {
        let name = &path[0];
        let rest = &path[1..];
        match (self.members.iter_mut().find(|(other, _)| other == name), rest) {
            (None, []) => self.members.push((name.clone(), value)),
            (None, _) => {
                let mut object = Self::default();
                object.insert(rest, value)?;
                self.members.push((name.clone(), Member::Object(object)));
            }
            (Some((_, Member::Object(object))), [_, ..]) => object.insert(rest, value)?,
            (Some((_, Member::Value(..))), []) => return Err("it is a duplicate".into()),
            _ => return Err(format!("{name:?} cannot be both a value and an object")),
        }
        Ok(())
    }

    fn flatten(self, parents: &[String], leaves: &mut Vec<Leaf<V>>) {
        for (name, member) in self.members {
            let path = [parents, &[quote_json(name.as_bytes())]].concat();
            match member {
                Member::Object(object) => object.flatten(&path, leaves),
                Member::Value(value, encoding) => leaves.push(Leaf { path, value, encoding }),
            }
        }
    }
}

/// Encodes the constants, and joins each to the next field unless that may be left out.
fn plan<V: Copy>(leaves: Vec<Leaf<V>>) -> Vec<Step<V>> {
    let mut steps: Vec<Step<V>> = Vec::new();
    let mut previous = Vec::new();
    for Leaf { path, value, encoding } in leaves {
        let mut name = Name::new(&previous, &path);
        let value = match value.as_literal() {
            Some(text) if encoding.omits(Value::Text(text)) => continue,
            Some(text) => {
                let put =
                    |buffer: &mut [u8]| Output::fill(buffer, |out| encoding.put_any(text, out));
                name.append(&output::to_vec(put));
                None
            }
            None => Some((Source::of(value), encoding)),
        };
        let step = Step { name, value, depth: path.len() - 1 };
        match steps.last_mut() {
            Some(last) if last.value.is_none() && !step.is_optional() => {
                last.name.append(step.name.usual());
                last.value = step.value;
                last.depth = step.depth;
            }
            _ => steps.push(step),
        }
        previous = path;
    }
    steps
}

fn split_path(name: &[u8]) -> Result<Vec<String>, String> {
    let name = str::from_utf8(name).map_err(|_| "it must be UTF-8")?;
    let mut path: Vec<String> = Vec::new();
    for piece in name.split('.') {
        match path.last_mut() {
            Some(last) if last.ends_with('\\') => {
                last.pop();
                last.extend([".", piece]);
            }
            _ => path.push(piece.into()),
        }
    }
    if path.iter().any(String::is_empty) {
        return Err("a dot must stand between two names; write \\. for a literal dot".into());
    }
    if path.len() > MAX_NESTING {
        return Err(format!("at most {MAX_NESTING} levels are allowed"));
    }
    Ok(path)
}
