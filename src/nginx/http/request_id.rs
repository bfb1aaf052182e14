//! `$request_id`, for a request that has not needed it before.
//!
//! nginx asks OpenSSL for each id, which under OpenSSL 3 takes more instructions than all the rest
//! of a record. So we draw many ids at once from the kernel, and leave each where nginx would have
//! put its own. Whatever reads the variable later gets the same.

use std::cell::RefCell;

use super::Request;
use crate::nginx::{OK, VariableIndex, variables};

const BATCH: usize = 64;

type Random = [u8; 16];

/// The first `left` ids have not been given out. Only a process that serves requests draws any.
struct Batch {
    ids: [Random; BATCH],
    left: usize,
}

impl Request {
    /// `index` is that of `$request_id`.
    #[inline(never)]
    pub fn id(&self, index: VariableIndex) -> Option<&[u8]> {
        let request = self.fields();
        let slot = request.variables.wrapping_add(index.0 as usize);
        // SAFETY: the index is of this request's configuration, so the request has this slot.
        let is_known = unsafe { (*slot).valid() != 0 };
        if !is_known && let Some(random) = draw() {
            // SAFETY: as above, and the pool is the request's.
            if unsafe { variables::fill(slot, request.pool, Some(&to_hex(random))) } != OK {
                return None;
            }
        }
        self.variable(index)
    }
}

/// Returns `None` if the kernel gives no random bytes. nginx then makes the id.
fn draw() -> Option<Random> {
    thread_local! {
        static IDS: RefCell<Batch> = const { RefCell::new(Batch { ids: [[0; _]; _], left: 0 }) };
    }

    IDS.with_borrow_mut(|batch| {
        if batch.left == 0 {
            getrandom::fill(batch.ids.as_flattened_mut()).ok()?;
            batch.left = BATCH;
        }
        batch.left -= 1;
        Some(batch.ids[batch.left])
    })
}

/// Every bit is random, so the digits may come in the order that is fastest to write.
fn to_hex(random: Random) -> [u8; 32] {
    let digit = |value: u8| value + if value < 10 { b'0' } else { b'a' - 10 };
    let mut text = [0; _];
    for (at, byte) in random.into_iter().enumerate() {
        text[at] = digit(byte >> 4);
        text[16 + at] = digit(byte & 15);
    }
    text
}
