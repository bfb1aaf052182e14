//! Whether records have been sent before, which is what lets another process repeat them safely.

use crate::stored::take;

/// What has been done with a batch's records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum History {
    #[default]
    Unsent,
    /// Exactly these records may have been written, under numbers that no others will ever have.
    Numbered(BatchId),
    /// They may have been written, and no broker would recognise them.
    MaybeWritten,
}

/// All that Kafka knows a batch by, apart from its partition and the number of its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchId {
    pub producer_id: i64,
    pub epoch: i16,
    pub first_sequence: i32,
    /// This is the CRC-32 of the cluster's id. Like the topic's id, it is zero if none was given.
    pub cluster: u32,
    pub topic: [u8; 16],
}

impl History {
    /// Records that were added or left out make another batch, which must not have the numbers.
    pub fn without_numbers(self) -> Self {
        if self == Self::Unsent { self } else { Self::MaybeWritten }
    }
}

impl BatchId {
    pub const LEN: usize = 34;

    /// These bytes are part of the spool's format.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; _];
        bytes[..8].copy_from_slice(&self.producer_id.to_le_bytes());
        bytes[8..10].copy_from_slice(&self.epoch.to_le_bytes());
        bytes[10..14].copy_from_slice(&self.first_sequence.to_le_bytes());
        bytes[14..18].copy_from_slice(&self.cluster.to_le_bytes());
        bytes[18..].copy_from_slice(&self.topic);
        bytes
    }

    /// Takes one from the front of `input`.
    pub fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self {
            producer_id: i64::from_le_bytes(take(input)?),
            epoch: i16::from_le_bytes(take(input)?),
            first_sequence: i32::from_le_bytes(take(input)?),
            cluster: u32::from_le_bytes(take(input)?),
            topic: take(input)?,
        })
    }
}
