//! The filters of `kafka_capture`, which only look. They are a module of their own because of where
//! it must stand: after the filters that read files and join subrequests, and before gzip.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use ngx::ffi::{self, ngx_chain_t, ngx_conf_t, ngx_http_request_t, ngx_int_t, ngx_module_t};

use super::body::{buffers, in_memory};
use super::module::configuration;
use super::{Request, flags};
use crate::http::{Capture, RequestContext};
use crate::nginx::OK;

#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut ngx_http_kafka_filter_module: ngx_module_t = ngx_module_t {
    ctx: (&raw const HOOKS).cast_mut().cast(),
    type_: ffi::NGX_HTTP_MODULE as _,
    ..ngx_module_t::default()
};

static HOOKS: ffi::ngx_http_module_t = ffi::ngx_http_module_t {
    preconfiguration: None,
    postconfiguration: Some(install),
    create_main_conf: None,
    init_main_conf: None,
    create_srv_conf: None,
    merge_srv_conf: None,
    create_loc_conf: None,
    merge_loc_conf: None,
};

type HeaderFilter = ffi::ngx_http_output_header_filter_pt;
type BodyFilter = ffi::ngx_http_output_body_filter_pt;

thread_local! {
    static NEXT_REQUEST_BODY: Cell<BodyFilter> = const { Cell::new(None) };
    static NEXT_HEADER: Cell<HeaderFilter> = const { Cell::new(None) };
    static NEXT_BODY: Cell<BodyFilter> = const { Cell::new(None) };
}

/// The start of a body, in the request's pool. It only grows, so slices of it stay valid.
#[derive(Default)]
pub struct Captured {
    start: Cell<Option<NonNull<u8>>>,
    len: Cell<usize>,
    capacity: Cell<usize>,
    is_closed: Cell<bool>,
}

impl Captured {
    /// `None` where nothing was to be captured, or no body came by.
    pub fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: that many bytes have been written, in the pool that also holds `self`.
        Some(unsafe { std::slice::from_raw_parts(self.start.get()?.as_ptr(), self.len.get()) })
    }

    /// # Safety
    ///
    /// `self` belongs to the request, and the chain is valid.
    unsafe fn add(&self, request: *mut ngx_http_request_t, chain: *mut ngx_chain_t, limit: usize) {
        // SAFETY: by the caller's promise.
        for bytes in unsafe { buffers(chain).map(in_memory) } {
            if self.is_closed.get() {
                return;
            }
            let room = limit.saturating_sub(self.len.get());
            let append = |bytes: &[u8]| {
                // SAFETY: by the caller's promise.
                unsafe { self.append((*request).pool, &bytes[..bytes.len().min(room)], limit) }
            };
            // To go on after bytes that were missed would give a body that nobody sent.
            self.is_closed.set(bytes.and_then(append).is_none() || self.len.get() >= limit);
        }
    }

    /// Takes memory as bytes come, so that a large limit costs a small body nothing.
    ///
    /// # Safety
    ///
    /// `pool` holds `self`.
    unsafe fn append(&self, pool: *mut ffi::ngx_pool_t, bytes: &[u8], limit: usize) -> Option<()> {
        let (old, len) = (self.bytes().unwrap_or_default(), self.len.get() + bytes.len());
        // SAFETY: the allocation is checked, and no copy exceeds it. An outgrown one stays in the
        // pool, unchanged, for those who borrow it.
        unsafe {
            if self.start.get().is_none() || len > self.capacity.get() {
                let capacity = (4 * self.capacity.get()).min(limit).max(len);
                let start = NonNull::new(ffi::ngx_pnalloc(pool, capacity).cast::<u8>())?;
                ptr::copy_nonoverlapping(old.as_ptr(), start.as_ptr(), old.len());
                self.start.set(Some(start));
                self.capacity.set(capacity);
            }
            let end = self.start.get()?.as_ptr().add(old.len());
            ptr::copy_nonoverlapping(bytes.as_ptr(), end, bytes.len());
        }
        self.len.set(len);
        Some(())
    }
}

unsafe extern "C" fn install(parser: *mut ngx_conf_t) -> ngx_int_t {
    // SAFETY: the http block has been read. The chains are plain globals, made anew for each
    // configuration, and this is how every filter joins them.
    unsafe {
        let Capture { request, response } = super::module::main_conf(&*parser)
            .map_or_else(Capture::default, |it| it.as_ref().capture);
        if request > 0 {
            NEXT_REQUEST_BODY.set(ptr::replace(
                &raw mut ffi::ngx_http_top_request_body_filter,
                Some(on_request_body),
            ));
        }
        if response > 0 {
            NEXT_HEADER
                .set(ptr::replace(&raw mut ffi::ngx_http_top_header_filter, Some(on_header)));
            NEXT_BODY.set(ptr::replace(&raw mut ffi::ngx_http_top_body_filter, Some(on_body)));
        }
    }
    OK
}

/// # Safety
///
/// The request is live.
unsafe fn wanted(request: *mut ngx_http_request_t) -> Capture {
    // SAFETY: by the caller's promise.
    unsafe {
        configuration(request)
            .filter(|_| (*request).main == request)
            .and_then(|it| it.1.capture)
            .unwrap_or_default()
    }
}

/// # Safety
///
/// As for [`Captured::add`].
unsafe fn capture(
    request: *mut ngx_http_request_t,
    chain: *mut ngx_chain_t,
    limit: usize,
    which: fn(&RequestContext) -> &Captured,
) {
    if let Some(context) = Some(Request(request))
        .as_ref()
        .filter(|_| limit > 0 && !chain.is_null())
        .and_then(Request::context_or_new)
    {
        // SAFETY: by the caller's promise.
        unsafe { which(context).add(request, chain, limit) }
    }
}

unsafe extern "C" fn on_request_body(
    request: *mut ngx_http_request_t,
    chain: *mut ngx_chain_t,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request and its chain, which go on unchanged.
    unsafe {
        capture(request, chain, wanted(request).request, |it| &it.request_body);
        NEXT_REQUEST_BODY.get().map_or(ffi::NGX_ERROR as _, |next| next(request, chain))
    }
}

unsafe extern "C" fn on_header(request: *mut ngx_http_request_t) -> ngx_int_t {
    // SAFETY: nginx passes a live request. The flag has nginx read files for us, as for gzip.
    unsafe {
        if wanted(request).response > 0 {
            flags::set_main_filter_need_in_memory(request);
        }
        NEXT_HEADER.get().map_or(ffi::NGX_ERROR as _, |next| next(request))
    }
}

unsafe extern "C" fn on_body(
    request: *mut ngx_http_request_t,
    chain: *mut ngx_chain_t,
) -> ngx_int_t {
    // SAFETY: nginx passes a live request and its chain, which go on unchanged.
    unsafe {
        capture(request, chain, wanted(request).response, |it| &it.response_body);
        NEXT_BODY.get().map_or(ffi::NGX_ERROR as _, |next| next(request, chain))
    }
}
