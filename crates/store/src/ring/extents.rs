//! Which parts of a ring's memory are in use, oldest first.
//!
//! A ring that wraps early must still be able to fill the memory that it skipped, so its contents
//! can lie in more than the usual two runs.

use std::collections::VecDeque;
use std::ops::Range;

/// Every run ends in a marker of this size, and entries are aligned to it.
pub(super) const MARKER: usize = 4;

const MAX_EXTENTS: usize = 32;

pub(super) struct Extents {
    bounds: Range<usize>,
    /// Finished runs, each without its marker.
    closed: VecDeque<Range<usize>>,
    /// The run being written. Its end is the head.
    open: Range<usize>,
    /// Where the free space after the head ends.
    limit: usize,
    /// Bytes in runs, without markers.
    used: usize,
}

impl Extents {
    pub fn new(bounds: Range<usize>) -> Self {
        let closed = VecDeque::with_capacity(MAX_EXTENTS);
        Self { open: bounds.start..bounds.start, limit: bounds.end, bounds, closed, used: 0 }
    }

    /// `runs` are in use, oldest first, and the last of them is open.
    pub fn from_runs(bounds: Range<usize>, mut runs: Vec<Range<usize>>) -> Self {
        let mut extents = Self::new(bounds);
        extents.used = runs.iter().map(Range::len).sum();
        if let Some(open) = runs.pop() {
            extents.open = open;
        }
        extents.closed.extend(runs);
        extents.extend_limit();
        extents
    }

    pub fn bounds(&self) -> Range<usize> {
        self.bounds.clone()
    }

    #[inline]
    pub fn head(&self) -> usize {
        self.open.end
    }

    pub fn tail(&self) -> usize {
        self.closed.front().unwrap_or(&self.open).start
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.used
    }

    /// The end of the highest run.
    pub fn top(&self) -> usize {
        self.runs().map(|run| run.end + MARKER).max().unwrap_or(0)
    }

    pub fn is_one_run(&self) -> bool {
        self.closed.is_empty()
    }

    /// The space at the head, less the marker that must follow.
    #[inline]
    pub fn at_head(&self) -> Range<usize> {
        self.open.end..self.limit - MARKER
    }

    /// The largest space that could start a new run, less its marker.
    pub fn elsewhere(&self) -> Option<Range<usize>> {
        if self.closed.len() == MAX_EXTENTS {
            return None;
        }
        let starts = self.closed.iter().map(|run| run.end + MARKER).chain([self.bounds.start]);
        let gaps = starts.map(|start| start..self.free_until(start) - MARKER);
        gaps.filter(|gap| !gap.is_empty()).max_by_key(Range::len)
    }

    /// Continues at `start`, which is free.
    pub fn jump(&mut self, start: usize) {
        self.limit = self.free_until(start);
        self.closed.push_back(std::mem::replace(&mut self.open, start..start));
    }

    #[inline]
    pub fn grow(&mut self, len: usize) {
        self.open.end += len;
        self.used += len;
    }

    /// Frees `len` bytes at the tail, all in one run.
    #[inline]
    pub fn shrink(&mut self, len: usize) {
        self.closed.front_mut().unwrap_or(&mut self.open).start += len;
        self.used -= len;
    }

    /// Frees everything up to the head.
    pub fn clear(&mut self) {
        self.closed.clear();
        self.open.start = self.open.end;
        self.used = 0;
        self.extend_limit();
    }

    /// Forgets the oldest run, which is empty.
    pub fn drop_oldest(&mut self) {
        self.closed.pop_front();
    }

    /// Lets the head use what was freed ahead of it.
    pub fn extend_limit(&mut self) {
        self.limit = self.free_until(self.open.end + MARKER);
    }

    fn free_until(&self, from: usize) -> usize {
        let starts = self.runs().map(|run| run.start);
        starts.filter(|&start| start >= from).min().unwrap_or(self.bounds.end)
    }

    fn runs(&self) -> impl Iterator<Item = &Range<usize>> {
        self.closed.iter().chain([&self.open])
    }
}
