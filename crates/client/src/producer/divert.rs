//! From records that fail to dead letters. Without `dead_letter`, nothing here has any effect.
//!
//! A letter is in the ring before its original leaves, so a death in between can only double it.

use ngx_kafka_store::{Content, Envelope, Plain, Record, StoredRecord, flag};

use super::batch::RecordRange;
use super::dead_letter::{DeadLetter, DeadLetters};
use super::ids::TopicId;
use super::{Offer, Producer, Sender, Topic, name_of};
use crate::{Cause, MAX_TOPIC_LEN, Millis, Reason};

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

impl Producer {
    /// A new record names no valid topic or partition. This does not allocate.
    #[cold]
    pub(super) fn refuse_invalid(
        &mut self,
        offer: Offer,
        original: &dyn Content,
        cause: Cause,
        now: Millis,
    ) -> Result<u64, Reason> {
        let reason = Reason::InvalidTopic;
        let is_covered = |letters: &DeadLetters| !matches!(offer.topic, Topic::Literal(id) if !letters.cover(id, reason));
        if offer.sender == Sender::Absent && self.dead_letters.as_ref().is_some_and(is_covered) {
            // A name that is too long shows that by one byte.
            let mut buffer = [0; MAX_TOPIC_LEN + 1];
            let name = name_of(offer.topic, &self.metadata);
            let topic = &mut buffer[..name.len().min(MAX_TOPIC_LEN + 1)];
            topic.copy_from_slice(&name[..topic.len()]);
            let letter = DeadLetter { original, topic, reason, timestamp: offer.timestamp };
            if let Ok(serial) = self.queue_letter(&letter, now) {
                return Ok(serial);
            }
        }
        self.refuse(offer, reason, cause)
    }

    /// Makes letters of the records that `is_chosen` picks by position, as far as they find room. The
    /// caller then fails all that were chosen.
    pub(super) fn divert(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        is_chosen: impl Fn(usize) -> bool,
        loss: &mut Loss,
        now: Millis,
    ) {
        if self.dead_letters.as_ref().is_some_and(|letters| letters.cover(topic, loss.reason)) {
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
    /// the records that the caller fails now. The others follow in [later events](Self::divert_more).
    pub(super) fn divert_some(
        &mut self,
        topic: TopicId,
        range: RecordRange,
        loss: &mut Loss,
        now: Millis,
    ) -> RecordRange {
        let letters = self.dead_letters.as_mut().filter(|it| it.cover(topic, loss.reason));
        let Some(letters) = letters else { return range };
        let mut originals = Originals::default();
        let mut records = 0;
        for record in
            range.records(self.accumulator.ring()).take_while(|it| letters.spend(it.size()))
        {
            originals.add(records, record);
            records += 1;
        }
        let records = self.queue_letters(topic, &originals, loss, true, now).unwrap_or(records);
        if let Some(letters) = self.dead_letters.as_mut().filter(|_| records < range.len()) {
            let name = self.metadata[topic].name();
            letters.postpone(name, loss.reason, loss.cause, &mut self.cx.wake);
        }
        range.first(records)
    }

    pub(super) fn divert_more(&mut self, now: Millis) {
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

    /// The topic may be usable again, so what is left of its records waits for it.
    pub(super) fn stop_diverting(&mut self, topic: TopicId) {
        if let Some(letters) = &mut self.dead_letters {
            letters.spare(self.metadata[topic].name());
        }
    }

    /// These records of the topic have been acknowledged.
    pub(super) fn count_letters(&mut self, topic: TopicId, range: RecordRange) {
        if self.dead_letters.as_ref().is_some_and(|letters| letters.topic == topic) {
            let letters = range.records(self.accumulator.ring()).filter(DeadLetter::is_one);
            self.completions.count_dead_lettered(letters.count());
        }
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
            match (self.queue_letter(&letter, now), &mut self.dead_letters) {
                (Ok(_), _) => loss.diverted.push(serial),
                (Err(Reason::BufferFull), Some(letters))
                    if may_wait && !self.accumulator.is_idle(letters.topic) =>
                {
                    letters.wait_for_room(now);
                    end = Some(position);
                    break;
                }
                (Err(_), _) => {}
            }
        }
        loss.diverted.sort_unstable();
        end
    }

    /// Returns its serial. Nothing is counted, since it stands for a record that was.
    fn queue_letter(&mut self, letter: &DeadLetter, now: Millis) -> Result<u64, Reason> {
        let Self { accumulator, metadata, scheduler, completions, dead_letters, cx, .. } = self;
        let letters = dead_letters.as_ref().filter(|_| letter.has_room_for_headers());
        let topic = letters.ok_or(Reason::TooLarge)?.topic;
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
