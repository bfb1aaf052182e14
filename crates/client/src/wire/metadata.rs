//! Metadata: the brokers, and the leaders of a topic's partitions.

use super::{Api, Array, Buffer, Decode, ErrorCode, Malformed, Reader, Uuid, Writer};

pub fn request(version: i16, client_id: &str, topics: &[&[u8]], may_create: bool) -> Buffer {
    encode(version, client_id, topics, may_create, false)
}

/// Creates no topic, and from version 8 on asks what the client may do with each.
pub fn request_with_rights(version: i16, client_id: &str, topics: &[&[u8]]) -> Buffer {
    encode(version, client_id, topics, false, true)
}

fn encode(
    version: i16,
    client_id: &str,
    topics: &[&[u8]],
    may_create: bool,
    wants_rights: bool,
) -> Buffer {
    let mut writer = Writer::new(Buffer::default(), Api::Metadata, version, client_id);
    if version < 4 && !may_create {
        // These versions create any topic that is named, so ask for all of them.
        writer.null_array();
    } else {
        writer.count(topics.len());
        for name in topics {
            if version >= 10 {
                writer.raw(&[0; size_of::<Uuid>()]);
            }
            writer.string(name).no_tags();
        }
    }
    if version >= 4 {
        writer.bool(may_create);
    }
    // The cluster's authorized operations are never asked for.
    if (8..=10).contains(&version) {
        writer.bool(false);
    }
    if version >= 8 {
        writer.bool(wants_rights);
    }
    writer.no_tags();
    writer.bytes
}

pub struct Response<'a> {
    /// How long the broker will not read from this connection.
    pub throttle_ms: i32,
    pub brokers: Array<'a, Broker<'a>>,
    pub cluster_id: &'a [u8],
    pub topics: Array<'a, Topic<'a>>,
    pub error: ErrorCode,
}

pub struct Broker<'a> {
    pub id: i32,
    pub host: &'a [u8],
    pub port: i32,
    pub rack: &'a [u8],
}

pub struct Topic<'a> {
    pub error: ErrorCode,
    pub name: &'a [u8],
    pub id: Uuid,
    pub partitions: Array<'a, Partition<'a>>,
    /// It has a bit for each operation that is allowed, or none of them if the broker does not say.
    rights: i32,
}

pub struct Partition<'a> {
    /// One that cannot be written has no leader, whatever this says.
    pub error: ErrorCode,
    pub index: i32,
    pub leader: Leader,
    pub replicas: Array<'a, i32>,
    pub in_sync: Array<'a, i32>,
}

/// Each is -1 when unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leader {
    pub id: i32,
    pub epoch: i32,
}

impl Topic<'_> {
    /// Whether the broker has listed the client's rights, and writing is not among them.
    pub fn forbids_writing(&self) -> bool {
        const WRITE: i32 = 1 << 4;
        const DESCRIBE: i32 = 1 << 8;
        self.rights & (WRITE | DESCRIBE) == DESCRIBE
    }
}

impl Leader {
    pub const UNKNOWN: Self = Self { id: -1, epoch: -1 };
}

impl<'a> Decode<'a> for Response<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        // Before version 6 the broker delayed its answer instead.
        let throttle_ms = reader.since(3)?.filter(|_| reader.version() >= 6).unwrap_or(0);
        let brokers = reader.get()?;
        let cluster_id = reader.since(2)?.unwrap_or_default();
        let _controller: i32 = reader.get()?;
        let topics = reader.get()?;
        if (8..=10).contains(&reader.version()) {
            let _authorized_operations: i32 = reader.get()?;
        }
        let error = reader.since(13)?.unwrap_or(ErrorCode::NONE);
        Ok(Self { throttle_ms, brokers, cluster_id, topics, error })
    }
}

impl<'a> Decode<'a> for Broker<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let broker = Self {
            id: reader.get()?,
            host: reader.get()?,
            port: reader.get()?,
            rack: reader.get()?,
        };
        reader.skip_tags()?;
        Ok(broker)
    }
}

impl<'a> Decode<'a> for Topic<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (error, name, id) = (reader.get()?, reader.get()?, reader.since(10)?.unwrap_or(0));
        let _is_internal: u8 = reader.get()?;
        let partitions = reader.get()?;
        let rights = reader.since(8)?.unwrap_or(0);
        reader.skip_tags()?;
        Ok(Self { error, name, id, partitions, rights })
    }
}

impl<'a> Decode<'a> for Partition<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (error, index, id) = (reader.get()?, reader.get()?, reader.get()?);
        // Epochs come from version 7, but can be stale during a reassignment before 9.
        let epoch = reader.since(7)?.filter(|_| reader.version() >= 9).unwrap_or(-1);
        let (replicas, in_sync) = (reader.get()?, reader.get()?);
        let _offline: Option<Array<i32>> = reader.since(5)?;
        reader.skip_tags()?;
        Ok(Self { error, index, leader: Leader { id, epoch }, replicas, in_sync })
    }
}

impl Decode<'_> for Leader {
    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { id: reader.get()?, epoch: reader.get()? })
    }
}
