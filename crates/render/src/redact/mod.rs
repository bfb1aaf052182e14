//! Takes secrets and personal data out of a value.
//!
//! A redactor fails closed: it gives nothing for a value that it does not understand. It takes time
//! in proportion to the value, and allocates only through the function that it is given.

mod draft;
mod headers;
mod ip;
mod json;
mod names;
mod query;
mod variable;

use draft::Draft;
pub use headers::{HeaderFilter, MAX_HEADERS};
use hmac::{Hmac, KeyInit, Mac};
pub use ip::Prefixes;
pub use json::MAX_DEPTH;
pub use names::{MAX_NAME_LEN, Names, Selection};
pub use query::may_have_secrets;
use sha2::Sha256;
pub use variable::Redaction;

/// A longer value is not understood. It is the most that can be captured of a body.
pub const MAX_VALUE: usize = 16 * 1024 * 1024;
const REDACTED: &[u8] = b"REDACTED";

pub enum Redactor {
    Ip(Prefixes),
    /// It holds the state after the key, so a value costs only its own blocks.
    Hash(Box<Hmac<Sha256>>),
    Query(Selection),
    /// Members of these names lose their values.
    Json(Names),
}

impl Redactor {
    pub fn hash(key: &[u8]) -> Self {
        Self::Hash(Box::new(Hmac::new_from_slice(key).expect("HMAC takes a key of any length")))
    }

    /// Returns the result in memory from `allocate`, or `None` if the value is not understood.
    pub fn apply<'a>(
        &self,
        value: &[u8],
        allocate: impl FnMut(usize) -> Option<&'a mut [u8]>,
    ) -> Option<&'a [u8]> {
        if value.len() > MAX_VALUE {
            return None;
        }
        let expected_len = if matches!(self, Self::Hash(_)) { 0 } else { value.len() };
        Draft::store(expected_len, allocate, |out| self.put(value, out))
    }

    fn put(&self, value: &[u8], out: &mut Draft) -> Option<()> {
        match self {
            Self::Ip(prefixes) => prefixes.mask_list(value, out),
            Self::Hash(keyed) => {
                put_hash(keyed, value, out);
                Some(())
            }
            Self::Query(selection) => query::redact(value, selection, out),
            Self::Json(names) => json::redact(value, names, out),
        }
    }
}

/// Nothing stays nothing. Its hash would make all who are anonymous look like one person.
fn put_hash(keyed: &Hmac<Sha256>, value: &[u8], out: &mut Draft) {
    if value.is_empty() {
        return;
    }
    for byte in &keyed.clone().chain_update(value).finalize().into_bytes()[..16] {
        out.put(&[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
    }
}
