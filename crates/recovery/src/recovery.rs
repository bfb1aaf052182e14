//! All that keeps one cluster's records beyond its producer, in one worker.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use ngx_kafka_client::{Millis, Producer, Reason};
use ngx_kafka_store::Ring;

use crate::adoption::Adoption;
use crate::exit::Exit;
use crate::slots::{INTERRUPTED, SlotHandle};
use crate::spooling::Spooler;
use crate::{Counts, Host, Level, Role, Settings, SharedCounts, Slots, Stage, buffer};

/// Its owner calls [`work`](Self::work) after each of the producer's turns, and
/// [`look_around`](Self::look_around) at each tick. After every change to the producer, here or
/// elsewhere, the owner has the counts [published](Self::publish).
///
/// The producer must be dropped first, since a slot cannot be freed while its ring is mapped.
pub struct Recovery {
    /// Only a [`Role::Worker`] with a slot has these two. They are dropped before the slot.
    spooler: Option<RefCell<Spooler>>,
    adoption: Option<RefCell<Adoption>>,
    handle: Option<SlotHandle>,
    /// They stand in where there is no slot.
    shared_counts: Option<SharedCounts>,
    exit: Exit,
    /// The last call of `work` left something to do at once.
    has_more: Cell<bool>,
    host: Rc<dyn Host>,
}

impl Recovery {
    /// Takes a slot if there is one, and returns the ring for the producer.
    pub fn start(
        settings: &Settings,
        slots: &Rc<Slots>,
        host: Rc<dyn Host>,
    ) -> io::Result<(Self, Ring)> {
        let log = |level, text: &str| slots.log(level, &settings.name, text);
        let handle = SlotHandle::open(settings, slots);
        let ring = buffer::allocate(settings, slots, handle.as_ref())?;
        let mut recovery = Self {
            spooler: None,
            adoption: None,
            shared_counts: handle.is_none().then(|| slots.shared_counts(&settings.name)).flatten(),
            handle,
            exit: Exit::new(settings.drain_timeout),
            has_more: Cell::new(false),
            host: host.clone(),
        };
        match (&recovery.handle, settings.role) {
            (Some(handle), Role::Worker) => {
                match settings.spool.as_ref().map(|it| Spooler::start(it, handle, host.clone())) {
                    Some(Ok(spooler)) => recovery.spooler = Some(spooler.into()),
                    Some(Err(error)) => {
                        log(Level::Alert, &format!("this worker has no spool: {error}"))
                    }
                    None => {}
                }
                recovery.adoption = Some(Adoption::new(host).into());
            }
            (None, Role::Worker | Role::OtherProcess) => log(
                Level::Error,
                "without a slot in shared memory, this worker's records are not spooled or adopted",
            ),
            _ => {}
        }
        if settings.role == Role::OtherProcess && settings.spool.is_some() {
            let text = "this process is not a worker, so its records are not spooled: they wait \
                        in its buffer, which a worker adopts when it exits";
            log(Level::Warning, text);
        }
        Ok((recovery, ring))
    }

    /// Publishes what changes when records have only been accepted. Returns false if that cannot
    /// be done alone, and [`publish`](Self::publish) is needed.
    #[inline(always)]
    pub fn note_accepted(&self, producer: &Producer) -> bool {
        let Some(handle) = &self.handle else { return false };
        handle.note_accepted(producer);
        true
    }

    #[inline]
    pub fn publish(&self, producer: &Producer) {
        producer.flush_topic_counts();
        if let Some(handle) = &self.handle {
            handle.publish(producer);
        } else if let Some(shared_counts) = &self.shared_counts {
            shared_counts.publish(Counts::of(producer));
        }
    }

    /// Publishes what takes longer to find out, and may lag by a tick.
    pub fn publish_health(&self, producer: &mut Producer, now: Millis) {
        let wall = self.host.wall_clock();
        producer.set_wall_clock(wall, now);
        if let Some(handle) = &self.handle {
            let oldest_spooled = self.spooler.as_ref().and_then(|it| it.borrow().oldest());
            handle.publish_health(producer, oldest_spooled, wall, now);
        }
    }

    /// Whether it has orphans and overdue records to look for.
    pub fn is_watching(&self) -> bool {
        self.adoption.is_some()
    }

    /// Looks for orphans, and has the next [`work`](Self::work) look for overdue records.
    pub fn look_around(&self) {
        let (Some(adoption), Some(handle)) = (&self.adoption, &self.handle) else { return };
        let mut claiming = None;
        if let Some(spooler) = &self.spooler {
            spooler.borrow_mut().tick();
            claiming = spooler.borrow().claim();
        }
        adoption.borrow_mut().look_around(handle, claiming);
    }

    /// Whether a tick would find nothing to do, given an empty ring.
    pub fn is_dormant(&self, now: Millis) -> bool {
        let (Some(adoption), Some(handle)) = (&self.adoption, &self.handle) else { return true };
        self.spooler.as_ref().is_none_or(|it| it.borrow().is_dormant(now))
            && adoption.borrow().is_dormant(handle)
    }

    /// Moves records between the producer, the spool and the orphans. Returns whether there is more
    /// to do at once.
    pub fn work(&self, producer: &mut Producer, now: Millis) -> bool {
        let (Some(adoption), Some(handle)) = (&self.adoption, &self.handle) else { return false };
        let adoption = &mut *adoption.borrow_mut();
        let mut spooler = self.spooler.as_ref().map(RefCell::borrow_mut);
        let stage = self.exit.stage_of_records(|| self.longest_wait(producer, now), now);
        self.has_more.set(false);
        if let Some(spooler) = &mut spooler {
            spooler.receive(handle, producer, adoption, now);
        }
        let spool_path = spooler.as_ref().map(|it| it.path_checksum());
        let can_spool = |producer: &Producer| {
            spooler.as_ref().is_some_and(|it| it.has_room(handle, producer, stage, now))
        };
        let mut has_more = adoption.work(handle, producer, spool_path, can_spool, now);
        if let Some(spooler) = &mut spooler {
            has_more |= spooler.work(handle, producer, adoption, stage, now);
        }
        self.has_more.set(has_more);
        has_more
    }

    /// Makes the producer anew from its ring after a panic, and begins again what was under way.
    #[cold]
    pub fn rebuild(&self, producer: &mut Producer, now: Millis) {
        if let Some(adoption) = &self.adoption {
            adoption.borrow_mut().start_over();
        }
        if let (Some(spooler), Some(handle)) = (&self.spooler, &self.handle) {
            spooler.borrow_mut().start_over(handle);
        }
        let provisional_from = self.handle.as_ref().and_then(|it| it.slot.provisional_from());
        producer.rebuild(provisional_from, self.host.seed().unwrap_or(now.into()), now);
        match &self.handle {
            Some(handle) => handle.recount(producer),
            None => {
                let missing = Counts::of(producer).imbalance().max(0);
                producer.count_loss(missing as usize, false, Reason::Lost, INTERRUPTED);
            }
        }
    }

    /// Returns the worker's stage, as far as time has taken it for this cluster.
    pub fn stage(&self, now: Millis) -> Stage {
        self.exit.stage(now)
    }

    /// The worker has entered `stage`.
    pub fn enter(&self, stage: Stage, producer: &mut Producer, now: Millis) {
        if stage == Stage::Serving || self.stage(now) == Stage::Stopped {
            return;
        }
        self.exit.enter(stage, now);
        if stage == Stage::Stopped {
            return self.leave(producer, now);
        }
        producer.start_draining();
        self.look_around();
    }

    /// A record has been accepted. In a graceful exit, this returns the new end of the drain.
    #[inline(always)]
    pub fn extend_drain(&self, now: Millis) -> Option<Millis> {
        self.exit.extend_drain(now)
    }

    /// Returns until when an exiting worker should stay for this cluster, if it should.
    pub fn hold_until(&self, producer: &Producer, now: Millis) -> Option<Millis> {
        self.exit.drain_deadline(now).filter(|_| !self.is_idle(producer))
    }

    /// Whether the worker could exit without leaving records in memory, or a batch unanswered.
    pub fn is_idle(&self, producer: &Producer) -> bool {
        producer.is_drained()
            && self.adoption.as_ref().is_none_or(|it| !it.borrow().holds_records())
            && self.spooler.as_ref().is_none_or(|it| it.borrow().is_at_rest())
    }

    /// Ends a turn in [`Stage::Stopping`], and halts the producer once Kafka has had its time.
    /// Returns whether another turn could achieve anything.
    ///
    /// `next_event` is the earliest time at which a socket or a timer may have news.
    pub fn continue_stopping(
        &self,
        producer: &mut Producer,
        next_event: Millis,
        now: Millis,
    ) -> bool {
        if self.is_busy() {
            return true;
        } else if self.is_idle(producer) {
            return false;
        }
        let can_send = next_event < self.exit.halt_time(false);
        // What the spool did not take at once is in flight, or has no room there.
        let can_spool = self.spooler.is_some() && !producer.is_spool_full();
        (can_send && now < self.exit.halt_time(can_spool)) || producer.halt(now)
    }

    fn longest_wait(&self, producer: &Producer, now: Millis) -> Millis {
        let oldest = producer.oldest(now);
        oldest.map_or(0, |time| self.host.wall_clock().saturating_sub(time.max(0) as u64))
    }

    /// Whether a helper thread has something under way, or left to be acted on.
    fn is_busy(&self) -> bool {
        self.has_more.get()
            || self.adoption.as_ref().is_some_and(|it| it.borrow().is_counting())
            || self.spooler.as_ref().is_some_and(|it| it.borrow().is_busy())
    }

    /// Records in a shared ring stay there, for another worker or for the master's last count.
    fn leave(&self, producer: &mut Producer, now: Millis) {
        if self.handle.as_ref().is_some_and(SlotHandle::shares_ring) {
            producer.leave(now);
        } else {
            producer.shut_down(now);
        }
        if let Some(handle) = &self.handle {
            handle.close(producer);
        }
    }
}
