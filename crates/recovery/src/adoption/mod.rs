//! A worker's care for the orphans of a cluster: what a killed worker left, or one that exited
//! while Kafka was down.

mod feed;
mod orphan;
mod recount;
mod sweeper;

use std::rc::Rc;

use ngx_kafka_client::{Admission, Millis, Producer, Reason};
use ngx_kafka_spool::{Inspection, Predecessor};
pub(crate) use orphan::Orphan;
pub use sweeper::Sweeper;

use crate::slots::SlotHandle;
use crate::{Field, Host, Level};

/// At most this many rings are read at once, each on a thread.
const MAX_READING: usize = 4;
/// A worker says this often that it cannot map a ring.
const ERROR_INTERVAL: Millis = 30_000;

pub struct Adoption {
    orphans: Vec<Orphan>,
    host: Rc<dyn Host>,
    /// Nothing could move last time, so there is no need to try before the next tick.
    is_resting: bool,
    next_error: Millis,
}

impl Adoption {
    pub fn new(host: Rc<dyn Host>) -> Self {
        Self { orphans: Vec::new(), host, is_resting: false, next_error: 0 }
    }

    /// A worker that a reload is replacing leaves them to those with the new configuration, but
    /// for the one whose files its spool is `claiming` or inspecting.
    pub fn look_around(&mut self, handle: &SlotHandle, claiming: Option<u64>) {
        self.is_resting = false;
        let is_current = handle.slots.is_current_generation();
        // One that could not be mapped or read is let go, for the next attempt by any worker.
        self.orphans.retain(|it| {
            claiming == Some(it.token())
                || (it.is_reading() && !it.has_failed())
                || (it.is_counted() && is_current)
        });
        self.claim_more(handle);
    }

    /// Lets go of them all, to be counted again by whoever finds them next.
    pub fn start_over(&mut self) {
        // One that is being read is not half changed, and nobody could claim it until that has ended.
        self.orphans.retain(Orphan::is_reading);
    }

    pub fn is_dormant(&self, handle: &SlotHandle) -> bool {
        self.orphans.is_empty() && handle.slots.orphans_of(&handle.name).next().is_none()
    }

    pub fn is_counting(&self) -> bool {
        self.orphans.iter().any(|orphan| orphan.is_reading() && !orphan.has_failed())
    }

    /// Whether an orphan has records that an exit would leave in memory.
    pub fn holds_records(&self) -> bool {
        self.orphans.iter().any(|orphan| orphan.is_reading() || orphan.records() > 0)
    }

    /// Returns whether there may be more to do at once. `spool_path` is the checksum of the path of
    /// the worker's own spool, and `can_spool` says whether records can go there now.
    pub fn work(
        &mut self,
        handle: &SlotHandle,
        producer: &mut Producer,
        spool_path: Option<u64>,
        can_spool: impl FnOnce(&Producer) -> bool,
        now: Millis,
    ) -> bool {
        if self.orphans.is_empty() {
            return false;
        }
        if self.count(handle, spool_path) {
            self.is_resting = false;
            self.claim_more(handle);
        }
        self.handle_unmapped(handle, spool_path, now);
        let has_fed = !self.is_resting && {
            let only_flowing = !can_spool(producer);
            self.feed(handle, producer, only_flowing, now)
        };
        self.orphans.retain_mut(|orphan| !orphan.close_if_empty());
        has_fed
    }

    /// Returns a worker whose files the spool must inspect before anything else is done with them.
    pub fn begin_inspection(&mut self) -> Option<Predecessor> {
        Some(self.take_turn(Orphan::needs_inspection)?.as_predecessor())
    }

    pub fn finish_inspection(&mut self, token: u64, inspection: Option<Inspection>) {
        let is_its = |orphan: &&mut Orphan| orphan.needs_inspection() && orphan.token() == token;
        if let Some(orphan) = self.orphans.iter_mut().find(is_its) {
            orphan.finish_inspection(inspection);
            self.is_resting = false;
        }
    }

    /// Returns a worker whose files the spool is about to take over.
    pub fn begin_claim(&mut self) -> Option<Predecessor> {
        let orphan = self.take_turn(|it| !it.is_reading() && !it.needs_inspection())?;
        orphan.begin_giving_files();
        Some(orphan.as_predecessor())
    }

    pub fn with_token(&self, token: u64) -> Option<&Orphan> {
        self.orphans.iter().find(|orphan| !orphan.is_reading() && orphan.token() == token)
    }

    /// One whose files cannot be had must not keep the others waiting.
    fn take_turn(&mut self, is_due: impl Fn(&Orphan) -> bool) -> Option<&Orphan> {
        let position = self.orphans.iter().position(|it| it.token() != 0 && is_due(it))?;
        self.orphans[position..].rotate_left(1);
        self.orphans.last()
    }

    fn claim_more(&mut self, handle: &SlotHandle) {
        if handle.slots.is_current_generation() {
            let reading = self.orphans.iter().filter(|it| it.is_reading()).count();
            let claim = |number| Orphan::claim(number, &handle.slots, &self.host);
            let mut orphans = handle.slots.orphans_of(&handle.name).filter_map(claim);
            let mut room = MAX_READING.saturating_sub(reading);
            while room > 0
                && let Some(orphan) = orphans.next()
            {
                room -= usize::from(orphan.is_reading());
                self.orphans.push(orphan);
            }
        }
    }

    /// Returns whether any had been read since the last call.
    fn count(&mut self, handle: &SlotHandle, spool_path: Option<u64>) -> bool {
        let mut has_counted = false;
        for orphan in &mut self.orphans {
            if !orphan.count() {
                continue;
            }
            has_counted = true;
            drop_unreachable_spool(orphan, handle, spool_path);
            if orphan.needs_inspection() && !orphan.can_be_inspected() {
                orphan.finish_inspection(None);
            }
            if let records @ 1.. = orphan.records() {
                let text = format!("adopting {records} records of a worker that has gone");
                handle.slots.log(Level::Notice, &handle.name, &text);
            }
        }
        has_counted
    }

    fn handle_unmapped(&mut self, handle: &SlotHandle, spool_path: Option<u64>, now: Millis) {
        for orphan in &self.orphans {
            let Some(error) = orphan.mapping_error() else { continue };
            drop_unreachable_spool(orphan, handle, spool_path);
            if now >= self.next_error {
                self.next_error = now + ERROR_INTERVAL;
                let size = orphan.slot().get(Field::RingSize);
                let records = orphan.slot().counts().buffered;
                let text = format!(
                    "cannot map the buffer of a worker that has gone, {size} bytes, so its \
                     {records} records wait there: {error}"
                );
                handle.slots.log(Level::Error, &handle.name, &text);
            }
        }
    }

    /// It feeds one orphan, which keeps an event short. One that cannot move gives way to the next.
    fn feed(
        &mut self,
        handle: &SlotHandle,
        producer: &mut Producer,
        only_flowing: bool,
        now: Millis,
    ) -> bool {
        let mut lacks_room = false;
        for orphan in &mut self.orphans {
            match orphan.feed(handle, producer, only_flowing, now) {
                Admission::Taken => return true,
                admission => lacks_room |= admission == Admission::NoRoom,
            }
        }
        self.is_resting = !lacks_room;
        lacks_room && producer.make_room()
    }
}

fn drop_unreachable_spool(orphan: &Orphan, handle: &SlotHandle, spool_path: Option<u64>) {
    if spool_path != Some(orphan.slot().get(Field::SpoolPath)) {
        let why = "they are in a \"spool\" directory that the cluster no longer has";
        handle.slots.log_drop(&handle.name, orphan.drop_spool(), Reason::Shutdown, why);
    }
}
