//! How long one event may work on a body.

use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_millis(1);
/// A body whose steps are all done before this many never costs a look at the clock.
const UNTIMED_STEPS: usize = 3;

/// It goes by the clock, since what a record costs depends on its format and its `map`s.
#[derive(Default)]
pub struct Slice {
    steps: usize,
    end: Option<Instant>,
}

impl Slice {
    /// So many more steps are done, each a small part of a slice. Returns whether there is time for
    /// another.
    pub fn has_time(&mut self, steps: usize) -> bool {
        self.steps += steps;
        if self.steps < UNTIMED_STEPS {
            return true;
        }
        let now = Instant::now();
        now < *self.end.get_or_insert(now + LENGTH)
    }
}
