//! The module's own state in a request, and requests that wait.

use std::cell::Cell;
use std::ffi::c_void;
use std::rc::Rc;

use ngx::ffi::{self, ngx_http_request_t};

use super::module::module;
use super::{Request, Verdict, flags};
use crate::http::RequestContext;
use crate::nginx::guard;

/// In the request's pool, which its subrequests share.
struct Attached {
    context: RequestContext,
    request: *mut ngx_http_request_t,
    /// Shared with a [`Suspended`], and cleared when the request is freed.
    link: Cell<Option<Rc<Cell<*mut ngx_http_request_t>>>>,
}

/// A request whose content handler has returned without answering.
pub struct Suspended(Rc<Cell<*mut ngx_http_request_t>>);

impl Request {
    #[inline]
    pub fn context(&self) -> Option<&RequestContext> {
        self.attached().map(|attached| &attached.context)
    }

    /// `None` without memory.
    pub fn context_or_new(&self) -> Option<&RequestContext> {
        self.attached().or_else(|| self.attach()).map(|attached| &attached.context)
    }

    /// For when the body has been read. From now on, a client that leaves ends the request.
    pub fn suspend(&self) -> Option<(&RequestContext, Suspended)> {
        let (attached, link) =
            (self.attached().or_else(|| self.attach())?, Rc::new(Cell::new(self.0)));
        attached
            .link
            .replace(Some(link.clone()))
            .inspect(|earlier| earlier.set(std::ptr::null_mut()));
        // SAFETY: the request is live, and these are nginx's own handlers for one that waits.
        // Closing a connection takes back its posted events.
        unsafe {
            (*self.0).read_event_handler = Some(ffi::ngx_http_test_reading);
            (*self.0).write_event_handler = Some(ffi::ngx_http_request_empty_handler);
            // An end of stream that came with the request raises no event of its own.
            let read = (*(*self.0).connection).read;
            if (*read).pending_eof() != 0 {
                ffi::ngx_post_event(read, &raw mut ffi::ngx_posted_events);
            }
        }
        Some((&attached.context, Suspended(link)))
    }

    #[inline]
    fn attached(&self) -> Option<&Attached> {
        // SAFETY: our entry is null or what `attach` made, and so is the data of a cleanup with
        // our handler. Both live as long as the request.
        unsafe {
            let entry = (*self.0).ctx.add(module().ctx_index);
            // An internal redirect clears the entry.
            if (*entry).is_null() && (flags::internal(&*self.0) || flags::filter_finalize(&*self.0))
            {
                let cleanups = std::iter::successors((*(*self.0).pool).cleanup.as_ref(), |it| {
                    it.next.as_ref()
                });
                let mut ours = cleanups.filter(|it| {
                    it.handler.is_some_and(|handler| handler as *const () == detach as *const ())
                });
                *entry = ours.find(|it| (*it.data.cast::<Attached>()).request == self.0)?.data;
            }
            (*entry).cast::<Attached>().as_ref()
        }
    }

    fn attach(&self) -> Option<&Attached> {
        // SAFETY: the cleanup is checked, and its data is large and aligned enough.
        unsafe {
            let cleanup =
                ffi::ngx_pool_cleanup_add((*self.0).pool, size_of::<Attached>()).as_mut()?;
            let attached = cleanup.data.cast::<Attached>();
            attached.write(Attached {
                context: RequestContext::default(),
                request: self.0,
                link: Cell::new(None),
            });
            cleanup.handler = Some(detach);
            *(*self.0).ctx.add(module().ctx_index) = cleanup.data;
            attached.as_ref()
        }
    }
}

impl Suspended {
    /// Answers and ends the request, unless it has ended. Call it from an event of its own.
    pub fn resume(&self, answer: impl FnOnce(&Request) -> Verdict) {
        let request = self.0.replace(std::ptr::null_mut());
        if request.is_null() {
            return;
        }
        // SAFETY: the request has not been freed, and still has the reference that reading its
        // body took. Its connection's structure outlives it.
        unsafe {
            let connection = (*request).connection;
            (*(*(*connection).log).data.cast::<ffi::ngx_http_log_ctx_t>()).current_request =
                request;
            (*request).read_event_handler = Some(ffi::ngx_http_block_reading);
            ffi::ngx_http_finalize_request(
                request,
                guard(Verdict::page(500), || answer(&Request(request))).0,
            );
            ffi::ngx_http_run_posted_requests(connection);
        }
    }
}

#[inline(never)]
unsafe extern "C" fn detach(data: *mut c_void) {
    // SAFETY: `attach` wrote it, and the pool runs this once.
    let attached = unsafe { data.cast::<Attached>().read() };
    attached.link.take().inspect(|link| link.set(std::ptr::null_mut()));
    guard((), || drop(attached));
}
