//! `kafka_topic`, and the parameters that `kafka_pass` shares with it.

use ngx_kafka_client::{Placement, check_topic_name, check_variable_name};
use ngx_kafka_render::{Syntax, Template};

use super::Scope;
use super::values::{Value, arguments, quote, set_once, usage};
use crate::nginx::{Conf, ConfError, Place};

const PARAMETERS: &str = "[format=name] [key=value] [header=name:value]... \
                          [optional_header=name:value]... [partition=n] [cluster=name]";
const DEFAULT_FORMAT: &str = "json";
pub const MAX_HEADERS: usize = 256;

/// A directive as it was written. Its format and cluster may be defined further on.
pub struct TopicDirective<V> {
    pub log: TopicLog<V>,
    topic_text: Vec<u8>,
    pub format: Option<String>,
    pub cluster: Option<String>,
    pub place: Place,
    /// Its cluster must not have `acks 0`.
    pub needs_acks: bool,
}

/// All that a record takes from its directive, but for the value.
pub struct TopicLog<V> {
    pub topic: Template<V>,
    pub key: Option<Template<V>>,
    pub headers: Vec<Header<V>>,
    pub partition: Option<Partition<V>>,
    pub condition: Option<Template<V>>,
}

pub struct Header<V> {
    pub name: String,
    pub value: Template<V>,
    /// Whether it is left out when its value is empty.
    pub is_optional: bool,
}

pub enum Partition<V> {
    Fixed(u32),
    Variable(Template<V>),
}

impl<V: Copy> TopicDirective<V> {
    /// Reads `kafka_topic`. Returns `None` for `off`.
    pub fn read_log(
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<Option<Self>, String> {
        match &arguments("kafka_topic", &conf.words())[..] {
            [name] if name.is("off") => return Ok(None),
            [name, extra, ..] if name.is("off") => {
                return Err(extra.invalid("nothing after \"off\""));
            }
            _ => {}
        }
        let mut condition = None;
        let mut directive = Self::read("kafka_topic", "[if=condition]", conf, scope, |value| {
            value.parameter("if").map(|it| set_once(&mut condition, it.text.to_vec(), it))
        })?;
        directive.log.condition =
            condition.map(|text| scope.template(conf, &[&text], Syntax::Script)).transpose()?;
        directive.format.get_or_insert(DEFAULT_FORMAT.into());
        Ok(Some(directive))
    }

    /// `read_own` takes the directive's `own` parameters, and returns `None` for any other.
    pub fn read(
        directive: &str,
        own: &str,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
        mut read_own: impl FnMut(Value) -> Option<Result<(), String>>,
    ) -> Result<Self, String> {
        let words = conf.words();
        let place = conf.place();
        let expected = format!("{PARAMETERS} {own}");
        let values = arguments(directive, &words);
        let (name, parameters) =
            values.split_first().ok_or_else(|| usage(directive, &format!("topic {expected}")))?;
        let topic = read_topic(name.text, conf, scope)?;
        let topic_text = name.text.to_vec();
        let mut template = |text: &[u8]| scope.template(conf, &[text], Syntax::Script);

        let log =
            TopicLog { topic, key: None, headers: Vec::new(), partition: None, condition: None };
        let mut directive =
            Self { log, topic_text, format: None, cluster: None, place, needs_acks: false };
        for &value in parameters {
            read_own(value)
                .unwrap_or_else(|| directive.read_parameter(value, &expected, &mut template))?;
        }
        Ok(directive)
    }

    /// Reads the topic again, once every constant is known. One that was defined further on may
    /// make it literal.
    pub fn apply_constants(
        &mut self,
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<(), ConfError> {
        let topic = read_topic(&self.topic_text, conf, scope);
        self.log.topic = topic.map_err(|text| ConfError::At(self.place.clone(), text))?;
        Ok(())
    }

    fn read_parameter(
        &mut self,
        value: Value,
        expected: &str,
        mut template: impl FnMut(&[u8]) -> Result<Template<V>, String>,
    ) -> Result<(), String> {
        let log = &mut self.log;
        if let Some(name) = value.parameter("format") {
            set_once(&mut self.format, name.name()?, name)
        } else if let Some(name) = value.parameter("cluster") {
            set_once(&mut self.cluster, name.name()?, name)
        } else if let Some(key) = value.parameter("key") {
            set_once(&mut log.key, template(key.text)?, key)
        } else if let Some(partition) = value.parameter("partition") {
            let text = template(partition.text)?;
            let parsed = match (Placement::parse(&text.with_variables_as(b"0")), text.as_literal())
            {
                (Placement::Partition(index), Some(_)) => Partition::Fixed(index),
                (Placement::Partition(_), None) => Partition::Variable(text),
                _ => return Err(partition.invalid("a number from 0 to 2147483647, or variables")),
            };
            set_once(&mut log.partition, parsed, partition)
        } else if let Some(header) =
            value.parameter("header").or(value.parameter("optional_header"))
        {
            let (name, text) = header.name_and_value()?;
            if log.headers.len() == MAX_HEADERS {
                return Err(header.invalid(&format!("at most {MAX_HEADERS} headers")));
            }
            let is_optional = header.of == "optional_header";
            log.headers.push(Header { name, value: template(text.text)?, is_optional });
            Ok(())
        } else {
            Err(value.invalid(expected))
        }
    }
}

fn read_topic<S: Scope>(
    text: &[u8],
    conf: &mut Conf,
    scope: &mut S,
) -> Result<Template<S::Variable>, String> {
    let topic = scope.template(conf, &[text], Syntax::Script)?;
    let check = if topic.as_literal().is_some() { check_topic_name } else { check_variable_name };
    match check(&topic.with_variables_as(b"x")) {
        Ok(()) => Ok(topic),
        Err(rule) => {
            Err(format!("invalid topic {}: {rule}", quote(topic.as_literal().unwrap_or(text))))
        }
    }
}
