//! How often a queue has failed, for a producer with limited attempts.

/// They count against the records that the queue had at the first failure.
#[derive(Default)]
pub(crate) struct Attempts {
    failed: u32,
    below_serial: u64,
}

impl Attempts {
    /// Counts a failure of a queue that starts with the serial `oldest`. If it was the last, returns
    /// the serial below which records have had all.
    pub fn add(&mut self, limit: u32, oldest: u64, next_serial: u64) -> Option<u64> {
        if self.failed == 0 || oldest >= self.below_serial {
            *self = Self { failed: 0, below_serial: next_serial };
        }
        self.failed = (self.failed + 1) % limit.max(1);
        (self.failed == 0).then_some(self.below_serial)
    }

    pub fn reset(&mut self) {
        self.failed = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_attempt_gives_up_only_the_records_that_had_all_of_them() {
        let mut attempts = Attempts::default();
        let ends = [2, 3, 3, 3].map(|next_serial| attempts.add(3, 0, next_serial));
        assert_eq!(ends, [None, None, Some(2), None]);
    }

    #[test]
    fn the_count_begins_anew_once_its_records_have_left_and_not_before() {
        let mut attempts = Attempts::default();
        let ends = [0, 2, 4].map(|oldest| attempts.add(2, oldest, oldest + 3));
        assert_eq!(ends, [None, Some(3), None]);
        assert_eq!([7, 7].map(|oldest| attempts.add(2, oldest, 9)), [None, Some(9)]);
    }
}
