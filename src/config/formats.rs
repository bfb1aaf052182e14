//! `kafka_format`, `kafka_json` and `kafka_otlp`, which share one set of names.

mod block;
mod predefined;

use std::rc::Rc;

use block::{Block, Field, Language};
use ngx_kafka_render::{Escape, Format, JsonBuilder, OtlpBuilder, Syntax};
pub use predefined::Predefined;

use super::Scope;
use super::values::{Value, arguments, one_of, usage};
use crate::nginx::{Conf, ConfError, Place};

const ESCAPES: &[(&str, Escape)] =
    &[("default", Escape::Default), ("json", Escape::Json), ("none", Escape::None)];

pub struct Formats<V> {
    compiled: Vec<(String, Rc<Format<V>>)>,
    /// They are compiled once all of the configuration has been read.
    blocks: Vec<(String, Block<V>)>,
}

impl<V> Default for Formats<V> {
    fn default() -> Self {
        Self { compiled: Vec::new(), blocks: Vec::new() }
    }
}

impl<V: Copy + 'static> Formats<V> {
    pub fn read_line(
        &mut self,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        let words = conf.words();
        let values = arguments("kafka_format", &words);
        let escape = values.get(1).and_then(|value| value.parameter("escape"));
        let strings: Vec<_> =
            values.iter().skip(1 + usize::from(escape.is_some())).map(|it| it.text).collect();
        if strings.is_empty() {
            return Err(usage("kafka_format", "name [escape=default|json|none] string ...").into());
        }
        let name = self.new_name(values[0])?;
        let escape = escape.map_or(Ok(Escape::Default), |value| value.keyword(ESCAPES))?;
        let format = Format::line(scope.template(conf, &strings, Syntax::LogFormat)?, escape);
        self.compiled.push((name, Rc::new(format)));
        Ok(())
    }

    pub fn read_json(
        &mut self,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        self.read_block(Language::Json, conf, scope)
    }

    pub fn read_otlp(
        &mut self,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        self.read_block(Language::Otlp, conf, scope)
    }

    fn read_block(
        &mut self,
        language: Language,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        let block = Block::read(language, conf, scope, |name| self.new_name(name))?;
        self.blocks.push(block);
        Ok(())
    }

    /// Compiles every block, so that a mistake shows even in one that is not used.
    pub fn finish(
        &mut self,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        let mut compiled = Vec::new();
        for (name, block) in &self.blocks {
            let fields = self.fields_of(name, block, self.blocks.len(), conf, scope)?;
            if fields.is_empty() {
                let text =
                    format!("{:?} {name:?} needs at least one field", block.language.directive());
                return Err(ConfError::At(block.place.clone(), text));
            }
            let format = compile(block.language, fields, conf, scope)?;
            compiled.push((name.clone(), Rc::new(format)));
        }
        self.blocks.clear();
        self.compiled.extend(compiled);
        Ok(())
    }

    /// The user's own come before the predefined ones. `place` is where the name stands.
    pub fn find<S: Scope<Variable = V>>(
        &mut self,
        name: &str,
        place: &Place,
        conf: &mut Conf,
        scope: &mut S,
    ) -> Result<Rc<Format<V>>, ConfError> {
        let at = |text| ConfError::At(place.clone(), text);
        if let Some(format) = named(&self.compiled, name) {
            return Ok(format.clone());
        }
        let Some(predefined) = named(S::FORMATS, name) else {
            return Err(at(format!(
                "{}. A \"log_format\" cannot be used here: repeat it as a \"kafka_format\", which \
                 has the same syntax,",
                self.unknown::<S>(name)
            )));
        };
        let fields = predefined.fields(place, conf, scope)?;
        let format = Rc::new(match predefined {
            Predefined::Line(text) => {
                let line = scope.template(conf, &[text.as_bytes()], Syntax::LogFormat);
                Format::line(line.map_err(at)?, Escape::Default)
            }
            Predefined::Json(_) => compile(Language::Json, fields, conf, scope)?,
            Predefined::Otlp(_) => compile(Language::Otlp, fields, conf, scope)?,
        });
        self.compiled.push((name.into(), format.clone()));
        Ok(format)
    }

    /// Returns the block's fields with those that it inherits, through at most `depth` blocks.
    fn fields_of<S: Scope<Variable = V>>(
        &self,
        name: &str,
        block: &Block<V>,
        depth: usize,
        conf: &mut Conf,
        scope: &mut S,
    ) -> Result<Vec<Field<V>>, ConfError> {
        let at = |text| ConfError::At(block.place.clone(), text);
        let Some(base) = &block.base else { return Ok(block.fields.clone()) };
        // A format that replaces a predefined one can extend it.
        let own = named(&self.blocks, base).filter(|_| !base.eq_ignore_ascii_case(name));
        let is_line = named(&self.compiled, base).is_some();
        let inherited = match (own, named(S::FORMATS, base)) {
            (Some(_), _) if depth == 0 => {
                return Err(at(format!("formats extend each other in a circle, with {name:?}")));
            }
            (Some(own), _) if own.language == block.language => {
                self.fields_of(base, own, depth - 1, conf, scope)?
            }
            (None, Some(predefined))
                if !is_line && predefined.language() == Some(block.language) =>
            {
                predefined.fields(&block.place, conf, scope)?
            }
            (None, None) if !is_line => return Err(at(self.unknown::<S>(base))),
            _ => {
                let directive = block.language.directive();
                return Err(at(format!(
                    "{directive:?} cannot extend {base:?}, which is of another kind"
                )));
            }
        };
        block.extend(inherited)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let compiled = self.compiled.iter().map(|it| it.0.as_str());
        compiled.chain(self.blocks.iter().map(|it| it.0.as_str()))
    }

    fn has(&self, name: &str) -> bool {
        self.names().any(|other| other.eq_ignore_ascii_case(name))
    }

    fn unknown<S: Scope>(&self, name: &str) -> String {
        let unused = S::FORMATS.iter().map(|it| it.0).filter(|name| !self.has(name));
        format!("unknown format {name:?}, expected {}", one_of(self.names().chain(unused)))
    }

    fn new_name(&self, value: Value) -> Result<String, String> {
        let name = value.name()?;
        if self.has(&name) {
            return Err(format!("duplicate format {name:?}: each needs its own name"));
        }
        Ok(name)
    }
}

fn named<'a, T>(all: &'a [(impl AsRef<str>, T)], name: &str) -> Option<&'a T> {
    all.iter().find(|(other, _)| other.as_ref().eq_ignore_ascii_case(name)).map(|(_, it)| it)
}

fn compile<S: Scope>(
    language: Language,
    fields: Vec<Field<S::Variable>>,
    conf: &mut Conf,
    scope: &mut S,
) -> Result<Format<S::Variable>, ConfError> {
    match language {
        Language::Json => {
            let mut builder = JsonBuilder::default();
            for Field { name, value, encoding, place, .. } in fields {
                builder.add(&name, value, encoding).map_err(|text| ConfError::At(place, text))?;
            }
            Ok(builder.build())
        }
        Language::Otlp => {
            let mut builder = OtlpBuilder::new(scope.record_context(conf)?);
            for Field { part, name, value, encoding, place } in fields {
                let added = builder.add(part, &name, value, encoding);
                added.map_err(|text| ConfError::At(place, text))?;
            }
            Ok(builder.build())
        }
    }
}
