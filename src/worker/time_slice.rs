//! Keeps one event from doing all of a backlog's steps in a row.

use std::time::{Duration, Instant};

/// The longest single step takes about a millisecond more, so an event stays under two.
const LENGTH: Duration = Duration::from_micros(400);

/// Once it is over, the next step waits until requests have had their turn.
#[derive(Clone, Copy)]
pub struct TimeSlice(Option<Instant>);

impl TimeSlice {
    pub const UNLIMITED: Self = Self(None);

    pub fn start() -> Self {
        Self(Some(Instant::now()))
    }

    pub fn is_over(self) -> bool {
        self.0.is_some_and(|start| start.elapsed() >= LENGTH)
    }
}
