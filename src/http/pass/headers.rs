//! `copy_headers=prefix[:new]`

use ngx_kafka_store::{Content, NoRoom};

use super::answer::Refusal;
use crate::config::values::Value;
use crate::nginx::http::Request;

const MAX_COPIED: usize = 256;
/// CloudEvents percent-encodes the values of these headers in HTTP, and not in Kafka.
const CLOUD_EVENTS: &[u8] = b"ce-";

pub struct CopyHeaders {
    prefix: Vec<u8>,
    new_prefix: Vec<u8>,
}

/// The names and values that each record of a request gets.
#[derive(Default)]
pub struct Copied(Vec<(Vec<u8>, Vec<u8>)>);

/// A record that has the copied headers after its own.
pub struct WithCopied<'a, C>(pub C, pub &'a Copied);

impl CopyHeaders {
    pub fn read(value: Value) -> Result<Self, String> {
        let text = value.name()?;
        let prefix = text.split(':').next().unwrap_or_default().to_ascii_lowercase();
        if prefix.is_empty() || text.contains('$') {
            return Err(value.invalid("prefix or prefix:new without variables, such as ce-:ce_"));
        }
        let new_prefix = text.split_once(':').map_or(prefix.as_str(), |(_, new)| new).into();
        Ok(Self { prefix: prefix.into(), new_prefix })
    }

    /// A client cannot add to a header that `is_set` by the configuration.
    pub fn copy(
        &self,
        request: &Request,
        is_set: impl Fn(&[u8]) -> bool,
    ) -> Result<Copied, Refusal> {
        let mut copied = Vec::new();
        for (name, value) in request.all_headers() {
            let Some((start, rest)) = name.split_at_checked(self.prefix.len()) else { continue };
            if !start.eq_ignore_ascii_case(&self.prefix) {
                continue;
            }
            let name = [&self.new_prefix[..], &rest.to_ascii_lowercase()].concat();
            // A Kafka header's name must be UTF-8.
            if name.is_empty() || str::from_utf8(&name).is_err() || is_set(&name) {
                continue;
            } else if copied.len() == MAX_COPIED {
                let message = format!("the request has over {MAX_COPIED} headers to copy");
                return Err(Refusal::new(413, "too_large", message));
            }
            let value = match &self.prefix[..] {
                CLOUD_EVENTS => percent_encoding::percent_decode(value).collect(),
                _ => value.to_vec(),
            };
            copied.push((name, value));
        }
        Ok(Copied(copied))
    }
}

impl Copied {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len()).sum()
    }
}

impl<C: Content> WithCopied<'_, C> {
    fn copied(&self, index: usize) -> Option<&(Vec<u8>, Vec<u8>)> {
        self.1.0.get(index.checked_sub(self.0.header_count().into())?)
    }
}

impl<C: Content> Content for WithCopied<'_, C> {
    #[inline]
    fn key(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.0.key(out)
    }

    #[inline]
    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.0.value(out)
    }

    #[inline]
    fn header_count(&self) -> u16 {
        self.0.header_count() + self.1.0.len() as u16
    }

    fn header_name(&self, index: usize) -> &[u8] {
        self.copied(index).map_or_else(|| self.0.header_name(index), |(name, _)| name)
    }

    fn header_value(&self, index: usize, out: &mut [u8]) -> Result<usize, NoRoom> {
        match self.copied(index) {
            Some((_, value)) => ngx_kafka_store::copy_value(value, out),
            None => self.0.header_value(index, out),
        }
    }

    fn is_header_optional(&self, index: usize) -> bool {
        self.copied(index).is_none() && self.0.is_header_optional(index)
    }
}
