//! Records that count only once the last of them has come, wherever their owner dies.
//!
//! They wait in a queue of their own, and each has a tag beside that queue's number. One store tags
//! the last as well, which confirms them all. They then leave oldest first and lose their tags, so
//! the confirmation stays for as long as any needs it.

use super::{QueueId, Ring, Staged};
use crate::record::{Record, field};

const TENTATIVE: u32 = 1 << 30;
const CONFIRMS: u32 = 1 << 29;
pub(super) const TAGS: u32 = TENTATIVE | CONFIRMS;

impl Ring {
    /// Does as [`Self::commit`]. Only one queue at a time may have tentative records.
    pub fn commit_tentative(&mut self, staged: Staged, queue: QueueId) {
        self.link(queue, staged.at, staged.size);
        self.memory.publish(staged.at + field::QUEUE, queue.0 | TENTATIVE);
        self.commit_linked(staged);
    }

    /// From now on, whoever finds the queue's records delivers them.
    pub fn confirm(&mut self, queue: QueueId) {
        if self.backlog(queue).records > 0 {
            let last = self.queue(queue).last;
            let at = self.links.get(last).at as usize;
            self.memory.publish(at + field::QUEUE, queue.0 | TAGS);
        }
    }
}

pub(super) fn is_tentative(record: Record) -> bool {
    record.number(field::QUEUE) & TENTATIVE != 0
}

pub(super) fn confirms(record: Record) -> bool {
    record.number(field::QUEUE) & TAGS == TAGS
}
