//! The records in a Fetch response, a batch at a time.

use std::collections::HashSet;

use super::decompress::decompress;
use crate::Codec;
use crate::wire::batch::HEADER_LEN;
use crate::wire::fetch::Aborted;

/// Of one batch's records, once decompressed.
const MAX_BATCH: usize = 32 * 1024 * 1024;
/// A fetch ends with the batch that reaches this many bytes, or at this many records.
const ENOUGH_BYTES: usize = 32 * 1024 * 1024;
const MAX_RECORDS: usize = 500_000;

const LOG_APPEND_TIME: i64 = 1 << 3;
const TRANSACTIONAL: i64 = 1 << 4;
const CONTROL: i64 = 1 << 5;
/// A control record's key: version 0, and then its type.
const ABORT_MARKER: &[u8] = &[0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    Corrupt,
    TooLarge,
    /// Written before Kafka 0.11.
    OldFormat,
}

#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Leaves out control records, and those of the transactions that the broker listed as aborted.
pub struct Fetched {
    batches: Vec<u8>,
    read: usize,
    /// Latest first.
    aborted: Vec<Aborted>,
    /// The producers whose open transaction will be aborted.
    aborting: HashSet<i64>,
    next_offset: i64,
    bytes: usize,
    records: usize,
}

impl Fetched {
    /// `offset` is the one asked for. Earlier records of its batch are kept.
    pub fn new(batches: Vec<u8>, mut aborted: Vec<Aborted>, offset: i64) -> Self {
        aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        let aborting = HashSet::new();
        Self { batches, read: 0, aborted, aborting, next_offset: offset, bytes: 0, records: 0 }
    }

    /// Where to go on from, past the batches that gave no records too.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Shows `visit` the next batch's records. Returns the bytes that this took, or `None` at the
    /// end: a broker cuts the last batch short at its limit. After an error, nothing was shown.
    pub fn next_batch(
        &mut self,
        mut visit: impl FnMut(Record),
    ) -> Result<Option<usize>, Unreadable> {
        let rest = &self.batches[self.read..];
        let len = rest.get(8..12).map(|len| 12 + integer(len) as u32 as usize);
        let batch = len.and_then(|len| rest.get(..len));
        let is_enough = self.bytes >= ENOUGH_BYTES || self.records >= MAX_RECORDS;
        let Some(batch) = batch.filter(|_| !is_enough) else { return Ok(None) };
        let (header, mut inflated) = (Header::read(batch)?, Vec::new());

        while let Some(begun) = self.aborted.pop_if(|it| it.first_offset <= header.last_offset) {
            self.aborting.insert(begun.producer_id);
        }
        let body = match header.codec {
            None => &batch[HEADER_LEN..],
            Some(codec) => {
                decompress(codec, &batch[HEADER_LEN..], MAX_BATCH, &mut inflated)?;
                &inflated
            }
        };
        let records = || header.records(body);
        records().try_for_each(|record| record.map(drop))?;

        let mut end = header.last_offset;
        if header.attributes & CONTROL != 0 {
            if records().flatten().next().is_some_and(|record| record.key == Some(ABORT_MARKER)) {
                self.aborting.remove(&header.producer_id);
            }
        } else if header.attributes & TRANSACTIONAL == 0
            || !self.aborting.contains(&header.producer_id)
        {
            // Too many records before the one asked for must not leave it out.
            let is_huge = header.count > MAX_RECORDS;
            for record in records().flatten().filter(|it| !is_huge || it.offset >= self.next_offset)
            {
                if self.records == MAX_RECORDS {
                    end = record.offset.saturating_sub(1);
                    break;
                }
                self.records += 1;
                visit(record);
            }
        }
        self.next_offset = self.next_offset.max(end.saturating_add(1));
        (self.read, self.bytes) = (self.read + batch.len(), self.bytes + body.len());
        Ok(Some(HEADER_LEN + body.len()))
    }
}

struct Header {
    base_offset: i64,
    last_offset: i64,
    attributes: i64,
    codec: Option<Codec>,
    first_timestamp: i64,
    max_timestamp: i64,
    producer_id: i64,
    count: usize,
}

impl Header {
    fn read(batch: &[u8]) -> Result<Self, Unreadable> {
        let header = match batch.get(16) {
            Some(0 | 1) => return Err(Unreadable::OldFormat),
            Some(2) => batch.get(..HEADER_LEN).ok_or(Unreadable::Corrupt)?,
            _ => return Err(Unreadable::Corrupt),
        };
        let field = |at: usize, len: usize| integer(&header[at..at + len]);
        if field(17, 4) != ngx_kafka_store::crc32c(0, &batch[21..]).into() {
            return Err(Unreadable::Corrupt);
        }
        let codecs =
            [None, Some(Codec::Gzip), Some(Codec::Snappy), Some(Codec::Lz4), Some(Codec::Zstd)];
        Ok(Self {
            base_offset: field(0, 8),
            last_offset: field(0, 8).wrapping_add(field(23, 4)),
            attributes: field(21, 2),
            codec: *codecs.get(field(21, 2) as usize & 7).ok_or(Unreadable::Corrupt)?,
            first_timestamp: field(27, 8),
            max_timestamp: field(35, 8),
            producer_id: field(43, 8),
            count: field(57, 4) as usize,
        })
    }

    fn records<'a>(
        &self,
        mut body: &'a [u8],
    ) -> impl Iterator<Item = Result<Record<'a>, Unreadable>> {
        (0..self.count).map(move |_| self.record(&mut body).ok_or(Unreadable::Corrupt))
    }

    fn record<'a>(&self, body: &mut &'a [u8]) -> Option<Record<'a>> {
        let (_attributes, mut fields) = bytes(body)??.split_first()?;
        let fields = &mut fields;
        let created = self.first_timestamp.wrapping_add(varint(fields)?);
        Some(Record {
            timestamp: if self.attributes & LOG_APPEND_TIME == 0 {
                created
            } else {
                self.max_timestamp
            },
            offset: self.base_offset.wrapping_add(varint(fields)?),
            key: bytes(fields)?,
            value: bytes(fields)?,
        })
    }
}

/// Big-endian. Only eight bytes can be negative.
fn integer(bytes: &[u8]) -> i64 {
    bytes.iter().fold(0, |value, &byte| (value << 8) | i64::from(byte))
}

fn bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

/// Zigzag.
fn varint(input: &mut &[u8]) -> Option<i64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}
