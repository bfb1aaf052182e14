//! Joins one cluster's producer to nginx's sockets and timers.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::rc::{Rc, Weak};

use ngx_kafka_client::{Action, ConnectionId, Level, Millis, Offer, Producer, TopicId};
use ngx_kafka_store::{Content, Memory, Ring};

use super::dns::Dns;
use super::link::{Link, survive};
use crate::config::Cluster;
use crate::nginx::{self, Callback, Doorbell, Socket, Timer, clock, log};

/// A run that panics is followed by another after this long.
const AFTER_PANIC: Millis = 1_000;

pub struct Driver {
    name: String,
    /// Borrowed briefly, and never across a call that could run a log phase.
    producer: RefCell<Producer>,
    links: RefCell<BTreeMap<ConnectionId, Link>>,
    dns: OnceCell<Dns>,
    doorbell: RefCell<Option<Doorbell>>,
    on_event: Callback,
    timer: Timer,
    /// What `timer` is set for.
    armed: Cell<Millis>,
    /// Found set at the start of `run` only when a panic ended the last one.
    is_running: Cell<bool>,
    drain_timeout: Millis,
    exit: Cell<Exit>,
    /// Keeps an exiting worker for as long as it has records and time.
    hold: Timer,
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    NotYet,
    Draining {
        until: Millis,
    },
    /// `worker_shutdown_timeout` has passed, and nothing may keep the worker.
    Forced,
}

impl Driver {
    pub(super) fn start(cluster: &Cluster) -> io::Result<Rc<Self>> {
        let ring = Ring::new(Memory::anonymous(cluster.buffer)?);
        let seed = RandomState::new().hash_one(std::process::id());
        let driver = Rc::new_cyclic(|driver| {
            let on_event = callback(driver, Self::run);
            Self {
                name: cluster.name.clone(),
                producer: RefCell::new(Producer::new(cluster.client.clone(), ring, seed)),
                links: RefCell::default(),
                dns: OnceCell::new(),
                doorbell: RefCell::new(None),
                timer: Timer::cancelable(on_event.clone()),
                armed: Cell::new(Millis::MAX),
                is_running: Cell::new(false),
                drain_timeout: cluster.drain_timeout,
                exit: Cell::new(Exit::NotYet),
                hold: Timer::holding(on_event.clone()),
                on_event,
            }
        });

        let weak = Rc::downgrade(&driver);
        let doorbell =
            Doorbell::new(move |ring| weak.upgrade().into_iter().for_each(|it| it.answer(ring)))?;
        driver.dns.get_or_init(|| match cluster.resolver {
            None => Dns::system(doorbell.ringer()),
            Some(resolver) => {
                // The answer can come from within `run`, so it only asks for another.
                let callback = callback(&Rc::downgrade(&driver), |driver| driver.arm(0));
                Dns::nginx(resolver, cluster.client.connect_timeout, callback)
            }
        });
        driver.doorbell.replace(Some(doorbell));
        Ok(driver)
    }

    pub fn add_literal_topic(&self, name: &[u8]) -> TopicId {
        self.producer.borrow_mut().add_literal_topic(name)
    }

    /// Makes no system call: whatever the record sets off happens in a later event.
    #[inline]
    pub fn offer(&self, offer: &Offer, content: &impl Content) {
        let (mut producer, now) = (self.producer.borrow_mut(), clock::monotonic());
        let is_accepted = producer.offer(offer, content, now).is_ok();
        if producer.deadline() < self.armed.get() {
            self.arm(producer.deadline());
        }
        if is_accepted && matches!(self.exit.get(), Exit::Draining { .. }) {
            let until = now + self.drain_timeout;
            self.exit.set(Exit::Draining { until });
            self.hold.set(until);
        }
    }

    pub(super) fn start_draining(&self) {
        self.producer.borrow_mut().start_draining();
    }

    /// One turn after the event loop has stopped. Returns whether another before `limit` could
    /// achieve anything.
    pub(super) fn run_without_event_loop(&self, limit: Millis) -> bool {
        if matches!(self.exit.get(), Exit::Draining { until } if clock::monotonic() >= until) {
            return false;
        }
        self.dns.get().inspect(|dns| dns.do_without_event_loop());
        self.run();
        let is_drained = self.producer.borrow().is_drained();
        !is_drained && (self.armed.get() < limit || !self.links.borrow().is_empty())
    }

    pub(super) fn has_work_now(&self) -> bool {
        self.armed.get() <= clock::monotonic()
    }

    pub(super) fn links(&self) -> Ref<'_, BTreeMap<ConnectionId, Link>> {
        self.links.borrow()
    }

    /// Logs what is left, and leaves nginx no connection or timer to complain about.
    pub(super) fn shut_down(&self) {
        self.producer.borrow_mut().shut_down(clock::monotonic());
        self.log_notices();
        self.links.take();
        self.doorbell.take();
        self.timer.cancel();
        self.hold.cancel();
    }

    fn answer(&self, ring: nginx::Ring) {
        match ring {
            nginx::Ring::Helper => {}
            nginx::Ring::GracefulExit => {
                self.exit.set(Exit::Draining { until: clock::monotonic() + self.drain_timeout });
                self.start_draining();
            }
            nginx::Ring::ShutdownTimeout => self.exit.set(Exit::Forced),
        }
        self.run();
    }

    /// Every event comes here: what arrived goes in, the producer advances, and what it has to
    /// say goes out.
    fn run(&self) {
        let (mut links, now) = (self.links.borrow_mut(), clock::monotonic());
        let mut producer = self.producer.borrow_mut();
        self.arm(now + AFTER_PANIC);
        for id in links.keys().copied().collect::<Vec<_>>() {
            let link = links.remove(&id).and_then(|link| link.receive(id, &mut producer, now));
            links.extend(link.map(|link| (id, link)));
        }
        if self.is_running.replace(true) || producer.deadline() <= now {
            producer.advance(now);
        }
        drop(producer);

        while let Some(action) = self.next_action() {
            self.perform(action, &mut links, now);
        }

        let mut producer = self.producer.borrow_mut();
        links.retain(|id, link| link.send(*id, &mut producer, now));
        self.arm(if links.values().any(Link::is_pending) { 0 } else { producer.deadline() });
        match self.exit.get() {
            Exit::Draining { until } if now < until && !producer.is_drained() => {
                self.hold.set(until)
            }
            _ => self.hold.cancel(),
        }
        drop(producer);
        self.log_notices();
        self.is_running.set(false);
    }

    fn next_action(&self) -> Option<Action> {
        self.producer.borrow_mut().poll_action()
    }

    fn perform(&self, action: Action, links: &mut BTreeMap<ConnectionId, Link>, now: Millis) {
        match action {
            Action::Resolve { connection, host } => {
                links.extend(
                    self.dns.get().map(|dns| (connection, Link::Resolving(dns.look_up(host)))),
                );
            }
            Action::Connect { connection, peer } => {
                let socket = Socket::connect(peer, self.on_event.clone());
                let socket = survive(socket, connection, &mut self.producer.borrow_mut(), now);
                links.extend(socket.map(|socket| (connection, Link::Connecting(socket))));
            }
            Action::Close(connection) => drop(links.remove(&connection)),
        }
    }

    fn arm(&self, time: Millis) {
        self.armed.set(time);
        match time {
            Millis::MAX => self.timer.cancel(),
            _ if time <= clock::monotonic() => self.timer.post(),
            _ => self.timer.set(time),
        }
    }

    fn log_notices(&self) {
        while let Some(notice) = self.producer.borrow_mut().poll_notice() {
            let level = match notice.level {
                Level::Error => log::ERROR,
                Level::Warning => log::WARNING,
            };
            log::write(level, &format!("kafka cluster {:?}: {}", self.name, notice.text));
        }
    }
}

fn callback(driver: &Weak<Driver>, method: fn(&Driver)) -> Callback {
    let driver = driver.clone();
    Rc::new(move || driver.upgrade().into_iter().for_each(|driver| method(&driver)))
}
