//! Repeated figures, and the rounds that give them.
//!
//! A virtual core's speed drifts over seconds. So subjects take turns in rounds of milliseconds,
//! and are compared within each round, where the drift cancels.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Each is a new set of processes, so that the spread includes their luck with memory and the JIT.
const GENERATIONS: usize = 3;
/// In each generation, unless rounds are long.
pub const ROUNDS: usize = 15;
/// With fewer samples, the spread is their whole range.
const ENOUGH_FOR_QUARTILES: usize = 8;

static IS_BRIEF: AtomicBool = AtomicBool::new(false);

/// In the order of their rounds.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

/// For a first look: from now on, nothing is repeated in new processes.
pub fn be_brief() {
    IS_BRIEF.store(true, Relaxed);
}

pub fn repeats(usual: usize) -> Range<usize> {
    0..if IS_BRIEF.load(Relaxed) { 1 } else { usual }
}

/// Starts each subject, and returns its figures from rounds in which all take turns.
pub fn take_turns<S, R, const N: usize>(
    subjects: [S; N],
    rounds: usize,
    start: impl Fn(&S) -> R,
    mut measure: impl FnMut(&S, &mut R) -> f64,
) -> [Samples; N] {
    let mut all = [(); N].map(|()| Samples::default());
    for _ in repeats(GENERATIONS) {
        let mut running = subjects.each_ref().map(&start);
        let warm_up = rounds.div_ceil(5);
        for round in 0..warm_up + rounds {
            for turn in 0..N {
                // Back and forth, so that none is always first.
                let at = if round % 2 == 0 { turn } else { N - 1 - turn };
                let figure = measure(&subjects[at], &mut running[at]);
                all[at].0.extend((round >= warm_up).then_some(figure));
            }
        }
    }
    all
}

/// For a round that would otherwise be so short that one interruption decides it.
pub fn mean_of(passes: usize, mut pass: impl FnMut() -> f64) -> f64 {
    (0..passes).map(|_| pass()).sum::<f64>() / passes as f64
}

impl Samples {
    /// Combines the figures of the same round.
    pub fn pair(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        assert_eq!(self.0.len(), other.0.len());
        self.0.iter().zip(&other.0).map(|(&own, &other)| combine(own, other)).collect()
    }

    pub fn over(&self, other: &Self) -> Self {
        self.pair(other, |own, other| own / other)
    }

    pub fn less(&self, other: &Self) -> Self {
        self.pair(other, |own, other| own - other)
    }

    /// Joins every so many rounds into one.
    pub fn means_of(&self, rounds: usize) -> Self {
        self.0.chunks_exact(rounds).map(|it| it.iter().sum::<f64>() / rounds as f64).collect()
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// The quartiles, or the lowest and highest of a few.
    pub fn spread(&self) -> (f64, f64) {
        let sorted = self.sorted();
        let outside = if sorted.len() < ENOUGH_FOR_QUARTILES { 0 } else { sorted.len() / 4 };
        (sorted[outside], sorted[sorted.len() - 1 - outside])
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}
