//! An allocator that counts, per thread, so that a test can assert what code allocates.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Install with `#[global_allocator]`.
pub struct Meter;

#[derive(Clone, Copy, Debug)]
pub struct Allocations {
    pub count: usize,
    /// The most bytes held at once, beyond what was held at the start.
    pub peak: isize,
    /// Bytes still held at the end.
    pub held: isize,
}

const NONE: Allocations = Allocations { count: 0, peak: 0, held: 0 };

thread_local!(static SEEN: Cell<Allocations> = const { Cell::new(NONE) });

/// What `work` allocates on this thread.
pub fn measure_allocations<T>(work: impl FnOnce() -> T) -> (T, Allocations) {
    SEEN.set(NONE);
    drop(std::hint::black_box(Box::new(0)));
    assert_eq!(SEEN.replace(NONE).count, 1, "Meter is not the global allocator");
    let result = work();
    (result, SEEN.get())
}

fn note(count: usize, bytes: isize) {
    let seen = SEEN.get();
    let held = seen.held + bytes;
    SEEN.set(Allocations { count: seen.count + count, peak: seen.peak.max(held), held });
}

// SAFETY: every call goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(1, layout.size() as isize);
        // SAFETY: the caller's contract is the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note(1, size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(0, -(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
