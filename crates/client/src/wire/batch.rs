//! Record batches, format version 2.
//!
//! A record never takes more here than [`Record::size`] less its topic's name, so requests can be
//! planned from the ring's sizes without encoding anything.

use ngx_kafka_store::{BatchId, Record, crc32c};

use super::gaps::{self, Gaps};
use super::{Buffer, record};
use crate::Codec;

pub const HEADER_LEN: usize = 61;

/// What the checksum covers starts here.
const ATTRIBUTES: usize = 21;

/// What lets a broker recognise a batch that it has already written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub first: i32,
}

impl From<BatchId> for Sequence {
    fn from(id: BatchId) -> Self {
        Self { producer_id: id.producer_id, epoch: id.epoch, first: id.first_sequence }
    }
}

pub(crate) struct Header {
    count: i32,
    first_timestamp: i64,
    max_timestamp: i64,
    pub codec: Option<Codec>,
    pub sequence: Option<Sequence>,
}

impl Header {
    pub const EMPTY: Self =
        Self { count: 0, first_timestamp: 0, max_timestamp: i64::MIN, codec: None, sequence: None };

    pub fn records(&self) -> usize {
        self.count as usize
    }

    /// Adds `records` to the batch, and appends them to `out`. With `gaps`, their values are left out.
    #[inline(never)]
    pub fn encode<'a>(
        &mut self,
        records: impl Iterator<Item = Record<'a>>,
        mut gaps: Option<&mut Gaps>,
        out: &mut Buffer,
    ) {
        let Self { mut first_timestamp, mut max_timestamp, .. } = *self;
        let mut count = self.count as _;
        for record in records {
            if count == 0 {
                first_timestamp = record.timestamp();
            }
            max_timestamp = max_timestamp.max(record.timestamp());
            let time_delta = record.timestamp().wrapping_sub(first_timestamp);
            if gaps.is_none()
                && let Some(len) =
                    record::put_common(record, time_delta, count, out.room(record.size()))
            {
                out.advance(len);
            } else {
                record::put(record, time_delta, count, gaps.as_deref_mut(), out);
            }
            count += 1;
        }
        *self = Self { count: count as i32, first_timestamp, max_timestamp, ..*self };
    }

    /// Fills in the [`HEADER_LEN`] bytes at `start`. The rest of `bytes` is the batch's records, with
    /// `gaps` for their values.
    pub fn seal<'a>(
        &self,
        bytes: &mut [u8],
        start: usize,
        gaps: &Gaps,
        records: impl Iterator<Item = Record<'a>>,
    ) {
        let none = Sequence { producer_id: -1, epoch: -1, first: -1 };
        let sequence = self.sequence.unwrap_or(none);
        let len = (bytes.len() - start + gaps.len()) as i32 - 12;
        let mut rest = &mut bytes[start..][..HEADER_LEN];
        let mut put = |field: &[u8]| {
            let (place, after) = std::mem::take(&mut rest).split_at_mut(field.len());
            place.copy_from_slice(field);
            rest = after;
        };
        put(&0_i64.to_be_bytes()); // base offset
        put(&len.to_be_bytes());
        put(&(-1_i32).to_be_bytes()); // leader epoch
        put(&[2]); // format version
        put(&[0; 4]); // checksum
        put(&self.codec.map_or(0, |codec| codec as i16).to_be_bytes());
        put(&(self.count - 1).to_be_bytes());
        put(&self.first_timestamp.to_be_bytes());
        put(&self.max_timestamp.to_be_bytes());
        put(&sequence.producer_id.to_be_bytes());
        put(&sequence.epoch.to_be_bytes());
        put(&sequence.first.to_be_bytes());
        put(&self.count.to_be_bytes());
        let covered = start + ATTRIBUTES;
        let checksum = match gaps.len() {
            0 => crc32c(0, &bytes[covered..]),
            _ => gaps::fill(bytes, gaps.values(records), covered..usize::MAX).fold(0, crc32c),
        };
        bytes[covered - 4..covered].copy_from_slice(&checksum.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::crc32c;

    fn crc32c_by_bits(bytes: &[u8]) -> u32 {
        let step = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
        !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
    }

    /// Also run on emulated processors, with and without the instructions.
    #[test]
    fn checksum_agrees_with_its_definition() {
        assert_eq!(crc32c_by_bits(b"123456789"), 0xe306_9283);
        let mut rng = ngx_kafka_testkit::seeded();
        let bytes: Vec<u8> = (0..60_000).map(|_| rng.u8(..)).collect();
        for len in (0..1600).chain((0..40).map(|_| rng.usize(..50_000))) {
            let slice = &bytes[len % 9..][..len];
            let (start, end) = slice.split_at(len / 3);
            assert_eq!(crc32c(0, slice), crc32c_by_bits(slice), "{len}");
            assert_eq!(crc32c(crc32c(0, start), end), crc32c(0, slice), "{len}");
        }
    }
}
