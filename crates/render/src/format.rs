//! A record's value: a log line or a JSON object.

use crate::json::Object;
use crate::output::Output;
use crate::{Escape, Template, Variables};

pub struct Format<V>(pub(crate) Kind<V>);

pub(crate) enum Kind<V> {
    Line(Template<V>, Escape),
    Json(Object<V>),
}

impl<V: Copy> Format<V> {
    /// The bytes that `access_log` writes for the same `log_format`, without the newline.
    pub fn line(template: Template<V>, escape: Escape) -> Self {
        Self(Kind::Line(template, escape))
    }

    /// Returns the length written. A JSON field that joins several pieces is assembled in
    /// `buffer` before it is encoded, so it needs room for both forms.
    #[inline]
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        let mut out = Output::new(buffer);
        match &self.0 {
            // One copy of the loop per escape keeps the choice out of it.
            Kind::Line(line, Escape::Default) => put(line, Escape::Default, variables, &mut out),
            Kind::Line(line, Escape::Json) => put(line, Escape::Json, variables, &mut out),
            Kind::Line(line, Escape::None) => put(line, Escape::None, variables, &mut out),
            Kind::Json(object) => object.put(variables, &mut out),
        }?;
        Some(out.len())
    }
}

#[inline(always)]
fn put<V: Copy>(
    line: &Template<V>,
    escape: Escape,
    variables: &impl Variables<V>,
    out: &mut Output,
) -> Option<()> {
    let mut scratch = [0; _];
    for (before, variable) in &line.parts {
        out.put_literal(before)?;
        match variables.get(*variable, &mut scratch) {
            Some(value) => escape.put(value, out)?,
            None if escape == Escape::Default => out.put(b"-")?,
            None => {}
        }
    }
    out.put_literal(&line.end)
}
