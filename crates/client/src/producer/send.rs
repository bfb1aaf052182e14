//! From waiting records to requests: routing, scheduling, and choosing each request's batches.

use ngx_kafka_store::{Backlog, BatchId, History, Record, fail_point};

use super::accumulator::{Fill, Routed};
use super::batch::{Batch, Encoded};
use super::divert::Loss;
use super::encoder::Encoding;
use super::idempotence::Numbers;
use super::ids::{Lane, PartitionId, TopicId};
use super::partition::{PartitionQueue, Phase};
use super::plan::RequestPlan;
use super::purpose::Purpose;
use super::{Producer, encoder, matching};
use crate::report::Outage;
use crate::wire::{Buffer, produce};
use crate::{Acks, Cause, Codec, ConnectionId, Level, Millis, Reason};

/// One event takes this many more records out of the unassigned queues than have come since the last.
/// New records wait behind those, so a fixed number could fall behind for good.
const ROUTED_PER_EVENT: usize = 1024;
const WITHDRAWN_PER_EVENT: usize = 2048;

impl Producer {
    pub(super) fn send_what_is_due(&mut self, now: Millis) {
        self.move_tentative(now);
        self.withdraw_abandoned();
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
        if self.accumulator.update(id, PartitionQueue::end_flight) {
            self.accumulator.publish_batch(id);
        }
        // One that still takes records exists, whatever the metadata says.
        if self.accumulator[id].is_failing() && self.metadata[id.topic].has_lost(id.index) {
            self.vacate(id);
        } else if id.lane.is_repeat() && !self.accumulator[id].is_sealed() {
            // Records are left in it only if its batch was not delivered.
            self.renumber(id, &Cause::Other("its batch could not be repeated as it was".into()));
            self.accumulator.vacate(id, &mut self.cx.wake);
        }
        let Self { accumulator, metadata, scheduler, cx, .. } = self;
        let (ring, due_serial) = (accumulator.ring(), scheduler.due_serial());
        let Some(oldest) = ring.front(accumulator[id].queue()) else {
            return accumulator.become_idle(id);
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

    pub(super) fn move_tentative(&mut self, now: Millis) {
        let Self { accumulator, scheduler, completions, cx, .. } = self;
        let refused = |record: Record, reason| completions.count_refused(reason, record.topic());
        accumulator.move_tentative(refused, scheduler, cx, now);
    }

    fn withdraw_abandoned(&mut self) {
        for _ in 0..WITHDRAWN_PER_EVENT {
            let Some(serial) = self.accumulator.next_abandoned() else { return };
            self.withdraw(serial);
        }
        self.cx.wake.at_once();
    }

    fn route_backlogs(&mut self, now: Millis) {
        let mut topics = self.accumulator.start_routing();
        let mut budget = ROUTED_PER_EVENT + self.accumulator.take_arrivals();
        topics.retain(|&topic| {
            while budget > 0
                && let routed @ 1.. = self.route_oldest(topic, budget, now)
            {
                budget -= routed;
            }
            if budget > 0 {
                self.accumulator.finish_topic(topic);
            }
            budget == 0
        });
        self.accumulator.finish_routing(topics, &mut self.cx.wake);
    }

    /// Returns how many records left the topic's unassigned queue, which is at most `most`.
    fn route_oldest(&mut self, topic: TopicId, most: usize, now: Millis) -> usize {
        let Self { accumulator, metadata, scheduler, cx, .. } = self;
        match accumulator.route_oldest(topic, most, metadata, scheduler, cx, now) {
            Routed::To(id, records) => {
                self.schedule_if_idle(id, now);
                records
            }
            Routed::Nowhere(cause) => {
                let oldest = accumulator.unassigned(topic).first(1);
                let mut loss = Loss::new(Reason::UnknownTopic, &cause);
                if let Some(mut diverter) = self.diverter() {
                    diverter.divert(topic, oldest, |_| true, &mut loss, now);
                }
                self.fail_unassigned(topic, oldest, &loss);
                1
            }
            Routed::NotYet => 0,
        }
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
        self.break_seal(id, "its partition has gone");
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
            match self.encoder.work(self.accumulator.ring(), &self.metadata, &mut budget) {
                Encoding::Unfinished => return self.cx.wake.at_once(),
                Encoding::Done(id, bytes, batches) => self.send_request(id, bytes, batches, now),
                Encoding::TooLarge(batches) => self.abandon_request(&batches, now),
            }
        }
    }

    fn send_request(&mut self, id: ConnectionId, bytes: Buffer, batches: Vec<Batch>, now: Millis) {
        for batch in &batches {
            self.completions.count_encoded(&batch.encoded);
            self.accumulator.publish_batch(batch.partition);
        }
        fail_point::reach("published");
        self.observe_compression(&batches);
        let records = batches.iter().map(|batch| batch.range.len()).sum();
        let missing = batches.iter().map(|batch| batch.encoded.gaps.len()).sum();
        self.scheduler.charge(Backlog { records, bytes: bytes.len() + missing }, now);
        let expects_answer = self.cx.config.acks != Acks::None;
        let connection = self.cx.network.connection_mut(id).expect("closing it ends the encoding");
        connection.send_with_gaps(bytes, missing, Purpose::Produce(batches), expects_answer, now);
    }

    /// Only a request that a backlog has filled tells how the next such one will compress.
    fn observe_compression(&mut self, batches: &[Batch]) {
        let ring_bytes = |batches: &[Batch]| batches.iter().map(|batch| batch.bytes).sum();
        if self.encoder.codec().is_none()
            || ring_bytes(batches) < self.cx.config.max_request_size / 2
        {
            return;
        }
        for same in batches.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            let sent = same.iter().map(|batch| batch.encoded.sent_bytes).sum();
            let seen = Fill::new(ring_bytes(same), sent);
            self.accumulator.adjust_fill(same[0].partition.topic, |fill| fill.observe(seen));
        }
    }

    /// The records have not compressed as expected. Nothing of the request has been sent.
    fn abandon_request(&mut self, batches: &[Batch], now: Millis) {
        for batch in matching::topics(batches) {
            self.accumulator.adjust_fill(batch.partition.topic, Fill::halve);
        }
        if let [Batch { partition: id, .. }] = *batches {
            self.accumulator.update(id, PartitionQueue::allow_reshaping);
            self.break_seal(id, "its batch no longer fits in \"max_request_size\"");
        }
        for batch in batches {
            self.schedule(batch.partition, now);
        }
    }

    fn plan_request(&mut self, connection: ConnectionId, mut version: i16, now: Millis) {
        if version < produce::FIRST_WITH_ZSTD && self.encoder.codec() == Some(Codec::Zstd) {
            self.encoder.stop_compressing(connection.node, &mut self.cx);
        }
        let batches = self.take_batches(connection, now);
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
        let may_fill = self.encoder.codec().is_some() && self.buffered().bytes > request;
        let max_fill =
            if may_fill { RequestPlan::max_fill(self.capacity(), &self.cx) } else { Fill::NONE };
        let mut plan = RequestPlan::new(self.scheduler.allowance(), max_fill, &self.cx);
        let cost_of = |id: PartitionId| {
            plan.cost(self.accumulator.backlog(id).bytes, self.accumulator.fill(id.topic))
        };
        let quota = self.scheduler.quota(open, request, self.buffered().bytes, cost_of);
        let (interruptions, mut postponed) = (open.interruptions(), Vec::new());
        while let Some(id) = self.scheduler.first_ready(leader) {
            if plan.has_partition(id) {
                self.scheduler.pop_ready(leader);
                postponed.push(id);
                continue;
            } else if self.accumulator.has_abandoned(id.topic, &self.metadata) {
                self.scheduler.pop_ready(leader);
                self.scheduler.park(id, Some(now + 1));
                self.cx.wake.at(now + 1);
                continue;
            }
            let sequence = match self.numbers_for(id, interruptions, now) {
                Some(Numbers::Given(sequence)) => Some(sequence),
                Some(Numbers::None) => None,
                Some(Numbers::Pending) => {
                    self.scheduler.pop_ready(leader);
                    self.scheduler.park_for_numbers(id, leader);
                    continue;
                }
                None => {
                    self.scheduler.pop_ready(leader);
                    self.schedule(id, now);
                    continue;
                }
            };
            let batch_id = sequence.map(|sequence| self.metadata.batch_id(id.topic, sequence));
            let history = batch_id.map_or(History::MaybeWritten, History::Numbered);
            let fill = self.accumulator.fill(id.topic);
            let waiting = plan.cost(self.accumulator.backlog(id).bytes, fill);
            let share = quota.of(waiting).min(waiting + 1);
            if id.lane == Lane::REPLAY && !self.accumulator[id].is_sealed() {
                let (range, _) =
                    self.accumulator.next_batch(id, plan.later_limit(share, fill), now);
                self.scheduler.pop_ready(leader);
                self.accumulator.start_noting(id, range, history);
                continue;
            }
            let Some(limit) = plan.limit(share, fill) else { break };
            let (range, bytes) = self.accumulator.next_batch(id, limit, now);
            if !plan.reserve(range.len(), plan.cost(bytes, fill)) {
                break;
            }
            self.scheduler.pop_ready(leader);
            self.accumulator.update(id, |partition| partition.send(range, history));
            fail_point::reach("dispatch");
            plan.add(Batch {
                partition: id,
                topic_id: self.metadata[id.topic].id(),
                range,
                bytes,
                sequence,
                is_repeat: self.accumulator[id].unconfirmed().len() > 0,
                encoded: Encoded::default(),
            });
        }
        self.scheduler.put_back(leader, postponed);
        plan.into_batches()
    }

    /// Returns `None` if the lane has nothing to send as it is, and must be scheduled anew. This also
    /// counts the unconfirmed records that will go where no broker can recognise them.
    fn numbers_for(&mut self, id: PartitionId, interruptions: u64, now: Millis) -> Option<Numbers> {
        let Self { accumulator, metadata, idempotence, completions, cx, .. } = self;
        if accumulator.backlog(id).records == 0 {
            return None;
        }
        let numbers = accumulator.update(id, |it| it.numbers(id.lane, idempotence, interruptions));
        // In another cluster the same producer id may be someone else's, and these numbers taken.
        let is_misplaced = |sealed: BatchId| {
            let is_unchecked = sealed.cluster == 0 && sealed.topic == [0; _];
            sealed != metadata.batch_id(id.topic, sealed.into())
                || (id.lane.is_repeat() && (is_unchecked || idempotence.is_off()))
        };
        match numbers {
            Numbers::Given(_) if !metadata[id.topic].freshness().follows(interruptions) => {
                metadata.refresh_at(id.topic, now, &mut cx.wake);
                return Some(Numbers::Pending);
            }
            Numbers::Given(_) if accumulator[id].sealed_id().is_some_and(is_misplaced) => {
                self.break_seal(id, "its batch cannot be repeated in the topic as that is now");
                return None;
            }
            Numbers::Given(sequence) if accumulator[id].would_duplicate(Some(sequence)) => {
                accumulator.repeat_unconfirmed(id, completions);
            }
            Numbers::Given(_) => accumulator.count_if_forgotten(id, completions, now),
            Numbers::None if accumulator[id].would_duplicate(None) => {
                accumulator.count_repeated(accumulator[id].unconfirmed(), completions);
                accumulator.update(id, PartitionQueue::send_unnumbered);
            }
            Numbers::None | Numbers::Pending => {}
        }
        Some(numbers)
    }

    /// The lane's records go on under new numbers, if its batch is sealed.
    fn break_seal(&mut self, id: PartitionId, why: &str) {
        if self.accumulator[id].is_sealed() {
            self.renumber(id, &Cause::Other(why.into()));
        }
    }
}
