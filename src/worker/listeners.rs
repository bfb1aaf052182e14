//! Who hears of records and answers. A client knows only their numbers, so one that has gone away
//! is simply not found.

use std::rc::{Rc, Weak};

use foldhash::HashMap;
use ngx_kafka_client::consumer::Reply;
use ngx_kafka_client::{Breakdown, Outcome, Receipt};

use super::WORKER;

/// After a burst the registry keeps room for so many, which just fits a table of 2,048 buckets.
const KEPT_LISTENERS: usize = 1750;

/// A listener is called from the event loop, with no client borrowed.
pub trait Listener {
    fn outcome(&self, _: Outcome) {}
    fn receipt(&self, _: Receipt) {}
    fn reply(&self, _: Result<Reply, Rc<Breakdown>>) {}
    /// What it was waiting for has come about.
    fn signal(&self) {}
}

/// A listener's number, until this is dropped.
pub struct Ticket(u32);

#[derive(Default)]
pub(super) struct Registry {
    listeners: HashMap<u32, Weak<dyn Listener>>,
    last: u32,
}

#[inline]
fn with_registry<T>(change: impl FnOnce(&mut Registry) -> T) -> T {
    WORKER.with_borrow(|worker| change(&mut worker.listeners.borrow_mut()))
}

impl Ticket {
    pub fn new(listener: Weak<dyn Listener>) -> Self {
        with_registry(|registry| {
            loop {
                registry.last = registry.last.checked_add(1).unwrap_or(1);
                if !registry.listeners.contains_key(&registry.last) {
                    registry.listeners.insert(registry.last, listener);
                    return Self(registry.last);
                }
            }
        })
    }

    #[inline]
    pub fn id(&self) -> u32 {
        self.0
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        with_registry(|Registry { listeners, .. }| {
            listeners.remove(&self.0);
            if listeners.is_empty() {
                listeners.shrink_to(KEPT_LISTENERS);
            }
        });
    }
}

/// Returns `None` if the listener has gone.
pub fn tell<T>(id: u32, message: impl FnOnce(&dyn Listener) -> T) -> Option<T> {
    let listener = with_registry(|registry| registry.listeners.get(&id)?.upgrade())?;
    Some(message(&*listener))
}
