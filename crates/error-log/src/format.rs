//! The formats of `kafka_error_log`.

use std::rc::Rc;

use ngx_kafka_render::quote_json;

use crate::Line;
use crate::standards::{self, Part, Parts};

pub const FORMATS: &[(&str, Style)] =
    &[("json", Style::Json), ("raw", Style::Raw), ("ecs", Style::Ecs), ("otlp", Style::Otlp)];

const JSON_FIELDS: [&str; 10] = [
    "time",
    "level",
    "pid",
    "connection",
    "message",
    "client",
    "server",
    "request",
    "upstream",
    "host",
];

#[derive(Clone, Copy)]
pub enum Style {
    Json,
    Raw,
    Ecs,
    Otlp,
}

#[derive(Clone)]
pub struct Format(Kind);

#[derive(Clone)]
enum Kind {
    /// Every record has these fields, each a name and a value.
    Json(Vec<(String, Vec<u8>)>),
    Raw,
    Compiled(Rc<ngx_kafka_render::Format<Part>>),
}

impl Format {
    pub fn new(
        style: Style,
        fields: Vec<(String, Vec<u8>)>,
        hostname: &[u8],
    ) -> Result<Self, String> {
        for (position, (name, _)) in fields.iter().enumerate() {
            let is_repeated = fields[..position].iter().any(|(other, _)| other == name);
            let is_taken = matches!(style, Style::Json) && JSON_FIELDS.contains(&name.as_str());
            if is_repeated || is_taken {
                return Err(format!("duplicate field {name:?}"));
            }
        }
        Ok(Self(match style {
            Style::Json => Kind::Json(fields),
            Style::Raw if fields.is_empty() => Kind::Raw,
            Style::Raw => return Err("\"format=raw\" has no place for \"field=\"".into()),
            Style::Ecs => Kind::Compiled(standards::ecs(&fields, hostname)?.into()),
            Style::Otlp => Kind::Compiled(standards::otlp(&fields, hostname)?.into()),
        }))
    }

    /// `time` is when the line was written, as RFC 3339 has it, and `millis` the same since the
    /// Unix epoch.
    pub fn render(&self, line: &Line, time: &[u8], millis: u64) -> Vec<u8> {
        match &self.0 {
            Kind::Json(fields) => Self::json(line, time, fields).into_bytes(),
            Kind::Raw => line.text.to_vec(),
            Kind::Compiled(format) => format.render_to_vec(&Parts { line, time, millis }),
        }
    }

    fn json(line: &Line, time: &[u8], fields: &[(String, Vec<u8>)]) -> String {
        let number = |it: Option<u64>| Some(it.map_or("null".into(), |it| it.to_string()));
        let values = [
            Some(quote_json(time)),
            Some(quote_json(line.level)),
            number(line.pid),
            number(line.connection),
            Some(quote_json(line.message)),
            line.client.map(quote_json),
            line.server.map(quote_json),
            line.request.map(quote_json),
            line.upstream.map(quote_json),
            line.host.map(quote_json),
        ];
        let own = JSON_FIELDS.into_iter().zip(values).filter_map(|(name, it)| Some((name, it?)));
        let added = fields.iter().map(|(name, value)| (name.as_str(), quote_json(value)));
        let member = |(name, value): (&str, _)| format!("{}:{value}", quote_json(name.as_bytes()));
        format!("{{{}}}", own.chain(added).map(member).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn any_bytes_make_one_line_of_json() {
        let format = Format::new(Style::Json, vec![("a\"".into(), b"\xff".into())], b"").unwrap();
        let line = Line::parse(b"2026/01/31 09:30:00 [warn] 1#1: \"a\"\n\xfe\0, client: c\n");
        let value = format.render(&line, b"now", 0);
        let expected = json!({
            "time": "now", "level": "warn", "pid": 1, "connection": null,
            "message": "\"a\"\n\u{fffd}\0, client: c", "client": "c", "a\"": "\u{fffd}",
        });
        assert_eq!(serde_json::from_slice::<Value>(&value).unwrap(), expected);
        assert!(!value.contains(&b'\n'));
    }
}
