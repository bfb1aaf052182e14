//! A driver's slot in shared memory: where its ring is, and its counts are published.

use std::cell::RefCell;
use std::fmt::Write;
use std::io;

use ngx_kafka_client::{Millis, Producer, Reason};
use ngx_kafka_store::{Arena, Claim, Memory};

use crate::config::Cluster;
use crate::nginx::clock;
use crate::shared::{self, Counts, Field, Slot};

/// Lua can make up any number of names. They must leave slots for the configured clusters.
const SLOTS_FOR_LUA: usize = Arena::SLOTS / 2;

pub struct Account {
    pub name: String,
    pub slot: Slot,
    claim: Claim<'static>,
    /// What the slot's earlier owners counted, and what recounts have added.
    base: RefCell<Counts>,
    offered_before: u64,
    brokers: RefCell<String>,
}

impl Account {
    /// `None` without shared memory, or a slot in it.
    pub fn open(cluster: &Cluster) -> Option<Self> {
        let claim = shared::claim_empty(
            &cluster.name,
            if cluster.is_from_lua() { SLOTS_FOR_LUA } else { Arena::SLOTS },
        )?;
        let slot = Slot(claim.words());
        slot.set(Field::BufferLimit, cluster.buffer as u64);
        let base = slot.counts();
        let (name, offered_before) = (cluster.name.clone(), base.stats.offered);
        Some(Self {
            name,
            slot,
            claim,
            base: RefCell::new(base),
            offered_before,
            brokers: RefCell::default(),
        })
    }

    pub fn share_ring(&self, size: usize) -> io::Result<Memory> {
        let memory = self.claim.memory(size)?;
        self.slot.set(Field::RingSize, size as u64);
        Ok(memory)
    }

    pub fn shares_ring(&self) -> bool {
        self.slot.get(Field::RingSize) > 0
    }

    /// Enough when records have only been accepted since the last call.
    #[inline]
    pub fn note_accepted(&self, producer: &Producer) {
        self.slot.note(Field::Offered, self.offered_before + producer.stats().offered);
        self.slot.note(Field::BufferBytes, producer.buffered().bytes as u64);
    }

    #[inline(never)]
    pub fn publish(&self, producer: &Producer) {
        let (stats, errors) = (producer.stats().clone(), *producer.errors());
        let mut counts = Counts { stats, errors, recovered: 0, buffered: producer.held() as u64 };
        counts.add(&self.base.borrow());
        self.slot.publish(&counts);
        self.slot.note(Field::BufferBytes, producer.buffered().bytes as u64);
        if counts.buffered + counts.stats.spooled == 0 {
            self.slot.note(Field::Oldest, 0);
        }
    }

    /// What takes longer to find out, and may lag a little.
    pub fn publish_health(
        &self,
        producer: &mut Producer,
        oldest_spooled: Option<i64>,
        now: Millis,
    ) {
        let oldest = producer.oldest(now).into_iter().chain(oldest_spooled).min();
        self.slot.note(Field::Oldest, oldest.map_or(0, |time| time.max(1) as u64));
        if let Some(error) = producer.take_last_error() {
            self.slot.last_error().write_text(&format!("{} {error}", clock::wall()));
        }
        let mut brokers = String::new();
        producer
            .brokers(now)
            .for_each(|(address, is_up)| _ = writeln!(brokers, "{}{address}", u8::from(is_up)));
        if *self.brokers.borrow() != brokers {
            self.slot.brokers().write_text(&brokers);
            self.brokers.replace(brokers);
        }
    }

    /// Makes the cluster's counts balance again. With `loss`, missing records count as dropped.
    pub fn recount(
        &self,
        producer: &mut Producer,
        loss: Option<(Reason, &str)>,
        _transfers: &Claim,
    ) {
        self.publish(producer);
        match (shared::totals(&self.name).imbalance(), loss) {
            (gone @ 0.., Some((reason, why))) => {
                producer.count_loss(gone as usize, false, reason, why)
            }
            (imbalance, _) => self.base.borrow_mut().absorb(imbalance),
        }
        self.publish(producer);
    }

    /// The slot stays open if anything is left, and so finds an adopter.
    pub fn close(&self, producer: &Producer) {
        self.publish(producer);
        self.slot.brokers().write_text("");
        if producer.buffered().records == 0
            && producer.stats().spooled == 0
            && self.slot.get(Field::SpoolBytes) == 0
        {
            shared::close(&self.claim);
        }
    }
}
