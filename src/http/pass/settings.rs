//! The parameters of `kafka_pass`.

use ngx_kafka_body::{Encoding, Pointer, Shape};
use ngx_kafka_client::Millis;
use ngx_kafka_render::{Syntax, Template};

use super::answer::Style;
use super::body::{ENCODINGS, parse_encoding};
use super::headers::CopyHeaders;
use crate::config::values::{Value, set_once};
use crate::config::{Scope, TopicDirective};
use crate::http::variables::{HttpScope, Variable};
use crate::nginx::Conf;
use crate::sink::Outputs;

const PARAMETERS: &str = "[ack=broker|buffer] [split=lines|json] [path=/pointer] [validate=json] \
                          [encoding=value] [copy_headers=prefix[:new]] \
                          [respond=json|204|gif|200] [when_down=wait|refuse] [timeout=time]";
const NAMES: [&str; 9] = [
    "ack",
    "split",
    "path",
    "validate",
    "encoding",
    "copy_headers",
    "respond",
    "when_down",
    "timeout",
];
const ACKS: &[(&str, bool)] = &[("broker", true), ("buffer", false)];
const SPLITS: &[(&str, Split)] = &[("lines", Split::Lines), ("json", Split::Json)];
const STYLES: &[(&str, Style)] =
    &[("json", Style::Json), ("204", Style::Empty), ("gif", Style::Gif), ("200", Style::Bare)];
const WHEN_DOWN: &[(&str, bool)] = &[("wait", false), ("refuse", true)];

pub struct Pass {
    pub(super) sink: usize,
    /// How long to wait for the broker's acknowledgement, if that is awaited.
    pub(super) timeout: Option<Millis>,
    pub(super) shape: Shape,
    pub(super) encoding: Option<Template<Variable>>,
    pub(super) copy_headers: Option<CopyHeaders>,
    pub(super) style: Style,
    pub(super) refuses_when_down: bool,
}

#[derive(Clone, Copy)]
enum Split {
    Lines,
    Json,
}

/// The parameters that a directive has given.
#[derive(Default)]
struct Given {
    awaits: Option<bool>,
    split: Option<Split>,
    path: Option<Pointer>,
    validate: Option<()>,
    encoding: Option<Vec<u8>>,
    copy_headers: Option<CopyHeaders>,
    style: Option<Style>,
    refuses_when_down: Option<bool>,
    timeout: Option<Millis>,
}

impl Pass {
    pub fn read(conf: &mut Conf, outputs: &mut Outputs<HttpScope>) -> Result<Self, String> {
        let mut given = Given::default();
        let scope = &mut outputs.scope;
        let mut directive = TopicDirective::read("kafka_pass", PARAMETERS, conf, scope, |value| {
            NAMES.into_iter().find_map(|name| value.parameter(name)).map(|it| given.read(it))
        })?;
        directive.needs_acks = given.awaits.unwrap_or(true);
        if !directive.needs_acks && given.timeout.is_some() {
            return Err(
                "\"timeout=\" needs \"ack=broker\": \"ack=buffer\" waits for nothing".into()
            );
        }
        let encoding = given.encoding.map(|text| read_encoding(&text, conf, scope)).transpose()?;
        let is_json = given.validate.is_some();
        let shape = match (given.split, given.path) {
            (Some(Split::Json), path) => Shape::Json(path.unwrap_or_default()),
            (_, Some(_)) => return Err("\"path=\" needs \"split=json\"".into()),
            (Some(Split::Lines), None) => Shape::Lines { are_json: is_json },
            (None, None) => Shape::Whole { is_json },
        };
        Ok(Self {
            timeout: directive.needs_acks.then(|| given.timeout.unwrap_or(10_000)),
            sink: outputs.add(directive),
            shape,
            encoding,
            copy_headers: given.copy_headers,
            style: given.style.unwrap_or(Style::Json),
            refuses_when_down: given.refuses_when_down.unwrap_or(false),
        })
    }
}

impl Given {
    fn read(&mut self, it: Value) -> Result<(), String> {
        match it.of {
            "ack" => set_once(&mut self.awaits, it.keyword(ACKS)?, it),
            "split" => set_once(&mut self.split, it.keyword(SPLITS)?, it),
            "path" => set_once(&mut self.path, read_pointer(it)?, it),
            "validate" => set_once(&mut self.validate, it.keyword(&[("json", ())])?, it),
            "encoding" => set_once(&mut self.encoding, it.text.to_vec(), it),
            "copy_headers" => set_once(&mut self.copy_headers, CopyHeaders::read(it)?, it),
            "respond" => set_once(&mut self.style, it.keyword(STYLES)?, it),
            "when_down" => set_once(&mut self.refuses_when_down, it.keyword(WHEN_DOWN)?, it),
            _ => set_once(&mut self.timeout, it.time(1)?, it),
        }
    }
}

pub(super) fn read_pointer(value: Value) -> Result<Pointer, String> {
    Pointer::parse(value.text).ok_or_else(|| {
        let most = Pointer::MAX_SEGMENTS;
        value.invalid(&format!("a JSON Pointer of up to {most} names, such as /user/id"))
    })
}

fn read_encoding(
    text: &[u8],
    conf: &mut Conf,
    scope: &mut HttpScope,
) -> Result<Template<Variable>, String> {
    let template = scope.template(conf, &[text], Syntax::Script)?;
    let literal: Option<Result<Option<Encoding>, _>> =
        template.as_literal().map(|name| parse_encoding([name]));
    match literal {
        Some(Err(_)) => {
            Err(Value { of: "encoding", text }.invalid(&format!("{ENCODINGS}, or variables")))
        }
        _ => Ok(template),
    }
}
