//! Answering a request.

use ngx::core::Pool;
use ngx::ffi::{self, ngx_int_t, ngx_str_t};

use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::request::each_header;
use super::{Request, flags};
use crate::nginx::OK;

/// A body up to this long is cheaper to copy than to keep.
const COPIED: usize = 16 * 1024;

/// What a content handler returns to nginx.
#[must_use]
pub struct Verdict(pub(super) ngx_int_t);

#[derive(Default)]
pub struct Response<'a> {
    pub status: u16,
    pub content_type: &'static str,
    pub body: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Get,
    Head,
    Post,
    Put,
    Other,
}

impl Verdict {
    const ERROR: Self = Self(ffi::NGX_ERROR as _);

    /// nginx answers, with its own page or an `error_page`.
    pub fn page(status: u16) -> Self {
        Self(status as _)
    }

    pub fn code(self) -> ngx_int_t {
        self.0
    }
}

impl Request {
    pub fn method(&self) -> Method {
        match self.fields().method as u32 {
            ffi::NGX_HTTP_GET => Method::Get,
            ffi::NGX_HTTP_HEAD => Method::Head,
            ffi::NGX_HTTP_POST => Method::Post,
            ffi::NGX_HTTP_PUT => Method::Put,
            _ => Method::Other,
        }
    }

    /// Does nothing once the body has been read.
    pub fn discard_body(&self) -> Result<(), Verdict> {
        // SAFETY: the request is live.
        match unsafe { ffi::ngx_http_discard_request_body(self.0) } {
            OK => Ok(()),
            code => Err(Verdict(code)),
        }
    }

    /// It stays on an error page too. Without memory, it is left out.
    pub fn add_header(&self, name: &'static str, value: &'static str) {
        // SAFETY: the list holds headers, of which all zeros is a valid one.
        unsafe {
            let header = ffi::ngx_list_push(&raw mut (*self.0).headers_out.headers)
                .cast::<ffi::ngx_table_elt_t>();
            if !header.is_null() {
                header.write(ffi::ngx_table_elt_t {
                    hash: 1,
                    key: constant(name),
                    value: constant(value),
                    ..std::mem::zeroed()
                });
            }
        }
    }

    /// Takes back what `add_header` added.
    pub fn remove_header(&self, name: &'static str) {
        // SAFETY: the request is live. nginx skips a header whose hash is 0.
        unsafe {
            for header in each_header(&self.fields().headers_out.headers) {
                if (*header).hash != 0 && (*header).key.as_bytes() == name.as_bytes() {
                    (*header).hash = 0;
                }
            }
        }
    }

    /// Whether [`Verdict::page`] would lead to an `error_page`.
    pub fn has_error_page(&self, status: u16) -> bool {
        let request = self.fields();
        let core = NgxHttpCoreModule::location_conf(self.fields());
        // SAFETY: the array, if there is one, holds error pages and lives with the configuration.
        let pages = unsafe {
            core.and_then(|it| it.error_pages.as_ref())
                .map_or(&[][..], |it| it.as_slice::<ffi::ngx_http_err_page_t>())
        };
        !flags::error_page(request)
            && flags::uri_changes(request)
            && pages.iter().any(|page| page.status == status as isize)
    }

    /// An `error_page` without `=` would give the next answer the error's status.
    pub fn forget_error_status(&self) {
        // SAFETY: the request is live.
        unsafe {
            if (*self.0).err_status >= 400 {
                (*self.0).err_status = 0;
            }
        }
    }

    /// Comes before a response where the body may not have been read. The client is not told to
    /// send it.
    pub fn decline_body(&self) -> Result<(), Verdict> {
        // SAFETY: the request is live.
        unsafe { flags::set_expect_tested(self.0) };
        self.discard_body()
    }

    pub fn respond(&self, Response { status, content_type, body }: Response) -> Verdict {
        let Some(copy) = self.allocate(body.len()) else { return Verdict::ERROR };
        copy.copy_from_slice(body);
        // SAFETY: the copy is in the request's pool.
        unsafe { self.send(status, content_type, copy) }
    }

    /// Does as [`Self::respond`], and does not copy a long body.
    pub fn respond_with_own(
        &self,
        status: u16,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> Verdict {
        if body.len() <= COPIED {
            return self.respond(Response { status, content_type, body: &body });
        }
        // SAFETY: the request's pool keeps the vector, and drops it at its own end.
        unsafe {
            match Pool::from_ngx_pool(self.fields().pool).allocate(body).as_mut() {
                Some(kept) => self.send(status, content_type, kept),
                None => Verdict::ERROR,
            }
        }
    }

    /// # Safety
    ///
    /// `body` lives as long as the request's pool, and nothing else uses it.
    unsafe fn send(&self, status: u16, content_type: &'static str, body: &mut [u8]) -> Verdict {
        // SAFETY: the request is live, and the allocation is checked.
        unsafe {
            let request = self.0;
            let headers = &raw mut (*self.0).headers_out;
            (*headers).status = status.into();
            (*headers).content_length_n = body.len() as _;
            (*headers).content_type = constant(content_type);
            (*headers).content_type_len = content_type.len();
            // `If-Match` must not turn the answer into 412 when the deed is done.
            flags::set_disable_not_modified(request);
            let code = ffi::ngx_http_send_header(request);
            if code == Verdict::ERROR.0 || code > OK || flags::header_only(&*request) {
                return Verdict(code);
            }
            let buffer = ffi::ngx_pcalloc((*request).pool, size_of::<ffi::ngx_buf_t>());
            let Some(buffer) = buffer.cast::<ffi::ngx_buf_t>().as_mut() else {
                return Verdict::ERROR;
            };
            let bytes = body.as_mut_ptr_range();
            (buffer.start, buffer.end) = (bytes.start, bytes.end);
            (buffer.pos, buffer.last) = (bytes.start, bytes.end);
            // nginx takes an empty buffer only as a mark, which has no memory.
            buffer.set_temporary((!body.is_empty()).into());
            buffer.set_sync(body.is_empty().into());
            buffer.set_last_buf(((*request).main == request).into());
            buffer.set_last_in_chain(1);
            let mut chain = ffi::ngx_chain_t { buf: buffer, next: std::ptr::null_mut() };
            Verdict(ffi::ngx_http_output_filter(request, &mut chain))
        }
    }
}

fn constant(text: &'static str) -> ngx_str_t {
    ngx_str_t { len: text.len(), data: text.as_ptr().cast_mut() }
}
