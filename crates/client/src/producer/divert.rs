//! Makes dead letters of records that fail.
//!
//! A letter is in the ring before its original leaves, so a death in between can only double it.

use ngx_kafka_store::{Content, Envelope, Plain, Record, StoredRecord, flag};

use super::accumulator::Accumulator;
use super::batch::RecordRange;
use super::completions::Completions;
use super::context::Context;
use super::dead_letter::{DeadLetter, DeadLetters};
use super::ids::TopicId;
use super::metadata::Metadata;
use super::offer::{Offer, Sender, Topic};
use super::scheduler::Scheduler;
use crate::{Cause, MAX_TOPIC_LEN, Millis, Reason};

/// The parts that it takes to put a letter into the ring.
pub(super) struct Diverter<'a> {
    pub letters: &'a mut DeadLetters,
    pub accumulator: &'a mut Accumulator,
    pub metadata: &'a mut Metadata,
    pub scheduler: &'a mut Scheduler,
    pub completions: &'a Completions,
    pub cx: &'a mut Context,
}

/// Why records fail, and which of them have been made into dead letters.
pub(super) struct Loss<'a> {
    pub reason: Reason,
    pub cause: &'a Cause,
    /// These are serials, and are sorted.
    diverted: Vec<u64>,
}

impl<'a> Loss<'a> {
    pub fn new(reason: Reason, cause: &'a Cause) -> Self {
        Self { reason, cause, diverted: Vec::new() }
    }

    pub fn is_diverted(&self, record: &Record) -> bool {
        self.diverted.binary_search(&record.serial()).is_ok()
    }
}

/// Records of one queue that are about to fail, copied out of the ring that their letters go into.
#[derive(Default)]
struct Originals {
    /// Each one's position in its queue comes with its serial.
    places: Vec<(usize, u64)>,
    bytes: Vec<u8>,
}

impl Originals {
    fn add(&mut self, position: usize, record: Record) {
        if DeadLetter::is_due_for(&record) {
            self.places.push((position, record.serial()));
            StoredRecord::from(record).write(&mut self.bytes);
        }
    }
}

impl Diverter<'_> {
    /// A new record names no valid topic or partition. Returns its letter's serial, if it gets one.
    /// This does not allocate.
    pub fn divert_new(&mut self, offer: Offer, original: &dyn Content, now: Millis) -> Option<u64> {
        let reason = Reason::InvalidTopic;
        let name = match offer.topic {
            _ if offer.sender != Sender::Absent => return None,
            Topic::Literal(id) if !self.letters.cover(id, reason) => return None,
            Topic::Literal(id) => self.metadata[id].name().as_bytes(),
            Topic::Given(name) | Topic::Variable(name) => name,
        };
        // A name that is too long shows that by one byte.
        let mut buffer = [0; MAX_TOPIC_LEN + 1];
        let topic = &mut buffer[..name.len().min(MAX_TOPIC_LEN + 1)];
        topic.copy_from_slice(&name[..topic.len()]);
        let letter = DeadLetter { original, topic, reason, timestamp: offer.timestamp };
        self.queue_letter(&letter, now).ok()
    }

    /// Makes letters of the records that `is_chosen` picks by position, as far as they find room. The
    /// caller then fails all that were chosen.
    pub fn divert(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        is_chosen: impl Fn(usize) -> bool,
        loss: &mut Loss,
        now: Millis,
    ) {
        if self.letters.cover(topic, loss.reason) {
            let mut originals = Originals::default();
            for (position, record) in range.records(self.accumulator.ring()).enumerate() {
                if is_chosen(position) {
                    originals.add(position, record);
                }
            }
            self.queue_letters(topic, &originals, loss, false, now);
        }
    }

    /// Does the same for a whole queue of a topic that has been given up, which may be long. Returns
    /// the records that the caller fails now. If any are left, the topic is postponed.
    pub fn divert_some(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        loss: &mut Loss,
        now: Millis,
    ) -> RecordRange {
        if !self.letters.cover(topic, loss.reason) {
            return range;
        }
        let mut originals = Originals::default();
        let mut records = 0;
        let all = range.records(self.accumulator.ring());
        for record in all.take_while(|it| self.letters.spend(it.size())) {
            originals.add(records, record);
            records += 1;
        }
        let records = self.queue_letters(topic, &originals, loss, true, now).unwrap_or(records);
        if records < range.len() {
            let name = self.metadata[topic].name();
            self.letters.postpone(name, loss.reason, loss.cause, &mut self.cx.wake);
        }
        range.first(records)
    }

    /// With `may_wait` it stops where earlier letters leave no room, and returns that position.
    fn queue_letters(
        &mut self,
        topic: TopicId,
        originals: &Originals,
        loss: &mut Loss,
        may_wait: bool,
        now: Millis,
    ) -> Option<usize> {
        let name = self.metadata[topic].name().as_bytes().to_vec();
        let mut rest = &originals.bytes[..];
        let records = std::iter::from_fn(|| StoredRecord::read(&name, &mut rest));
        let mut end = None;
        for (record, &(position, serial)) in records.zip(&originals.places) {
            let StoredRecord { topic, timestamp, key, value, ref headers, .. } = record;
            let original = &Plain { key, value, headers };
            let letter = DeadLetter { original, topic, reason: loss.reason, timestamp };
            match self.queue_letter(&letter, now) {
                Ok(_) => loss.diverted.push(serial),
                Err(Reason::BufferFull)
                    if may_wait && !self.accumulator.is_idle(self.letters.topic()) =>
                {
                    self.letters.wait_for_room(now);
                    end = Some(position);
                    break;
                }
                Err(_) => {}
            }
        }
        loss.diverted.sort_unstable();
        end
    }

    /// Returns its serial. Nothing is counted, since it stands for a record that was.
    fn queue_letter(&mut self, letter: &DeadLetter, now: Millis) -> Result<u64, Reason> {
        if !letter.has_room_for_headers() {
            return Err(Reason::TooLarge);
        }
        let Self { letters, accumulator, metadata, scheduler, completions, cx } = self;
        let topic = letters.topic();
        let envelope = Envelope {
            topic: metadata[topic].name().as_bytes(),
            partition: None,
            timestamp: completions.wall_clock(now),
            queued_at: now,
            sender: 0,
            flags: flag::TRUSTED,
        };
        let staged = accumulator.stage(&envelope, letter);
        let staged = staged.map_err(|unfit| accumulator.explain(unfit, cx, now).0)?;
        let destination = (topic, accumulator.choice_of_staged(&staged, None, flag::TRUSTED));
        let (size, serial) = (staged.size(), accumulator.ring().next_serial());
        let queue = accumulator.queue_for(destination, size, metadata, scheduler, cx, now);
        let queue = queue.map_err(|_| Reason::BufferFull)?;
        metadata.note_use(topic, true, now);
        accumulator.commit(staged, queue);
        scheduler.add_to_round(size, false, now, &mut cx.wake);
        Ok(serial)
    }
}
