//! One cluster's producer in one worker, from its first record to the worker's exit.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::{Rc, Weak};
use std::time::Duration;

use ngx_kafka_client::{Failure, Millis, Offer, Producer, Reason};
use ngx_kafka_recovery::{Host, Recovery, Role, Settings, SpoolSettings, Stage, TICK};
use ngx_kafka_store::Content;

use super::event_driver::{self, EventDriver};
use super::idle_detector::IdleDetector;
use super::{Task, WORKER, Worker, listeners};
use crate::config::Cluster;
use crate::nginx::{TimeSlice, Timer, clock, log, process};
use crate::shared;

/// Even without any event, what is known of brokers goes stale, and the wall clock can be set.
const LONGEST_DORMANCY: Millis = 5_000;
/// The longest single step takes about a millisecond more, so an event stays under two.
const TIME_SLICE: Duration = Duration::from_micros(200);

pub struct Driver {
    // Its ring is unmapped before `recovery` lets go of the slot.
    pub(super) event_driver: EventDriver<Producer>,
    recovery: Recovery,
    /// It keeps an exiting worker for as long as that has records and time.
    hold: Timer,
    /// Each of these listeners waits until every record below its serial is settled.
    flushes: RefCell<Vec<(u64, u32)>>,
    idle_detector: IdleDetector,
    /// Ticks before this have nothing to do, unless records or orphans turn up.
    dormant_until: Cell<Millis>,
    /// The last event had no time left for recovery, which comes first in the next.
    is_recovery_due: Cell<bool>,
    /// The ring held so many bytes after the last event.
    left_in_ring: Cell<usize>,
}

impl Driver {
    pub fn start(cluster: &Cluster) -> io::Result<Rc<Self>> {
        let host = WORKER.with_borrow(Worker::host)?;
        let seed = host.seed()?;
        let (recovery, ring) =
            Recovery::start(&recovery_settings(cluster), &shared::slots(), host.clone())?;
        let mut config = cluster.client.clone();
        // OpenSSL copies anyway, and wants a write repeated from the same address.
        config.in_place_from.take_if(|_| cluster.tls.is_some());
        let mut producer = Producer::new(config, ring, seed);
        producer.set_wall_clock(clock::wall(), clock::monotonic());
        if let Some(counts) = shared::slots().topic_counts(&cluster.name) {
            producer.count_by_topic(counts);
        }
        let driver = Rc::new_cyclic(|this: &Weak<Self>| Self {
            event_driver: EventDriver::new(producer, cluster, this.clone(), host),
            recovery,
            hold: Timer::holding(event_driver::callback(this.clone())),
            flushes: RefCell::default(),
            idle_detector: IdleDetector::default(),
            dormant_until: Cell::new(0),
            is_recovery_due: Cell::new(false),
            left_in_ring: Cell::new(0),
        });
        if !process::serves_requests() {
            // Such a process gets no call at its start.
            super::start_ticking();
        }
        WORKER.with_borrow(|worker| worker.add_task(driver.clone()));
        shared::log_notices();
        Ok(driver)
    }

    #[inline]
    pub fn offer(&self, offer: &Offer, content: &impl Content) -> Result<u64, Reason> {
        self.produce(|producer, now| producer.offer(offer, content, now))
    }

    /// Whatever may add records goes through here, and returns `Ok` if all were accepted. This
    /// makes no system call.
    #[inline(always)]
    pub fn produce<T>(
        &self,
        work: impl FnOnce(&mut Producer, Millis) -> Result<T, Reason>,
    ) -> Result<T, Reason> {
        if process::is_forked_child() {
            return Err(Reason::Shutdown);
        }
        let now = clock::monotonic();
        let result = self.rebuild_on_panic(|| {
            self.event_driver.change(|producer| {
                let result = work(producer, now);
                if !(result.is_ok() && self.recovery.note_accepted(producer)) {
                    self.publish(producer);
                }
                result
            })
        });
        if result.is_ok()
            && let Some(until) = self.recovery.extend_drain(now)
        {
            self.hold.set(until);
        }
        result
    }

    /// Changes the producer, and publishes the counts afterwards.
    pub fn change<T>(&self, change: impl FnOnce(&mut Producer) -> T) -> T {
        self.rebuild_on_panic(|| {
            self.event_driver.change(|producer| {
                let result = change(producer);
                self.publish(producer);
                result
            })
        })
    }

    #[inline(never)]
    fn publish(&self, producer: &Producer) {
        self.dormant_until.set(0);
        if !process::is_forked_child() {
            self.recovery.publish(producer);
        }
    }

    /// A panic leaves the producer half updated. It goes on to the caller, who logs it.
    #[inline(always)]
    fn rebuild_on_panic<T>(&self, work: impl FnOnce() -> T) -> T {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            self.rebuild();
            resume_unwind(panic)
        })
    }

    #[cold]
    fn rebuild(&self) {
        self.event_driver.change(|producer| self.recovery.rebuild(producer, clock::monotonic()));
        self.event_driver
            .log(log::ERROR, "starting afresh from the buffer after an internal error");
    }

    /// Does as [`Producer::withdraw`]. Of a record that it no longer has, nothing is known.
    pub fn withdraw(this: &Weak<Self>, serial: u64) -> Failure {
        let driver = this.upgrade().filter(|_| !process::is_forked_child());
        let failure = driver.and_then(|it| it.change(|producer| producer.withdraw(serial)));
        failure.unwrap_or(Failure { reason: Reason::Timeout, maybe_written: true })
    }

    /// Does as [`Producer::withdraw_all_or_none`].
    pub fn withdraw_all_or_none(this: &Weak<Self>, serials: Vec<Range<u64>>) {
        if let Some(driver) = this.upgrade().filter(|_| !process::is_forked_child()) {
            driver.change(|producer| producer.withdraw_all_or_none(serials));
        }
    }

    /// A body `may_shrink` if it becomes several records or is cut by a format.
    pub fn largest_body(&self, may_shrink: bool) -> usize {
        let producer = self.event_driver.client();
        if may_shrink { producer.capacity() } else { producer.max_record() }
    }

    /// Returns [`Producer::round`].
    pub fn round(&self) -> u64 {
        self.event_driver.client().round()
    }

    pub fn name(&self) -> &str {
        self.event_driver.name()
    }

    /// Ends the linger, and signals the listener once the records that wait now have left the ring.
    pub fn flush(&self, listener: u32) {
        self.event_driver.change(|producer| {
            producer.flush_at(0);
            self.flushes.borrow_mut().push((producer.next_serial(), listener));
        });
    }

    /// The worker is exiting, and will wait no longer for these records.
    pub fn has_given_up(&self) -> bool {
        self.stage() >= Stage::OutOfTime
    }

    /// Looks for orphans and overdue records, and updates the slow gauges. Returns whether the heap
    /// is worth trimming.
    pub(super) fn tick(&self) -> bool {
        let now = clock::monotonic();
        if self.is_dormant(now) {
            return false;
        }
        let release = self.idle_detector.tick(&self.event_driver.client());
        if release.spare_buffers {
            self.event_driver.change(Producer::drop_spare_buffers);
        }
        if self.recovery.is_watching() {
            self.recovery.look_around();
            self.run();
        }
        self.change(|producer| self.recovery.publish_health(producer, now));
        if self.idle_detector.is_over() && self.event_driver.deadline() > now + TICK {
            self.dormant_until.set(now + LONGEST_DORMANCY);
        }
        release.heap
    }

    /// With many clusters most are idle, and their ticks must then cost next to nothing.
    fn is_dormant(&self, now: Millis) -> bool {
        now < self.dormant_until.get()
            && self.event_driver.client().buffered().records == 0
            && self.recovery.is_dormant(now)
    }

    /// Takes a turn after the event loop has ended. Returns whether another could achieve anything.
    pub(super) fn run_without_event_loop(&self) -> bool {
        if self.stage() != Stage::Stopping {
            return false;
        }
        let now = clock::monotonic();
        self.event_driver.transport().do_without_event_loop();
        self.recovery.look_around();
        self.run();
        let has_sockets = !self.event_driver.transport().is_empty();
        let next_event = if has_sockets { now } else { self.event_driver.deadline() };
        self.change(|producer| self.recovery.continue_stopping(producer, next_event, now))
    }

    fn stage(&self) -> Stage {
        self.recovery.stage(clock::monotonic())
    }

    /// Short events send less in each turn of the event loop. So there is no limit while requests
    /// bring records nearly that fast, or once the worker is exiting.
    fn time_slice(&self, stage: Stage) -> TimeSlice {
        let producer = self.event_driver.client();
        let arrived = producer.buffered().bytes.saturating_sub(self.left_in_ring.get());
        match stage == Stage::Serving && arrived < producer.bytes_per_event() / 8 {
            true => TimeSlice::start(TIME_SLICE),
            false => TimeSlice::UNLIMITED,
        }
    }

    fn run_recovery(&self) {
        if self.change(|producer| self.recovery.work(producer, clock::monotonic())) {
            self.event_driver.run_soon();
        }
        shared::log_notices();
    }

    fn tell_listeners(&self) {
        while let Some(outcome) = self.event_driver.change(Producer::poll_outcome) {
            listeners::tell(outcome.sender, |listener| listener.outcome(outcome));
        }
        while let Some(receipt) = self.event_driver.change(Producer::poll_receipt) {
            listeners::tell(receipt.sender, |listener| listener.receipt(receipt));
        }
        if !self.flushes.borrow().is_empty() {
            let settled = self.event_driver.client().settled_below();
            self.flushes.borrow_mut().retain(|&(serial, id)| {
                let signal = |listener: &dyn listeners::Listener| {
                    (serial <= settled).then(|| listener.signal())
                };
                listeners::tell(id, signal) == Some(None)
            });
        }
    }

    fn stop(&self) {
        if self.stage() != Stage::Stopped {
            self.change(|producer| {
                self.recovery.enter(Stage::Stopped, producer, clock::monotonic())
            });
            self.hold.cancel();
            self.event_driver.stop();
        }
    }
}

impl Task for Driver {
    fn run(&self) {
        let stage = self.stage();
        if stage == Stage::Stopped {
            return;
        }
        let slice = self.time_slice(stage);
        // At a stop, what goes to disk at once must not be sent first.
        let is_recovery_first = self.is_recovery_due.take() || stage == Stage::Stopping;
        if is_recovery_first {
            self.run_recovery();
        }
        if is_recovery_first && slice.is_over() {
            self.event_driver.run_soon();
        } else {
            self.rebuild_on_panic(|| self.event_driver.turn_within(slice));
            match self.event_driver.is_yielding() {
                true => self.is_recovery_due.set(true),
                false => self.run_recovery(),
            }
        }
        self.left_in_ring.set(self.event_driver.client().buffered().bytes);
        let hold_until = self.recovery.hold_until(&self.event_driver.client(), clock::monotonic());
        match hold_until {
            Some(until) => self.hold.set(until),
            None => self.hold.cancel(),
        }
        self.tell_listeners();
    }

    fn enter(&self, stage: Stage) {
        match stage {
            Stage::Serving => {}
            Stage::Stopped => {
                self.stop();
                self.tell_listeners();
            }
            _ => self.change(|producer| {
                if stage == Stage::Stopping {
                    // Without an event loop, no request can finish its body.
                    producer.cancel_tentative(Reason::Shutdown);
                }
                self.recovery.enter(stage, producer, clock::monotonic());
            }),
        }
    }

    fn is_idle(&self) -> bool {
        self.recovery.is_idle(&self.event_driver.client())
    }

    fn as_driver(&self) -> Option<&Driver> {
        Some(self)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.stop();
    }
}

fn recovery_settings(cluster: &Cluster) -> Settings {
    let role = if cluster.is_from_lua() {
        Role::LuaClient
    } else if process::serves_requests() {
        Role::Worker
    } else {
        Role::OtherProcess
    };
    let spool = cluster.spool.as_ref().map(|spool| SpoolSettings {
        path: spool.path.clone(),
        path_checksum: spool.path_checksum(),
        max_size: spool.max_size,
        after: spool.after,
        max_age: spool.max_age,
    });
    Settings {
        name: cluster.name.clone(),
        role,
        buffer: cluster.buffer,
        spool,
        drain_timeout: cluster.drain_timeout,
    }
}
