//! From waiting records to requests: routing, scheduling, and choosing each request's batches.

use ngx_kafka_store::{Backlog, fail_point};

use super::accumulator::Routed;
use super::batch::{Batch, Encoded};
use super::idempotence::Numbers;
use super::ids::{PartitionId, TopicId};
use super::partition::{PartitionQueue, Phase};
use super::purpose::Purpose;
use super::{Producer, encoder};
use crate::report::Outage;
use crate::wire::produce;
use crate::{Acks, Codec, ConnectionId, Level, Millis, Reason};

/// One event takes at most this many records out of the unassigned queues.
const ROUTED_PER_EVENT: usize = 8192;

impl Producer {
    pub(super) fn send_what_is_due(&mut self, now: Millis) {
        self.route_backlogs(now);
        self.release_partitions(now);
        self.send_batches(now);
        self.metadata.send_request(self.accumulator.ring().next_serial(), &mut self.cx, now);
        if self.buffered().records > 0 {
            let outcome = self.idempotence.send_request(&mut self.cx, now);
            self.apply_id_outcome(outcome, now);
        }
        if !self.scheduler.is_draining() {
            self.metadata.probe_seeds(&mut self.cx, now);
        }
    }

    /// Sorts every listed partition afresh, after leaders have changed or records have left.
    pub(super) fn reschedule_all(&mut self, now: Millis) {
        for id in self.scheduler.take_all(now) {
            self.schedule(id, now);
        }
    }

    pub(super) fn schedule_if_idle(&mut self, id: PartitionId, now: Millis) {
        if self.accumulator[id].phase() == Phase::Idle {
            self.schedule(id, now);
        }
    }

    /// Puts a partition that is in no list and no request where it belongs.
    pub(super) fn schedule(&mut self, id: PartitionId, now: Millis) {
        // One that still takes records exists, whatever the metadata says.
        if self.accumulator[id].is_failing() && self.metadata[id.topic].has_lost(id.index) {
            self.vacate(id);
        }
        let Self { accumulator, metadata, scheduler, cx, .. } = self;
        let (ring, due_serial) = (accumulator.ring(), scheduler.due_serial());
        let Some(oldest) = ring.front(accumulator[id].queue()) else {
            return accumulator.update(id, PartitionQueue::become_idle);
        };
        // Just after a round all are due, and the record need not be fetched to tell.
        if due_serial < ring.next_serial() && oldest.serial() >= due_serial {
            accumulator.update(id, PartitionQueue::linger);
            return scheduler.linger(id);
        }
        let (leader, retry_at) = (metadata.leader(id, cx), accumulator[id].retry_at());
        accumulator.update(id, |partition| partition.wait(leader.is_some()));
        match leader {
            None => self.park_leaderless(id, now),
            Some(_) if !cx.wake.reached(retry_at, now) => scheduler.park(id, Some(retry_at)),
            Some(leader) => {
                scheduler.make_ready(id, leader);
                metadata.refresh_if_old(id.topic, cx, now);
            }
        }
    }

    fn route_backlogs(&mut self, now: Millis) {
        let (mut topics, mut budget) = (self.accumulator.start_routing(), ROUTED_PER_EVENT);
        topics.retain(|&topic| {
            while budget > 0 && self.route_oldest(topic, now) {
                budget -= 1;
            }
            if budget > 0 {
                self.accumulator.finish_topic(topic);
            }
            budget == 0
        });
        self.accumulator.finish_routing(topics, &mut self.cx.wake);
    }

    /// Returns whether a record left the topic's unassigned queue.
    fn route_oldest(&mut self, topic: TopicId, now: Millis) -> bool {
        let Self { accumulator, metadata, scheduler, cx, .. } = self;
        match accumulator.route_oldest(topic, metadata, scheduler, cx, now) {
            Routed::To(id) => self.schedule_if_idle(id, now),
            Routed::Nowhere(cause) => {
                let oldest = accumulator.unassigned(topic).first(1);
                self.fail_unassigned(topic, oldest, Reason::UnknownTopic, &cause);
            }
            Routed::NotYet => return false,
        }
        true
    }

    /// Ends the round and the backoffs whose time has come.
    fn release_partitions(&mut self, now: Millis) {
        if self.scheduler.is_sorting_due(&mut self.cx.wake, now) {
            self.reschedule_all(now);
        }
        if self.scheduler.end_round(self.next_serial(), &mut self.cx.wake, now) {
            // All are due, so none lingers again.
            while let Some(id) = self.scheduler.pop_lingering() {
                self.schedule(id, now);
            }
        }
        for id in self.scheduler.unpark(&mut self.cx.wake, now) {
            self.schedule(id, now);
        }
    }

    fn park_leaderless(&mut self, id: PartitionId, now: Millis) {
        self.scheduler.park(id, None);
        self.metadata.refresh_soon(id.topic, &mut self.cx, now);
        // A topic that is missing as a whole has been reported as such.
        if self.metadata[id.topic].partition_count() > 0 {
            let (what, grace) = (format!("partition {} has no leader", id.index), Outage::ROUTINE);
            self.metadata.report_failure(id.topic, &what, "no leader", grace, &mut self.cx, now);
        }
    }

    /// A topic that was recreated with fewer partitions places the records of the others anew.
    fn vacate(&mut self, id: PartitionId) {
        let (name, index) = (self.metadata[id.topic].name(), id.index);
        let text = format!(
            "topic \"{name}\" no longer has partition {index}: its records go to the others"
        );
        self.cx.notices.push(Level::Warning, text);
        // Without topic ids, this may be the old topic after all.
        self.accumulator.repeat_unconfirmed(id, &mut self.completions);
        self.idempotence.retire(self.accumulator.update(id, PartitionQueue::end_sequence));
        self.accumulator.vacate(id, &mut self.cx.wake);
    }

    /// Encodes and sends requests until none is due, or the event's budget is spent.
    fn send_batches(&mut self, now: Millis) {
        self.scheduler.want_leaders(&mut self.cx);
        let mut budget = self.encoder.bytes_per_event();
        loop {
            if self.encoder.connection().is_none() {
                match self.scheduler.next_connection(&mut self.cx, now) {
                    Some((connection, version)) => self.plan_request(connection, version, now),
                    None => return,
                }
                continue;
            }
            let done = self.encoder.work(self.accumulator.ring(), &self.metadata, &mut budget);
            let Some((id, bytes, batches)) = done else { return self.cx.wake.at_once() };
            batches.iter().for_each(|batch| self.completions.count_encoded(&batch.encoded));
            let records = batches.iter().map(|batch| batch.range.len()).sum();
            let missing = batches.iter().map(|batch| batch.encoded.gaps.len()).sum();
            self.scheduler.charge(Backlog { records, bytes: bytes.len() + missing }, now);
            let expects_answer = self.cx.config.acks != Acks::None;
            let connection =
                self.cx.network.connection_mut(id).expect("closing it ends the encoding");
            connection.send_with_gaps(
                bytes,
                missing,
                Purpose::Produce(batches),
                expects_answer,
                now,
            );
        }
    }

    fn plan_request(&mut self, connection: ConnectionId, mut version: i16, now: Millis) {
        if version < produce::FIRST_WITH_ZSTD && self.encoder.codec() == Some(Codec::Zstd) {
            self.encoder.stop_compressing(connection.node, &mut self.cx);
        }
        let mut batches = self.take_batches(connection, now);
        batches.sort_unstable_by_key(|batch| batch.partition);
        if batches.iter().any(|batch| batch.topic_id == 0) {
            version = version.min(produce::FIRST_WITH_TOPIC_IDS - 1);
        }
        if !batches.is_empty() {
            self.encoder.start(connection, version, batches, &self.cx.config);
        }
    }

    /// Takes a batch from each of the broker's ready partitions, as far as one request has room.
    fn take_batches(&mut self, connection: ConnectionId, now: Millis) -> Vec<Batch> {
        let (leader, request) = (connection.node, encoder::request_room(&self.cx.config));
        let Some(open) = self.cx.network.connection(connection) else { return Vec::new() };
        let bytes_of = |id| self.accumulator.backlog(id).bytes;
        let quota = self.scheduler.quota(open, request, self.buffered().bytes, bytes_of);
        let (interruptions, mut room) = (open.interruptions(), self.scheduler.allowance());
        room.bytes = room.bytes.min(request);
        let (mut batches, whole_room) = (Vec::new(), room.bytes);
        while let Some(id) = self.scheduler.first_ready(leader) {
            let waiting = self.accumulator.backlog(id).bytes;
            if waiting == 0 {
                self.scheduler.pop_ready(leader);
                self.schedule(id, now);
                continue;
            }
            let sequence = match self.numbers_for(id, interruptions, now) {
                Numbers::Given(sequence) => Some(sequence),
                Numbers::None => None,
                Numbers::Pending => {
                    self.scheduler.pop_ready(leader);
                    self.scheduler.park_for_numbers(id, leader);
                    continue;
                }
            };
            room.bytes = room.bytes.saturating_sub(produce::PARTITION_OVERHEAD);
            let share = quota.of(waiting).min(waiting).min(whole_room);
            // A sliver would keep the rest of its queue waiting for a round trip.
            if !batches.is_empty() && room.bytes < share / 8 {
                break;
            }
            let limit = Backlog { bytes: room.bytes.min(share), ..room };
            let (range, bytes) = self.accumulator.next_batch(id, limit, now);
            // The first batch always goes: it fits a request, and `send_rate` can run a debt.
            if !batches.is_empty() && (bytes > room.bytes || range.len() > room.records) {
                break;
            }
            room.bytes = room.bytes.saturating_sub(bytes);
            room.records = room.records.saturating_sub(range.len());
            self.scheduler.pop_ready(leader);
            self.accumulator.update(id, |partition| partition.send(range));
            fail_point::reach("dispatch");
            let (topic_id, encoded) = (self.metadata[id.topic].id(), Encoded::default());
            batches.push(Batch { partition: id, topic_id, range, bytes, sequence, encoded });
        }
        batches
    }

    /// Also counts the unconfirmed records that will go where no broker can recognise them.
    fn numbers_for(&mut self, id: PartitionId, interruptions: u64, now: Millis) -> Numbers {
        let Self { accumulator, metadata, idempotence, completions, cx, .. } = self;
        let numbers = accumulator.update(id, |it| it.numbers(idempotence, interruptions));
        match numbers {
            Numbers::Given(_) if !metadata[id.topic].freshness().follows(interruptions) => {
                metadata.refresh_at(id.topic, now, &mut cx.wake);
                return Numbers::Pending;
            }
            Numbers::Given(sequence) if accumulator[id].would_duplicate(Some(sequence)) => {
                accumulator.repeat_unconfirmed(id, completions);
            }
            Numbers::None if accumulator[id].would_duplicate(None) => {
                accumulator.count_repeated(accumulator[id].unconfirmed(), completions);
                accumulator.update(id, PartitionQueue::send_unnumbered);
            }
            _ => {}
        }
        numbers
    }
}
