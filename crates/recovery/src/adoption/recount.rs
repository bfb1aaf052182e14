//! Brings a dead worker's counts up to what its ring holds.
//!
//! A worker publishes its counts before and after records move to or from its ring, and after each
//! event. So its slot says what the one step was that they lack.

use ngx_kafka_client::Reason;
use ngx_kafka_store::{OrphanRing, Uncounted};

use crate::{Counts, Field, Slot};

/// What a slot's last owner was in the middle of.
#[derive(Clone, Copy, Default)]
pub struct LastStep {
    /// Records may have come from another slot, or gone to one, which counts the other side.
    pub was_taking: bool,
    pub was_giving: bool,
    /// Records were leaving because the spool had them.
    pub was_spooling: bool,
}

/// Records that have left the ring for no reason that is known.
pub struct Missing {
    pub records: u64,
    pub reason: Reason,
    pub why: &'static str,
}

impl LastStep {
    pub fn of(slot: Slot) -> Self {
        let write = slot.get(Field::Write);
        Self {
            was_taking: slot.get(Field::Source) != 0,
            was_giving: slot.get(Field::Taker) != 0,
            was_spooling: write != 0 && slot.get(Field::Written) == write,
        }
    }
}

/// `ring` is `None` if that has gone with its worker.
pub fn recount(counts: &mut Counts, ring: Option<&OrphanRing>, step: LastStep) -> Missing {
    let live = ring.map_or(0, |it| it.live().records as u64);
    let Uncounted { awaited, maybe_written } = ring.map(OrphanRing::uncounted).unwrap_or_default();
    let safe_count = ring.map_or(counts.safe_count as u32, OrphanRing::safe_count);
    let stats = &mut counts.stats;
    // Their senders saw the worker go. An earlier adopter may have counted them already.
    let counted = std::mem::replace(&mut counts.counted_awaited, awaited as u64);
    let awaited = (awaited as u64).saturating_sub(counted);
    stats.refused[Reason::Shutdown as usize] += awaited;
    stats.maybe_duplicated += maybe_written as u64;

    let mut missing = counts.buffered.saturating_sub(live + awaited);
    if step.was_giving {
        missing = 0;
    } else if step.was_spooling {
        stats.spooled += std::mem::take(&mut missing);
    }
    let delivered = missing.min(safe_count.wrapping_sub(counts.safe_count as u32).into());
    stats.delivered += delivered;
    if !step.was_taking {
        stats.offered += (live + awaited).saturating_sub(counts.buffered);
    }
    let (reason, why) = match ring {
        None => (Reason::Lost, "their worker has died"),
        Some(OrphanRing { is_damaged: true, .. }) => {
            (Reason::Corrupt, "the buffer of a worker that has gone is damaged")
        }
        Some(_) => (Reason::Lost, "they are missing from the buffer of a worker that has gone"),
    };
    stats.dropped[reason as usize] += missing - delivered;
    counts.buffered = live;
    counts.safe_count = safe_count.into();
    Missing { records: missing - delivered, reason, why }
}
