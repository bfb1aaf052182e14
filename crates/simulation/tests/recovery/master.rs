//! A master: its shared memory, its configuration, and the totals of its workers.

use ngx_kafka_recovery::{Counts, Field, Settings, Slot, Slots};
use ngx_kafka_store::Arena;

use crate::kernel;

pub struct Master {
    pub id: usize,
    arena: &'static Arena,
    pub slots: Slots,
    pub settings: Settings,
    pub workers: usize,
    pub is_stopping: bool,
    /// Something has happened after which the manual allows it to leave records behind.
    pub may_leave_records: bool,
    /// These are the tokens of its workers that have gone without draining.
    pub gone_tokens: Vec<u64>,
}

impl Master {
    pub fn start(id: usize, settings: Settings, workers: usize) -> Self {
        let arena = kernel::empty_arena();
        let slots = Slots::default();
        slots.set_arena(arena);
        slots.start_generation();
        Self {
            id,
            arena,
            slots,
            settings,
            workers,
            is_stopping: false,
            may_leave_records: false,
            gone_tokens: Vec::new(),
        }
    }

    pub fn totals(&self) -> Counts {
        let mut totals = Counts::default();
        for slot in self.slots.all() {
            totals.add(&slot.counts());
        }
        totals
    }

    /// Whether no slot waits for an adopter, or says that it holds anything.
    pub fn is_empty(&self) -> bool {
        let gauges = [Field::BufferBytes, Field::SpoolBytes, Field::Oldest];
        let totals = self.totals();
        totals.buffered + totals.stats.spooled == 0
            && self.slots.all().all(|slot| gauges.iter().all(|&gauge| slot.get(gauge) == 0))
            && !self.has_orphans()
    }

    pub fn has_orphans(&self) -> bool {
        (0..self.slots.all().count()).any(|slot| self.arena.is_abandoned(slot))
    }

    /// Whether a slot has a write under way that began under another stamp, and no worker that lives.
    pub fn has_write_in_doubt(&self, stamp: u64) -> bool {
        let is_in_doubt = |slot: Slot| {
            slot.get(Field::Write) != 0
                && slot.get(Field::SpoolStamp) != stamp
                && self.gone_tokens.contains(&slot.get(Field::SpoolToken))
        };
        !self.gone_tokens.is_empty() && self.slots.all().any(is_in_doubt)
    }

    /// Returns how many slots a process has, or had when it died unnoticed.
    pub fn owned_slots(&self) -> usize {
        (0..self.slots.all().count()).filter(|&slot| self.arena.is_owned(slot)).count()
    }

    /// Returns how many records its last count logs as dropped. All its workers have gone.
    pub fn report_what_is_left(&self) -> u64 {
        let pid = kernel::spawn();
        kernel::switch_to(pid);
        self.slots.report_what_is_left();
        kernel::end(pid);
        let lines = std::iter::from_fn(|| self.slots.poll_notice());
        lines.map(|line| line.text.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).sum()
    }

    pub fn end(self) {
        kernel::recycle(self.arena, self.slots.all().count());
    }
}
