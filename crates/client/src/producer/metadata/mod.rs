//! The topics in use and their leaders: what is known, when to ask again, and what to forget.

mod answer;
mod cluster_id;
mod eviction;
mod freshness;
mod refresh;
mod topic;

use std::cell::Cell;
use std::ops::Index;

use foldhash::HashMap;

use super::context::Context;
use super::ids::{PartitionId, TopicId, TopicTable};
use crate::Millis;
use crate::backoff::search_pause;
use crate::network::NodeId;
pub(crate) use answer::Lookup;
pub(crate) use eviction::Claim;
pub(crate) use topic::TopicMetadata;

#[derive(Default)]
pub(crate) struct Metadata {
    topics: TopicTable<TopicMetadata>,
    by_name: HashMap<Box<[u8]>, TopicId>,
    /// Comparing with the topic last found by name is cheaper than hashing.
    last_found: Cell<TopicId>,
    free_ids: Vec<TopicId>,
    /// So many topics are not literal, and so many of those are established.
    variable: usize,
    established: usize,
    /// This counts the partitions of all topics.
    partitions: usize,
    refresh: refresh::Refresh,
    idle: eviction::IdleTopics,
    cluster_id: Option<cluster_id::ClusterId>,
}

impl Metadata {
    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<TopicId> {
        let last = self.topics.get(self.last_found.get());
        if last.is_none_or(|topic| topic.name.as_bytes() != name) {
            return self.look_up(name);
        }
        Some(self.last_found.get())
    }

    pub fn has(&self, id: TopicId) -> bool {
        self.topics.get(id).is_some()
    }

    /// Lists the topics in use, without borrowing them.
    pub fn ids(&self) -> Vec<TopicId> {
        self.topics.iter().map(|(id, _)| id).collect()
    }

    pub fn partition_total(&self) -> usize {
        self.partitions
    }

    /// Returns how long to wait between two searches through all queues.
    pub fn survey_pause(&self) -> Millis {
        search_pause(self.topics.slots() + self.partitions)
    }

    /// There is none while the partition has no leader, or one that the cluster does not list.
    pub fn leader(&self, id: PartitionId, cx: &Context) -> Option<NodeId> {
        cx.network.broker(self.topics[id.topic].partitions.get(id.index as usize)?.leader.id)
    }

    /// The name is valid, and not in use.
    pub fn add(&mut self, name: &[u8], is_literal: bool) -> TopicId {
        let id = self.free_ids.pop().unwrap_or(self.topics.next_id());
        self.topics.insert(id, TopicMetadata::new(name, is_literal));
        self.by_name.insert(name.into(), id);
        self.variable += usize::from(!is_literal);
        id
    }

    /// The topic is not literal.
    pub fn remove(&mut self, id: TopicId) {
        self.cancel_refresh(id);
        let Some(topic) = self.topics.remove(id) else { return };
        self.by_name.remove(topic.name.as_bytes());
        self.free_ids.push(id);
        self.variable -= 1;
        self.established -= usize::from(topic.is_established);
        self.partitions -= topic.partitions.len();
    }

    pub fn make_literal(&mut self, id: TopicId) {
        let topic = &mut self.topics[id];
        topic.is_trusted = true;
        self.variable -= usize::from(!std::mem::replace(&mut topic.is_literal, true));
        self.update_standing(id);
    }

    /// A record has come for the topic. `is_trusted` says whether the operator chose its name.
    #[inline(always)]
    pub fn note_use(&mut self, id: TopicId, is_trusted: bool, now: Millis) {
        let topic = &mut self.topics[id];
        (topic.used_at, topic.is_trusted) = (now, topic.is_trusted | is_trusted);
    }

    /// Forgets all but the cluster's id, and the literal topics' names and ids.
    pub fn start_over(&mut self) {
        let mut old = std::mem::take(self);
        self.cluster_id = old.cluster_id;
        for id in old.topics.ids() {
            let name = old.topics.remove(id).filter(|it| it.is_literal).map(|it| it.name);
            match name.as_deref().map(str::as_bytes) {
                Some(name) => {
                    old.topics.insert(id, TopicMetadata::new(name, true));
                    self.by_name.insert(name.into(), id);
                }
                None => self.free_ids.push(id),
            }
        }
        self.topics = old.topics;
    }

    #[inline(never)]
    fn look_up(&self, name: &[u8]) -> Option<TopicId> {
        self.by_name.get(name).copied().inspect(|&id| self.last_found.set(id))
    }

    /// The cluster has said something new about the topic.
    fn update_standing(&mut self, id: TopicId) {
        let topic = &mut self.topics[id];
        let is_usable = topic.partition_count() > 0 && topic.refusal.is_none();
        let is_established = !topic.is_literal && (topic.is_trusted || is_usable);
        let was_established = std::mem::replace(&mut topic.is_established, is_established);
        self.established += usize::from(is_established);
        self.established -= usize::from(was_established);
    }
}

impl Index<TopicId> for Metadata {
    type Output = TopicMetadata;

    #[inline]
    fn index(&self, id: TopicId) -> &TopicMetadata {
        &self.topics[id]
    }
}

#[cfg(test)]
mod tests;
