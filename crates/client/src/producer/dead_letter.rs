//! Records that go to the topic of `dead_letter` instead of being dropped.
//!
//! A dead letter is a new record. It has nothing of its original's batch, lease or partition, so it can
//! never be sent under numbers that stand for other records.

use std::collections::BTreeMap;
use std::io::Write;

use ngx_kafka_store::{Content, NoRoom, Record, copy_value, flag};

use super::ids::TopicId;
use crate::wake::Wake;
use crate::{Cause, Millis, Reason};

const HEADERS: [&[u8]; 3] = [b"ngx_kafka.topic", b"ngx_kafka.reason", b"ngx_kafka.timestamp"];
/// One event copies about this many bytes out of topics that have been given up. Even the smallest
/// record takes some work.
const BYTES_PER_EVENT: usize = 1024 * 1024;
const LEAST_COST: usize = 256;
/// Letters that have found no room are tried again after this long.
const ROOM_PAUSE: Millis = 100;

pub(crate) struct DeadLetters {
    /// It is literal, so it is waited for without limit.
    topic: TopicId,
    /// These topics have been given up, and still have records to be made into letters. They go by
    /// their names, since an id may be used again meanwhile.
    unfinished: BTreeMap<Box<[u8]>, (Reason, Cause)>,
    /// This much may still be copied out of such topics in this event.
    budget: usize,
    paused_until: Millis,
}

/// A record's content, with headers that say where it was meant to go.
pub(crate) struct DeadLetter<'a> {
    pub original: &'a dyn Content,
    pub topic: &'a [u8],
    pub reason: Reason,
    pub timestamp: i64,
}

impl DeadLetters {
    pub fn new(topic: TopicId) -> Self {
        Self { topic, unfinished: BTreeMap::new(), budget: 0, paused_until: 0 }
    }

    pub fn topic(&self) -> TopicId {
        self.topic
    }

    /// Whether the records that fail for this reason in that topic are taken. A letter that fails is
    /// dropped, so there is no loop.
    pub fn cover(&self, topic: TopicId, reason: Reason) -> bool {
        use Reason::{InvalidTopic, NotAuthorized, Rejected, UnknownTopic};
        topic != self.topic
            && matches!(reason, InvalidTopic | UnknownTopic | NotAuthorized | Rejected)
    }

    pub fn start_event(&mut self, now: Millis) {
        self.budget = if now >= self.paused_until { BYTES_PER_EVENT } else { 0 };
    }

    /// Returns false if a record of that size has to wait for another event.
    pub fn spend(&mut self, size: usize) -> bool {
        let has_budget = self.budget > 0;
        self.budget = self.budget.saturating_sub(size.max(LEAST_COST));
        has_budget
    }

    pub fn wait_for_room(&mut self, now: Millis) {
        self.budget = 0;
        self.paused_until = now + ROOM_PAUSE;
    }

    pub fn postpone(&mut self, topic: &str, reason: Reason, cause: &Cause, wake: &mut Wake) {
        self.unfinished.insert(topic.as_bytes().into(), (reason, cause.clone()));
        wake.at(self.paused_until);
    }

    /// The topic may be usable after all.
    pub fn spare(&mut self, topic: &str) {
        self.unfinished.remove(topic.as_bytes());
    }

    /// Returns a topic that was postponed, while the event has budget for one.
    pub fn next_unfinished(&mut self, wake: &mut Wake) -> Option<(Box<[u8]>, Reason, Cause)> {
        if self.unfinished.is_empty() {
            None
        } else if self.spend(0) {
            self.unfinished.pop_first().map(|(name, (reason, cause))| (name, reason, cause))
        } else {
            wake.at(self.paused_until);
            None
        }
    }
}

impl DeadLetter<'_> {
    /// A sender who is told of a failure decides for itself what to do with the record.
    pub fn is_due_for(record: &Record) -> bool {
        !record.has(flag::TOLD)
    }

    /// Only its headers tell a letter that has been to the spool from other records of its topic.
    pub fn is_one(record: &Record) -> bool {
        record.headers().last().is_some_and(|(name, _)| name == HEADERS[2])
    }

    pub fn has_room_for_headers(&self) -> bool {
        self.original.header_count().checked_add(HEADERS.len() as u16).is_some()
    }

    /// Returns which of the added headers this is.
    fn added(&self, index: usize) -> Option<usize> {
        index.checked_sub(self.original.header_count().into())
    }
}

impl Content for DeadLetter<'_> {
    fn key(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.original.key(out)
    }

    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.original.value(out)
    }

    fn header_count(&self) -> u16 {
        self.original.header_count() + HEADERS.len() as u16
    }

    fn header_name(&self, index: usize) -> &[u8] {
        self.added(index).map_or_else(|| self.original.header_name(index), |added| HEADERS[added])
    }

    fn header_value(&self, index: usize, mut out: &mut [u8]) -> Result<usize, NoRoom> {
        match self.added(index) {
            None => self.original.header_value(index, out),
            Some(0) => copy_value(self.topic, out),
            Some(1) => copy_value(self.reason.name().as_bytes(), out),
            Some(_) => {
                let room = out.len();
                write!(out, "{}", self.timestamp).map_err(|_| NoRoom)?;
                Ok(room - out.len())
            }
        }
    }

    fn is_header_optional(&self, index: usize) -> bool {
        self.added(index).is_none() && self.original.is_header_optional(index)
    }
}
