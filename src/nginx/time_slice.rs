//! Keeps one event from doing all the steps of a long job in a row.

use std::time::{Duration, Instant};

/// Once it is over, the next step waits until requests have had their turn. It goes by the clock,
/// since what a step costs depends on formats, `map`s and codecs.
#[derive(Clone, Copy)]
pub struct TimeSlice(Option<Instant>);

/// A slice for steps that are each a small part of it. A job that is done within the first few never
/// costs a look at the clock.
#[derive(Default)]
pub struct SteppedSlice {
    steps: usize,
    slice: Option<TimeSlice>,
}

impl TimeSlice {
    pub const UNLIMITED: Self = Self(None);

    pub fn start(length: Duration) -> Self {
        Self(Some(Instant::now() + length))
    }

    pub fn is_over(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }
}

impl SteppedSlice {
    const LENGTH: Duration = Duration::from_millis(1);
    const UNTIMED_STEPS: usize = 3;

    /// So many more steps are done. Returns whether there is time for another.
    pub fn has_time(&mut self, steps: usize) -> bool {
        self.steps += steps;
        self.steps < Self::UNTIMED_STEPS
            || !self.slice.get_or_insert_with(|| TimeSlice::start(Self::LENGTH)).is_over()
    }
}
