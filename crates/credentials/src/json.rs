//! The members of an answer in JSON.

use ngx_kafka_client::Millis;
use serde_json::{Map, Value};

pub(crate) struct Object(Map<String, Value>);

impl Object {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice(body) {
            Ok(Value::Object(members)) => Ok(Self(members)),
            _ => Err("its answer is not a JSON object".into()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    pub fn word(&self, name: &str) -> Result<&str, String> {
        word(name, self.get(name).and_then(Value::as_str))
    }

    /// Reads seconds, which some services write as a string.
    pub fn millis(&self, name: &str) -> Result<Option<Millis>, String> {
        let seconds = match self.get(name) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::String(text)) => text.parse::<i64>().ok().map(|seconds| seconds as f64),
            Some(value) => value.as_f64(),
        };
        let seconds = seconds.ok_or_else(|| format!("its \"{name}\" is not a number"))?;
        // The cast turns what is negative into zero, and saturates.
        Ok(Some((seconds * 1000.0) as Millis))
    }
}

/// Insists on printable ASCII without spaces, which can end neither a header nor a field of SASL's.
pub(crate) fn word<'a>(name: &str, value: Option<&'a str>) -> Result<&'a str, String> {
    match value {
        None | Some("") => Err(format!("its answer has no \"{name}\"")),
        Some(text) if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(text),
        Some(_) => Err(format!("its \"{name}\" is not one word of ASCII")),
    }
}
