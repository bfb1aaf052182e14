//! Makes a ring's bookkeeping anew from its bytes, for when a panic has left that half updated.

use super::extents::Extents;
use super::queues::Queues;
use super::scan::Scan;
use super::tentative::{confirms, is_tentative};
use super::{Backlog, END, FIRST_ENTRY, QueueId, Ring, TAIL_WORD};
use crate::flag;

impl Ring {
    /// Removes every queue. Returns a new one with all waiting records, in the order of arrival.
    /// Tentative records that were not confirmed are gone.
    pub fn rebuild(&mut self) -> QueueId {
        if let Some(batches) = &mut self.batches {
            batches.clear();
        }
        let mut scan = Scan::of(&self.memory);
        if scan.is_damaged {
            self.memory.publish(FIRST_ENTRY, END);
            self.memory.publish(TAIL_WORD, FIRST_ENTRY as u32);
            scan = Scan::of(&self.memory);
        }
        self.extents = Extents::from_runs(self.extents.bounds(), scan.runs);
        self.queues = Queues::default();
        self.links.start_over();
        self.awaited = Default::default();
        self.live = Backlog::default();
        self.compacting = 0;

        let queue = self.add_queue();
        let mut last = None;
        let is_confirmed = scan.records.iter().any(|&at| confirms(self.record(at as usize)));
        for at in scan.records.into_iter().map(|at| at as usize) {
            let record = self.record(at);
            let serial = record.serial();
            let size = record.size();
            if last.replace(serial) == Some(serial) || (is_tentative(record) && !is_confirmed) {
                self.mark_settled(at, size);
                continue;
            }
            if record.has(flag::AWAITED) {
                self.locate(at);
            }
            self.link(queue, at, size);
            self.live.add(size);
            self.next_serial = self.next_serial.max(serial + 1);
        }
        self.reclaim(usize::MAX);
        queue
    }
}
