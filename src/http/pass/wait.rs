//! A request that waits for the broker.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use ngx_kafka_client::{Delivery, Failure, Millis, Outcome};

use super::answer::{Report, Style};
use crate::http::CONTEXT;
use crate::nginx::http::{Request, Suspended, Verdict};
use crate::nginx::{Timer, log};
use crate::worker::Driver;
use crate::worker::listeners::{Listener, Ticket};

/// One event withdraws this many records, and lists as many in the answer.
const RECORDS_PER_EVENT: usize = 2048;

pub struct Wait {
    ticket: Ticket,
    /// It runs at the deadline or in the event after the last outcome, and then until all is done.
    timer: Timer,
    deadline: Millis,
    style: Style,
    request: OnceCell<Suspended>,
    records: RefCell<Records>,
    /// It owns itself while it withdraws the records of a request that has gone.
    abandoned: Cell<Option<Rc<Self>>>,
}

/// The request's context owns this. Dropping it, as when the client leaves, withdraws the records.
pub struct Waiting(Rc<Wait>);

#[derive(Default)]
struct Records {
    driver: Weak<Driver>,
    topic: Vec<u8>,
    /// Each has a serial and the position of its record, from which on both rise together.
    runs: Vec<(u64, usize)>,
    is_sliced: bool,
    results: Vec<Option<Result<Delivery, Failure>>>,
    unsettled: usize,
    /// So many results are final and in the report, and so many of those are in its list.
    closed: usize,
    listed: usize,
    report: Report,
    /// Only the first failure is logged.
    has_logged: bool,
}

impl Wait {
    pub fn new(style: Style, deadline: Millis) -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| {
            let weak = this.clone();
            let timer = Timer::holding(Rc::new(move || {
                if let Some(wait) = weak.upgrade() {
                    wait.finish_some();
                }
            }));
            Self {
                ticket: Ticket::new(this.clone()),
                timer,
                deadline,
                style,
                request: OnceCell::new(),
                records: RefCell::default(),
                abandoned: Cell::new(None),
            }
        })
    }

    pub fn id(&self) -> u32 {
        self.ticket.id()
    }

    pub fn deadline(&self) -> Millis {
        self.deadline
    }

    /// These are the body's next records.
    pub fn expect(&self, topic: &[u8], serials: Range<u64>) {
        let records = &mut *self.records.borrow_mut();
        topic.clone_into(&mut records.topic);
        let count = (serials.end - serials.start) as usize;
        records.runs.push((serials.start, records.results.len()));
        records.results.resize(records.results.len() + count, None);
        records.unsettled += count;
    }

    /// The body has `count` records, which come in slices.
    pub fn expect_slices(&self, count: usize) {
        let records = &mut *self.records.borrow_mut();
        // Growing by steps would copy megabytes in one event.
        records.results.reserve_exact(count);
        records.is_sliced = true;
    }

    /// All records are queued. Returns a verdict only if the request cannot wait.
    pub fn start(
        self: &Rc<Self>,
        request: &Request,
        driver: &Rc<Driver>,
        topic: &[u8],
    ) -> Option<Verdict> {
        let mut records = self.records.borrow_mut();
        records.driver = Rc::downgrade(driver);
        topic.clone_into(&mut records.topic);
        self.timer.set(self.deadline);
        if records.unsettled == 0 {
            self.timer.post();
        }
        drop(records);
        let waiting = Waiting(self.clone());
        let Some((context, suspended)) = CONTEXT.suspend(request) else {
            return Some(Verdict::page(500));
        };
        self.request.get_or_init(|| suspended);
        context.wait.replace(Some(waiting));
        None
    }

    fn finish_some(&self) {
        let mut records = self.records.borrow_mut();
        let abandoned = self.abandoned.take();
        if !(records.close_some() && (abandoned.is_some() || records.list_some(self.style))) {
            self.abandoned.set(abandoned);
            return self.timer.hold_and_post();
        }
        self.timer.cancel();
        let Records { report, .. } = std::mem::take(&mut *records);
        drop(records);
        if let (Some(request), None) = (self.request.get(), abandoned) {
            request.resume(|request| report.send(request, self.style));
        }
    }
}

impl Records {
    fn position_of(&self, serial: u64) -> Option<usize> {
        let run = self.runs.partition_point(|&(first, _)| first <= serial).checked_sub(1)?;
        let (first, position) = self.runs[run];
        Some(position + (serial - first) as usize)
    }

    fn serial_at(&self, position: usize) -> u64 {
        let (serial, first) = self.runs[self.runs.partition_point(|run| run.1 <= position) - 1];
        serial + (position - first) as u64
    }

    /// Takes the record back if it has not been sent, and notes what is known of it.
    fn close_next(&mut self) {
        let withdraw = || Err(Driver::withdraw(&self.driver, self.serial_at(self.closed)));
        let result = self.results[self.closed].unwrap_or_else(withdraw);
        self.results[self.closed] = Some(result);
        self.report.note(result);
        self.closed += 1;
    }

    /// Returns whether all are closed.
    fn close_some(&mut self) -> bool {
        let most = if self.unsettled == 0 { 16 * RECORDS_PER_EVENT } else { RECORDS_PER_EVENT };
        for _ in self.closed..self.results.len().min(self.closed + most) {
            self.close_next();
        }
        self.closed == self.results.len()
    }

    /// Returns whether the report is whole.
    fn list_some(&mut self, style: Style) -> bool {
        if !self.report.needs_list(style) {
            return true;
        } else if self.listed == 0 {
            self.report.start_list(&self.topic, self.results.len());
        }
        for result in self.results[self.listed..].iter().take(RECORDS_PER_EVENT).flatten() {
            self.report.list(*result);
            self.listed += 1;
        }
        self.listed == self.results.len()
    }

    /// Nobody could tell a client that has left which part of its large body was written. So once
    /// any record has gone to Kafka, the rest goes too.
    fn withdraw_all_or_none(&self) {
        if self.unsettled == self.results.len() {
            let ends = self.runs.iter().skip(1).map(|run| run.1).chain([self.results.len()]);
            let serials = (self.runs.iter().zip(ends))
                .map(|(&(serial, start), end)| serial..serial + (end - start) as u64);
            Driver::withdraw_all_or_none(&self.driver, serials.collect());
        }
    }
}

impl Listener for Wait {
    fn outcome(&self, Outcome { serial, result, .. }: Outcome) {
        let records = &mut *self.records.borrow_mut();
        let position = records.position_of(serial).filter(|&it| it >= records.closed);
        let Some(slot) = position.and_then(|it| records.results.get_mut(it)) else { return };
        if let Err((failure, cause)) = &result
            && !std::mem::replace(&mut records.has_logged, true)
        {
            let topic = records.topic.escape_ascii();
            let reason = failure.reason.name();
            log::write(log::INFO, &format!("kafka_pass: topic \"{topic}\": {cause} ({reason})"));
        }
        // A producer that was rebuilt may report a record again.
        let is_new = slot.replace(result.map_err(|(failure, _)| failure)).is_none();
        records.unsettled -= usize::from(is_new);
        if records.unsettled == 0 && self.request.get().is_some() {
            self.timer.post();
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let wait = &self.0;
        let mut records = wait.records.borrow_mut();
        let is_whole = records.is_sliced && records.closed == 0;
        if is_whole {
            records.withdraw_all_or_none();
        }
        if is_whole || records.unsettled == 0 {
            *records = Records::default();
            return wait.timer.cancel();
        }
        drop(records);
        wait.abandoned.set(Some(wait.clone()));
        wait.finish_some();
    }
}
