//! What the tests of every crate share.

mod allocations;

pub use allocations::{Allocations, Meter, measure_allocations};
pub use fastrand::Rng;

/// A generator seeded from `SEED`, or at random. The seed is printed so that a failure can be
/// replayed.
pub fn seeded() -> Rng {
    let seed = setting("SEED").unwrap_or_else(|| fastrand::u64(..u64::from(u32::MAX)));
    println!("SEED={seed}");
    Rng::with_seed(seed)
}

/// A number from the environment.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a number")))
}

/// One of `choices`.
pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Up to `max` bytes that mix plain text, characters that need escaping, valid UTF-8 and noise.
pub fn awkward_bytes(rng: &mut Rng, max: usize) -> Vec<u8> {
    let len = rng.usize(..=max);
    let noise = pick(rng, &[0, 2, 20, 100]);
    let mut bytes = Vec::new();
    while bytes.len() < len {
        if rng.u8(..100) >= noise {
            bytes.push(rng.alphanumeric() as u8);
        } else if rng.bool() {
            bytes.push(rng.u8(..));
        } else {
            bytes.extend(pick(rng, &["\"", "\\", "\t", "\x7f", "é", "€", "😀", "?"]).bytes());
        }
    }
    bytes.truncate(len);
    bytes
}
