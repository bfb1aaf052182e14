//! Moves records from an orphan's ring to its adopter's, so that one store decides which has them.
//!
//! The adopter's [`Field::Transfers`] is odd while its copies are provisional, and the store that
//! makes it even commits them. If the adopter dies, two different workers may take the two slots.
//! Whoever rolls a transfer back tells the source before the number moves on, so the source's
//! reader never takes it for committed.

use std::sync::atomic::Ordering::SeqCst;

use ngx_kafka_store::{Claim, fail_point};

use super::{Field, Slot, Slots};

/// A word holds a slot's number, plus one, above this many bits of a serial or a transfer's number.
const VALUE_BITS: u32 = 47;

pub struct Transfer {
    to: Slot,
    from: Slot,
}

impl Transfer {
    /// The adopter's copies will have the serials from `first_serial` on.
    pub fn begin(to: &Claim<'static>, from: &Claim<'static>, first_serial: u64) -> Self {
        let transfer = Self { to: Slot(to.words()), from: Slot(from.words()) };
        let number = transfer.to.get(Field::Transfers) + 1;
        transfer.to.set(Field::Source, pack(from.number(), first_serial));
        transfer.to.set(Field::Transfers, number);
        transfer.from.set(Field::Taker, pack(to.number(), number));
        transfer
    }

    pub fn commit(&self) {
        self.to.set(Field::Transfers, self.to.get(Field::Transfers) + 1);
        fail_point::reach("transfer");
    }

    /// Both slots have published their counts.
    pub fn end(self) {
        self.from.set(Field::Taker, 0);
        self.to.set(Field::Source, 0);
    }
}

impl Slot {
    /// Returns the serial from which the records in its ring are provisional, if any are.
    pub(crate) fn provisional_from(self) -> Option<u64> {
        let (_, first_serial) = unpack(self.get(Field::Source))?;
        (self.get(Field::Transfers) % 2 == 1).then_some(first_serial)
    }
}

impl Slots {
    /// Whether another ring has the records that are marked as taken in this slot's.
    pub(crate) fn are_taken(&self, slot: Slot) -> bool {
        let word = slot.get(Field::Taker);
        let Some((taker, number)) = unpack(word) else { return false };
        let has_moved_on = self.slot(taker).is_some_and(|it| it.get(Field::Transfers) > number);
        has_moved_on && slot.get(Field::Taker) == word
    }

    /// Ends the slot's transfer as one that has not happened, unless it was committed. The caller has
    /// dropped the provisional records. Returns false if that must be tried again.
    pub(crate) fn roll_back(&self, claim: &Claim<'static>) -> bool {
        let slot = Slot(claim.words());
        let number = slot.get(Field::Transfers);
        let Some((source, _)) = unpack(slot.get(Field::Source)).filter(|_| number % 2 == 1) else {
            return true;
        };
        let Some(Slot(source)) = self.slot(source) else { return false };
        let ours = pack(claim.number(), number);
        let _ = source[Field::Taker as usize].compare_exchange(ours, 0, SeqCst, SeqCst);
        slot.set(Field::Transfers, number + 1);
        true
    }
}

fn pack(slot: usize, value: u64) -> u64 {
    (slot as u64 + 1) << VALUE_BITS | value
}

fn unpack(word: u64) -> Option<(usize, u64)> {
    Some(((word >> VALUE_BITS).checked_sub(1)? as usize, word & ((1 << VALUE_BITS) - 1)))
}
