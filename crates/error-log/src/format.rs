//! The formats of `kafka_error_log`.

use ngx_kafka_render::quote_json;

use crate::Line;

pub const FORMATS: &[(&str, Style)] = &[("json", Style::Json), ("raw", Style::Raw)];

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
}

#[derive(Clone)]
pub struct Format {
    style: Style,
    /// Every record has these, each a name and a value.
    fields: Vec<(String, Vec<u8>)>,
}

impl Format {
    pub fn new(style: Style, fields: Vec<(String, Vec<u8>)>) -> Result<Self, String> {
        for (position, (name, _)) in fields.iter().enumerate() {
            let is_repeated = fields[..position].iter().any(|(other, _)| other == name);
            match style {
                Style::Raw => return Err("\"format=raw\" has no place for \"field=\"".into()),
                Style::Json if is_repeated || JSON_FIELDS.contains(&name.as_str()) => {
                    return Err(format!("duplicate field {name:?}"));
                }
                Style::Json => {}
            }
        }
        Ok(Self { style, fields })
    }

    /// `time` is when the line was written, as RFC 3339 has it.
    pub fn render(&self, line: &Line, time: &[u8]) -> Vec<u8> {
        match self.style {
            Style::Json => self.json(line, time).into_bytes(),
            Style::Raw => line.text.to_vec(),
        }
    }

    fn json(&self, line: &Line, time: &[u8]) -> String {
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
        let added = self.fields.iter().map(|(name, value)| (name.as_str(), quote_json(value)));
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
        let format = Format::new(Style::Json, vec![("a\"".into(), b"\xff".into())]).unwrap();
        let line = Line::parse(b"2026/01/31 09:30:00 [warn] 1#1: \"a\"\n\xfe\0, client: c\n");
        let value = format.render(&line, b"now");
        let expected = json!({
            "time": "now", "level": "warn", "pid": 1, "connection": null,
            "message": "\"a\"\n\u{fffd}\0, client: c", "client": "c", "a\"": "\u{fffd}",
        });
        assert_eq!(serde_json::from_slice::<Value>(&value).unwrap(), expected);
        assert!(!value.contains(&b'\n'));
    }
}
