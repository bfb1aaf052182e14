//! Decides when a cluster is checked, and publishes and logs the results.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::{Rc, Weak};

use ngx_kafka_client::Millis;
use ngx_kafka_client::consumer::check::{Checker, Report};
use ngx_kafka_credentials::Cache;
use ngx_kafka_recovery::{Host, Stage};

use super::SharedReport;
use crate::config::Cluster;
use crate::nginx::{Timer, clock, log};
use crate::worker::event_driver::{self, EventDriver};
use crate::worker::{self, Task, WORKER, Worker};

/// A check that finds a problem is repeated after this long, which doubles up to the second.
const RETRIES: [Millis; 2] = [1_000, 30_000];
/// While probes come, it is repeated this often, on the same connections.
const PROBED_INTERVAL: Millis = 2_000;
/// Probes count as coming for this long after each.
const PROBED_FOR: Millis = 65_000;
/// A probe can come to any worker, so the first looks for one this often.
const PROBE_POLL: Millis = 200;
const LINES_PER_REPORT: usize = 20;

pub struct CheckDriver {
    this: Weak<Self>,
    cluster: Cluster,
    topics: Vec<String>,
    report: Rc<SharedReport>,
    has_probes: bool,
    /// There is none between rounds, unless probes are coming.
    checker: RefCell<Option<EventDriver<Checker>>>,
    /// Credentials wait here between checkers, since issuers may charge for each token.
    credentials: Cell<Option<Cache>>,
    /// When the next round is due, if no probe asks for it sooner.
    due_at: Cell<Millis>,
    finished_at: Cell<Option<Millis>>,
    retry: Cell<Millis>,
    /// These problems have been logged, and still last.
    logged: RefCell<Vec<String>>,
    is_stopped: Cell<bool>,
    timer: Timer,
}

impl CheckDriver {
    pub fn start(
        cluster: &Cluster,
        topics: Vec<String>,
        report: Rc<SharedReport>,
        has_probes: bool,
    ) -> Rc<Self> {
        let driver = Rc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            cluster: cluster.clone(),
            topics,
            report,
            has_probes,
            checker: RefCell::default(),
            credentials: Cell::default(),
            due_at: Cell::new(if cluster.client.check_at_start { 0 } else { Millis::MAX }),
            finished_at: Cell::default(),
            retry: Cell::new(RETRIES[0]),
            logged: RefCell::default(),
            is_stopped: Cell::default(),
            timer: Timer::cancelable(event_driver::callback(this.clone())),
        });
        driver.timer.set(0);
        worker::add_task(driver.clone());
        driver
    }

    fn is_probed(&self, now: Millis) -> bool {
        self.report.probed_at().is_some_and(|time| now < time + PROBED_FOR)
    }

    fn is_running(&self) -> bool {
        self.checker.borrow().as_ref().is_some_and(|checker| checker.client().is_running())
    }

    fn is_due(&self, now: Millis) -> bool {
        let has_rested = self.finished_at.get().is_none_or(|time| now >= time + PROBED_INTERVAL);
        !self.is_running() && (now >= self.due_at.get() || has_rested && self.is_probed(now))
    }

    fn begin_round(&self, now: Millis) -> io::Result<()> {
        let mut checker = self.checker.borrow_mut();
        if checker.is_none() {
            let host = WORKER.with_borrow(Worker::host)?;
            let client =
                Checker::new(self.cluster.client.clone(), self.topics.clone(), host.seed()?);
            let driver = EventDriver::new(client, &self.cluster, self.this.clone(), host);
            let driver = checker.insert(driver);
            if let Some(cache) = self.credentials.take() {
                driver.transport_mut().inherit(cache);
            }
        }
        if let Some(checker) = &*checker {
            checker.change(|it| it.start(now));
        }
        Ok(())
    }

    /// Returns the newest report, if the turn has brought any.
    fn turn(&self) -> Option<Report> {
        let checker = self.checker.borrow();
        let checker = checker.as_ref()?;
        checker.turn();
        std::iter::from_fn(|| checker.change(Checker::poll_report)).last()
    }

    fn publish(&self, report: Report, now: Millis) {
        self.report.write(&report, now, clock::wall());
        if !self.is_running() {
            self.finished_at.set(Some(now));
            if report.problems.is_empty() {
                self.due_at.set(Millis::MAX);
                self.retry.set(RETRIES[0]);
            } else {
                self.due_at.set(now + self.retry.get());
                self.retry.update(|retry| (2 * retry).min(RETRIES[1]));
            }
        }
        self.log_news(report.problems);
    }

    fn log_news(&self, problems: Vec<String>) {
        let log = |text: &str| log::cluster(log::ERROR, &self.cluster.name, text);
        let logged = self.logged.take();
        let new: Vec<_> = problems.iter().filter(|it| !logged.contains(it)).collect();
        for problem in new.iter().take(LINES_PER_REPORT) {
            log(&format!("check failed: {problem}"));
        }
        if new.len() > LINES_PER_REPORT {
            log(&format!("check failed: and {} more problems", new.len() - LINES_PER_REPORT));
        } else if problems.is_empty() && !logged.is_empty() {
            // This is at the problems' own level, so that whoever saw them sees them end.
            log("check passed");
        }
        self.logged.replace(problems);
    }

    fn disconnect(&self) {
        if let Some(mut checker) = self.checker.take() {
            self.credentials.set(checker.transport_mut().take_cache());
            checker.stop();
        }
    }
}

impl Task for CheckDriver {
    fn run(&self) {
        if self.is_stopped.get() {
            return;
        }
        let now = clock::monotonic();
        if self.is_due(now)
            && let Err(error) = self.begin_round(now)
        {
            let problems = vec![format!("it cannot be started: {error}")];
            self.publish(Report { problems, ..Report::default() }, now);
        }
        if let Some(report) = self.turn() {
            self.publish(report, now);
        }
        if self.is_running() {
            return;
        } else if !self.is_probed(now) {
            self.disconnect();
        }
        match self.due_at.get() {
            _ if self.has_probes => self.timer.set(now + PROBE_POLL),
            Millis::MAX => self.timer.cancel(),
            due_at => self.timer.set(due_at),
        }
    }

    fn enter(&self, stage: Stage) {
        if stage != Stage::Serving {
            self.is_stopped.set(true);
            self.timer.cancel();
            self.disconnect();
        }
    }

    fn is_idle(&self) -> bool {
        true
    }
}
