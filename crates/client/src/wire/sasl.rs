//! SaslHandshake, which names the mechanism, and SaslAuthenticate, which carries its messages.

use super::{Api, Array, Buffer, Bytes, Decode, ErrorCode, Malformed, Reader, Writer};

pub fn handshake(client_id: &str, mechanism: &str) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::SaslHandshake, 1, client_id);
    writer.string(mechanism.as_bytes());
    writer.bytes
}

pub fn authenticate(version: i16, client_id: &str, message: &[u8]) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::SaslAuthenticate, version, client_id);
    writer.count(message.len()).raw(message).no_tags();
    writer.bytes
}

pub struct Handshake<'a> {
    pub error: ErrorCode,
    pub mechanisms: Array<'a, &'a [u8]>,
}

pub struct Authentication<'a> {
    pub error: ErrorCode,
    pub complaint: &'a [u8],
    pub message: &'a [u8],
    /// How long the session is good for. Zero is for ever.
    pub lifetime_ms: i64,
}

impl<'a> Decode<'a> for Handshake<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { error: reader.get()?, mechanisms: reader.get()? })
    }
}

impl<'a> Decode<'a> for Authentication<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (error, complaint, Bytes(message)) = (reader.get()?, reader.get()?, reader.get()?);
        Ok(Self { error, complaint, message, lifetime_ms: reader.since(1)?.unwrap_or(0) })
    }
}
