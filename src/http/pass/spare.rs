//! Keeps the last large body's memory for the next one, while such bodies keep coming.
//!
//! glibc would give it back to the system together with nginx's own copy of the body. To get those
//! pages again would add half to the cost of each record.

use std::rc::Rc;

use ngx_kafka_body::Values;

use crate::nginx::process::process_local;
use crate::nginx::{Timer, clock};

/// The heap keeps smaller blocks by itself.
const LEAST: usize = 128 * 1024;
const KEPT_FOR: u64 = 1_000;

process_local! {
    /// The timer frees it.
    static SPARE: Option<(Vec<u8>, Timer)>;
}

/// Returns a buffer for a body of that length, which may be empty.
pub fn take(len: usize) -> Vec<u8> {
    let spare = (len >= LEAST).then(|| SPARE.take()).flatten();
    spare.map(|(buffer, _)| buffer).unwrap_or_default()
}

pub fn keep(values: Values) {
    let buffer = values.into_buffer();
    if (LEAST..=Values::SMALL_BUFFER).contains(&buffer.capacity()) {
        let timer = Timer::cancelable(Rc::new(|| SPARE.set(None)));
        timer.set(clock::monotonic() + KEPT_FOR);
        SPARE.set(Some((buffer, timer)));
    }
}
