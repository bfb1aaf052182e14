//! Starts afresh from the ring's bytes, after a panic has left anything else half updated.

use foldhash::HashMap;
use ngx_kafka_store::{QueueId, flag};

use super::Accumulator;
use super::export::Export;
use super::tentative::Tentative;
use crate::producer::completions::{Completions, Failure};
use crate::producer::metadata::Metadata;
use crate::wake::Wake;
use crate::{Cause, Millis, Reason};

/// A topic's records with lower serials may have been written.
#[derive(Clone, Copy, Default)]
struct Sent {
    /// These were in an attempt that was not settled.
    unsettled_below: u64,
    ever_below: u64,
}

impl Accumulator {
    /// Makes every record unassigned, except that leased ones are dropped from the ring, since the
    /// spool still has them. So are those from the serial `provisional_from` on, which another ring
    /// still has. `metadata` starts over too.
    pub fn rebuild(
        &mut self,
        provisional_from: Option<u64>,
        metadata: &mut Metadata,
        completions: &mut Completions,
        wake: &mut Wake,
        now: Millis,
    ) {
        let sent = self.sent_by_name(metadata);
        let all = self.ring.rebuild();
        metadata.start_over();
        (self.topics, self.partition_of_queue, self.routing_due) = Default::default();
        (self.fairness, self.copies, self.noting, self.repeats) = Default::default();
        metadata.ids().into_iter().for_each(|id| self.add_topic(id));
        self.export = Export::new(&mut self.ring);
        self.tentative = Tentative::new(&mut self.ring);

        while let Some(record) = self.ring.front(all) {
            if record.has(flag::LEASED) || provisional_from.is_some_and(|it| record.serial() >= it)
            {
                self.ring.settle(all, 1, |_, _| true);
                continue;
            }
            let sent = sent.get(record.topic()).copied().unwrap_or_default();
            let is_unconfirmed = record.serial() < sent.unsettled_below;
            if is_unconfirmed && record.has(flag::AWAITED) {
                let failure = Failure { reason: Reason::Lost, maybe_written: true };
                let cause = Cause::Other("an internal error interrupted its delivery".into());
                completions.begin();
                completions.failed(&record, None, failure, &cause, wake);
                self.ring.settle(all, 1, |_, _| true);
                continue;
            } else if is_unconfirmed {
                completions.count_repeats(self.ring.set_flag(all, 1, flag::REPEATED));
            }
            self.requeue_oldest(all, sent, metadata, wake, now);
        }
        self.ring.remove_queue(all);
    }

    fn sent_by_name(&self, metadata: &Metadata) -> HashMap<Box<[u8]>, Sent> {
        // The panic may have come between adding a topic to one part and to the other.
        let topics = self.topics.iter().filter(|&(id, _)| metadata.has(id));
        let sent = topics.map(|(id, topic)| {
            let pinned = topic.lanes(id).map(|(_, lane)| lane.pinned_below());
            let unsettled_below = pinned.max().unwrap_or(0);
            let ever_below = unsettled_below.max(topic.maybe_written_below);
            (metadata[id].name().as_bytes().into(), Sent { unsettled_below, ever_below })
        });
        sent.collect()
    }

    fn requeue_oldest(
        &mut self,
        all: QueueId,
        sent: Sent,
        metadata: &mut Metadata,
        wake: &mut Wake,
        now: Millis,
    ) {
        let Some(record) = self.ring.front(all) else { return };
        let (name, is_trusted) = (record.topic(), record.has(flag::TRUSTED));
        let id = metadata.find(name).unwrap_or_else(|| metadata.add(name, false));
        if self.topics.get(id).is_none() {
            self.add_topic(id);
        }
        metadata.note_use(id, is_trusted, now);
        self.topics[id].maybe_written_below = sent.ever_below;
        self.ring.transfer(all, self.topics[id].unassigned);
        self.route_later(id, wake);
    }
}
