//! The variables by which a cloud tells a program who it is, and where to ask.

use crate::http::Url;

pub struct Environment<'a>(pub &'a mut dyn FnMut(&str) -> Option<Vec<u8>>);

impl Environment<'_> {
    /// An empty variable counts as missing. No error shows a value.
    pub fn text(&mut self, name: &str) -> Result<Option<String>, String> {
        let text = String::from_utf8(self.0(name).unwrap_or_default()).ok();
        match text.as_deref().map(str::trim).filter(|text| !text.contains(char::is_control)) {
            Some("") => Ok(None),
            Some(text) => Ok(Some(text.into())),
            None => Err(format!("the environment variable {name} is not one line of text")),
        }
    }

    /// Returns the first of them that is set.
    pub(crate) fn any(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        names.iter().find_map(|name| self.text(name).transpose()).transpose()
    }

    /// Reads a variable that has to be there because the other is.
    pub(crate) fn beside(&mut self, other: &str, name: &str) -> Result<String, String> {
        self.text(name)?.ok_or_else(|| format!("the environment has {other}, but not {name}"))
    }

    /// `prefix` is put before a value that has no scheme of its own.
    pub(crate) fn url(&mut self, name: &str, prefix: &str) -> Result<Option<Url>, String> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let whole = if text.contains("://") { text } else { format!("{prefix}{text}") };
        let url = whole.parse().map_err(|why| format!("invalid address in {name}: {why}"))?;
        Ok(Some(url))
    }
}
