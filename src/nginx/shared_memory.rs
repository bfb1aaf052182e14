//! Words that a master shares with all the processes that it starts from then on.

use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice};

/// Its words start as zeros, and take memory only where they are touched.
pub struct Mapping {
    start: *mut libc::c_void,
    bytes: usize,
}

impl Mapping {
    pub fn new(bytes: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A core dump would make all of it resident, and a huge page much of it.
        for advice in [libc::MADV_DONTDUMP, libc::MADV_NOHUGEPAGE] {
            // SAFETY: advice on our own mapping, which changes no contents.
            unsafe { libc::madvise(start, bytes, advice) };
        }
        Ok(Self { start, bytes })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is only ever seen as atomics.
        unsafe { slice::from_raw_parts(self.start.cast(), self.bytes / size_of::<AtomicU64>()) }
    }

    pub fn leak(self) -> &'static [AtomicU64] {
        Box::leak(Box::new(self)).words()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start, self.bytes) };
    }
}

/// Gives back whole pages of a [`Mapping`]. They may read as zeros afterwards.
pub fn release(words: &[AtomicU64]) {
    // SAFETY: atomics may change at any time, and the pages stay mapped.
    unsafe {
        libc::madvise(words.as_ptr().cast_mut().cast(), size_of_val(words), libc::MADV_REMOVE)
    };
}
