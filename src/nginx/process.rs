//! The process that we run in.

use std::{io, mem, ptr, thread};

use ngx::ffi;

/// False in the cache manager and loader, which run the same start-up hook.
pub fn serves_requests() -> bool {
    // SAFETY: a plain global.
    matches!(unsafe { ffi::ngx_process } as u32, ffi::NGX_PROCESS_WORKER | ffi::NGX_PROCESS_SINGLE)
}

/// Starts a thread that takes no signals: nginx's handlers must interrupt its own event loop.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: both sets are initialised before they are read, and the mask is restored below.
    let previous = unsafe {
        let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut previous);
        previous
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: restores the mask that was saved above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    spawned.map(drop)
}
