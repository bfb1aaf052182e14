//! Kafka's wire format.
//!
//! Decoders borrow from the frame and allocate nothing, so no length on the wire can cost memory.

pub mod api_versions;
pub mod batch;
mod buffer;
mod error_code;
pub mod fetch;
pub(crate) mod gaps;
pub mod init_producer_id;
pub mod list_offsets;
pub mod metadata;
pub mod produce;
mod reader;
mod record;
pub mod sasl;
mod writer;

use std::ops::RangeInclusive;

pub use buffer::Buffer;
pub use error_code::ErrorCode;
pub use reader::{Array, Bytes, Decode, Malformed, Reader};
pub(crate) use writer::Writer;

/// The requests that this client sends, with their keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Produce = 0,
    Fetch = 1,
    ListOffsets = 2,
    Metadata = 3,
    SaslHandshake = 17,
    ApiVersions = 18,
    InitProducerId = 22,
    SaslAuthenticate = 36,
}

impl Api {
    pub const fn versions(self) -> RangeInclusive<i16> {
        match self {
            Self::Produce => 3..=13,
            // Later ones name topics by id only.
            Self::Fetch => 4..=12,
            Self::ListOffsets => 1..=7,
            Self::Metadata => 1..=13,
            Self::ApiVersions => 0..=4,
            Self::InitProducerId => 0..=5,
            Self::SaslHandshake => 1..=1,
            Self::SaslAuthenticate => 0..=2,
        }
    }

    /// Flexible versions have varint lengths and tagged fields.
    const fn is_flexible(self, version: i16) -> bool {
        version
            >= match self {
                Self::Produce | Self::Metadata => 9,
                Self::Fetch => 12,
                Self::ListOffsets => 6,
                Self::ApiVersions => 3,
                Self::InitProducerId | Self::SaslAuthenticate => 2,
                Self::SaslHandshake => i16::MAX,
            }
    }
}

/// A topic's identity across deletion and recreation. Zero where the broker gives none.
pub type Uuid = u128;

/// Decodes a response from just after its correlation id.
pub fn decode<'a, T: Decode<'a>>(api: Api, version: i16, bytes: &'a [u8]) -> Result<T, Malformed> {
    let mut reader = Reader::new(bytes, version, api.is_flexible(version));
    // A client must be able to read this one before it knows the broker's versions.
    if api != Api::ApiVersions {
        reader.skip_tags()?;
    }
    reader.get()
}

/// Fills in the length and the correlation id of an encoded request, and returns its version.
/// `len` includes its gaps.
pub fn seal(request: &mut [u8], len: usize, correlation_id: i32) -> i16 {
    let len = len as i32 - 4;
    request[..4].copy_from_slice(&len.to_be_bytes());
    request[8..12].copy_from_slice(&correlation_id.to_be_bytes());
    i16::from_be_bytes([request[6], request[7]])
}
