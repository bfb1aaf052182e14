//! The records that are out for replay. The worker knows each by a number, which is never zero.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Leases {
    /// They are keyed by the number of their first record. The others follow it.
    all: BTreeMap<u32, Lease>,
    /// A number is left out between two leases, so that no range of numbers spans both.
    last_gap: u32,
}

struct Lease {
    segment: u128,
    topic: Arc<[u8]>,
    ordinals: Vec<u32>,
    /// So many of its records have been neither settled nor returned.
    open: usize,
}

/// Records that are out no longer.
pub(crate) struct Ended {
    pub segment: u128,
    pub topic: Arc<[u8]>,
    pub ordinals: Vec<Range<u32>>,
}

impl Leases {
    /// Returns the first record's number.
    pub fn add(&mut self, segment: u128, topic: &[u8], ordinals: Vec<u32>) -> u32 {
        let len = ordinals.len() as u32;
        // Numbers wrap, and a stalled lease can outlast a whole round of them.
        loop {
            let Some(gap) = self.last_gap.checked_add(len + 1) else {
                self.last_gap = 0;
                continue;
            };
            let before = self.all.range(..=gap).next_back();
            match before.map(|(first, lease)| first + lease.ordinals.len() as u32) {
                Some(end) if end > self.last_gap => self.last_gap = end,
                _ => {
                    self.last_gap = gap;
                    let lease =
                        Lease { segment, topic: topic.into(), open: ordinals.len(), ordinals };
                    self.all.insert(gap - len, lease);
                    return gap - len;
                }
            }
        }
    }

    /// Returns the segment that has the records of these numbers, and their ordinals in it.
    pub fn locate(&self, numbers: &Range<u32>) -> Option<(u128, &[u32])> {
        let (first, lease) = self.all.range(..=numbers.start).next_back()?;
        let positions = (numbers.start - first) as usize..numbers.end.checked_sub(*first)? as usize;
        Some((lease.segment, lease.ordinals.get(positions)?))
    }

    pub fn end(&mut self, numbers: &Range<u32>) -> Option<Ended> {
        let (segment, ordinals) = self.locate(numbers)?;
        let ordinals = ranges_of(ordinals).collect();
        let (&first, lease) = self.all.range_mut(..=numbers.start).next_back()?;
        let topic = lease.topic.clone();
        lease.open = lease.open.saturating_sub(numbers.len());
        if lease.open == 0 {
            self.all.remove(&first);
        }
        Some(Ended { segment, topic, ordinals })
    }

    pub fn clear(&mut self) {
        self.all.clear();
    }
}

/// Joins the ordinals that follow each other.
pub(crate) fn ranges_of(ordinals: &[u32]) -> impl Iterator<Item = Range<u32>> {
    ordinals.chunk_by(|a, b| a + 1 == *b).map(|row| row[0]..row[0] + row.len() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_wrap_around_a_lease_that_is_still_out() {
        let mut leases = Leases::default();
        assert_eq!([3, 2].map(|len| leases.add(7, b"t", (10..10 + len).collect())), [1, 5]);
        let ended = leases.end(&(1..4)).unwrap();
        assert_eq!((ended.segment, ended.ordinals), (7, std::iter::once(10..13).collect()));
        leases.last_gap = u32::MAX - 3;
        assert_eq!([3, 1].map(|len| leases.add(8, b"t", (0..len).collect())), [1, 8]);
        assert_eq!(leases.locate(&(6..7)), Some((7, &[11][..])));
        assert_eq!(leases.locate(&(6..9)), None);
    }
}
