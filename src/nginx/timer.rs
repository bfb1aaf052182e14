//! An event that fires at a time, or on the event loop's next turn.

use std::mem;

use ngx::ffi::{self, ngx_connection_t, ngx_event_t};

use super::{Callback, clock, guard, log};

const HOUR: u64 = 3_600_000;

pub struct Timer(*mut Inner);

#[repr(C)]
struct Inner {
    /// It comes first, so that nginx's pointer to it points to the whole.
    event: ngx_event_t,
    /// Debug logging reads an event's data as a connection.
    ident: ngx_connection_t,
    callback: Callback,
}

impl Timer {
    /// Makes a timer that does not delay a graceful exit.
    pub fn cancelable(callback: Callback) -> Self {
        Self::new(callback, true)
    }

    /// While this one is set, a gracefully exiting worker stays.
    pub fn holding(callback: Callback) -> Self {
        Self::new(callback, false)
    }

    fn new(callback: Callback, cancelable: bool) -> Self {
        // SAFETY: nginx makes events and connections by zeroing them, and the box is ours.
        unsafe {
            let (event, ident) = mem::zeroed();
            let inner = Box::into_raw(Box::new(Inner { event, ident, callback }));
            (*inner).ident.fd = -1;
            (*inner).event.data = (&raw mut (*inner).ident).cast();
            (*inner).event.handler = Some(on_event);
            (*inner).event.log = log::current();
            (*inner).event.set_cancelable(cancelable.into());
            Self(inner)
        }
    }

    /// Replaces any earlier setting. `time` is on [`clock::monotonic`].
    pub fn set(&self, time: u64) {
        // Without this, nginx ignores a change of less than 300 ms.
        self.cancel();
        // SAFETY: the event lives until `drop`, which cancels it.
        unsafe { ffi::ngx_add_timer(self.0.cast(), time.saturating_sub(clock::monotonic()) as _) }
    }

    /// Fires once nginx has looked at its sockets again, so requests get their turn first.
    pub fn post(&self) {
        // SAFETY: as in `set`.
        unsafe { ffi::ngx_post_event(self.0.cast(), &raw mut ffi::ngx_posted_next_events) }
    }

    /// Does as [`Self::post`]. An exiting worker stays only for a timer that is set, so it is set too.
    pub fn hold_and_post(&self) {
        self.set(clock::monotonic() + HOUR);
        self.post();
    }

    pub fn cancel(&self) {
        let event = self.0.cast::<ngx_event_t>();
        // SAFETY: the event is valid, and is taken only from lists that it is in.
        unsafe {
            if (*event).timer_set() != 0 {
                ffi::ngx_del_timer(event);
            }
            if (*event).posted() != 0 {
                ffi::ngx_delete_posted_event(event);
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
        // SAFETY: made by `Box::into_raw`, and nginx no longer refers to it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

unsafe extern "C" fn on_event(event: *mut ngx_event_t) {
    // SAFETY: this handler is set only on the event at the start of a live `Inner`.
    let callback = unsafe { (*event.cast::<Inner>()).callback.clone() };
    guard((), &*callback);
}
