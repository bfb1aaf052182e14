//! The batches of one request, as they are chosen, and the room that is left for more.

use foldhash::HashSet;
use ngx_kafka_store::Backlog;

use super::accumulator::Fill;
use super::batch::Batch;
use super::context::Context;
use super::encoder::request_room;
use super::ids::{Lane, PartitionId, TopicId};
use super::purpose::Purpose;
use crate::network::Connection;
use crate::wire::produce::PARTITION_OVERHEAD;

/// A request's records take no more than this in the ring, unless `max_request_size` is larger. They
/// are all settled in the event that brings its answer.
const MAX_FILLED: usize = 6 * 1024 * 1024;

pub(crate) struct RequestPlan {
    batches: Vec<Batch>,
    /// These count the bytes of the request, which are fewer than the ring's where it is compressed.
    whole_room: Backlog,
    room: Backlog,
    max_fill: Fill,
    /// The partitions that have a batch are listed once a lane other than a live one turns up.
    partitions: Option<HashSet<(TopicId, u32)>>,
}

impl RequestPlan {
    /// `allowance` is what `send_rate` lets one request carry.
    pub fn new(allowance: Backlog, max_fill: Fill, cx: &Context) -> Self {
        let room = Backlog { bytes: allowance.bytes.min(request_room(&cx.config)), ..allowance };
        Self { batches: Vec::new(), whole_room: room, room, max_fill, partitions: None }
    }

    /// Records in flight cannot make way for new ones, so filling stops at half of the ring.
    pub fn max_fill(capacity: usize, cx: &Context) -> Fill {
        let requests = cx.network.connections().flat_map(Connection::contexts);
        let in_flight: usize = requests.flat_map(Purpose::batches).map(|batch| batch.bytes).sum();
        let ring_bytes = (capacity / 2).saturating_sub(in_flight).min(MAX_FILLED);
        Fill::new(ring_bytes, request_room(&cx.config))
    }

    /// Whether it has a batch from another lane of the partition. Kafka takes only one.
    pub fn has_partition(&mut self, id: PartitionId) -> bool {
        if id.lane != Lane::LIVE && self.partitions.is_none() {
            let ids = self.batches.iter().map(|batch| batch.partition);
            self.partitions = Some(ids.map(|id| (id.topic, id.index)).collect());
        }
        self.partitions.as_ref().is_some_and(|all| all.contains(&(id.topic, id.index)))
    }

    /// Returns how much may be taken from the ring for a `share` of the request, or `None` if the
    /// request is full.
    pub fn limit(&self, share: usize, fill: Fill) -> Option<Backlog> {
        let room = self.room.bytes.saturating_sub(PARTITION_OVERHEAD);
        let share = share.min(self.whole_room.bytes);
        // A sliver would keep the rest of its queue waiting for a round trip.
        let is_worth_it = self.batches.is_empty() || room >= share / 8;
        let bytes = fill.at_most(self.max_fill).ring_bytes(room.min(share));
        is_worth_it.then_some(Backlog { bytes, ..self.room })
    }

    /// Does as [`Self::limit`], for a batch that will go in a later request.
    pub fn later_limit(&self, share: usize, fill: Fill) -> Backlog {
        let room = self.whole_room.bytes.saturating_sub(PARTITION_OVERHEAD);
        Backlog {
            bytes: fill.at_most(self.max_fill).ring_bytes(room.min(share)),
            ..self.whole_room
        }
    }

    /// Returns what records of that many bytes in the ring are expected to take in the request.
    pub fn cost(&self, ring_bytes: usize, fill: Fill) -> usize {
        fill.at_most(self.max_fill).request_bytes(ring_bytes)
    }

    /// Takes the room for a batch that has this `cost`. Returns false if there is not enough.
    pub fn reserve(&mut self, records: usize, cost: usize) -> bool {
        let room = self.room.bytes.saturating_sub(PARTITION_OVERHEAD);
        // The first batch always goes: it is made to fit a request, and `send_rate` can run a debt.
        let fits = self.batches.is_empty() || (cost <= room && records <= self.room.records);
        if fits {
            self.room.bytes = room.saturating_sub(cost);
            self.room.records = self.room.records.saturating_sub(records);
        }
        fits
    }

    pub fn add(&mut self, batch: Batch) {
        if let Some(partitions) = &mut self.partitions {
            partitions.insert((batch.partition.topic, batch.partition.index));
        }
        self.batches.push(batch);
    }

    /// They are sorted by partition.
    pub fn into_batches(mut self) -> Vec<Batch> {
        self.batches.sort_unstable_by_key(|batch| batch.partition);
        self.batches
    }
}
