//! When a partition's records may go, and which broker is served next.
//!
//! Lingering goes in rounds that all partitions share, so that one request carries many batches
//! and an event never has to look at a partition that has nothing to do. A partition that has
//! records and no batch in flight is in exactly one list here.

mod batch_quota;
mod pacer;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use ngx_kafka_store::Backlog;

use super::context::Context;
use super::ids::PartitionId;
use super::purpose::Purpose;
use crate::backoff::search_pause;
use crate::network::{Connection, NodeId};
use crate::wake::Wake;
use crate::{Config, ConnectionId, Millis};
pub(crate) use batch_quota::BatchQuota;
use pacer::Pacer;

/// Spread over more partitions than this, `batch_size` makes batches of a few records, each of
/// which costs both sides more than its records do. Such a round may fill for a little longer.
const WIDE_ROUND: usize = 64;
const THIN_GRACE: Millis = 20;
/// One connection carries this many requests at once, each for other partitions.
const MAX_IN_FLIGHT: usize = 5;
/// No more partitions than this count towards a [`BatchQuota`].
const MAX_SURVEYED: usize = 4096;

pub(crate) struct Scheduler {
    linger: Millis,
    batch_size: usize,
    max_round: usize,
    round: u64,
    round_bytes: usize,
    round_end: Millis,
    is_draining: bool,
    /// Records with a lower serial have finished lingering.
    due_serial: u64,
    lingering: Vec<PartitionId>,
    /// These are backing off, or wait for a leader, fresh metadata or a producer id.
    parked: Vec<PartitionId>,
    unpark_at: Millis,
    /// These lead partitions that are parked for their numbers.
    expected: BTreeSet<NodeId>,
    /// Each leader's are in the order in which they became ready.
    ready: BTreeMap<NodeId, VecDeque<PartitionId>>,
    served_last: Option<NodeId>,
    /// Records have left queues that are listed.
    is_stale: bool,
    /// With many partitions listed, they are not sorted afresh for each such record.
    next_sorting: Millis,
    pacer: Pacer,
}

impl Scheduler {
    /// A round never holds more than `max_round` bytes, however they are spread.
    pub fn new(config: &Config, max_round: usize) -> Self {
        Self {
            linger: config.linger,
            batch_size: config.batch_size.min(max_round),
            max_round,
            round: 0,
            round_bytes: 0,
            round_end: Millis::MAX,
            is_draining: false,
            due_serial: 0,
            lingering: Vec::new(),
            parked: Vec::new(),
            unpark_at: Millis::MAX,
            expected: BTreeSet::new(),
            ready: BTreeMap::new(),
            served_last: None,
            is_stale: false,
            next_sorting: 0,
            pacer: Pacer::new(config.send_rate),
        }
    }

    /// Forgets every partition. A drain goes on, and so does a debt to `send_rate`.
    pub fn start_over(&mut self, config: &Config) {
        let old = mem::replace(self, Self::new(config, self.max_round));
        (self.linger, self.is_draining, self.pacer) = (old.linger, old.is_draining, old.pacer);
    }

    /// From now on nothing lingers.
    pub fn start_draining(&mut self) {
        (self.is_draining, self.linger) = (true, 0);
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    #[inline]
    pub fn round(&self) -> u64 {
        self.round
    }

    /// A record of that size has been queued. An urgent one ends the round.
    #[inline]
    pub fn add_to_round(&mut self, size: usize, is_urgent: bool, now: Millis, wake: &mut Wake) {
        let mut linger = if is_urgent { 0 } else { self.linger };
        self.round_bytes += size;
        if self.round_bytes >= self.batch_size {
            let enough = self.batch_size / WIDE_ROUND * self.lingering.len();
            let is_thin = self.round_bytes < enough.min(self.max_round);
            linger = linger.min(if is_thin { THIN_GRACE } else { 0 });
        }
        self.end_round_by(now + linger, wake);
    }

    #[inline]
    pub fn end_round_by(&mut self, due: Millis, wake: &mut Wake) {
        if due < self.round_end {
            self.round_end = due;
            wake.at(due);
        }
    }

    /// Ends the round if its time has come. The caller then [takes](Self::pop_lingering) all that
    /// lingered.
    pub fn end_round(&mut self, next_serial: u64, wake: &mut Wake, now: Millis) -> bool {
        let is_over = self.is_draining || wake.reached(self.round_end, now);
        if is_over {
            self.round += 1;
            (self.round_bytes, self.round_end, self.due_serial) = (0, Millis::MAX, next_serial);
            // They are popped in the order of a request, and of their state in memory.
            self.lingering.sort_unstable_by(|a, b| b.cmp(a));
        }
        is_over
    }

    /// Records with a lower serial have finished lingering.
    pub fn due_serial(&self) -> u64 {
        self.due_serial
    }

    /// Makes room, so that [`Self::linger`] does not allocate.
    pub fn reserve(&mut self, partitions: usize) {
        self.lingering.reserve(partitions.saturating_sub(self.lingering.len()));
    }

    #[inline]
    pub fn linger(&mut self, id: PartitionId) {
        self.lingering.push(id);
    }

    pub fn pop_lingering(&mut self) -> Option<PartitionId> {
        self.lingering.pop()
    }

    /// The partition stays until `time`, or until all are [taken](Self::take_all).
    pub fn park(&mut self, id: PartitionId, time: Option<Millis>) {
        self.unpark_at = self.unpark_at.min(time.unwrap_or(Millis::MAX));
        self.parked.push(id);
    }

    /// It was ready for that leader, and waits for a producer id or for its topic to be confirmed.
    pub fn park_for_numbers(&mut self, id: PartitionId, leader: NodeId) {
        self.park(id, None);
        self.expected.insert(leader);
    }

    /// Whether a request for the node is on its way. Closing the connection as idle meanwhile would
    /// be an interruption, after which the partitions would have to wait all over again.
    pub fn needs(&self, node: NodeId) -> bool {
        self.expected.contains(&node) || self.first_ready(node).is_some()
    }

    pub fn parked(&self) -> impl Iterator<Item = PartitionId> {
        self.parked.iter().copied()
    }

    /// Takes all parked partitions once the time of one has come.
    pub fn unpark(&mut self, wake: &mut Wake, now: Millis) -> Vec<PartitionId> {
        if !wake.reached(self.unpark_at, now) {
            return Vec::new();
        }
        self.unpark_at = Millis::MAX;
        self.expected.clear();
        mem::take(&mut self.parked)
    }

    pub fn make_ready(&mut self, id: PartitionId, leader: NodeId) {
        self.ready.entry(leader).or_default().push_back(id);
    }

    pub fn has_ready(&self) -> bool {
        self.ready.values().any(|partitions| !partitions.is_empty())
    }

    pub fn ready(&self, leader: NodeId) -> impl Iterator<Item = PartitionId> {
        self.ready.get(&leader).into_iter().flatten().copied()
    }

    pub fn all_ready(&self) -> impl Iterator<Item = PartitionId> {
        self.ready.values().flatten().copied()
    }

    pub fn first_ready(&self, leader: NodeId) -> Option<PartitionId> {
        self.ready.get(&leader)?.front().copied()
    }

    pub fn pop_ready(&mut self, leader: NodeId) {
        self.ready.get_mut(&leader).and_then(VecDeque::pop_front);
    }

    /// These were popped from the leader's list in this order, and keep their turn.
    pub fn put_back(&mut self, leader: NodeId, partitions: Vec<PartitionId>) {
        for id in partitions.into_iter().rev() {
            self.ready.entry(leader).or_default().push_front(id);
        }
    }

    /// A listed queue may have been emptied, or have another record in front.
    pub fn note_removal(&mut self, wake: &mut Wake) {
        self.is_stale = true;
        wake.at(self.next_sorting);
    }

    pub fn is_sorting_due(&self, wake: &mut Wake, now: Millis) -> bool {
        self.is_stale && wake.reached(self.next_sorting, now)
    }

    /// Empties every list, for the caller to sort the partitions afresh.
    pub fn take_all(&mut self, now: Millis) -> Vec<PartitionId> {
        let mut listed: Vec<_> = mem::take(&mut self.ready).into_values().flatten().collect();
        listed.append(&mut self.parked);
        listed.append(&mut self.lingering);
        self.expected.clear();
        (self.unpark_at, self.is_stale) = (Millis::MAX, false);
        self.next_sorting = now + search_pause(listed.len());
        listed
    }

    /// Asks for a connection to each leader that has a partition ready.
    pub fn want_leaders(&mut self, cx: &mut Context) {
        self.ready.retain(|_, partitions| !partitions.is_empty());
        for &id in self.ready.keys() {
            cx.network.node_mut(id).into_iter().for_each(|node| node.want());
        }
    }

    /// Returns a connection that can take a request, with its version of Produce. Brokers take
    /// turns, so that one cannot use up `send_rate` or the event's budget.
    pub fn next_connection(
        &mut self,
        cx: &mut Context,
        now: Millis,
    ) -> Option<(ConnectionId, i16)> {
        let waiting = self.ready.iter().filter(|(_, partitions)| !partitions.is_empty());
        let open = waiting.filter_map(|(&node, _)| {
            let connection = cx.network.node(node)?.connection.as_ref()?;
            let version = connection.versions()?.produce;
            // Batches held back from a slow broker can follow a new leader without any doubt.
            let has_room = connection.unsent().is_none()
                && connection.in_flight() < MAX_IN_FLIGHT
                && !connection.is_authenticating()
                && !connection.is_slow(now)
                && cx.wake.reached(connection.muted_until(), now);
            has_room.then_some((connection.id, version))
        });
        let next = open.min_by_key(|(id, _)| (Some(id.node) <= self.served_last, id.node))?;
        cx.wake.reached(self.pacer.next_request(), now).then(|| {
            self.served_last = Some(next.0.node);
            next
        })
    }

    /// Shares a connection's requests, of `request` bytes each, among the queues that wait for it.
    pub fn quota(
        &self,
        connection: &Connection<Purpose>,
        request: usize,
        buffered: usize,
        bytes_of: impl Fn(PartitionId) -> usize,
    ) -> BatchQuota {
        if buffered <= MAX_IN_FLIGHT * request {
            return BatchQuota::ALL;
        }
        let sent = connection.contexts().flat_map(Purpose::batches).map(|batch| batch.partition);
        let partitions = sent.chain(self.ready(connection.id.node)).take(MAX_SURVEYED);
        BatchQuota::new(MAX_IN_FLIGHT, request, partitions.map(bytes_of))
    }

    /// Returns what `send_rate` lets one request carry.
    pub fn allowance(&self) -> Backlog {
        self.pacer.allowance()
    }

    pub fn charge(&mut self, sent: Backlog, now: Millis) {
        self.pacer.charge(sent, now);
    }
}

#[cfg(test)]
mod tests;
