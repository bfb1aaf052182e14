//! Closes a large body's temporary file away from the event loop.
//!
//! The file has no name, so closing it frees all its pages and blocks in one system call. That takes
//! about a millisecond for every four megabytes.

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ngx::ffi::{self, ngx_http_request_t, ngx_pool_cleanup_file_t};

use super::Request;
use crate::nginx::{guard, process};

const LARGE: ffi::off_t = 4 * 1024 * 1024;
/// A disk that is this far behind holds up the event loop, as it does without the module.
const MAX_CLOSING: usize = 16;

static CLOSING: AtomicUsize = AtomicUsize::new(0);

type Cleanup = unsafe extern "C" fn(*mut c_void);

/// It counts in [`CLOSING`] until its file is closed.
struct Turn;

impl Request {
    /// It comes before the body is read, so that it also covers one that never arrives whole.
    #[inline]
    pub fn close_body_file_on_thread(&self) {
        let main = self.fields().main;
        // SAFETY: the main request is live, and runs its cleanups before its pool does.
        unsafe {
            if !(0..LARGE).contains(&(*main).headers_in.content_length_n)
                && let Some(cleanup) = ffi::ngx_http_cleanup_add(main, 0).as_mut()
            {
                cleanup.data = main.cast();
                cleanup.handler = Some(replace_file_cleanup);
            }
        }
    }
}

unsafe extern "C" fn replace_file_cleanup(request: *mut c_void) {
    let replacements: [[Cleanup; 2]; 2] =
        [[ffi::ngx_pool_cleanup_file, close], [ffi::ngx_pool_delete_file, delete_and_close]];
    // SAFETY: the request and its pool are still there. Both of nginx's handlers take this data.
    unsafe {
        let request = &*request.cast::<ngx_http_request_t>();
        let file = request.request_body.as_ref().and_then(|body| body.temp_file.as_ref());
        let Some(file) = file.filter(|file| file.offset >= LARGE) else { return };
        let mut next = (*request.pool).cleanup;
        while let Some(cleanup) = next.as_mut() {
            for [own, ours] in replacements {
                if cleanup.handler.is_some_and(|handler| std::ptr::fn_addr_eq(handler, own))
                    && (*cleanup.data.cast::<ngx_pool_cleanup_file_t>()).fd == file.file.fd
                {
                    cleanup.handler = Some(ours);
                }
            }
            next = cleanup.next;
        }
    }
}

unsafe extern "C" fn close(data: *mut c_void) {
    // SAFETY: the cleanup owns the descriptor, and runs once.
    close_on_thread(unsafe { OwnedFd::from_raw_fd((*data.cast::<ngx_pool_cleanup_file_t>()).fd) });
}

/// nginx closes its own descriptor, so a copy has to be the last.
unsafe extern "C" fn delete_and_close(data: *mut c_void) {
    // SAFETY: the descriptor is open until nginx's handler, whose data this is, has closed it.
    unsafe {
        let file = BorrowedFd::borrow_raw((*data.cast::<ngx_pool_cleanup_file_t>()).fd);
        let copy = file.try_clone_to_owned();
        ffi::ngx_pool_delete_file(data);
        copy.into_iter().for_each(close_on_thread);
    }
}

/// Without a thread, the file is closed here.
fn close_on_thread(file: OwnedFd) {
    if let Some(turn) = Turn::take() {
        guard((), || _ = process::spawn_helper("kafka-close", move || drop((file, turn))));
    }
}

impl Turn {
    fn take() -> Option<Self> {
        let turn = Self;
        (CLOSING.fetch_add(1, Relaxed) < MAX_CLOSING).then_some(turn)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        CLOSING.fetch_sub(1, Relaxed);
    }
}
