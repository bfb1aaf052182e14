//! A session's variables as the formats see them.

use ngx_kafka_render::redact::Redaction;
use ngx_kafka_render::{RecordContext, Scratch, Severity, Syntax, Value, Variables};

use super::predefined;
use crate::config::{ClusterKind, Constants, Predefined, Scope, Uses};
use crate::nginx::stream::Session;
use crate::nginx::{Conf, ConfError, VariableIndex, clock};
use crate::sink::{Endpoint, utc_time};

#[derive(Clone, Copy)]
pub enum Variable {
    Indexed(VariableIndex),
    KafkaTime,
    Capture(u8),
    /// Only predefined formats have these two.
    Msec,
    Endpoint(Endpoint),
}

#[derive(Default)]
pub struct StreamScope {
    uses: Uses,
    constants: Constants,
}

impl Scope for StreamScope {
    type Variable = Variable;

    const KIND: ClusterKind = ClusterKind::Stream;
    const FORMATS: &[(&str, Predefined<Variable>)] = predefined::FORMATS;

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

    fn record_context(&mut self, conf: &mut Conf) -> Result<RecordContext<Variable>, String> {
        let severity = Severity::OfStatus(self.variable(conf, b"status", Syntax::Script)?);
        Ok(RecordContext { time: Variable::Msec, severity, traceparent: None })
    }

    fn define_redacted(
        conf: &mut Conf,
        name: &str,
        redaction: Redaction<Variable>,
    ) -> Result<(), ConfError> {
        conf.define_stream_computed(name, move |session| {
            redaction.evaluate(session, |len| session.allocate(len))
        })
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
            Variable::Msec => Value::Seconds(clock::wall()),
            Variable::Endpoint(endpoint) => endpoint.of(self.client_connection()),
        }
    }
}
