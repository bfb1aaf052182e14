//! A worker's stages, and how long a cluster may take over each.

use std::cell::Cell;

use ngx_kafka_client::Millis;

/// In a fast stop the master may kill its workers from 1.55 s on.
const LAST_CHANCE: Millis = 1_400;
/// After a graceful exit nobody is in a hurry, so a slow disk gets this long.
const LAST_WRITES: Millis = 30_000;
/// With a spool, a fast stop waits this long for the batches in flight before it spools them too.
const LAST_ANSWERS: Millis = 400;
/// Once a worker has been exiting this long, and a record has waited as long, it puts all that it
/// holds on disk. Service managers kill it from five seconds on, whatever `drain_timeout` says.
const SECURE_AFTER: Millis = 2_000;

/// A worker passes through these in order, and may skip any but the last two.
///
/// Within a graceful exit, time alone takes each cluster from `Draining` to `Securing` and
/// `OutOfTime`. A new record takes it back, to `Draining` unless an older one is overdue.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Serving,
    /// A graceful exit has begun. Nothing lingers, and no more is replayed.
    Draining,
    /// The worker may soon be killed, so everything goes to disk, and batches in flight as copies.
    Securing,
    /// `drain_timeout` or `worker_shutdown_timeout` has passed. Only clients keep the worker.
    OutOfTime,
    /// The event loop has ended. Sending goes on briefly, and spooling for as long as is allowed.
    Stopping,
    Stopped,
}

/// Returns how long a worker may stay in [`Stage::Stopping`].
pub fn time_to_stop(is_fast_stop: bool) -> Millis {
    if is_fast_stop { LAST_CHANCE } else { LAST_WRITES }
}

/// One cluster's way through the stages.
pub(crate) struct Exit {
    /// The stage that the worker has entered last.
    entered: Cell<Stage>,
    entered_at: Cell<Millis>,
    /// The end of draining or, once the worker is stopping, of sending.
    deadline: Cell<Millis>,
    drain_timeout: Millis,
}

impl Exit {
    pub fn new(drain_timeout: Millis) -> Self {
        Self {
            entered: Cell::default(),
            entered_at: Cell::new(0),
            deadline: Cell::new(0),
            drain_timeout,
        }
    }

    pub fn enter(&self, stage: Stage, now: Millis) {
        let has_drained_in_vain =
            self.entered.get() != Stage::OutOfTime && self.stage(now) >= Stage::OutOfTime;
        self.deadline.set(match stage {
            Stage::Draining => now + self.drain_timeout,
            Stage::Stopping if !has_drained_in_vain => now + LAST_CHANCE,
            _ => now,
        });
        self.entered.set(stage);
        self.entered_at.set(now);
    }

    pub fn stage(&self, now: Millis) -> Stage {
        let deadline = self.deadline.get();
        match self.entered.get() {
            Stage::Draining if now >= deadline => Stage::OutOfTime,
            Stage::Draining if now + self.drain_timeout >= deadline + SECURE_AFTER => {
                Stage::Securing
            }
            stage => stage,
        }
    }

    /// Does as [`stage`](Self::stage), but new records do not keep an older one from the disk.
    /// `longest_wait` tells how long the oldest has waited.
    pub fn stage_of_records(&self, longest_wait: impl FnOnce() -> Millis, now: Millis) -> Stage {
        let stage = self.stage(now);
        let is_overdue = stage == Stage::Draining
            && now >= self.entered_at.get() + SECURE_AFTER
            && longest_wait() >= SECURE_AFTER;
        if is_overdue { Stage::Securing } else { stage }
    }

    /// Starts `drain_timeout` anew in a graceful exit, and returns its end.
    #[inline]
    pub fn extend_drain(&self, now: Millis) -> Option<Millis> {
        if self.entered.get() != Stage::Draining {
            return None;
        }
        self.deadline.set(now + self.drain_timeout);
        Some(self.deadline.get())
    }

    /// Returns the end of `drain_timeout`, while that is running.
    pub fn drain_deadline(&self, now: Millis) -> Option<Millis> {
        matches!(self.stage(now), Stage::Draining | Stage::Securing).then(|| self.deadline.get())
    }

    /// Returns when a stopping worker gives up on Kafka. That is sooner if it can spool the rest.
    pub fn halt_time(&self, can_spool: bool) -> Millis {
        let reserved = if can_spool { LAST_CHANCE - LAST_ANSWERS } else { 0 };
        self.deadline.get().saturating_sub(reserved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_takes_a_graceful_exit_on_and_a_record_takes_it_back() {
        let exit = Exit::new(10_000);
        assert_eq!(exit.extend_drain(0), None);
        exit.enter(Stage::Draining, 1_000);
        assert_eq!(
            [2_999, 3_000, 10_999, 11_000].map(|now| exit.stage(now)),
            [Stage::Draining, Stage::Securing, Stage::Securing, Stage::OutOfTime]
        );
        assert_eq!(exit.drain_deadline(11_000), None);
        assert_eq!(exit.extend_drain(12_000), Some(22_000));
        assert_eq!(exit.stage(12_000), Stage::Draining);
    }

    #[test]
    fn a_stop_waits_for_kafka_unless_the_drain_has_run_out() {
        for (before, wait) in
            [(Stage::Serving, 1_400), (Stage::OutOfTime, 1_400), (Stage::Draining, 0)]
        {
            let exit = Exit::new(1_000);
            exit.enter(before, 0);
            exit.enter(Stage::Stopping, 5_000);
            assert_eq!(exit.halt_time(false), 5_000 + wait);
            assert_eq!(exit.halt_time(true), 4_000 + wait);
        }
    }
}
