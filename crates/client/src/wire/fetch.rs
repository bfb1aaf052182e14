//! Fetch, for one partition and without a session.

use super::{Api, Array, Buffer, Bytes, Decode, ErrorCode, Malformed, Reader, Writer};

/// A broker exceeds this only to send a first batch whole.
const MAX_BYTES: i32 = 10 * 1024 * 1024;

/// The partition to read, and whether to read only what is committed.
#[derive(Clone)]
pub struct Source {
    /// A valid name.
    pub topic: Vec<u8>,
    pub partition: i32,
    pub only_committed: bool,
}

/// The broker answers at once, with whatever there is. `rack` is at most 255 bytes.
pub fn request(version: i16, client_id: &str, source: &Source, offset: i64, rack: &[u8]) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::Fetch, version, client_id);
    let (not_a_replica, max_wait, min_bytes) = (-1, 0, 0);
    writer
        .i32(not_a_replica)
        .i32(max_wait)
        .i32(min_bytes)
        .i32(MAX_BYTES)
        .bool(source.only_committed);
    if version >= 7 {
        writer.i32(0).i32(-1); // no session
    }
    writer.count(1).string(&source.topic).count(1).i32(source.partition);
    if version >= 9 {
        writer.i32(-1); // leader epoch
    }
    writer.i64(offset);
    if version >= 12 {
        writer.i32(-1); // last epoch fetched
    }
    if version >= 5 {
        writer.i64(-1); // a replica's log start
    }
    writer.i32(MAX_BYTES).no_tags().no_tags();
    if version >= 7 {
        writer.count(0); // topics to forget
    }
    if version >= 11 {
        writer.string(rack);
    }
    writer.no_tags();
    writer.bytes
}

pub struct Response<'a> {
    pub error: ErrorCode,
    pub partition: Option<Partition<'a>>,
}

pub struct Partition<'a> {
    pub error: ErrorCode,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    pub aborted: Array<'a, Aborted>,
    pub preferred_replica: i32,
    pub batches: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// A topic's name and its partitions, of which only the first is kept.
pub(super) struct FirstPartition<T>(pub Option<T>);

impl<'a, T: Decode<'a>> Decode<'a> for FirstPartition<T> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (_name, mut partitions): (&[u8], Array<T>) = (reader.get()?, reader.get()?);
        reader.skip_tags()?;
        Ok(Self(partitions.next()))
    }
}

impl<'a> Decode<'a> for Response<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let _throttle: i32 = reader.get()?;
        let error = reader.since(7)?.unwrap_or(ErrorCode::NONE);
        let _session: Option<i32> = reader.since(7)?;
        let mut topics: Array<FirstPartition<_>> = reader.get()?;
        Ok(Self { error, partition: topics.next().and_then(|topic| topic.0) })
    }
}

impl<'a> Decode<'a> for Partition<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let _index: i32 = reader.get()?;
        let partition = Self {
            error: reader.get()?,
            high_watermark: reader.get()?,
            last_stable_offset: reader.get()?,
            log_start_offset: reader.since(5)?.unwrap_or(-1),
            aborted: reader.get()?,
            preferred_replica: reader.since(11)?.unwrap_or(-1),
            batches: reader.get::<Bytes>()?.0,
        };
        reader.skip_tags()?;
        Ok(partition)
    }
}

impl Decode<'_> for Aborted {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let aborted = Self { producer_id: reader.get()?, first_offset: reader.get()? };
        reader.skip_tags()?;
        Ok(aborted)
    }
}
