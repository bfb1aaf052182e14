//! What a login proves itself with.

use std::fmt;

/// Neither part has a NUL. A token has no user, and is printable ASCII without spaces.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credential {
    pub user: String,
    pub secret: Secret,
}

/// Text that formatting does not show.
#[derive(Clone, Default, PartialEq)]
pub struct Secret(String);

impl Credential {
    pub fn token(secret: Secret) -> Self {
        Self { user: String::new(), secret }
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether a broker's words repeat it, and so must not be logged.
    pub(crate) fn is_revealed_by(&self, words: &[u8]) -> bool {
        // A long one may be quoted in part.
        let start = &self.0.as_bytes()[..self.0.len().min(32)];
        !start.is_empty() && words.windows(start.len()).any(|window| window == start)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Secret")
    }
}
