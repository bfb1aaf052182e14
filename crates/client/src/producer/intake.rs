//! The one way in. Nothing here allocates, except for a topic name's first record.

use ngx_kafka_store::{Content, Envelope, StageError, measure};

use super::{Producer, TopicId};
use crate::report::{Cause, Excerpt};
use crate::{Millis, Reason};

pub const MAX_TOPIC_LEN: usize = 249;

pub struct Offer<'a> {
    pub topic: Topic<'a>,
    pub placement: Placement<'a>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The record does not linger, and [`Producer::poll_outcome`] reports its fate.
    pub awaited: bool,
}

#[derive(Clone, Copy)]
pub enum Topic<'a> {
    Literal(TopicId),
    /// Built at run time, perhaps from a request, and trusted accordingly.
    Variable(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement<'a> {
    /// By key or, without one, wherever the next batch is forming.
    Automatic,
    Partition(u32),
    /// Text that should have been a partition's number.
    Invalid(&'a [u8]),
}

impl<'a> Placement<'a> {
    /// Empty text leaves the choice to the producer.
    pub fn parse(text: &'a [u8]) -> Self {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse::<i32>().ok());
        match number {
            _ if text.is_empty() => Self::Automatic,
            Some(number) if text[0].is_ascii_digit() && text.len() <= 10 => {
                Self::Partition(number as u32)
            }
            _ => Self::Invalid(text),
        }
    }
}

/// Kafka's rule for topic names, which is also the error.
pub fn check_topic_name(name: &[u8]) -> Result<(), &'static str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let is_valid = (1..=MAX_TOPIC_LEN).contains(&name.len())
        && name.iter().all(is_allowed)
        && !matches!(name, b"." | b"..");
    is_valid.then_some(()).ok_or(
        "a topic name has 1 to 249 letters, digits, \".\", \"_\" and \"-\", and is not \".\" or \"..\"",
    )
}

impl Producer {
    /// Registers a name that has passed [`check_topic_name`].
    pub fn add_literal_topic(&mut self, name: &[u8]) -> TopicId {
        let id =
            self.topics.find(name).unwrap_or_else(|| self.topics.add(name, true, &mut self.ring));
        self.topics.make_literal(id);
        id
    }

    /// Renders a record into the ring and returns its serial number. A refusal has been counted,
    /// and will be logged unless the record was awaited.
    #[inline]
    pub fn offer(
        &mut self,
        offer: &Offer,
        content: &impl Content,
        now: Millis,
    ) -> Result<u64, Reason> {
        self.ledger.stats.offered += 1;
        let name = match offer.topic {
            Topic::Literal(id) => self.topics[id].name.as_bytes(),
            Topic::Variable(name) => match check_variable_name(name) {
                Ok(()) => name,
                Err(rule) => return self.refuse(offer, Reason::InvalidTopic, Cause::BadName(rule)),
            },
        };
        let partition = match offer.placement {
            Placement::Automatic => None,
            Placement::Partition(index) => Some(index),
            Placement::Invalid(text) => {
                let cause = Cause::BadPartition(Excerpt::of(text));
                return self.refuse(offer, Reason::InvalidTopic, cause);
            }
        };
        let Offer { timestamp, awaited, .. } = *offer;
        let envelope = Envelope { topic: name, partition, timestamp, queued_at: now, awaited };
        let staged = match self.ring.stage(&envelope, content, self.max_record) {
            Ok(staged) => staged,
            Err(StageError::Full) if fits(&envelope, content, &mut self.scales) => {
                return self.refuse(offer, Reason::BufferFull, Cause::BufferFull);
            }
            Err(_) => {
                return self.refuse(offer, Reason::TooLarge, self.size_limit());
            }
        };
        let topic = match offer.topic {
            Topic::Literal(id) => Some(id),
            Topic::Variable(name) => {
                self.topics.find(name).or_else(|| self.add_variable_topic(name, now))
            }
        };
        let Some(topic) = topic else {
            return self.refuse(
                offer,
                Reason::BufferFull,
                Cause::TooManyTopics(self.config.max_topics),
            );
        };

        let record = self.ring.staged(&staged);
        let (size, wish) = (record.size(), self.wish(&record));
        let target = self.route_new(topic, wish, now);
        if let Err(cause) = self.check_share(topic, target, size, now) {
            self.topics[topic].sticky.leave();
            return self.refuse(offer, Reason::BufferFull, cause);
        }
        let serial = self.ring.next_serial();
        let queue = self.expect_record(topic, target);
        self.ring.commit(staged, queue);
        self.topics[topic].used_at = now;
        let linger = if awaited || self.draining { 0 } else { self.config.linger };
        self.schedule.add_to_round(size, now + linger, &mut self.wake);
        Ok(serial)
    }

    /// Forgets a topic if it is idle and not literal.
    pub(super) fn forget_topic(&mut self, id: TopicId) {
        if !self.topics[id].is_literal && self.topics[id].is_idle(&self.ring) {
            for mut partition in self.topics.remove(id, &mut self.ring) {
                self.identity.retire(&mut partition.numbering);
            }
        }
    }

    #[cold]
    fn add_variable_topic(&mut self, name: &[u8], now: Millis) -> Option<TopicId> {
        if self.topics.variable_count() >= self.config.max_topics {
            if self.topics.crowded_at == Some(now) {
                return None;
            }
            let victim = self.least_useful_topic();
            self.topics.crowded_at = victim.is_none().then_some(now);
            self.forget_topic(victim?);
        }
        Some(self.topics.add(name, false, &mut self.ring))
    }

    /// Names that turn out not to exist can push out at most half of those that do.
    fn least_useful_topic(&self) -> Option<TopicId> {
        let variable = || self.topics.iter().filter(|(_, topic)| !topic.is_literal);
        let doubtful = variable().filter(|(_, topic)| topic.partition_count == 0).count();
        let spares_known = 2 * doubtful >= self.config.max_topics;
        variable()
            .filter(|(_, topic)| topic.partition_count == 0 || !spares_known)
            .filter(|(_, topic)| topic.is_idle(&self.ring))
            .min_by_key(|(_, topic)| (topic.partition_count > 0, topic.used_at))
            .map(|(id, _)| id)
    }

    fn size_limit(&self) -> Cause {
        if self.max_record <= self.ring.largest_record() {
            Cause::Exceeds { setting: "max_request_size", bytes: self.config.max_request_size }
        } else {
            Cause::Exceeds { setting: "buffer", bytes: self.ring.capacity() }
        }
    }

    #[cold]
    fn refuse(&mut self, offer: &Offer, reason: Reason, cause: Cause) -> Result<u64, Reason> {
        let name = match offer.topic {
            Topic::Literal(id) => self.topics[id].name.as_bytes(),
            Topic::Variable(name) => name,
        };
        self.ledger.count_failure(name, offer.awaited, reason, &cause, &mut self.wake);
        Err(reason)
    }
}

/// `scales` is twice the largest record, as content may need that much to work in.
#[cold]
fn fits(envelope: &Envelope, content: &impl Content, scales: &mut [u8]) -> bool {
    measure(envelope, content, scales).is_some_and(|size| size <= scales.len() / 2)
}

/// As [`check_topic_name`], for a name that is not literal.
pub fn check_variable_name(name: &[u8]) -> Result<(), &'static str> {
    if name.starts_with(b"__") {
        return Err(
            "a name built from variables may not start with \"__\", as Kafka's own topics do",
        );
    }
    check_topic_name(name)
}
