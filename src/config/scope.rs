//! What the directives need to know of a subsystem, http or stream.

use ngx_kafka_render::redact::Redaction;
use ngx_kafka_render::{RecordContext, Resolved, Syntax, Template};

use super::{ClusterKind, Constants, Predefined};
use crate::nginx::{Conf, ConfError, Place, VariableIndex};

pub trait Scope {
    /// How it refers to a variable.
    type Variable: Copy + 'static;

    const KIND: ClusterKind;
    const FORMATS: &[(&str, Predefined<Self::Variable>)];

    fn variable(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
        syntax: Syntax,
    ) -> Result<Self::Variable, String>;

    /// Returns a variable for use in the value of another, which nginx asks for with no record at
    /// hand.
    fn variable_of_variable(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
    ) -> Result<Self::Variable, String> {
        self.variable(conf, name, Syntax::Script)
    }

    /// Returns where a `kafka_otlp` has its time, severity and trace from.
    fn record_context(&mut self, conf: &mut Conf) -> Result<RecordContext<Self::Variable>, String>;

    fn define_redacted(
        conf: &mut Conf,
        name: &str,
        redaction: Redaction<Self::Variable>,
    ) -> Result<(), ConfError>;

    fn constants(&mut self) -> &mut Constants;

    /// Makes a constant known to nginx, for other modules' directives.
    fn define_constant(conf: &mut Conf, name: &str, value: &[u8]) -> Result<(), ConfError>;

    /// Checks the variables, once all of the configuration has been read. Unless ours is the last
    /// module, another may still define some.
    fn check(&self, conf: &Conf, is_last_module: bool) -> Result<(), ConfError>;

    fn template(
        &mut self,
        conf: &mut Conf,
        strings: &[&[u8]],
        syntax: Syntax,
    ) -> Result<Template<Self::Variable>, String> {
        Template::parse_with_constants(strings, syntax, |name| {
            match self.constants().as_text(name, syntax) {
                Some(text) => Ok(Resolved::Constant(text)),
                None => self.variable(conf, name, syntax).map(Resolved::Variable),
            }
        })
    }
}

/// Where each of nginx's variables was used. nginx would refuse an unknown one too, but without
/// saying where it is.
#[derive(Default)]
pub struct Uses(Vec<(Vec<u8>, Place)>);

impl Uses {
    pub fn add(
        &mut self,
        conf: &mut Conf,
        name: &[u8],
        index: fn(&mut Conf, &[u8]) -> Option<VariableIndex>,
    ) -> Result<VariableIndex, String> {
        self.0.push((name.to_vec(), conf.place()));
        index(conf, name).ok_or_else(|| format!("cannot use \"${}\"", name.escape_ascii()))
    }

    pub fn check(
        &self,
        conf: &Conf,
        is_last_module: bool,
        is_defined: fn(&Conf, &[u8]) -> bool,
    ) -> Result<(), ConfError> {
        for (name, place) in self.0.iter().filter(|(name, _)| !is_defined(conf, name)) {
            let unknown = format!("unknown \"{}\" variable", name.escape_ascii());
            if is_last_module {
                let text = format!("{unknown}, expected one that a module or a directive defines");
                return Err(ConfError::At(place.clone(), text));
            }
            conf.warn(place, &format!("{unknown}, unless a module loaded later defines it,"));
        }
        Ok(())
    }
}
