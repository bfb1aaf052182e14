//! Gives a client its turns: when its sockets stir, and at its deadline.

use std::cell::{Cell, Ref, RefCell};
use std::rc::{Rc, Weak};

use ngx_kafka_client::{Client, Level, Millis};

use super::Task;
use super::host::WorkerHost;
use super::transport::Transport;
use crate::config::Cluster;
use crate::nginx::{Callback, TimeSlice, Timer, clock, log};

/// A turn that panics is followed by another after this long.
const AFTER_PANIC: Millis = 1_000;

pub struct EventDriver<C> {
    name: String,
    /// It is borrowed briefly, and never across a call that could run a log phase.
    client: RefCell<C>,
    transport: RefCell<Transport>,
    timer: Timer,
    /// What `timer` is set for.
    armed: Cell<Millis>,
    /// It is found set at the start of a turn only when a panic ended the last one.
    is_running: Cell<bool>,
    /// The last turn has used up its time, and the next is posted. Sockets wait for that one.
    is_yielding: Rc<Cell<bool>>,
}

impl<C: Client + 'static> EventDriver<C> {
    /// `owner` is run for every event, and calls [`turn`](Self::turn).
    pub fn new(client: C, cluster: &Cluster, owner: Weak<dyn Task>, host: Rc<WorkerHost>) -> Self {
        let on_event = callback(owner);
        let soon = Timer::cancelable(on_event.clone());
        let is_yielding = Rc::new(Cell::new(false));
        let on_socket = Rc::new({
            let (on_event, is_yielding) = (on_event.clone(), is_yielding.clone());
            move || {
                if !is_yielding.get() {
                    on_event();
                }
            }
        });
        Self {
            name: cluster.name.clone(),
            client: RefCell::new(client),
            transport: RefCell::new(Transport::new(
                cluster,
                host,
                on_socket,
                Rc::new(move || soon.post()),
            )),
            timer: Timer::cancelable(on_event),
            armed: Cell::new(Millis::MAX),
            is_running: Cell::new(false),
            is_yielding,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Asks for a turn after requests have had theirs.
    pub fn run_soon(&self) {
        self.arm(0);
    }

    pub fn client(&self) -> Ref<'_, C> {
        self.client.borrow()
    }

    /// This makes no system call: whatever the change sets off happens in a later event.
    #[inline(always)]
    pub fn change<T>(&self, change: impl FnOnce(&mut C) -> T) -> T {
        let mut client = self.client.borrow_mut();
        let result = change(&mut client);
        if client.deadline() < self.armed.get() {
            self.arm(client.deadline());
        }
        result
    }

    pub fn turn(&self) {
        self.turn_within(TimeSlice::UNLIMITED);
    }

    pub fn turn_within(&self, slice: TimeSlice) {
        struct Retry<'a, C: Client + 'static>(&'a EventDriver<C>);
        impl<C: Client + 'static> Drop for Retry<'_, C> {
            fn drop(&mut self) {
                if self.0.is_running.get() {
                    self.0.arm(clock::monotonic() + AFTER_PANIC);
                }
            }
        }

        let now = clock::monotonic();
        let _retry = Retry(self);
        let must_advance = self.is_running.replace(true);
        self.is_yielding.set(false);
        let deadline = self.transport.borrow_mut().turn(&self.client, must_advance, slice, now);
        self.is_yielding.set(deadline <= now && slice.is_over());
        self.arm(deadline);
        self.log_notices();
        self.is_running.set(false);
    }

    /// Whether the last turn has used up its time, and left work for the next.
    pub fn is_yielding(&self) -> bool {
        self.is_yielding.get()
    }

    /// Returns when the next turn is due, if no socket stirs.
    pub fn deadline(&self) -> Millis {
        self.armed.get()
    }

    pub fn transport(&self) -> Ref<'_, Transport> {
        self.transport.borrow()
    }

    pub fn transport_mut(&mut self) -> &mut Transport {
        self.transport.get_mut()
    }

    /// Leaves nginx no connection or timer to complain about.
    pub fn stop(&self) {
        self.log_notices();
        self.transport.borrow_mut().close_all();
        self.timer.cancel();
    }

    pub fn log(&self, level: u32, text: &str) {
        log::cluster(level, &self.name, text);
    }

    fn arm(&self, time: Millis) {
        self.armed.set(time);
        match time {
            Millis::MAX => self.timer.cancel(),
            _ if time <= clock::monotonic() => {
                // It may be posted for this turn of the loop already, ahead of the requests.
                self.timer.cancel();
                self.timer.post();
            }
            _ => self.timer.set(time),
        }
    }

    fn log_notices(&self) {
        // Writing to the log may produce a record, so the borrow has to end first.
        let next_notice = || self.client.borrow_mut().poll_notice();
        while let Some(notice) = next_notice() {
            let level = match notice.level {
                Level::Error => log::ERROR,
                Level::Warning => log::WARNING,
            };
            self.log(level, &notice.text);
        }
    }
}

pub fn callback(task: Weak<dyn Task>) -> Callback {
    Rc::new(move || {
        if let Some(task) = task.upgrade() {
            task.run();
        }
    })
}
