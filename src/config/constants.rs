//! `kafka_env $name VARIABLE [default=text]`

use ngx_kafka_render::Syntax;

use super::Scope;
use super::environment::{self, EnvironmentVariable};
use super::values::{arguments, usage};
use crate::nginx::{Conf, ConfError};

/// `nginx -s` goes on with this in place of any value. It passes for a topic and for a number.
const STAND_IN: &[u8] = b"0";

/// The variables whose values are known while the configuration is read.
#[derive(Default)]
pub struct Constants(Vec<(String, Vec<u8>)>);

impl Constants {
    pub fn read<S: Scope>(conf: &mut Conf, scope: &mut S) -> Result<(), ConfError> {
        let words = conf.words();
        let values = arguments("kafka_env", &words);
        let [name, source @ ..] = &values[..] else {
            return Err(usage("kafka_env", &format!("$name {}", environment::SYNTAX)).into());
        };
        let name = name.variable_name()?;
        let value = EnvironmentVariable::parse("kafka_env", source)?.read(conf)?;
        let value = value.unwrap_or(STAND_IN.into());
        S::define_constant(conf, &name, &value)?;
        scope.constants().0.push((name, value));
        Ok(())
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let found = self.0.iter().find(|(other, _)| other.as_bytes().eq_ignore_ascii_case(name));
        found.map(|(_, value)| &value[..])
    }

    /// Returns the value, if writing it in the variable's place changes nothing. A log format
    /// escapes its variables, but not its text.
    pub fn as_text(&self, name: &[u8], syntax: Syntax) -> Option<Vec<u8>> {
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"\"\\".contains(byte);
        let value = self.get(name)?;
        (syntax == Syntax::Script || value.iter().all(is_plain)).then(|| value.to_vec())
    }
}
