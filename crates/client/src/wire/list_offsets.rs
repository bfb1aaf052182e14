//! ListOffsets, for one partition.

use super::fetch::{FirstPartition, Source};
use super::{Api, Array, Buffer, Decode, ErrorCode, Malformed, Reader, Writer};

/// `timestamp` may also be -1 for the end, -2 for the start, or -3 for the latest timestamp.
pub fn request(version: i16, client_id: &str, source: &Source, timestamp: i64) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::ListOffsets, version, client_id);
    writer.i32(-1); // not a replica
    if version >= 2 {
        writer.bool(source.only_committed);
    }
    writer.count(1).string(&source.topic).count(1).i32(source.partition);
    if version >= 4 {
        writer.i32(-1); // leader epoch
    }
    writer.i64(timestamp).no_tags().no_tags().no_tags();
    writer.bytes
}

pub struct Response(pub Option<Partition>);

pub struct Partition {
    pub error: ErrorCode,
    pub offset: i64,
}

impl Decode<'_> for Response {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let _throttle: Option<i32> = reader.since(2)?;
        let mut topics: Array<FirstPartition<_>> = reader.get()?;
        Ok(Self(topics.next().and_then(|topic| topic.0)))
    }
}

impl Decode<'_> for Partition {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let (_index, error): (i32, _) = (reader.get()?, reader.get()?);
        let (_timestamp, offset): (i64, _) = (reader.get()?, reader.get()?);
        let _leader_epoch: Option<i32> = reader.since(4)?;
        reader.skip_tags()?;
        Ok(Self { error, offset })
    }
}
