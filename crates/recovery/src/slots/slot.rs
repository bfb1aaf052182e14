//! What a slot's words mean. Its owner alone writes them, so counting is never contended.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ngx_kafka_store::{Claim, RingMemory, Words, fail_point};

use super::Counts;
use super::seq_lock::SeqLock;

#[derive(Clone, Copy)]
pub struct Slot(pub(crate) &'static Words);

pub(crate) const TAKES_FILES: u64 = 1;
pub(crate) const GIVES_FILES: u64 = 2;

/// Words that stand alone. There is room for sixteen.
#[derive(Clone, Copy)]
pub enum Field {
    /// It rises with each move of records from another slot, and is odd while one is provisional.
    Transfers,
    /// During such a move, the taking slot names its source, and the giving slot its taker.
    Source,
    Taker,
    /// The same for a move of files, as [`TAKES_FILES`] and [`GIVES_FILES`].
    MovingFiles,
    /// The id of the write to the spool that is under way, and of the last that has happened.
    Write,
    Written,
    /// So many spooled records are delivered, which the request that is under way will note.
    Noting,
    /// It is zero for a ring that is not shared.
    RingSize,
    /// The token that the owner's files have in their names.
    SpoolToken,
    /// A checksum of the directory that has those files.
    SpoolPath,
    /// The directory's stamp when the token's files were last known to be all its own.
    SpoolStamp,
    /// The size of those files, with what is being written.
    SpoolBytes,
    BufferBytes,
    BufferLimit,
    /// It runs ahead of [`Counts`] by the records accepted since, which spares them a full update.
    Offered,
    /// When its oldest record was queued, in milliseconds since the Unix epoch; or zero.
    Oldest,
}

impl Slot {
    pub fn get(self, field: Field) -> u64 {
        self.0[field as usize].load(SeqCst)
    }

    pub(crate) fn set(self, field: Field, value: u64) {
        fail_point::reach("field");
        self.0[field as usize].store(value, SeqCst);
    }

    /// Does as `set`, cheaply enough for a request's path.
    #[inline]
    pub(crate) fn note(self, field: Field, value: u64) {
        self.0[field as usize].store(value, Relaxed);
    }

    pub fn counts(self) -> Counts {
        let mut counts = self.seq_lock(16, 128).read(Counts::from_words);
        let accepted = self.get(Field::Offered).saturating_sub(counts.stats.offered);
        counts.stats.offered += accepted;
        counts.buffered += accepted;
        counts
    }

    pub(crate) fn publish(self, counts: &Counts) {
        fail_point::reach("publish");
        self.seq_lock(16, 128).write(counts.clone().words().into_iter());
    }

    /// The cluster whose counts these are, from its first owner on. It is empty before.
    pub fn name(self) -> SeqLock<'static> {
        self.seq_lock(144, 96)
    }

    /// The time in milliseconds since the Unix epoch, a space and the text.
    pub fn last_error(self) -> SeqLock<'static> {
        self.seq_lock(240, 256)
    }

    /// The owner's generation, a space, and the id of the Kafka cluster that it writes to.
    pub fn cluster_id(self) -> SeqLock<'static> {
        self.seq_lock(496, 48)
    }

    /// A line for each broker: `0` or `1` for whether it is up, and its address.
    pub fn brokers(self) -> SeqLock<'static> {
        self.seq_lock(544, 1504)
    }

    /// These two list its waiting records, as `by_topic` has it.
    pub(crate) fn buffered_by_topic(self) -> SeqLock<'static> {
        self.seq_lock(2048, 1024)
    }

    pub(crate) fn spooled_by_topic(self) -> SeqLock<'static> {
        self.seq_lock(3072, 1024)
    }

    /// Its owner is no longer connected to anything.
    pub(crate) fn forget_brokers(self) {
        self.brokers().write_text("");
        self.cluster_id().write_text("");
    }

    /// While records move to or from it, its cluster's counts need not balance.
    pub(crate) fn is_moving(self) -> bool {
        [Field::Source, Field::Taker, Field::MovingFiles].iter().any(|&field| self.get(field) != 0)
    }

    fn seq_lock(self, start: usize, len: usize) -> SeqLock<'static> {
        let words: &'static [AtomicU64] = self.0;
        SeqLock(&words[start..start + len])
    }
}

/// Maps the ring that the slot's last owner left, if it had a shared one.
pub(crate) fn map_ring(claim: &Claim) -> io::Result<Option<RingMemory>> {
    let size = claim.words()[Field::RingSize as usize].load(SeqCst) as usize;
    (size > 0).then(|| claim.memory(size)).transpose()
}

/// The slot has nothing left. Its ring is freed with the claim, and another worker can have it.
pub(crate) fn vacate(claim: &Claim<'static>) {
    let slot = Slot(claim.words());
    slot.forget_brokers();
    for field in [
        Field::RingSize,
        Field::SpoolToken,
        Field::SpoolBytes,
        Field::BufferBytes,
        Field::Oldest,
        Field::MovingFiles,
        Field::Write,
        Field::Noting,
    ] {
        slot.set(field, 0);
    }
    claim.vacate();
}
