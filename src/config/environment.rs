//! `VARIABLE [default=text]`: arguments that name a variable of the environment.

use super::values::Value;
use crate::nginx::{Conf, ConfError, environment, process};

pub const SYNTAX: &str = "VARIABLE [default=text]";

pub struct EnvironmentVariable<'a> {
    pub name: &'a str,
    default: Option<&'a [u8]>,
}

impl<'a> EnvironmentVariable<'a> {
    /// No error shows an argument, which may be a secret in the wrong place.
    pub fn parse(of: &str, values: &[Value<'a>]) -> Result<Self, String> {
        let usage = || format!("invalid arguments in \"{of}\", expected {SYNTAX}");
        let (name, default) = match values {
            [name] => (name, None),
            [name, default] => (name, Some(default.parameter("default").ok_or_else(usage)?.text)),
            _ => return Err(usage()),
        };
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        match str::from_utf8(name.text) {
            Ok(name) if !name.is_empty() && name.bytes().all(is_allowed) => {
                Ok(Self { name, default })
            }
            _ => Err(format!(
                "\"{of}\" takes the name of an environment variable, without \"$\" or \"=\""
            )),
        }
    }

    /// Returns the value without the line end that a file or `echo` may have left on it.
    ///
    /// Returns `None` to `nginx -s`, which has its caller's environment and not the master's.
    pub fn read(&self, conf: &mut Conf) -> Result<Option<Vec<u8>>, ConfError> {
        if process::is_signaller() {
            return Ok(None);
        }
        let found = environment::read(conf, self.name)?;
        let state = if found.is_some() { "empty" } else { "not set" };
        let mut value = found.unwrap_or_default();
        while value.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        match self.default {
            _ if !value.is_empty() => Ok(Some(value)),
            Some(default) => Ok(Some(default.to_vec())),
            None => Err(format!(
                "the environment variable \"{}\" is {state}, and has no \"default=\"",
                self.name
            )
            .into()),
        }
    }
}
