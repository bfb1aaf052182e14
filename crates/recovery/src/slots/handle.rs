//! A producer's slot in shared memory: where its ring is, and its counts are published.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::io;
use std::rc::Rc;

use ngx_kafka_client::{ErrorKind, Millis, Producer, Reason};
use ngx_kafka_spool::RecordsByTopic;
use ngx_kafka_store::{Arena, Claim, RingMemory};

use super::{Counts, Field, Slot, Slots, Transfer, vacate};
use crate::{Role, Settings};

/// Lua can make up any number of names. They must leave slots for the configured clusters.
const SLOTS_FOR_LUA: usize = Arena::SLOTS / 2;

pub const INTERRUPTED: &str = "an internal error interrupted the work on them";

pub struct SlotHandle {
    pub name: String,
    pub slots: Rc<Slots>,
    pub slot: Slot,
    claim: Claim<'static>,
    /// What the slot's earlier owners counted, and what recounts have added.
    base: RefCell<Counts>,
    offered_before: u64,
    brokers: RefCell<String>,
    cluster_id: RefCell<String>,
    /// Its list of buffered records is not empty. The pages of an unused list take no memory.
    has_listed: Cell<bool>,
}

impl SlotHandle {
    /// Returns `None` without shared memory, or a slot in it.
    pub fn open(settings: &Settings, slots: &Rc<Slots>) -> Option<Self> {
        let limit = if settings.role == Role::LuaClient { SLOTS_FOR_LUA } else { Arena::SLOTS };
        let claim = slots.claim_empty(&settings.name, limit)?;
        let slot = Slot(claim.words());
        // The ring will be a new one, with a safe count of its own.
        let base = Counts { safe_count: 0, ..slot.counts() };
        slot.publish(&base);
        let offered_before = base.stats.offered;
        Some(Self {
            name: settings.name.clone(),
            slots: slots.clone(),
            slot,
            claim,
            base: RefCell::new(base),
            offered_before,
            brokers: RefCell::default(),
            cluster_id: RefCell::default(),
            has_listed: Cell::default(),
        })
    }

    pub fn share_ring(&self, size: usize) -> io::Result<RingMemory> {
        let memory = self.claim.memory(size)?;
        self.slot.set(Field::RingSize, size as u64);
        Ok(memory)
    }

    pub fn shares_ring(&self) -> bool {
        self.slot.get(Field::RingSize) > 0
    }

    /// This is enough when records have only been accepted since the last call.
    #[inline]
    pub fn note_accepted(&self, producer: &Producer) {
        self.slot.note(Field::Offered, self.offered_before + producer.stats().offered);
        self.slot.note(Field::BufferBytes, producer.buffered().bytes as u64);
    }

    #[inline(never)]
    pub fn publish(&self, producer: &Producer) {
        let counts = self.counts(producer);
        self.slot.publish(&counts);
        self.slot.note(Field::BufferBytes, producer.buffered().bytes as u64);
        if counts.buffered + counts.stats.spooled == 0 {
            self.slot.note(Field::Oldest, 0);
        }
    }

    pub fn publish_health(
        &self,
        producer: &mut Producer,
        oldest_spooled: Option<i64>,
        wall: u64,
        now: Millis,
    ) {
        let oldest = producer.oldest(now).into_iter().chain(oldest_spooled).min();
        self.slot.note(Field::Oldest, oldest.map_or(0, |time| time.max(1) as u64));
        self.list_buffered(producer);
        self.compare_cluster_id(producer, now);
        if let Some(error) = producer.take_last_error() {
            self.slot.last_error().write_text(&format!("{wall} {error}"));
        }
        let mut brokers = String::new();
        for (address, is_up) in producer.brokers(now) {
            _ = writeln!(brokers, "{}{address}", u8::from(is_up));
        }
        if *self.brokers.borrow() != brokers {
            self.slot.brokers().write_text(&brokers);
            self.brokers.replace(brokers);
        }
    }

    pub fn list_buffered(&self, producer: &Producer) {
        let has_records = producer.held() > 0;
        if self.has_listed.replace(has_records) || has_records {
            let list = self.slot.buffered_by_topic();
            self.slots.list_waiting(&self.name, list, producer.held_by_topic());
        }
    }

    pub fn list_spooled(&self, topics: &RecordsByTopic) {
        let topics = topics.iter().map(|(topic, &records)| (&topic[..], records));
        self.slots.list_waiting(&self.name, self.slot.spooled_by_topic(), topics);
    }

    /// This producer has found records that nobody has counted in.
    pub fn count_recovered(&self, records: usize) {
        self.base.borrow_mut().recovered += records as u64;
    }

    /// Another master's worker has taken records out of this one's spool.
    pub fn count_handed_over(&self, records: usize) {
        self.base.borrow_mut().stats.delivered += records as u64;
    }

    /// The records that the producer takes next are copies from the ring of the slot `from`.
    pub fn begin_transfer(&self, from: &Claim<'static>, producer: &Producer) -> Transfer {
        self.publish(producer);
        Transfer::begin(&self.claim, from, producer.next_serial())
    }

    /// Accounts for whatever a rebuilt producer has more or less than was last published. It has
    /// dropped its provisional records.
    pub fn recount(&self, producer: &mut Producer) {
        // The source's words were mapped when the transfer began, so this cannot fail.
        self.slots.roll_back(&self.claim);
        let imbalance = self.counts(producer).imbalance() - self.slot.counts().imbalance();
        if self.slot.get(Field::Source) == 0 {
            self.count_recovered(imbalance.min(0).unsigned_abs() as usize);
        }
        producer.count_loss(imbalance.max(0) as usize, false, Reason::Lost, INTERRUPTED);
        self.publish(producer);
        self.slot.set(Field::Source, 0);
    }

    fn counts(&self, producer: &Producer) -> Counts {
        let mut counts = Counts::of(producer);
        counts.add(&self.base.borrow());
        counts
    }

    /// One name can have addresses in two clusters, which no worker alone would notice.
    fn compare_cluster_id(&self, producer: &mut Producer, now: Millis) {
        let Some(ours) = producer.cluster_id() else { return };
        if self.cluster_id.replace(ours.clone()) == ours {
            return;
        }
        let generation = format!("{} ", self.slots.generation.get());
        self.slot.cluster_id().write_text(&format!("{generation}{ours}"));
        let other = |slot: Slot| {
            let text = slot.cluster_id().read_text();
            // A long one has been cut off.
            text.strip_prefix(&generation).filter(|it| !ours.starts_with(it)).map(String::from)
        };
        if let Some(theirs) = self.slots.owned_of_cluster(&self.name).find_map(other) {
            let text = format!(
                "\"brokers\" leads to two clusters: this worker writes to {ours}, and another last \
                 wrote to {theirs}: name the brokers of one cluster only, or reload after a move"
            );
            producer.report_error(ErrorKind::Broker, text, now);
        }
    }

    /// The slot stays open if anything is left, and so finds an adopter.
    pub fn close(&self, producer: &Producer) {
        self.publish(producer);
        self.list_buffered(producer);
        self.slot.forget_brokers();
        if producer.buffered().records == 0
            && producer.stats().spooled == 0
            && self.slot.get(Field::SpoolBytes) == 0
        {
            vacate(&self.claim);
        }
    }
}
