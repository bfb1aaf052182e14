//! The numbers by which the parts speak of topics and partitions.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicId(usize);

/// One lane of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
    pub lane: Lane,
}

/// A partition's records that go under one producer id, one batch at a time.
///
/// Beside the two that have names, each batch that is repeated for someone else has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane(u32);

impl Lane {
    pub const LIVE: Self = Self(0);
    /// Its batches wait for the spool's disk, which those of the live lane must never do.
    pub const REPLAY: Self = Self(1);

    pub fn is_repeat(self) -> bool {
        self > Self::REPLAY
    }

    /// Returns the next lane for a repeat.
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1).max(2))
    }
}

impl PartitionId {
    #[inline]
    pub fn live(topic: TopicId, index: u32) -> Self {
        Self { topic, index, lane: Lane::LIVE }
    }

    pub fn in_lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }
}

/// One of a topic's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicQueue {
    /// It has the records whose partition is not yet known.
    Unassigned(TopicId),
    Partition(PartitionId),
}

impl TopicQueue {
    #[inline]
    pub fn of(topic: TopicId, index: Option<u32>, lane: Lane) -> Self {
        index.map_or(Self::Unassigned(topic), |index| {
            Self::Partition(PartitionId { topic, index, lane })
        })
    }

    pub fn partition(self) -> Option<PartitionId> {
        if let Self::Partition(id) = self { Some(id) } else { None }
    }

    pub fn topic(self) -> TopicId {
        match self {
            Self::Unassigned(topic) | Self::Partition(PartitionId { topic, .. }) => topic,
        }
    }
}

/// What one part keeps for each topic in use.
pub(crate) struct TopicTable<T>(Vec<Option<T>>);

impl<T> Default for TopicTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> TopicTable<T> {
    /// Counts every id that has been used, whether or not it still is.
    pub fn slots(&self) -> usize {
        self.0.len()
    }

    /// Returns the lowest id that has never been used.
    pub fn next_id(&self) -> TopicId {
        TopicId(self.0.len())
    }

    pub fn ids(&self) -> impl Iterator<Item = TopicId> + use<T> {
        (0..self.0.len()).map(TopicId)
    }

    #[inline(always)]
    pub fn get(&self, id: TopicId) -> Option<&T> {
        self.0.get(id.0)?.as_ref()
    }

    pub fn insert(&mut self, id: TopicId, entry: T) {
        self.0.resize_with(self.0.len().max(id.0 + 1), || None);
        self.0[id.0] = Some(entry);
    }

    pub fn remove(&mut self, id: TopicId) -> Option<T> {
        self.0.get_mut(id.0)?.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TopicId, &T)> {
        let slots = self.0.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((TopicId(index), slot.as_ref()?)))
    }
}

impl<T> Index<TopicId> for TopicTable<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: TopicId) -> &T {
        self.0[id.0].as_ref().expect("only idle topics are removed")
    }
}

impl<T> IndexMut<TopicId> for TopicTable<T> {
    #[inline]
    fn index_mut(&mut self, id: TopicId) -> &mut T {
        self.0[id.0].as_mut().expect("only idle topics are removed")
    }
}
