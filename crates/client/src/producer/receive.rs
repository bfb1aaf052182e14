//! From what brokers say, or fail to say, to the fate of records.

use std::rc::Rc;

use ngx_kafka_store::{Record, fail_point, flag};

use super::Producer;
use super::batch::{Batch, RecordRange};
use super::completions::{Completions, Delivery, Failure};
use super::dead_letter::DeadLetter;
use super::divert::Loss;
use super::idempotence::IdOutcome;
use super::ids::{PartitionId, TopicId, TopicQueue};
use super::matching::{self, Matcher};
use super::metadata::Lookup;
use super::partition::{PartitionQueue, Phase, Proof, Step, Verdict};
use super::purpose::{MetadataQuery, Purpose};
use super::retry_policy::{Charges, Queues, RetryPolicy};
use crate::network::{Answer, Connection, Fault, News, Node, NodeId};
use crate::wake::Wake;
use crate::wire::{self, Api, Decode, ErrorCode, metadata, produce};
use crate::{Breakdown, Cause, ConnectionId, ErrorKind, Event, Millis, Reason};

/// Connections.
impl Producer {
    pub(super) fn handle_event(&mut self, id: ConnectionId, event: Event, now: Millis) {
        // A write changes nothing, unless batches wait behind it or it settles some.
        if !matches!(event, Event::Sent(_)) || self.scheduler.has_ready() {
            self.cx.wake.at_once();
        }
        match self.cx.network.handle(id, event, &self.cx.config, now) {
            None => {}
            Some(News::Written(written)) => {
                self.encoder.recycle(written.buffer);
                // With `acks 0`, written to the socket is as delivered as a record gets.
                if let Some(Purpose::Produce(batches)) = written.context {
                    self.cx.wake.at_once();
                    for batch in &batches {
                        self.deliver(batch, None, now);
                        self.schedule(batch.partition, now);
                    }
                    self.cx.network.succeeded(id.node, &mut self.cx.notices, now);
                }
            }
            Some(News::Received) => {
                while let Some(answer) =
                    self.cx.network.next_answer(id, &self.cx.config, now).transpose()
                {
                    match answer.and_then(|answer| self.handle_answer(id, &answer, now)) {
                        Ok(()) => self.cx.network.succeeded(id.node, &mut self.cx.notices, now),
                        Err(fault) => self.fail_connection(id, fault, now),
                    }
                }
            }
            Some(News::Released) => self.cancel_encoding(id, now),
            Some(News::Failed(fault)) => self.fail_connection(id, fault, now),
        }
    }

    /// Gives up on connections whose time is over, and works around those that are slow.
    pub(super) fn watch_connections(&mut self, now: Millis) {
        while let Some((id, fault)) = self.cx.network.overdue(&self.cx.config, now) {
            self.fail_connection(id, fault, now);
        }
        let slow = self.cx.network.connections().filter(|open| open.is_slow(now));
        for id in slow.map(|open| open.id).collect::<Vec<_>>() {
            if self.is_deposed(id) {
                // In case it was only slow, the next one gets longer.
                let since = self.cx.network.connection(id).and_then(Connection::waiting_since);
                self.cx.network.note_round_trip(id, now - since.unwrap_or(now), now);
                self.fail_connection(id, Fault::Deposed, now);
            } else if self.cx.network.connection_mut(id).is_some_and(|it| it.take_reminder(now)) {
                self.refresh_topics_led_by(id.node, now);
            }
        }
    }

    pub(super) fn close_all(&mut self, now: Millis) {
        for id in self.cx.network.connections().map(|open| open.id).collect::<Vec<_>>() {
            let connection = self.cx.network.close(id.node);
            connection.into_iter().for_each(|closed| self.take_back(closed, None, now));
        }
    }

    /// A broker that the cluster still lists will answer, even if only to say that it no longer
    /// leads. Where leaders merely spread the load, they differ all the time and mean nothing.
    fn is_deposed(&self, id: ConnectionId) -> bool {
        let network = &self.cx.network;
        let requests = network.connection(id).into_iter().flat_map(Connection::contexts);
        let mut batches = requests.flat_map(Purpose::batches);
        network.has_round_trip()
            && network.node(id.node).is_some_and(|node| !node.is_broker())
            && batches.any(|batch| self.metadata.leader(batch.partition, &self.cx).is_some())
    }

    fn fail_connection(&mut self, id: ConnectionId, fault: Fault, now: Millis) {
        let network = &mut self.cx.network;
        if network.node(id.node).is_some_and(Node::is_only_probed) {
            return network.end_probe(id.node);
        }
        let connection = network.fail(id, &fault, &self.cx.config, &mut self.cx.notices, now);
        let (Some(connection), Some(node)) = (connection, network.node(id.node)) else { return };
        let breakdown = Rc::new(Breakdown { address: node.address.clone(), fault });
        let has_other_address = node.connection.is_some();
        let batches = connection.contexts().flat_map(Purpose::batches);
        let numbered = batches.filter(|it| it.sequence.is_some()).map(|it| it.partition).collect();
        self.take_back(connection, Some(&Cause::Unreachable(breakdown.clone())), now);
        if !has_other_address {
            self.charge(|it, queues| it.after_breakdown(id.node, breakdown, numbered, queues, now));
        }
        self.refresh_topics_led_by(id.node, now);
    }

    fn refresh_topics_led_by(&mut self, node: NodeId, now: Millis) {
        let is_idle = |id| self.accumulator.is_idle(id);
        self.metadata.refresh_topics_led_by(node, is_idle, &mut self.cx, now);
    }

    /// No answer will come to the connection's batches. Its own backoff paces their retry.
    fn take_back(&mut self, connection: Connection<Purpose>, cause: Option<&Cause>, now: Millis) {
        self.cancel_encoding(connection.id, now);
        for (request, was_sent) in connection.into_unanswered() {
            for batch in request.batches() {
                if was_sent {
                    self.leave_unanswered(batch, cause);
                }
                self.schedule(batch.partition, now);
            }
        }
    }

    fn cancel_encoding(&mut self, id: ConnectionId, now: Millis) {
        for batch in self.encoder.cancel(id) {
            self.schedule(batch.partition, now);
        }
    }
}

/// Answers.
impl Producer {
    pub(super) fn apply_id_outcome(&mut self, outcome: IdOutcome, now: Millis) {
        match outcome {
            IdOutcome::Pending => {}
            IdOutcome::Decided => self.reschedule_all(now),
            IdOutcome::Refused(cause) => {
                self.charge(|it, queues| it.after_refused_id(&cause, queues))
            }
        }
    }

    fn handle_answer(
        &mut self,
        id: ConnectionId,
        answer: &Answer<Purpose>,
        now: Millis,
    ) -> Result<(), Fault> {
        match &answer.context {
            Purpose::Metadata(query) => {
                self.handle_metadata(id, query, decode(Api::Metadata, answer)?, now)
            }
            Purpose::ProducerId(query) => {
                let (response, cx) = (decode(Api::InitProducerId, answer)?, &mut self.cx);
                let outcome = self.idempotence.handle_answer(response, *query, id.node, cx, now)?;
                self.apply_id_outcome(outcome, now);
                Ok(())
            }
            Purpose::ClusterId => {
                let metadata::Response { cluster_id, .. } = decode(Api::Metadata, answer)?;
                self.metadata.end_probe(cluster_id, id.node, &mut self.cx, now);
                Ok(())
            }
            Purpose::Produce(batches) => {
                self.cx.network.note_round_trip(id, answer.round_trip, now);
                let mut matcher = Matcher::new(batches, answer.version);
                let result = self.handle_produce(id, answer, &mut matcher, now);
                for batch in matcher.unanswered() {
                    let cause = Cause::Other("the broker's answer could not be read".into());
                    self.leave_unanswered(batch, Some(&cause));
                    self.schedule(batch.partition, now);
                }
                matching::topics(batches)
                    .for_each(|it| self.enforce_topic_timeout(it.partition.topic, now));
                result
            }
        }
    }

    fn handle_metadata(
        &mut self,
        connection: ConnectionId,
        query: &MetadataQuery,
        response: metadata::Response,
        now: Millis,
    ) -> Result<(), Fault> {
        if response.error == ErrorCode::REBOOTSTRAP_REQUIRED {
            self.cx.network.set_brokers([].into_iter());
            self.reschedule_all(now);
        }
        if response.error != ErrorCode::NONE {
            return Err(Fault::Refused(Api::Metadata, response.error));
        } else if response.brokers.len() == 0 {
            return Err(Fault::Protocol("its metadata lists no brokers"));
        }
        self.cx.network.throttle(connection, response.throttle_ms, now);
        if !self.metadata.accept_answer(query) {
            return Ok(());
        }
        let node = connection.node;
        if self.metadata.follow_cluster(response.cluster_id, node, &mut self.cx, now) {
            self.idempotence.start_over();
        }
        self.cx.network.end_probe(node);
        self.cx.network.set_brokers(response.brokers);

        for described in response.topics {
            if let Some(id) = self.metadata.find_answered(described.name, query) {
                let lookup =
                    self.metadata.learn(id, query, Some(described), node, &mut self.cx, now);
                self.apply_lookup(id, lookup, now);
            }
        }
        for &id in &query.topics {
            if self.metadata.is_left_out(id, query) {
                let lookup = self.metadata.learn(id, query, None, node, &mut self.cx, now);
                self.apply_lookup(id, lookup, now);
            }
        }
        self.scheduler.reserve(self.metadata.partition_total());
        self.reschedule_all(now);
        Ok(())
    }

    fn apply_lookup(&mut self, topic: TopicId, lookup: Lookup, now: Millis) {
        match lookup {
            Lookup::Described(changes) => {
                self.completions.by_topic().confirm(self.metadata[topic].name().as_bytes());
                self.stop_diverting(topic);
                self.accumulator.grow(topic, self.metadata[topic].known_partitions());
                if changes.is_replaced {
                    // The whole cluster may be new, and have given our producer id to another.
                    self.accumulator.end_sequences(topic);
                    self.idempotence.renew();
                }
                for index in changes.moved {
                    self.accumulator.follow_leader(PartitionId::live(topic, index));
                }
            }
            Lookup::Refused => self.enforce_topic_timeout(topic, now),
            Lookup::Unavailable => {}
            Lookup::Invalid(cause) => self.fail_topic(topic, Reason::InvalidTopic, &cause, now),
        }
        if self.metadata.has(topic) {
            self.accumulator.route_later(topic, &mut self.cx.wake);
            self.charge(|policy, queues| policy.after_lookup(topic, queues));
        }
    }

    fn handle_produce(
        &mut self,
        id: ConnectionId,
        answer: &Answer<Purpose>,
        matcher: &mut Matcher,
        now: Millis,
    ) -> Result<(), Fault> {
        let response: produce::Response = decode(Api::Produce, answer)?;
        if response.topics.len() > answer.context.batches().len() {
            return Err(Fault::Malformed(Api::Produce));
        }
        self.cx.network.throttle(id, response.throttle_ms, now);
        let has_moves = response.leaders.len() > 0;
        if has_moves {
            self.cx.network.add_brokers(response.leaders);
        }
        for answers in response.topics {
            let Some(topic) = matcher.topic(answers.id, || self.metadata.find(answers.name)) else {
                continue;
            };
            for said in answers.partitions {
                if let Some(batch) = matcher.take(topic, said.index as u32, self.accumulator.ring())
                {
                    self.settle(
                        batch,
                        &said,
                        Verdict::of(&said, batch, answer.version),
                        id.node,
                        now,
                    );
                }
            }
        }
        if has_moves {
            self.reschedule_all(now);
        }
        match matcher.unanswered().next() {
            Some(_) => Err(Fault::Protocol("a Produce response leaves out a partition")),
            None => Ok(()),
        }
    }
}

/// The fate of batches.
impl Producer {
    /// Fails all of a topic's records that are not in a request, and forgets it if it can.
    pub(super) fn fail_topic(
        &mut self,
        topic: TopicId,
        reason: Reason,
        cause: &Cause,
        now: Millis,
    ) {
        let mut loss = Loss::new(reason, cause);
        let range = self.divert_some(topic, self.accumulator.unassigned(topic), &mut loss, now);
        self.fail_unassigned(topic, range, &loss);
        for id in self.accumulator.partitions(topic) {
            if matches!(self.accumulator[id].phase(), Phase::Lingering | Phase::Waiting) {
                let mut loss = Loss::new(reason, cause);
                let range = self.divert_some(topic, self.accumulator.all_of(id), &mut loss, now);
                self.fail(id, range, |_, _| true, &loss);
                self.scheduler.note_removal(&mut self.cx.wake);
            }
        }
        if !self.metadata[topic].is_literal() && self.accumulator.is_idle(topic) {
            self.remove_topic(topic);
        }
    }

    pub(super) fn fail_unassigned(&mut self, topic: TopicId, range: RecordRange, loss: &Loss) {
        self.completions.begin();
        self.accumulator.fail_unassigned(topic, range, |record, maybe_written| {
            let asked_for = record.partition().filter(|_| !record.has(flag::HASHED));
            report(
                record,
                asked_for,
                maybe_written,
                loss,
                &mut self.completions,
                &mut self.cx.wake,
            );
        });
    }

    /// Carries out the step that the batch's partition chooses for this answer.
    fn settle(
        &mut self,
        batch: &Batch,
        answer: &produce::Partition,
        verdict: Verdict,
        node: NodeId,
        now: Millis,
    ) {
        fail_point::reach("answer");
        let (id, code) = (batch.partition, answer.error);
        let step = self.accumulator.update(id, |partition| partition.answer(batch, verdict));
        if code == ErrorCode::NONE {
            self.deliver(batch, Some(answer.base_offset).filter(|&it| it >= 0), now);
            return self.schedule(id, now);
        }
        let said = matching::quote(answer, &self.cx.network.describe(node));
        let cause = Cause::Broker { code, text: said.as_str().into() };
        let (mut grace, was_sealed) = (step.grace(), self.accumulator[id].is_sealed());
        match step {
            Step::Deliver => self.deliver(batch, None, now),
            Step::Retry { .. } | Step::AwaitAccess => {}
            Step::Renumber { is_unwritten, needs_new_id, .. } => {
                if let Some(sequence) = batch.sequence.filter(|_| needs_new_id) {
                    self.idempotence.discard(sequence.producer_id);
                }
                if is_unwritten {
                    self.accumulator.forget_unconfirmed(id);
                }
                self.renumber(id, &cause);
            }
            Step::StopNumbering
                if self.idempotence.stop_numbering(node, code, &mut self.cx, now) =>
            {
                self.scheduler.note_removal(&mut self.cx.wake);
                grace = None;
            }
            Step::StopNumbering => {}
            Step::StopCompressing => self.encoder.stop_compressing(node, &mut self.cx),
            Step::Shrink => self.accumulator.limit_batches(id.topic, batch.bytes / 2, now),
            Step::Split => self.split_batch(batch, answer, &cause, now),
            Step::Fail(reason) => self.reject(batch, |_| true, Loss::new(reason, &cause), now),
        }
        if was_sealed && grace.is_none() && !matches!(step, Step::Deliver | Step::StopCompressing) {
            // The batch changes, and its numbers may never stand for other records.
            self.renumber(id, &cause);
        }
        match grace {
            Some(grace) => {
                self.back_off(id, answer, &said, grace, now);
                if step == Step::AwaitAccess {
                    self.metadata.note_refusal(id.topic, Reason::NotAuthorized, &self.cx, now);
                } else if let Step::Retry { needs_metadata: true, .. } = step {
                    self.metadata.refresh_soon(id.topic, &mut self.cx, now);
                }
                if RetryPolicy::is_final(verdict, code) {
                    self.give_up(id, batch.range, &cause);
                } else {
                    self.count_attempt(TopicQueue::Partition(id), &cause);
                }
            }
            None => self.cx.notices.note_error(ErrorKind::Broker, &said),
        }
        self.schedule(id, now);
    }

    fn deliver(&mut self, batch: &Batch, offset: Option<i64>, now: Millis) {
        let (id, range) = (batch.partition, batch.range);
        self.accumulator.note_flow(id, &self.metadata, &self.cx, now);
        if self.accumulator.acknowledge(batch, now) == Proof::Ambiguous {
            let cause =
                Cause::Other("it was acknowledged, but that may be for an earlier attempt".into());
            let failed = self.fail(id, range, is_awaited, &Loss::new(Reason::Lost, &cause));
            self.accumulator
                .count_repeated(range.first(range.len() - failed), &mut self.completions);
        } else {
            let first = Delivery { partition: id.index, offset };
            self.count_letters(id.topic, range);
            self.accumulator.deliver(range, first, &mut self.completions, now);
            let topic = self.metadata[id.topic].name();
            self.completions.by_topic().count_delivered(topic.as_bytes(), range.len());
        }
        fail_point::reach("delivered");

        if let Some(sequence) = batch.sequence {
            self.idempotence.note_delivery(sequence, &mut self.cx.notices);
        }
        if self.metadata.end_refusal(id.topic) {
            // The grant that let this batch in may allow idempotence as well.
            self.idempotence.ask_again();
            self.stop_diverting(id.topic);
        }
        if !self.accumulator.has_failing_partition(id.topic) {
            self.metadata.report_recovery(id.topic, &mut self.cx, now);
        }
    }

    fn back_off(
        &mut self,
        id: PartitionId,
        answer: &produce::Partition,
        said: &str,
        grace: Millis,
        now: Millis,
    ) {
        self.completions.count_retry();
        self.accumulator.update(id, |it| it.back_off(|failures| self.cx.backoff(failures), now));
        if answer.leader.is_some_and(|hint| self.metadata.follow_hint(id, hint)) {
            self.accumulator.update(id, PartitionQueue::follow_hint);
        }
        let what = format!("partition {}: {said}", id.index);
        self.metadata.report_failure(id.topic, &what, answer.error, grace, &mut self.cx, now);
    }

    /// The batch was sent, and may have been written.
    fn leave_unanswered(&mut self, batch: &Batch, cause: Option<&Cause>) {
        self.completions.count_retry();
        self.accumulator.update(batch.partition, |partition| partition.leave_unconfirmed(batch));
        if let (None, Some(cause)) = (batch.sequence, cause) {
            self.give_up(batch.partition, batch.range, cause);
        }
    }

    /// Under new numbers the broker would not recognise unconfirmed records. A sender who waits is
    /// told so, and can decide. The others go again, because a duplicate is better than a loss.
    pub(super) fn renumber(&mut self, id: PartitionId, cause: &Cause) {
        self.fail(
            id,
            self.accumulator[id].unconfirmed(),
            is_awaited,
            &Loss::new(Reason::Lost, cause),
        );
        self.accumulator.repeat_unconfirmed(id, &mut self.completions);
        self.idempotence.retire(self.accumulator.update(id, PartitionQueue::abandon_batch));
        self.accumulator.publish_batch(id);
    }

    /// Fails the records that the broker points to. If it points to none, halving finds them.
    fn split_batch(
        &mut self,
        batch: &Batch,
        answer: &produce::Partition,
        cause: &Cause,
        now: Millis,
    ) {
        let (id, is_bad) = (batch.partition, matching::bad_records(answer, batch.range.len()));
        if is_bad.contains(&true) {
            self.reject(
                batch,
                |position| is_bad[position],
                Loss::new(Reason::Rejected, cause),
                now,
            );
        } else {
            self.accumulator.update(id, |partition| partition.halve(batch.range.len()));
        }
    }

    /// The broker will never take the records at the positions that `is_chosen` picks.
    fn reject(
        &mut self,
        batch: &Batch,
        is_chosen: impl Fn(usize) -> bool,
        mut loss: Loss,
        now: Millis,
    ) {
        if let Some(mut diverter) = self.diverter() {
            diverter.divert(batch.partition.topic, batch.range, &is_chosen, &mut loss, now);
        }
        self.fail(batch.partition, batch.range, |position, _| is_chosen(position), &loss);
    }

    /// Fails the records of a topic that is no longer worth waiting for.
    fn enforce_topic_timeout(&mut self, id: TopicId, now: Millis) {
        let is_idle = || self.accumulator.is_idle(id);
        if let Some((reason, cause)) = self.metadata.reason_to_give_up(id, is_idle, &self.cx.config)
        {
            self.fail_topic(id, reason, &cause, now);
        }
    }

    /// Fails the records that `is_chosen` picks by position or contents. Returns how many they are.
    fn fail(
        &mut self,
        id: PartitionId,
        range: RecordRange,
        is_chosen: impl Fn(usize, &Record) -> bool,
        loss: &Loss,
    ) -> usize {
        let mut failed = 0;
        self.completions.begin();
        let ended = self.accumulator.fail(id, range, |position, record, maybe_written| {
            let is_chosen = is_chosen(position, record);
            if is_chosen {
                failed += 1;
                let (completions, wake) = (&mut self.completions, &mut self.cx.wake);
                report(record, Some(id.index), maybe_written, loss, completions, wake);
            }
            is_chosen
        });
        self.idempotence.retire(ended);
        failed
    }
}

/// Dead letters. Without `dead_letter`, nothing here has any effect.
impl Producer {
    /// Goes on with the topics whose records could not all become letters at once.
    pub(super) fn fail_postponed_topics(&mut self, now: Millis) {
        let Some(letters) = &mut self.dead_letters else { return };
        letters.start_event(now);
        while let Some((name, reason, cause)) =
            self.dead_letters.as_mut().and_then(|it| it.next_unfinished(&mut self.cx.wake))
        {
            if let Some(topic) = self.metadata.find(&name) {
                self.fail_topic(topic, reason, &cause, now);
            }
        }
    }

    /// Returns the records that are to fail now.
    fn divert_some(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        loss: &mut Loss,
        now: Millis,
    ) -> RecordRange {
        self.diverter().map_or(range, |mut it| it.divert_some(topic, range, loss, now))
    }

    /// The topic may be usable again, so what is left of its records waits for it.
    fn stop_diverting(&mut self, topic: TopicId) {
        if let Some(letters) = &mut self.dead_letters {
            letters.spare(self.metadata[topic].name());
        }
    }

    /// These records of the topic have been acknowledged.
    fn count_letters(&mut self, topic: TopicId, range: RecordRange) {
        if self.dead_letters.as_ref().is_some_and(|letters| letters.topic() == topic) {
            let letters = range.records(self.accumulator.ring()).filter(DeadLetter::is_one);
            self.completions.count_dead_lettered(letters.count());
        }
    }
}

/// Limited attempts. Without a [`RetryPolicy`], nothing here has any effect.
impl Producer {
    /// Counts an attempt against each queue that `choose` holds to have met a failure.
    fn charge(&mut self, choose: impl FnOnce(&mut RetryPolicy, Queues) -> Charges) {
        let Self { retry_policy: Some(policy), accumulator, metadata, scheduler, cx, .. } = self
        else {
            return;
        };
        for (queue, cause) in choose(policy, Queues { accumulator, metadata, scheduler, cx }).all()
        {
            self.count_attempt(queue, cause);
        }
    }

    /// The queue has no batch in a request.
    fn count_attempt(&mut self, queue: TopicQueue, cause: &Cause) {
        let Some(policy) = &self.retry_policy else { return };
        match (self.accumulator.count_attempt(queue, policy.limit()), queue) {
            (None, _) => {}
            (Some(spent), TopicQueue::Partition(id)) => self.give_up(id, spent, cause),
            (Some(spent), TopicQueue::Unassigned(topic)) => {
                let reason = self.metadata[topic].refusal().unwrap_or(Reason::Timeout);
                self.fail_unassigned(topic, spent, &Loss::new(reason, cause));
            }
        }
    }

    /// Another attempt at these records could duplicate them, or would not help.
    fn give_up(&mut self, id: PartitionId, range: RecordRange, cause: &Cause) {
        if self.retry_policy.is_some() {
            self.fail(id, range, |_, _| true, &Loss::new(RetryPolicy::reason_for(cause), cause));
            self.scheduler.note_removal(&mut self.cx.wake);
        }
    }
}

fn decode<'a, T: Decode<'a>>(api: Api, answer: &'a Answer<Purpose>) -> Result<T, Fault> {
    wire::decode(api, answer.version, answer.body()).map_err(|_| Fault::Malformed(api))
}

fn report(
    record: &Record,
    partition: Option<u32>,
    maybe_written: bool,
    loss: &Loss,
    completions: &mut Completions,
    wake: &mut Wake,
) {
    let failure = Failure { reason: loss.reason, maybe_written };
    if loss.is_diverted(record) {
        completions.report_failure(record, partition, failure, loss.cause);
    } else {
        completions.failed(record, partition, failure, loss.cause, wake);
    }
}

fn is_awaited(_position: usize, record: &Record) -> bool {
    record.has(flag::AWAITED)
}
