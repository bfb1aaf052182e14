//! `kafka_topic topic [parameter ...]`

use ngx_kafka_client::{Placement, check_topic_name, check_variable_name};
use ngx_kafka_render::{Syntax, Template};

use super::Scope;
use super::values::{Value, arguments, quote, set_once, usage};
use crate::nginx::{Conf, Place};

const PARAMETERS: &str =
    "[format=name] [key=value] [header=name:value]... [partition=n] [if=condition] [cluster=name]";
const MAX_HEADERS: usize = 256;

/// As written. Its format and cluster may be defined further on.
pub struct TopicDirective<V> {
    pub log: TopicLog<V>,
    pub format: Option<String>,
    pub cluster: Option<String>,
    pub place: Place,
}

/// All that a record takes from its directive, but for the value.
pub struct TopicLog<V> {
    pub topic: Template<V>,
    pub key: Option<Template<V>>,
    pub headers: Vec<(String, Template<V>)>,
    pub partition: Option<Partition<V>>,
    pub condition: Option<Template<V>>,
}

pub enum Partition<V> {
    Fixed(u32),
    Variable(Template<V>),
}

impl<V: Copy> TopicDirective<V> {
    /// `None` for `off`.
    pub fn read(
        conf: &mut Conf,
        scope: &mut impl Scope<Variable = V>,
    ) -> Result<Option<Self>, String> {
        let (words, place) = (conf.words(), conf.place());
        let values = arguments("kafka_topic", &words);
        let (name, parameters) = match &values[..] {
            [] => return Err(usage("kafka_topic", &format!("topic {PARAMETERS}"))),
            [name] if name.is("off") => return Ok(None),
            [name, extra, ..] if name.is("off") => {
                return Err(extra.invalid("nothing after \"off\""));
            }
            [name, parameters @ ..] => (*name, parameters),
        };
        let mut template = |text: &[u8]| scope.template(conf, &[text], Syntax::Script);
        let topic = template(name.text)?;
        let check =
            if topic.as_literal().is_some() { check_topic_name } else { check_variable_name };
        if let Err(rule) = check(&topic.with_variables_as(b"x")) {
            return Err(format!("invalid topic {}: {rule}", quote(name.text)));
        }

        let log =
            TopicLog { topic, key: None, headers: Vec::new(), partition: None, condition: None };
        let mut directive = Self { log, format: None, cluster: None, place };
        parameters.iter().try_for_each(|value| directive.read_parameter(*value, &mut template))?;
        Ok(Some(directive))
    }

    fn read_parameter(
        &mut self,
        value: Value,
        mut template: impl FnMut(&[u8]) -> Result<Template<V>, String>,
    ) -> Result<(), String> {
        let log = &mut self.log;
        if let Some(name) = value.parameter("format") {
            set_once(&mut self.format, name.name()?, name)
        } else if let Some(name) = value.parameter("cluster") {
            set_once(&mut self.cluster, name.name()?, name)
        } else if let Some(key) = value.parameter("key") {
            set_once(&mut log.key, template(key.text)?, key)
        } else if let Some(condition) = value.parameter("if") {
            set_once(&mut log.condition, template(condition.text)?, condition)
        } else if let Some(partition) = value.parameter("partition") {
            let text = template(partition.text)?;
            let parsed = match (Placement::parse(&text.with_variables_as(b"0")), text.as_literal())
            {
                (Placement::Partition(index), Some(_)) => Partition::Fixed(index),
                (Placement::Partition(_), None) => Partition::Variable(text),
                _ => return Err(partition.invalid("a number from 0 to 2147483647, or variables")),
            };
            set_once(&mut log.partition, parsed, partition)
        } else if let Some(header) = value.parameter("header") {
            let colon = header.text.iter().position(|&byte| byte == b':');
            let name = colon.map(|colon| Value { text: &header.text[..colon], ..header }.name());
            let Some(name) = name.and_then(Result::ok).filter(|name| !name.contains('$')) else {
                return Err(
                    header.invalid("name:value, with a name of 1 to 255 bytes and no variables")
                );
            };
            if log.headers.len() == MAX_HEADERS {
                return Err(header.invalid(&format!("at most {MAX_HEADERS} headers")));
            }
            let text = template(&header.text[name.len() + 1..])?;
            log.headers.push((name, text));
            Ok(())
        } else {
            Err(value.invalid(PARAMETERS))
        }
    }
}
