//! Returns freed memory to the system, which glibc does less and less as blocks get larger.
//!
//! Its thresholds are left alone: they are nginx's and other modules' too.

use std::hint::black_box;

/// Below the size from which glibc may map a block on its own.
const BLOCK: usize = 120 * 1024;
/// Together more than a helper thread has in use at any time.
const BLOCKS: usize = 128;

pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: has no preconditions, and touches only what is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// [`trim`] passes over the free end of a thread's own arena, so a block is put beyond that.
pub fn trim_from_helper() {
    let mut blocks: Vec<_> = (0..BLOCKS).map(|_| Vec::<u8>::with_capacity(BLOCK)).collect();
    let last = black_box(&mut blocks).pop();
    drop(blocks);
    trim();
    drop(black_box(last));
}
