//! `$request_body`, which nginx leaves unset once a body is in a temporary file.

use ngx::ffi::{self, ngx_http_request_t, ngx_int_t, ngx_variable_value_t};

use super::VariablesInUse;
use super::slots::Slot;
use crate::nginx::http::Request;
use crate::nginx::{guard, variables};

/// While this lives, `$request_body` is the body, for a `map` too. The file is read only if the
/// variable is used, and afterwards `access_log` sees what it would have seen anyway.
pub struct BodyFromFile<'a> {
    slot: Slot<'a>,
    usual_handler: ffi::ngx_http_get_variable_pt,
}

impl Request {
    /// The body must have been read. Returns `None` if nginx needs no help, or the body is over
    /// `limit`.
    #[inline]
    pub fn provide_request_body(
        &self,
        in_use: &VariablesInUse,
        limit: usize,
    ) -> Option<BodyFromFile<'_>> {
        let slot = self.slot(in_use.request_body?)?;
        // An earlier phase may have found it unset.
        slot.forget();
        // SAFETY: the body, if there is one, lives as long as the request.
        let body = unsafe { self.fields().request_body.as_ref() }?;
        if body.temp_file.is_null() || self.body_len() > limit {
            return None;
        }
        // SAFETY: the handler needs nothing but a live request.
        let usual_handler = unsafe { slot.replace_handler(Some(on_get)) };
        Some(BodyFromFile { slot, usual_handler })
    }
}

impl Drop for BodyFromFile<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the variable's own handler.
        unsafe { self.slot.replace_handler(self.usual_handler) };
        self.slot.forget();
    }
}

unsafe extern "C" fn on_get(
    request: *mut ngx_http_request_t,
    value: *mut ngx_variable_value_t,
    _: usize,
) -> ngx_int_t {
    guard(ffi::NGX_ERROR as _, || {
        let request = Request(request);
        let body = request.body();
        // SAFETY: nginx passes a live request and a value to fill.
        unsafe { variables::fill(value, request.fields().pool, body.as_deref()) }
    })
}
