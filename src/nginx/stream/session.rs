//! What the log phase reads from a session.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ngx::ffi::{ngx_stream_session_t, ngx_variable_value_t};

use super::find;
use crate::nginx::computed::{self, Owner};
use crate::nginx::{ClientConnection, VariableIndex, variables};

type Get = unsafe extern "C" fn(*mut ngx_stream_session_t, usize) -> *mut ngx_variable_value_t;

/// It holds a [`Get`], which the worker finds: a failed reload may have loaded and unloaded stream.
static GET: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());

/// It exists only during a handler, so the session and its pool outlive every borrow of it.
pub struct Session(pub(super) *mut ngx_stream_session_t);

impl Session {
    /// # Safety
    ///
    /// nginx has passed `session` to a handler, which outlives the result.
    #[inline]
    pub unsafe fn from_raw(session: *mut ngx_stream_session_t) -> Self {
        Self(session)
    }

    /// Returns `None` when the variable is not set. One that may not be cached is evaluated afresh.
    #[inline]
    pub fn variable(&self, index: VariableIndex) -> Option<&[u8]> {
        if GET.load(Relaxed).is_null() {
            GET.store(find(c"ngx_stream_get_flushed_variable"), Relaxed);
        }
        // SAFETY: the function has this type, the index is of this session's configuration, and
        // values live in its pool.
        unsafe {
            variables::read(std::mem::transmute::<*mut _, Option<Get>>(GET.load(Relaxed))?(
                self.0,
                index.0 as _,
            ))
        }
    }

    pub fn client_connection(&self) -> ClientConnection<'_> {
        // SAFETY: a session has its connection until it is freed.
        unsafe { ClientConnection::from_raw((*self.0).connection) }
    }

    /// Returns zeroed memory from the session's pool.
    #[allow(clippy::mut_from_ref, reason = "each call gives other memory")]
    pub fn allocate(&self, len: usize) -> Option<&mut [u8]> {
        // SAFETY: the connection's pool outlives every borrow of the session.
        unsafe { computed::allocate((*(*self.0).connection).pool, len) }
    }

    #[cfg(ngx_feature = "pcre")]
    pub fn capture(&self, group: u8) -> Option<&[u8]> {
        // SAFETY: the session is live, and keeps its last match in these fields.
        unsafe {
            variables::capture(
                group,
                (*self.0).ncaptures,
                (*self.0).captures,
                (*self.0).captures_data,
            )
        }
    }

    #[cfg(not(ngx_feature = "pcre"))]
    pub fn capture(&self, _: u8) -> Option<&[u8]> {
        None
    }
}

impl Owner for Session {
    type Raw = ngx_stream_session_t;

    unsafe fn wrap(raw: *mut Self::Raw) -> Self {
        Self(raw)
    }
}
