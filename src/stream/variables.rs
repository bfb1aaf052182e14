//! A session's variables as the formats see them, and the format that stream has without being told.

use ngx_kafka_render::FieldType::{Number, String as Text};
use ngx_kafka_render::{Scratch, Syntax, Value, Variables};

use crate::config::{ClusterKind, Constants, Predefined, Scope, Uses};
use crate::nginx::stream::Session;
use crate::nginx::{Conf, ConfError, VariableIndex, clock};
use crate::sink::utc_time;

#[derive(Clone, Copy)]
pub enum Variable {
    Indexed(VariableIndex),
    KafkaTime,
    Capture(u8),
}

#[derive(Default)]
pub struct StreamScope {
    uses: Uses,
    constants: Constants,
}

impl Scope for StreamScope {
    type Variable = Variable;

    const KIND: ClusterKind = ClusterKind::Stream;
    const FORMATS: &[(&str, Predefined)] = &[(
        "json",
        Predefined::Json(&[
            ("time", "$kafka_time", Text),
            ("remote_addr", "$remote_addr", Text),
            ("protocol", "$protocol", Text),
            ("upstream_addr", "$upstream_addr", Text),
            ("server_port", "$server_port", Number),
            ("status", "$status", Number),
            ("bytes_sent", "$bytes_sent", Number),
            ("bytes_received", "$bytes_received", Number),
            ("session_time", "$session_time", Number),
        ]),
    )];

    fn variable(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
        syntax: Syntax,
    ) -> Result<Variable, String> {
        match name {
            b"kafka_time" => Ok(Variable::KafkaTime),
            [digit @ b'1'..=b'9'] if syntax == Syntax::Script => {
                Ok(Variable::Capture(digit - b'0'))
            }
            _ => self.uses.add(conf, name, Conf::stream_variable).map(Variable::Indexed),
        }
    }

    fn constants(&mut self) -> &mut Constants {
        &mut self.constants
    }

    fn define_constant(conf: &mut Conf, name: &str, value: &[u8]) -> Result<(), ConfError> {
        conf.define_stream_constant(name, value)
    }

    fn check(&self, conf: &Conf, is_last_module: bool) -> Result<(), ConfError> {
        self.uses.check(conf, is_last_module, Conf::is_stream_variable)
    }
}

impl Variables<Variable> for Session {
    #[inline]
    fn get<'a>(&'a self, variable: Variable, scratch: &'a mut Scratch) -> Value<'a> {
        match variable {
            Variable::Indexed(index) => self.variable(index).into(),
            Variable::KafkaTime => Value::Plain(utc_time(clock::wall(), scratch)),
            Variable::Capture(group) => self.capture(group).into(),
        }
    }
}
