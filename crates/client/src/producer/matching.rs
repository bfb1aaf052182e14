//! Reads a Produce response against the batches of its request.

use foldhash::HashMap;
use ngx_kafka_store::Ring;

use super::batch::Batch;
use super::ids::TopicId;
use crate::report::Excerpt;
use crate::wire::{Uuid, produce};

/// Finds the batch that each part of a response is about, and gives out none twice.
pub(crate) struct Matcher<'a> {
    /// They are sorted by partition.
    batches: &'a [Batch],
    version: i16,
    is_answered: Vec<bool>,
    /// Answers often keep the request's order, so this batch is tried first.
    next: usize,
    by_id: Option<HashMap<Uuid, TopicId>>,
}

impl<'a> Matcher<'a> {
    pub fn new(batches: &'a [Batch], version: i16) -> Self {
        Self { batches, version, is_answered: vec![false; batches.len()], next: 0, by_id: None }
    }

    /// Finds a topic by its id or, in versions that have none, `by_name`.
    pub fn topic(
        &mut self,
        id: Uuid,
        by_name: impl FnOnce() -> Option<TopicId>,
    ) -> Option<TopicId> {
        if self.version < produce::FIRST_WITH_TOPIC_IDS {
            return by_name();
        } else if let Some(batch) = self.batches.get(self.next).filter(|it| it.topic_id == id) {
            return Some(batch.partition.topic);
        }
        let all = || topics(self.batches).map(|it| (it.topic_id, it.partition.topic)).collect();
        self.by_id.get_or_insert_with(all).get(&id).copied()
    }

    /// A request has only one lane of a partition.
    pub fn take(&mut self, topic: TopicId, index: u32, ring: &Ring) -> Option<&'a Batch> {
        let key = |batch: &Batch| (batch.partition.topic, batch.partition.index);
        let at = match self.batches.get(self.next) {
            Some(batch) if key(batch) == (topic, index) => self.next,
            _ => self.batches.binary_search_by_key(&(topic, index), key).ok()?,
        };
        if std::mem::replace(&mut self.is_answered[at], true) {
            return None;
        }
        self.next = at + 1;
        self.batches.get(at + 2).inspect(|later| later.range.will_settle(ring));
        Some(&self.batches[at])
    }

    pub fn unanswered(&self) -> impl Iterator<Item = &'a Batch> {
        self.batches.iter().zip(&self.is_answered).filter(|(_, it)| !**it).map(|(batch, _)| batch)
    }
}

/// Lists the first batch of each topic.
pub(crate) fn topics(batches: &[Batch]) -> impl Iterator<Item = &Batch> {
    batches.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|same| &same[0])
}

/// Says for each of a rejected batch's records whether it is known to be bad.
pub(crate) fn bad_records(answer: &produce::Partition, records: usize) -> Vec<bool> {
    let mut is_bad = vec![records == 1; records];
    for bad in answer.bad_records.clone() {
        let flag = usize::try_from(bad.position).ok().and_then(|at| is_bad.get_mut(at));
        flag.into_iter().for_each(|flag| *flag = true);
    }
    is_bad
}

/// Words an error for the log, with the most specific message that the broker gave.
pub(crate) fn quote(answer: &produce::Partition, broker: &str) -> String {
    let said = format!("{broker} answered {}", answer.error);
    let specific = answer.bad_records.clone().next().map(|bad| bad.message);
    match specific.filter(|message| !message.is_empty()).unwrap_or(answer.message) {
        [] => said,
        message => format!("{said}: {}", Excerpt::<200>::of(message)),
    }
}
