//! A record's value: a log line, a JSON object or an OTLP request.

use crate::escape::{put_with_hex_escapes, put_with_json_escapes};
use crate::json::{Object, SparseObject};
use crate::otlp::LogsRequest;
use crate::output::{self, Output};
use crate::{Escape, Template, Value, Variables};

pub struct Format<V>(pub(crate) Kind<V>);

pub(crate) enum Kind<V> {
    Line(Template<V>, Escape),
    Json(Object<V>),
    SparseJson(SparseObject<V>),
    Otlp(Box<LogsRequest<V>>),
}

impl<V: Copy> Format<V> {
    /// The format gives the bytes that `access_log` writes for the same `log_format`, without the
    /// newline.
    pub fn line(template: Template<V>, escape: Escape) -> Self {
        Self(Kind::Line(template, escape))
    }

    /// Returns the length written. A field that joins several pieces is assembled in
    /// `buffer` before it is encoded, so it needs room for both forms.
    #[inline(always)]
    pub fn render(&self, variables: &impl Variables<V>, buffer: &mut [u8]) -> Option<usize> {
        match &self.0 {
            Kind::Line(line, Escape::Default) => render_line::<_, false>(line, variables, buffer),
            Kind::Line(line, Escape::Json) => render_line::<_, true>(line, variables, buffer),
            Kind::Line(line, Escape::None) => line.render(variables, buffer),
            Kind::Json(object) => object.render(variables, buffer),
            Kind::SparseJson(object) => object.render(variables, buffer),
            Kind::Otlp(request) => request.render(variables, buffer),
        }
    }

    /// This is for a record that may allocate.
    pub fn render_to_vec(&self, variables: &impl Variables<V>) -> Vec<u8> {
        output::to_vec(|buffer| self.render(variables, buffer))
    }
}

/// One copy of the loop per escape keeps the choice out of it.
#[inline(never)]
fn render_line<V: Copy, const IS_JSON: bool>(
    line: &Template<V>,
    variables: &impl Variables<V>,
    buffer: &mut [u8],
) -> Option<usize> {
    Output::fill(buffer, |out| {
        let mut scratch = [0; _];
        for (before, variable) in &line.parts {
            out.put_literal(before)?;
            match variables.get(*variable, &mut scratch) {
                Value::Text(text) if IS_JSON => put_with_json_escapes(text, out),
                Value::Text(text) => put_with_hex_escapes(text, out),
                Value::Unset if !IS_JSON => out.put(b"-"),
                value => value.put_unescaped(out),
            }?;
        }
        out.put_literal(&line.end)
    })
}
