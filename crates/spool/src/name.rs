//! The names of the spool's files.

pub const MAX_TOKEN: u64 = (1 << 60) - 1;

#[derive(Clone, Copy, PartialEq)]
pub struct Name {
    /// It starts with the time, and is hard to guess: checksums depend on it, so a record that holds
    /// a likeness of a run is not taken for one.
    pub id: u128,
    pub token: u64,
    /// A draft is being written, and is worth nothing until it is renamed.
    pub is_draft: bool,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, rest) = text.split_once('.')?;
        let (token, ending) = rest.split_once('.')?;
        let id = u128::from_str_radix(id, 16).ok()?;
        let token = u64::from_str_radix(token, 16).ok()?;
        let name = Self { id, token, is_draft: ending == "draft" };
        (name.text() == text && token <= MAX_TOKEN).then_some(name)
    }

    pub fn text(&self) -> String {
        format!(
            "{:032x}.{:016x}.{}",
            self.id,
            self.token,
            if self.is_draft { "draft" } else { "spool" }
        )
    }
}
