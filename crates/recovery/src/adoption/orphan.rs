//! The slot of a worker that has gone, from its recount until it is empty.
//!
//! Its records stay where they are until they can go on, and are then copied into the adopter's
//! own ring, which outlives a death just as well. So any number of orphans share one producer, its
//! connections and its `send_rate`.

use std::io;
use std::rc::Rc;
use std::sync::Mutex;

use ngx_kafka_client::{Admission, Millis, Producer, Reason};
use ngx_kafka_spool::{Inspection, Predecessor, Stamp};
use ngx_kafka_store::{Claim, OrphanRing};

use super::feed::feed;
use super::recount::{LastStep, recount};
use crate::slots::{GIVES_FILES, SlotHandle, map_ring, vacate};
use crate::{BlockingTask, Counts, Field, Host, Slot, Slots};

pub struct Orphan {
    ring: RingState,
    claim: Claim<'static>,
    /// This was its [`Field::MovingFiles`] when it was claimed.
    interrupted_move: u64,
    /// Its cluster's counts have been seen to balance since it was counted.
    is_balanced: bool,
    slots: Rc<Slots>,
    host: Rc<dyn Host>,
}

enum RingState {
    /// This worker has no address space for it. Its files can be taken over all the same.
    Unmapped(io::Error),
    /// A full one takes too long to read on the event loop.
    Reading(BlockingTask<Mutex<Option<OrphanRing>>>),
    Counted(Option<Box<OrphanRing>>),
    /// It is empty, and its pages are being given back, which takes as long.
    Freeing(BlockingTask<()>),
}

impl Orphan {
    /// Takes the slot of that number, and begins to read its ring. Returns `None` if another worker
    /// has it.
    pub fn claim(number: usize, slots: &Rc<Slots>, host: &Rc<dyn Host>) -> Option<Self> {
        let claim = slots.claim_orphan(number)?;
        let slot = Slot(claim.words());
        slot.forget_brokers();
        let ring = match map_ring(&claim) {
            Ok(memory) => {
                let moves = slots.unfinished(slot);
                let read = move || Ok(Mutex::new(memory.map(|it| OrphanRing::read(it, moves))));
                RingState::Reading(BlockingTask::start(|job| host.spawn("kafka-adopt", job), read))
            }
            Err(error) => RingState::Unmapped(error),
        };
        Some(Self {
            ring,
            claim,
            interrupted_move: slot.get(Field::MovingFiles),
            is_balanced: false,
            slots: slots.clone(),
            host: host.clone(),
        })
    }

    pub fn slot(&self) -> Slot {
        Slot(self.claim.words())
    }

    /// It is zero once it has no files.
    pub fn token(&self) -> u64 {
        self.slot().get(Field::SpoolToken)
    }

    pub fn is_counted(&self) -> bool {
        matches!(self.ring, RingState::Counted(_) | RingState::Freeing(_))
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.ring, RingState::Reading(_))
    }

    pub fn mapping_error(&self) -> Option<&io::Error> {
        if let RingState::Unmapped(error) = &self.ring { Some(error) } else { None }
    }

    /// Takes a ring that cannot be mapped for what its counts say. Returns whether it was one.
    pub fn count_unread(&mut self) -> bool {
        let is_unmapped = self.mapping_error().is_some() && self.slots.roll_back(&self.claim);
        if is_unmapped {
            self.end_transfers();
            self.ring = RingState::Counted(None);
        }
        is_unmapped
    }

    /// Publishes what the ring really holds, once it has been read. Returns whether it did.
    pub fn count(&mut self) -> bool {
        let RingState::Reading(task) = &self.ring else { return false };
        let Some(Ok(Ok(mut orphan_ring))) = task.answer().map(|it| it.as_ref().map(Mutex::lock))
        else {
            return false;
        };
        if !self.slots.roll_back(&self.claim) {
            return false;
        }
        let mut found = orphan_ring.take();
        drop(orphan_ring);
        let step = LastStep::of(self.slot());
        if let Some(ring) = found.as_mut().filter(|_| step.was_spooling) {
            ring.finish_write(Some(true));
        }
        self.ring = RingState::Counted(found.map(Box::new));
        self.recount(step);
        self.end_transfers();
        if step.was_spooling {
            self.slot().set(Field::Write, 0);
        }
        true
    }

    /// Whether its files have to say how far its last request to the spool had come.
    pub fn needs_inspection(&self) -> bool {
        self.is_counted()
            && [Field::Write, Field::Noting].iter().any(|&it| self.slot().get(it) != 0)
    }

    /// Whether all of its files may still be where it left them.
    pub fn can_be_inspected(&self) -> bool {
        self.token() != 0 && self.interrupted_move & GIVES_FILES == 0
    }

    /// With `None` nobody can tell, so the records of its last write may be sent twice.
    pub fn finish_inspection(&mut self, inspection: Option<Inspection>) {
        let slot = self.slot();
        let is_written = inspection.and_then(|it| it.is_written);
        if is_written == Some(true) {
            slot.set(Field::Written, slot.get(Field::Write));
        }
        if let RingState::Counted(Some(ring)) = &mut self.ring {
            ring.finish_write(is_written);
            self.recount(LastStep::of(slot));
        }
        slot.set(Field::Write, 0);
        let mut counts = slot.counts();
        let gone = inspection.map(|it| counts.stats.spooled.saturating_sub(it.records as u64));
        let noted = gone.unwrap_or(0).min(slot.get(Field::Noting));
        counts.stats.spooled -= noted;
        counts.stats.delivered += noted;
        slot.publish(&counts);
        slot.set(Field::Noting, 0);
    }

    pub fn as_predecessor(&self) -> Predecessor {
        let stamp = Stamp(self.slot().get(Field::SpoolStamp));
        Predecessor { token: self.token(), stamp, write_id: self.slot().get(Field::Write) }
    }

    /// Whether a worker died while files moved to or from it. Its count of spooled records is then
    /// off by as much as the other slot's is, the other way.
    pub fn has_moved_files(&self) -> bool {
        self.interrupted_move != 0
    }

    pub fn begin_giving_files(&self) {
        self.slot().set(Field::MovingFiles, self.interrupted_move | GIVES_FILES);
    }

    /// Its files could not be taken over, though `may_lack_some` if that has failed halfway.
    pub fn keep_files(&self, may_lack_some: bool) {
        if may_lack_some {
            // The next attempt must not take what this one has moved for lost.
            self.slot().set(Field::SpoolStamp, Stamp::UNKNOWN.0);
        }
        self.slot().set(Field::MovingFiles, self.interrupted_move);
    }

    fn end_transfers(&self) {
        self.slot().set(Field::Taker, 0);
        self.slot().set(Field::Source, 0);
    }

    fn recount(&mut self, step: LastStep) {
        let slot = self.slot();
        let RingState::Counted(ring) = &mut self.ring else { return };
        let mut counts = slot.counts();
        let refused = |counts: &Counts| counts.stats.refused[Reason::Shutdown as usize];
        let refused_before = refused(&counts);
        let missing = recount(&mut counts, ring.as_deref(), step);
        slot.publish(&counts);
        ring.iter_mut().for_each(|it| it.note_counted());
        if std::mem::take(&mut counts.counted_awaited) > 0 {
            slot.publish(&counts);
        }
        let name = slot.name().read_text();
        self.slots.log_drop(&name, missing.records, missing.reason, missing.why);
        self.slots.count_without_topic(&name, Reason::Shutdown, refused(&counts) - refused_before);
        let fronts = || ring.iter().flat_map(|ring| ring.fronts());
        let topics = fronts().map(|(first, records)| (first.topic(), records));
        self.slots.list_waiting(&name, slot.buffered_by_topic(), topics);
        slot.set(Field::BufferBytes, ring.as_ref().map_or(0, |it| it.live().bytes as u64));
        if counts.stats.spooled == 0 {
            let oldest = fronts().map(|(first, _)| first.timestamp()).min();
            slot.set(Field::Oldest, oldest.map_or(0, |time| time.max(1) as u64));
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(&self.ring, RingState::Reading(task) if task.answer().is_some_and(Result::is_err))
    }

    pub fn records(&self) -> usize {
        if let RingState::Counted(Some(orphan_ring)) = &self.ring {
            orphan_ring.live().records
        } else {
            0
        }
    }

    /// Moves records to the producer, which has the slot `to`. With `only_flowing`, those that it
    /// could not send stay. Returns `Taken` if any moved, else why none did.
    pub fn feed(
        &mut self,
        to: &SlotHandle,
        producer: &mut Producer,
        only_flowing: bool,
        now: Millis,
    ) -> Admission {
        let RingState::Counted(Some(ring)) = &mut self.ring else { return Admission::Stalled };
        let transfer = to.begin_transfer(&self.claim, producer);
        let result = feed(ring, producer, only_flowing, now);
        transfer.commit();
        if result == Admission::Taken {
            ring.settle_taken();
            to.publish(producer);
            self.recount(LastStep { was_giving: true, ..LastStep::default() });
        }
        transfer.end();
        result
    }

    /// Returns how many records its files should have.
    pub fn spooled(&self) -> usize {
        self.slot().counts().stats.spooled as usize
    }

    /// Its files are someone else's now, who has counted their records.
    pub fn release_spool(&self) {
        self.forget_spool(self.slot().counts());
    }

    /// Its files are out of reach, so their records count as dropped. Returns how many they are.
    pub fn drop_spool(&self) -> u64 {
        let mut counts = self.slot().counts();
        let spooled = counts.stats.spooled;
        counts.stats.dropped[Reason::Shutdown as usize] += spooled;
        self.forget_spool(counts);
        spooled
    }

    /// Nobody can send the records in its ring, so they count as dropped. Returns how many they are.
    pub fn drop_records(&mut self) -> u64 {
        let mut counts = self.slot().counts();
        let records = std::mem::take(&mut counts.buffered);
        counts.stats.dropped[Reason::Shutdown as usize] += records;
        self.slot().publish(&counts);
        self.free_ring();
        records
    }

    fn forget_spool(&self, mut counts: Counts) {
        counts.stats.spooled = 0;
        self.slot().publish(&counts);
        self.slot().set(Field::SpoolBytes, 0);
        self.slot().set(Field::MovingFiles, 0);
        // Without a token, nobody would come back for the rest.
        self.slot().set(Field::SpoolToken, 0);
    }

    /// Goes on with closing it, as far as it is empty. Returns whether it may now be dropped.
    pub fn close_if_empty(&mut self) -> bool {
        if !self.is_counted() {
            return false;
        }
        self.is_balanced = self.is_balanced || self.slots.balance(self.slot());
        if self.records() == 0 {
            self.free_ring();
        }
        let is_freed = matches!(&self.ring, RingState::Freeing(task) if task.answer().is_some());
        let is_closed = is_freed && self.is_balanced && self.token() == 0;
        if is_closed {
            vacate(&self.claim);
        }
        is_closed
    }

    fn free_ring(&mut self) {
        let RingState::Counted(orphan_ring) = &mut self.ring else { return };
        let orphan_ring = orphan_ring.take();
        // A later adopter must not read a ring that is half freed.
        self.slot().set(Field::RingSize, 0);
        self.slot().set(Field::BufferBytes, 0);
        self.ring = RingState::Freeing(match orphan_ring {
            None => BlockingTask::answered(Ok(())),
            Some(orphan_ring) => {
                let free = move || {
                    orphan_ring.release_all();
                    Ok(())
                };
                BlockingTask::start(|job| self.host.spawn("kafka-free", job), free)
            }
        });
    }
}
