//! What handlers read from a request.

use ngx::ffi::{self, ngx_http_request_t};

use super::flags;
use crate::nginx::computed::{self, Owner};
use crate::nginx::{VariableIndex, variables};

/// It exists only during a handler, so the request and its pool outlive every borrow of it.
pub struct Request(pub(super) *mut ngx_http_request_t);

impl Request {
    /// # Safety
    ///
    /// nginx has passed `request` to a handler, which outlives the result.
    #[inline]
    pub unsafe fn from_raw(request: *mut ngx_http_request_t) -> Self {
        Self(request)
    }

    /// Returns `None` when the variable is not set. One that may not be cached is evaluated afresh.
    #[inline]
    pub fn variable(&self, index: VariableIndex) -> Option<&[u8]> {
        // SAFETY: the index is of this request's configuration, and values live in its pool.
        unsafe { variables::read(ffi::ngx_http_get_flushed_variable(self.0, index.0 as _)) }
    }

    /// Returns a group of the last regular expression that matched.
    #[cfg(ngx_feature = "pcre")]
    pub fn capture(&self, group: u8) -> Option<&[u8]> {
        let request = self.fields();
        // SAFETY: a request keeps its last match in these fields.
        unsafe {
            variables::capture(group, request.ncaptures, request.captures, request.captures_data)
        }
    }

    #[cfg(not(ngx_feature = "pcre"))]
    pub fn capture(&self, _: u8) -> Option<&[u8]> {
        None
    }

    /// Returns the status as `access_log` has it: 9 for HTTP/0.9, and 0 when there was no response.
    #[inline]
    pub fn status(&self) -> u64 {
        let request = self.fields();
        match (request.err_status, request.headers_out.status) {
            (0, 0) if request.http_version == ffi::NGX_HTTP_VERSION_9 as usize => 9,
            (0, status) | (status, _) => status as u64,
        }
    }

    #[inline]
    pub fn bytes_sent(&self) -> u64 {
        // SAFETY: a request has its connection until it is freed.
        unsafe { (*self.fields().connection).sent as u64 }
    }

    #[inline]
    pub fn body_bytes_sent(&self) -> u64 {
        self.bytes_sent().saturating_sub(self.fields().header_size as u64)
    }

    #[inline]
    pub fn length(&self) -> u64 {
        self.fields().request_length as u64
    }

    /// Returns milliseconds since the Unix epoch.
    #[inline]
    pub fn started_at(&self) -> u64 {
        self.fields().start_sec as u64 * 1000 + self.fields().start_msec as u64
    }

    /// Returns the values of the request's headers of that name.
    pub fn headers<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.all_headers().filter(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
    }

    /// Returns zeroed memory from the request's pool.
    #[allow(clippy::mut_from_ref, reason = "each call gives other memory")]
    pub fn allocate(&self, len: usize) -> Option<&mut [u8]> {
        // SAFETY: the pool outlives every borrow of the request.
        unsafe { computed::allocate(self.fields().pool, len) }
    }

    #[inline]
    pub fn is_main(&self) -> bool {
        self.fields().main == self.0
    }

    /// Has nginx read files for the body filters, as it does for gzip.
    pub fn need_body_in_memory(&self) {
        // SAFETY: the request is live.
        unsafe { flags::set_main_filter_need_in_memory(self.0) }
    }

    pub fn is_pipelined(&self) -> bool {
        flags::pipeline(self.fields())
    }

    /// The result must not be held across a call into nginx, which may change the request.
    #[inline]
    pub(super) fn fields(&self) -> &ngx_http_request_t {
        // SAFETY: valid during the handler.
        unsafe { &*self.0 }
    }
}

impl Owner for Request {
    type Raw = ngx_http_request_t;

    unsafe fn wrap(raw: *mut Self::Raw) -> Self {
        Self(raw)
    }
}

/// # Safety
///
/// `list` is one of a live request's lists of headers.
pub(super) unsafe fn each_header(
    list: &ffi::ngx_list_t,
) -> impl Iterator<Item = *mut ffi::ngx_table_elt_t> {
    // SAFETY: by the caller's promise. Each part has `nelts` headers.
    let parts = std::iter::successors(Some(&list.part), |part| unsafe { part.next.as_ref() });
    parts.flat_map(|part| {
        (0..part.nelts).map(|at| part.elts.cast::<ffi::ngx_table_elt_t>().wrapping_add(at))
    })
}
