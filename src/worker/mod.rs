//! What runs in a worker: a [`Driver`] for each cluster and a [`ConsumerDriver`] for each consumer,
//! from their start to its exit.

pub mod check;
mod consumer_driver;
mod driver;
mod event_driver;
#[cfg(debug_assertions)]
mod faults;
mod host;
mod idle_detector;
pub mod listeners;
mod transport;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::{Rc, Weak};

pub use consumer_driver::ConsumerDriver;
pub use driver::Driver;
use host::WorkerHost;
use ngx_kafka_recovery::{Host, Stage, Sweeper, TICK, time_to_stop};

use crate::config::{Cluster, with_clusters};
use crate::nginx::process::process_local;
use crate::nginx::{Notification, Notifier, Socket, Timer, clock, heap, log, process};
use crate::shared;

/// A client that the worker drives.
pub trait Task {
    /// Every event comes here.
    fn run(&self);
    fn enter(&self, stage: Stage);
    /// Whether it could be dropped without losing anything.
    fn is_idle(&self) -> bool;
    /// Only a producer's driver has ticks, and work left when the event loop has ended.
    fn as_driver(&self) -> Option<&Driver> {
        None
    }
}

/// Tasks call back into it, so no field stays borrowed while one of them runs.
#[derive(Default)]
struct Worker {
    stage: Cell<Stage>,
    /// Their owners are `configured`, the topic sinks and Lua.
    tasks: RefCell<Vec<Weak<dyn Task>>>,
    /// The configured clusters by name, with `None` for one that could not start.
    configured: RefCell<HashMap<String, Option<Rc<Driver>>>>,
    listeners: RefCell<listeners::Registry>,
    sweeper: RefCell<Sweeper>,
    notifier: RefCell<Option<Notifier>>,
    ticker: RefCell<Option<Timer>>,
}

process_local! {
    static WORKER: Worker;
}

/// Returns a configured cluster's driver, which starts on first use: Lua's `init_worker` runs
/// before ours. Returns `None`, after an alert, when the system denies it a descriptor or a seed.
pub fn driver_of(cluster: &Cluster) -> Option<Rc<Driver>> {
    WORKER.with_borrow(|worker| worker.driver_of(cluster))
}

/// From now on, and for as long as it lives, the task is told of each stage.
pub fn add_task(task: Rc<dyn Task>) {
    WORKER.with_borrow(|worker| worker.add_task(task));
}

/// Ticks look for what no event tells of: above all, another worker's death.
pub fn start_ticking() {
    WORKER.with_borrow(Worker::start_ticking);
}

/// Whether clients can run: not while the configuration is read, after [`exit`], or in a child.
pub fn is_open() -> bool {
    process::has_event_loop()
        && WORKER.with_borrow(|worker| worker.stage.get() != Stage::Stopped)
        && !process::is_forked_child()
}

/// The event loop has stopped. This is the last chance to send or to spool, and with no request
/// left to harm it may block.
pub fn exit() {
    WORKER.with_borrow(Worker::exit);
}

impl Worker {
    fn driver_of(&self, cluster: &Cluster) -> Option<Rc<Driver>> {
        if let Some(driver) = self.configured.borrow().get(&cluster.name) {
            return driver.clone();
        }
        let driver = Driver::start(cluster);
        if let Err(error) = &driver {
            let text = format!("this worker will drop all records: {error}");
            log::cluster(log::ALERT, &cluster.name, &text);
        }
        let driver = driver.ok();
        self.configured.borrow_mut().insert(cluster.name.clone(), driver.clone());
        driver
    }

    /// Returns a host whose threads have every task run when they are done.
    fn host(&self) -> io::Result<Rc<WorkerHost>> {
        if let Some(notifier) = &*self.notifier.borrow() {
            return Ok(WorkerHost::new(notifier.waker()));
        }
        process::watch_for_forks();
        // nginx tells of its exit only the connections that it has at the time.
        if process::is_exiting() && self.stage.get() == Stage::Serving {
            self.stage.set(Stage::Draining);
        }
        let notifier = Notifier::new(|notification| {
            WORKER.with_borrow(|worker| worker.handle(notification));
        })?;
        let host = WorkerHost::new(notifier.waker());
        self.notifier.replace(Some(notifier));
        Ok(host)
    }

    fn add_task(&self, task: Rc<dyn Task>) {
        self.tasks.borrow_mut().retain(|other| other.strong_count() > 0);
        self.tasks.borrow_mut().push(Rc::downgrade(&task));
        task.enter(self.stage.get());
    }

    fn tasks(&self) -> Vec<Rc<dyn Task>> {
        self.tasks.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    fn handle(&self, notification: Notification) {
        match notification {
            Notification::Helper => {}
            Notification::GracefulExit => self.enter(Stage::Draining),
            Notification::ShutdownTimeout => self.enter(Stage::OutOfTime),
        }
        for task in self.tasks() {
            task.run();
        }
    }

    fn enter(&self, stage: Stage) {
        self.stage.set(stage);
        shared::slots().note_deaths();
        for task in self.tasks() {
            task.enter(stage);
        }
    }

    fn start_ticking(&self) {
        if self.ticker.borrow().is_some() {
            return;
        }
        #[cfg(debug_assertions)]
        faults::enable();
        heap::note_start();
        shared::slots().note_deaths();
        let ticker = Timer::cancelable(Rc::new(|| WORKER.with_borrow(Self::tick)));
        ticker.set(0);
        self.ticker.replace(Some(ticker));
    }

    fn tick(&self) {
        if let Some(ticker) = &*self.ticker.borrow() {
            ticker.set(clock::monotonic() + TICK);
        }
        shared::slots().note_deaths_if_due(clock::monotonic());
        let mut is_worth_trimming = false;
        for driver in self.tasks().iter().filter_map(|task| task.as_driver()) {
            is_worth_trimming |= driver.tick();
        }
        if is_worth_trimming {
            heap::trim();
        }
        self.sweep();
    }

    fn sweep(&self) {
        let slots = shared::slots();
        if !self.sweeper.borrow().has_work(&slots) {
            return;
        }
        let Ok(host) = self.host() else { return };
        let host: Rc<dyn Host> = host;
        with_clusters(|clusters| {
            let is_configured = |name: &str| clusters.iter().any(|it| it.name == name);
            self.sweeper.borrow_mut().sweep(&slots, &host, is_configured);
        });
        shared::log_notices();
    }

    fn exit(&self) {
        clock::update();
        let limit = clock::monotonic() + time_to_stop(process::is_terminating());
        self.enter(Stage::Stopping);
        let tasks = self.tasks();
        let mut busy: Vec<_> = tasks.iter().filter_map(|task| task.as_driver()).collect();
        while clock::monotonic() < limit {
            shared::slots().note_deaths_if_due(clock::monotonic());
            busy.retain(|driver| driver.run_without_event_loop());
            if busy.is_empty() {
                break;
            }
            wait_for_sockets(&busy);
            clock::update();
        }
        self.enter(Stage::Stopped);
        self.ticker.take();
        self.notifier.take();
        self.configured.take();
        shared::log_notices();
    }
}

/// The wait is short, since helper threads and timers cannot interrupt it.
fn wait_for_sockets(drivers: &[&Driver]) {
    let has_work = drivers.iter().any(|it| it.event_driver.deadline() <= clock::monotonic());
    let transports: Vec<_> = drivers.iter().map(|it| it.event_driver.transport()).collect();
    let sockets: Vec<_> = transports.iter().flat_map(|transport| transport.sockets()).collect();
    Socket::wait(&sockets, if has_work { 0 } else { 2 });
}
