//! InitProducerId, without transactions: any broker answers it, always with a new id.

use super::{Api, Buffer, Decode, ErrorCode, Malformed, Reader, Writer};

pub fn request(version: i16, client_id: &str) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::InitProducerId, version, client_id);
    // No transactional id, and a transaction timeout that therefore means nothing.
    writer.null_string().i32(i32::MAX);
    if version >= 3 {
        // No earlier id or epoch.
        writer.i64(-1).i16(-1);
    }
    writer.no_tags();
    writer.bytes
}

pub struct Response {
    pub error: ErrorCode,
    pub producer_id: i64,
    pub epoch: i16,
}

impl Decode<'_> for Response {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let _throttle: i32 = reader.get()?;
        Ok(Self { error: reader.get()?, producer_id: reader.get()?, epoch: reader.get()? })
    }
}
