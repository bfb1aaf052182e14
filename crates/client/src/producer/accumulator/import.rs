//! Takes in records that were accepted before: from the spool, or from another worker's ring. They
//! come only as far as they can go on, so that they never crowd out new ones.

use ngx_kafka_store::{
    Backlog, Content, Envelope, Plain, StageError, StoredRecord, fail_point, flag,
};

use super::Accumulator;
use super::routing::PartitionChoice;
use crate::Millis;
use crate::backoff::search_pause;
use crate::producer::context::Context;
use crate::producer::ids::{Lane, PartitionId, TopicId, TopicQueue};
use crate::producer::metadata::Metadata;
use crate::producer::scheduler::Scheduler;

/// The ring holds this much from the spool at once, in bytes and in tenths of a second of
/// `send_rate`. Compressed batches have more records, and one is sent while the next is fed.
const WINDOW: usize = 4 * 1024 * 1024;
const COMPRESSED_WINDOW: usize = 3 * WINDOW;
const WINDOW_ALLOWANCES: usize = 3;

/// Whether records for a destination would get through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Open,
    /// They would not now. The producer is finding out, or is busy.
    Unknown,
    Stalled,
}

#[derive(Clone, Copy)]
pub enum ImportSource {
    /// It has the spool's number for the record, the partition that it had been given, and whether
    /// it may be in Kafka already. A record for a partition that is down is turned away.
    Spool { number: u32, partition: Option<u32>, is_repeat: bool },
    /// With `only_flowing`, a record is turned away unless its partition is known to be up.
    Ring { only_flowing: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    /// The record is in the ring, or has failed and been counted.
    Taken,
    Stalled,
    NoRoom,
}

/// What the accumulator did with a stored record.
pub(crate) enum Import {
    /// It takes that many bytes in the ring.
    Queued(usize),
    Stalled,
    NoRoom,
    TooLarge,
}

impl ImportSource {
    /// Returns the spool's number for the record.
    pub(crate) fn number(self) -> Option<u32> {
        if let Self::Spool { number, .. } = self { Some(number) } else { None }
    }
}

/// A stored record, as it goes into the ring.
pub(super) struct Arrival<'a> {
    pub envelope: Envelope<'a>,
    pub content: Plain<'a>,
}

impl<'a> Arrival<'a> {
    /// It keeps the partition that it was `assigned`, unless its sender has chosen one.
    pub fn new(
        record: &'a StoredRecord,
        source: ImportSource,
        assigned: Option<u32>,
        now: Millis,
    ) -> Self {
        let (partition, is_hash) = match (record.partition, assigned) {
            (None, Some(_)) => (assigned, true),
            (partition, _) => (partition, record.is_hash && partition.is_some()),
        };
        let is_repeat = matches!(source, ImportSource::Spool { is_repeat: true, .. });
        let flags = flag::IMPORTED
            | (u8::from(is_hash) * flag::HASHED)
            | (u8::from(record.is_trusted) * flag::TRUSTED)
            | (u8::from(record.is_awaited) * (flag::AWAITED | flag::TOLD))
            | (u8::from(source.number().is_some()) * flag::LEASED)
            | (u8::from(is_repeat) * flag::REPEATED);
        let envelope = Envelope {
            topic: record.topic,
            partition,
            timestamp: record.timestamp,
            queued_at: now,
            sender: source.number().unwrap_or(0),
            flags,
        };
        Self { envelope, content: Self::content(record) }
    }

    pub fn content_size(record: &StoredRecord) -> usize {
        record.topic.len() + Arrival::content(record).known_size().unwrap_or(0)
    }

    fn content(record: &'a StoredRecord) -> Plain<'a> {
        Plain { key: record.key, value: record.value, headers: &record.headers }
    }
}

impl Accumulator {
    /// `allowance` is what `send_rate` lets one request carry.
    pub fn import_window(&self, allowance: Backlog, is_compressed: bool) -> Backlog {
        let window = if is_compressed { COMPRESSED_WINDOW } else { WINDOW };
        let bytes = allowance.bytes.saturating_mul(WINDOW_ALLOWANCES).min(window);
        Backlog {
            records: allowance.records.saturating_mul(WINDOW_ALLOWANCES),
            bytes: bytes.min(self.ring.capacity() / 4),
        }
    }

    /// Also asks for whatever would show that the destination is back.
    pub fn flow(
        &mut self,
        topic: TopicId,
        partition: Option<u32>,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> Flow {
        let known = &metadata[topic];
        let (count, is_refused) = (known.partition_count(), known.refusal().is_some());
        if is_refused && !known.is_trusted() {
            // Only in the ring can its `topic_timeout` run out.
            let has_room = self.ring.live().bytes < self.ring.capacity() / 4;
            return if has_room { Flow::Open } else { Flow::Stalled };
        } else if !known.is_described(now) {
            metadata.refresh_soon(topic, cx, now);
            return if is_refused { Flow::Stalled } else { Flow::Unknown };
        }
        let Some(id) = partition.map(|index| PartitionId::live(topic, index % count)) else {
            return self.topic_flow(topic, metadata, cx, now);
        };
        // With one batch in flight and the next ready, more would only keep new records waiting.
        // How late a queue is says nothing about that: at a distant broker, every record is late.
        let enough = self.fill(topic).ring_bytes(2 * cx.config.max_request_size);
        let replay = self.topics[topic].lane(id.in_lane(Lane::REPLAY));
        let replayed = replay.map_or(0, |lane| self.ring.backlog(lane.queue()).bytes);
        let has_enough = self.backlog(id).bytes.max(replayed) >= enough;
        match self.partition_flow(id, metadata, cx, now) {
            Flow::Open if has_enough => Flow::Unknown,
            flow => flow,
        }
    }

    pub fn import(
        &mut self,
        (topic, record): (TopicId, &StoredRecord),
        source: ImportSource,
        metadata: &mut Metadata,
        scheduler: &mut Scheduler,
        cx: &mut Context,
        now: Millis,
    ) -> Import {
        let live = self.ring.live().bytes;
        let (assigned, limit) = match source {
            ImportSource::Spool { partition, .. } => (partition, self.ring.capacity() / 4 * 3),
            ImportSource::Ring { .. } => (None, self.ring.capacity() / 2),
        };
        if live >= limit {
            return Import::NoRoom;
        }
        let Arrival { envelope, content } = Arrival::new(record, source, assigned, now);
        let is_hash = envelope.flags & flag::HASHED != 0;
        let choice = PartitionChoice::of(envelope.partition, is_hash, record.key, self.partitioner);
        let index = self.route_new(topic, choice, scheduler.round(), metadata, cx, now);
        let mut flow =
            |index| self.partition_flow(PartitionId::live(topic, index), metadata, cx, now);
        let is_turned_away = match (source, index) {
            (ImportSource::Ring { only_flowing: true }, Some(index)) => flow(index) != Flow::Open,
            (ImportSource::Spool { .. }, Some(index)) => flow(index) == Flow::Stalled,
            _ => false,
        };
        if is_turned_away {
            self.topics[topic].sticky.leave();
            return Import::Stalled;
        }

        let staged = match self.ring.stage(&envelope, &content, self.max_record) {
            Ok(staged) => staged,
            Err(StageError::Full | StageError::NoSpace) if live > 0 => return Import::NoRoom,
            Err(_) => return Import::TooLarge,
        };
        let size = staged.size();
        let lane = if source.number().is_some() { Lane::REPLAY } else { Lane::LIVE };
        self.topics[topic].has_unassigned_leases |= lane == Lane::REPLAY && index.is_none();
        let queue = self.expect_record(TopicQueue::of(topic, index, lane), scheduler, &mut cx.wake);
        self.ring.commit(staged, queue);
        fail_point::reach("import");
        Import::Queued(size)
    }

    /// A topic is open if any partition is. A search that finds none is not repeated at once.
    fn topic_flow(
        &mut self,
        topic: TopicId,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> Flow {
        if now < self.topics[topic].closed_until {
            return Flow::Unknown;
        }
        let count = metadata[topic].partition_count();
        let mut all = (0..count).map(|index| PartitionId::live(topic, index));
        if all.any(|id| self.partition_flow(id, metadata, cx, now) == Flow::Open) {
            return Flow::Open;
        }
        self.topics[topic].closed_until = now + search_pause(count as usize);
        Flow::Unknown
    }

    fn partition_flow(
        &self,
        id: PartitionId,
        metadata: &mut Metadata,
        cx: &mut Context,
        now: Millis,
    ) -> Flow {
        let Some(node) = metadata.leader(id, cx).and_then(|it| cx.network.node_mut(it)) else {
            metadata.refresh_soon(id.topic, cx, now);
            return Flow::Stalled;
        };
        if node.connection.is_none() && !node.is_wanted() {
            node.want();
            cx.wake.at_once();
        }
        let mut lanes = [id, id.in_lane(Lane::REPLAY)]
            .into_iter()
            .filter_map(|it| self.topics[id.topic].lane(it));
        if node.is_down(now) || lanes.any(|lane| lane.is_failing() || lane.is_resting(now)) {
            Flow::Stalled
        } else if node.is_ready() {
            Flow::Open
        } else {
            Flow::Unknown
        }
    }
}
