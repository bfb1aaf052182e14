//! Words that a master shares with all the processes that it starts from then on.

use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice};

/// The words start as zeros, take memory only where they are touched, and are never unmapped.
pub fn map(bytes: usize) -> io::Result<&'static [AtomicU64]> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping overlaps nothing, is aligned, and is only ever seen as atomics.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A core dump would make all of it resident, and a huge page much of it.
        libc::madvise(start, bytes, libc::MADV_DONTDUMP);
        libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE);
        Ok(slice::from_raw_parts(start.cast(), bytes / size_of::<AtomicU64>()))
    }
}

/// Gives back whole pages of what [`map`] has returned. They may read as zeros afterwards.
pub fn release(words: &[AtomicU64]) {
    // SAFETY: atomics may change at any time, and the pages stay mapped.
    unsafe {
        libc::madvise(words.as_ptr().cast_mut().cast(), size_of_val(words), libc::MADV_REMOVE)
    };
}
