//! A body that takes more than one event: it is decoded, split and queued in slices.
//!
//! A worker's large bodies take turns, so that only one of them is in memory in its decoded form.
//! Its records are tentative until the last is in the ring. Whatever ends the request before that
//! leaves nothing written.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use ngx_kafka_body::Values;
use ngx_kafka_client::{Producer, Reason};
use ngx_kafka_store::fail_point;

use super::answer::Refusal;
use super::body::{self, Reading};
use super::records::{Common, KeptSubmission, Maker, Submission};
use super::spare;
use crate::http::CONTEXT;
use crate::nginx::http::{PausedValues, Request, Suspended, Verdict};
use crate::nginx::process::process_local;
use crate::nginx::{SteppedSlice, Timer, clock, guard};

/// One step queues records up to this weight. A record weighs its value, and this much more.
const STEP: usize = 32 * 1024;
const RECORD_WEIGHT: usize = 2 * 1024;

process_local! {
    /// It is the first one's turn.
    static JOBS: VecDeque<Rc<Job>>;
}

pub enum Stage {
    /// Nothing has been done, or kept.
    Waiting,
    Reading(Box<Reading>),
    Split(Values),
    Queueing(Values, Box<Progress>),
    /// The records are on their way from the tentative ones to their topic.
    Confirmed(Values),
    /// The request needs nothing more, and the memory is being given back.
    Over(Values),
}

pub struct Progress {
    queued: usize,
    common: Common,
    /// It is `None` only during a slice.
    variables: Option<PausedValues>,
}

struct Job {
    request: Suspended,
    submission: KeptSubmission,
    stage: RefCell<Stage>,
    /// It runs for each slice, and at the timeout of a job that is waiting for its turn.
    timer: Timer,
}

/// Returns a verdict only if the request cannot wait. `stage` is how far the first event has come.
pub fn start(request: &Request, submission: Submission, stage: Stage) -> Option<Verdict> {
    // With `ack=buffer`, a client need not stay for its records to be written.
    let suspended = match submission.wait {
        Some(_) => CONTEXT.suspend(request),
        None => CONTEXT.suspend_unwatched(request),
    };
    let Some((_, request)) = suspended else { return Some(Verdict::page(500)) };
    let is_first = JOBS.with_borrow(|jobs| jobs.is_empty());
    let job = Rc::new_cyclic(|this: &Weak<Job>| {
        let this = this.clone();
        let run = move || {
            if let Some(job) = this.upgrade() {
                run_slice(&job);
            }
        };
        Job {
            request,
            submission: submission.keep(),
            stage: RefCell::new(if is_first { stage } else { Stage::Waiting }),
            timer: Timer::holding(Rc::new(run)),
        }
    });
    if is_first {
        job.timer.hold_and_post();
    } else if let Some(wait) = submission.wait {
        job.timer.set(wait.deadline());
    }
    JOBS.with_borrow_mut(|jobs| jobs.push_back(job));
    None
}

#[inline(never)]
fn run_slice(job: &Rc<Job>) {
    let is_first = JOBS.with_borrow(|jobs| jobs.front().is_some_and(|it| Rc::ptr_eq(it, job)));
    if is_first {
        // Should this slice panic, there is still another.
        job.timer.hold_and_post();
    }
    if !job.is_over() && !job.request.go_on(|request| job.work(request, is_first)) {
        // As when records are withdrawn, a client that has left counts as a timeout.
        job.end(Reason::Timeout);
    }
    if is_first && job.release_some() {
        job.timer.cancel();
        spare::keep(job.stage.borrow_mut().take_values());
        JOBS.with_borrow_mut(|jobs| {
            jobs.pop_front();
            if let Some(next) = jobs.front() {
                next.timer.hold_and_post();
            }
        });
    }
}

impl Job {
    fn is_over(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Over(_))
    }

    fn release_some(&self) -> bool {
        let Stage::Over(values) = &mut *self.stage.borrow_mut() else { return false };
        values.release_some()
    }

    /// Returns the answer, if that is due now.
    fn work(&self, request: &Request, is_first: bool) -> Option<Verdict> {
        let is_confirmed = || matches!(*self.stage.borrow(), Stage::Confirmed(_));
        let wait = self.submission.wait.as_ref();
        let is_late = !is_first || wait.is_some_and(|it| clock::monotonic() >= it.deadline());
        let result = if is_late && !is_confirmed() {
            Some(Err(Reason::Timeout.into()))
        } else {
            guard(None, || Some(self.submission.with(|it| self.advance(request, it))))
        };
        let (refusal, reason) = match result {
            Some(Ok(verdict)) => return verdict,
            Some(Err(refusal)) => (refusal, Reason::Timeout),
            None if is_confirmed() => (Refusal::maybe_written(Reason::Lost), Reason::Lost),
            None => (Reason::Lost.into(), Reason::Lost),
        };
        if let Stage::Queueing(_, progress) = &mut *self.stage.borrow_mut() {
            // An `error_page` must find the variables as they were.
            drop(progress.variables.take().map(|paused| request.resume_values(paused)));
        }
        self.end(reason);
        Some(refusal.send(request, self.submission.pass.style))
    }

    /// Records that are still tentative count as refused for this reason.
    fn end(&self, reason: Reason) {
        let stage = &mut *self.stage.borrow_mut();
        if let Stage::Queueing(values, progress) = stage {
            let unoffered = values.len() - progress.queued;
            self.submission.with(|Submission { driver, offer, .. }| {
                driver.change(|producer| {
                    producer.count_refusal_in(offer.topic, reason);
                    producer.refuse_tentative(producer.tentative_records() + unoffered, 0, reason);
                });
            });
        }
        *stage = Stage::Over(stage.take_values());
    }

    /// Does one slice of the work.
    fn advance(
        &self,
        request: &Request,
        submission: Submission,
    ) -> Result<Option<Verdict>, Refusal> {
        let _body_from_file = request.provide_request_body(submission.in_use, body::MAX_SENT);
        let stage = &mut *self.stage.borrow_mut();
        let tentative = submission.driver.change(|producer| producer.tentative_records());
        stage.prepare(request, submission, tentative == 0)?;
        let mut verdict = None;
        match stage {
            Stage::Reading(reading) => {
                fail_point::reach("reading");
                if reading.work(request)? {
                    *stage = Stage::Split(stage.take_values());
                }
            }
            Stage::Split(values) if submission.is_quick(values) => {
                verdict = submission.queue_values(request, values)?;
                *stage = Stage::Over(stage.take_values());
            }
            Stage::Confirmed(_) if tentative > 0 => fail_point::reach("confirmed"),
            // The producer has started afresh after a panic.
            Stage::Queueing(_, progress) if tentative != progress.queued => {
                return Err(Reason::Lost.into());
            }
            Stage::Queueing(values, progress) => {
                if let Err(reason) = progress.queue_some(request, submission, values) {
                    let refusal = progress.common.refusal(reason);
                    *stage = Stage::Over(stage.take_values());
                    return Err(refusal);
                } else if progress.queued == values.len() {
                    submission.driver.change(Producer::confirm_tentative);
                    *stage = Stage::Confirmed(stage.take_values());
                } else {
                    fail_point::reach("queueing");
                }
            }
            Stage::Confirmed(values) => {
                verdict = submission.answer(request, values.len());
                *stage = Stage::Over(stage.take_values());
            }
            Stage::Waiting | Stage::Split(_) | Stage::Over(_) => {}
        }
        Ok(verdict)
    }
}

impl Stage {
    /// Moves on to a stage that has work, if that can begin. It `can_queue` once the last body's
    /// tentative records have left.
    fn prepare(
        &mut self,
        request: &Request,
        submission: Submission,
        can_queue: bool,
    ) -> Result<(), Refusal> {
        match self {
            Self::Waiting => {
                let encoding = body::encoding(request, submission.pass)?;
                let limit = submission.largest_body(request);
                *self = Self::Reading(
                    Reading::start(request, submission.pass, encoding, limit)?.into(),
                );
            }
            Self::Split(values) if can_queue && !submission.is_quick(values) => {
                let common = submission.common(request, values.len(), values.bytes())?;
                if let Some(wait) = submission.wait {
                    wait.expect_slices(values.len());
                }
                let variables = request.for_each_value(values.len(), submission.in_use).pause();
                let progress = Progress { queued: 0, common, variables: Some(variables) };
                *self = Self::Queueing(self.take_values(), progress.into());
            }
            _ => {}
        }
        Ok(())
    }

    fn take_values(&mut self) -> Values {
        match std::mem::replace(self, Self::Waiting) {
            Self::Waiting => Values::default(),
            Self::Reading(reading) => reading.into_values(),
            Self::Split(values)
            | Self::Queueing(values, _)
            | Self::Confirmed(values)
            | Self::Over(values) => values,
        }
    }
}

impl Progress {
    /// After a refusal, all of the body's records have been counted as refused.
    fn queue_some(
        &mut self,
        request: &Request,
        submission: Submission,
        values: &Values,
    ) -> Result<(), Reason> {
        let each = request.resume_values(self.variables.take().unwrap_or_default());
        let mut maker = Maker::new(request, submission, &mut self.common, each);
        let queued = &mut self.queued;
        let serials = submission.driver.produce(|producer, now| {
            let first = producer.next_serial();
            let mut slice = SteppedSlice::default();
            let mut weight = 0;
            while let Some(value) = values.get(*queued) {
                if let Err(reason) = maker.offer::<true>(producer, *queued, value, now) {
                    let least_bytes = submission.least_bytes(values.bytes());
                    return Err(producer.refuse_tentative(values.len(), least_bytes, reason));
                }
                *queued += 1;
                weight += value.len() + RECORD_WEIGHT;
                if weight >= STEP && !slice.has_time(std::mem::take(&mut weight) / STEP) {
                    break;
                }
            }
            Ok(first..producer.next_serial())
        })?;
        if self.queued < values.len() {
            self.variables = Some(maker.each.pause());
        }
        if let Some(wait) = submission.wait {
            wait.expect(submission.topic, serials);
        }
        Ok(())
    }
}
