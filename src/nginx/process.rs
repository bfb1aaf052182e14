//! The process that we run in.

mod descriptors;
mod fork;
mod seccomp;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, mem, ptr, thread};

pub use descriptors::are_descriptors_short;
pub(crate) use fork::process_local;
pub use fork::{Local, is_forked_child, watch_for_forks};
use ngx::ffi;
pub use seccomp::is_filtered;

use super::notifier;

/// Returns false in the cache manager and loader, which run the same start-up hook.
pub fn serves_requests() -> bool {
    // SAFETY: a plain global.
    matches!(unsafe { ffi::ngx_process } as u32, ffi::NGX_PROCESS_WORKER | ffi::NGX_PROCESS_SINGLE)
}

/// Of the workers of one configuration, this is true for one, and for any that replaces it.
pub fn is_first_worker() -> bool {
    // SAFETY: a plain global.
    serves_requests() && unsafe { ffi::ngx_worker } == 0
}

pub fn id() -> u32 {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_pid as u32 }
}

pub fn is_alive(id: u32) -> bool {
    // SAFETY: signal 0 only asks.
    let result = unsafe { libc::kill(id as _, 0) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// Returns false in the master, and while the first configuration is read.
pub fn has_event_loop() -> bool {
    // SAFETY: plain globals, and there is always a cycle.
    unsafe {
        ffi::ngx_process as u32 != ffi::NGX_PROCESS_MASTER
            && !(*ffi::ngx_cycle).connections.is_null()
    }
}

/// Whether this is `nginx -s`, which reads the configuration only to find the master.
pub fn is_signaller() -> bool {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_process as u32 == ffi::NGX_PROCESS_SIGNALLER }
}

/// Workers are numbered from 0.
pub fn worker_number() -> usize {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_worker }
}

/// Whether the process is exiting gracefully.
pub fn is_exiting() -> bool {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_exiting != 0 }
}

/// Whether the process is in a fast stop.
pub fn is_terminating() -> bool {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_terminate != 0 }
}

/// The result tells this nginx from others, and is the same after a binary upgrade.
pub fn identity() -> Vec<u8> {
    // SAFETY: there is always a cycle.
    identity_of(unsafe { &*ffi::ngx_cycle })
}

pub fn identity_of(cycle: &ffi::ngx_cycle_t) -> Vec<u8> {
    // SAFETY: the core module's configuration has this type, and exists in a cycle that was read.
    let pid_file = unsafe {
        (*cycle.conf_ctx.add(ffi::ngx_core_module.index).read().cast::<ffi::ngx_core_conf_t>()).pid
    };
    [cycle.hostname, cycle.conf_file, pid_file].each_ref().map(|part| part.as_bytes()).join(&0)
}

/// Does what [`Conf::file_path`](super::Conf::file_path) does, once nginx is running.
pub fn file_path(name: &[u8]) -> PathBuf {
    // SAFETY: there is always a cycle.
    file_path_in(unsafe { &*ffi::ngx_cycle }, name)
}

pub(super) fn file_path_in(cycle: &ffi::ngx_cycle_t, name: &[u8]) -> PathBuf {
    [cycle.conf_prefix.as_bytes(), name].map(OsStr::from_bytes).iter().collect()
}

/// Starts a helper thread that can open files when the worker has no descriptor left.
///
/// `work` may use a [`Waker`](super::Waker). It must bring no other descriptor along and hand none
/// back, because the same number means another file in its thread.
pub fn spawn_with_own_descriptors(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let waker = notifier::waker_descriptor();
    spawn_helper(name, move || {
        if let Some(waker) = waker {
            // SAFETY: the thread is new, and `work` keeps to the rule above.
            unsafe { descriptors::leave_shared_table(waker) };
        }
        work();
    })
}

/// Starts a thread that takes no signals: nginx's handlers must interrupt its own event loop.
pub fn spawn_helper(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: both sets are initialised before they are read, and the mask is restored below.
    let previous = unsafe {
        let mut all = mem::zeroed();
        let mut previous = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut previous);
        previous
    };
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        // Waking a thread of this policy does not take the core from the event loop. That is not
        // worth the risk of a filter that kills for the call.
        if !seccomp::is_filtered() {
            // SAFETY: zero is the calling thread, and the only priority of this policy.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &mem::zeroed()) };
        }
        work()
    });
    // SAFETY: restores the mask that was saved above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    spawned.map(drop)
}
