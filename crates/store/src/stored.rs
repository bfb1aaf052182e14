//! A record on its way from another ring or from the spool, and its form on disk.

use crate::{Record, flag};

/// The bits of a stored record's first byte. They are part of the spool's format.
const HAS_PARTITION: u8 = 1;
const IS_HASH: u8 = 2;
const IS_TRUSTED: u8 = 4;
const IS_AWAITED: u8 = 8;

const NULL: u32 = u32::MAX;

#[derive(Debug, PartialEq)]
pub struct StoredRecord<'a> {
    pub topic: &'a [u8],
    /// What its sender asked for.
    pub partition: Option<u32>,
    /// These stand for [`flag::HASHED`] and [`flag::TRUSTED`].
    pub is_hash: bool,
    pub is_trusted: bool,
    /// Its sender waited for it. It may go only in an exact repeat of its batch.
    pub is_awaited: bool,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> From<Record<'a>> for StoredRecord<'a> {
    fn from(record: Record<'a>) -> Self {
        Self {
            topic: record.topic(),
            partition: record.partition(),
            is_hash: record.has(flag::HASHED),
            is_trusted: record.has(flag::TRUSTED),
            is_awaited: record.has(flag::AWAITED),
            timestamp: record.timestamp(),
            key: record.key(),
            value: record.value(),
            headers: record.headers().collect(),
        }
    }
}

impl<'a> StoredRecord<'a> {
    /// It takes this much beyond its key, value and headers.
    pub(crate) const OVERHEAD: usize = 23;

    /// Writes all but the topic, which its run has. It never takes more than [`Record::size`].
    pub fn write(&self, out: &mut Vec<u8>) {
        let bit = |is_set: bool, bit: u8| u8::from(is_set) * bit;
        out.push(
            bit(self.partition.is_some(), HAS_PARTITION)
                | bit(self.is_hash, IS_HASH)
                | bit(self.is_trusted, IS_TRUSTED)
                | bit(self.is_awaited, IS_AWAITED),
        );
        out.extend_from_slice(&self.partition.unwrap_or(0).to_le_bytes());
        out.extend_from_slice(&self.timestamp.to_le_bytes());
        out.extend_from_slice(&(self.headers.len() as u16).to_le_bytes());
        let headers = self.headers.iter().flat_map(|&(name, value)| [Some(name), Some(value)]);
        for part in [self.key, self.value].into_iter().chain(headers) {
            out.extend_from_slice(&part.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(part.unwrap_or_default());
        }
    }

    /// Takes one from the front of `input`.
    pub fn read(topic: &'a [u8], input: &mut &'a [u8]) -> Option<Self> {
        let [bits] = take(input)?;
        let partition = u32::from_le_bytes(take(input)?);
        let timestamp = i64::from_le_bytes(take(input)?);
        let headers = u16::from_le_bytes(take(input)?);
        let mut part = || match u32::from_le_bytes(take(input)?) {
            NULL => Some(None),
            len => input.split_off(..len as usize).map(Some),
        };
        Some(Self {
            topic,
            partition: (bits & HAS_PARTITION != 0).then_some(partition),
            is_hash: bits & IS_HASH != 0,
            is_trusted: bits & IS_TRUSTED != 0,
            is_awaited: bits & IS_AWAITED != 0,
            timestamp,
            key: part()?,
            value: part()?,
            headers: (0..headers).map(|_| Some((part()??, part()??))).collect::<Option<_>>()?,
        })
    }
}

/// Takes that many bytes from the front of `input`.
pub fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}
