//! A module's own state in a request, and requests that wait.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ngx::ffi::{self, ngx_http_request_t, ngx_module_t};

use super::{Request, Verdict, flags};
use crate::nginx::guard;

const UNBOUND: usize = usize::MAX;

/// Leads from a request to the `T` that one module keeps in it, also after an internal redirect.
pub struct ContextKey<T> {
    /// The module's place among a request's contexts.
    index: AtomicUsize,
    context: PhantomData<fn() -> T>,
}

/// It lies in the request's pool, which its subrequests share.
struct Attached<T> {
    context: T,
    request: *mut ngx_http_request_t,
    /// A [`Suspended`] shares it. It is cleared when the request is freed.
    link: Cell<Option<Rc<Cell<*mut ngx_http_request_t>>>>,
}

/// A request whose content handler has returned without answering.
pub struct Suspended(Rc<Cell<*mut ngx_http_request_t>>);

impl<T: Default> ContextKey<T> {
    pub const fn unbound() -> Self {
        Self { index: AtomicUsize::new(UNBOUND), context: PhantomData }
    }

    /// # Safety
    ///
    /// The module has its place in the configuration of every request that this key is used with,
    /// and nothing else uses that place.
    pub unsafe fn bind(&self, module: &ngx_module_t) {
        self.index.store(module.ctx_index, Relaxed);
    }

    #[inline]
    pub fn get<'a>(&self, request: &'a Request) -> Option<&'a T> {
        self.attached(request).map(|attached| &attached.context)
    }

    /// Returns `None` when there is no memory.
    pub fn get_or_new<'a>(&self, request: &'a Request) -> Option<&'a T> {
        self.attached(request).or_else(|| self.attach(request)).map(|attached| &attached.context)
    }

    /// The body must have been read. From now on, a client that leaves ends the request.
    pub fn suspend<'a>(&self, request: &'a Request) -> Option<(&'a T, Suspended)> {
        let suspended = self.suspend_unwatched(request)?;
        let request = request.0;
        // SAFETY: the request is live, and this is nginx's own handler for one that waits.
        // Closing a connection takes back its posted events.
        unsafe {
            (*request).read_event_handler = Some(ffi::ngx_http_test_reading);
            // An end of stream that came with the request raises no event of its own.
            let read = (*(*request).connection).read;
            if (*read).pending_eof() != 0 {
                ffi::ngx_post_event(read, &raw mut ffi::ngx_posted_events);
            }
        }
        Some(suspended)
    }

    /// The body must have been read. The request goes on even if its client leaves.
    pub fn suspend_unwatched<'a>(&self, request: &'a Request) -> Option<(&'a T, Suspended)> {
        let attached = self.attached(request).or_else(|| self.attach(request))?;
        let request = request.0;
        let link = Rc::new(Cell::new(request));
        if let Some(earlier) = attached.link.replace(Some(link.clone())) {
            earlier.set(std::ptr::null_mut());
        }
        // SAFETY: the request is live, and these are nginx's own handlers for one that waits.
        unsafe {
            (*request).read_event_handler = Some(ffi::ngx_http_block_reading);
            (*request).write_event_handler = Some(ffi::ngx_http_request_empty_handler);
        }
        Some((&attached.context, Suspended(link)))
    }

    #[inline]
    fn entry(&self, request: &Request) -> Option<*mut *mut c_void> {
        let index = self.index.load(Relaxed);
        (index != UNBOUND).then(|| request.fields().ctx.wrapping_add(index))
    }

    #[inline]
    fn attached<'a>(&self, request: &'a Request) -> Option<&'a Attached<T>> {
        let entry = self.entry(request)?;
        let request = request.0;
        // SAFETY: our entry is null or what `attach` made, and so is the data of a cleanup with
        // our handler. Both live as long as the request.
        unsafe {
            // An internal redirect clears the entry.
            if (*entry).is_null()
                && (flags::internal(&*request) || flags::filter_finalize(&*request))
            {
                let cleanups = std::iter::successors((*(*request).pool).cleanup.as_ref(), |it| {
                    it.next.as_ref()
                });
                let mut ours = cleanups.filter(|it| {
                    it.handler
                        .is_some_and(|handler| handler as *const () == detach::<T> as *const ())
                });
                *entry = ours.find(|it| (*it.data.cast::<Attached<T>>()).request == request)?.data;
            }
            (*entry).cast::<Attached<T>>().as_ref()
        }
    }

    fn attach<'a>(&self, request: &'a Request) -> Option<&'a Attached<T>> {
        let entry = self.entry(request)?;
        let request = request.0;
        // SAFETY: the cleanup is checked, and its data is large and aligned enough.
        unsafe {
            let cleanup =
                ffi::ngx_pool_cleanup_add((*request).pool, size_of::<Attached<T>>()).as_mut()?;
            let attached = cleanup.data.cast::<Attached<T>>();
            attached.write(Attached { context: T::default(), request, link: Cell::new(None) });
            cleanup.handler = Some(detach::<T>);
            *entry = cleanup.data;
            attached.as_ref()
        }
    }
}

impl Suspended {
    /// Answers and ends the request, unless it has ended. Call it from an event of its own.
    pub fn resume(&self, answer: impl FnOnce(&Request) -> Verdict) {
        self.go_on(|request| Some(answer(request)));
    }

    /// Does as [`Self::resume`], but without a verdict the request goes on waiting. Returns false
    /// if it had ended before, or has been suspended anew.
    pub fn go_on(&self, work: impl FnOnce(&Request) -> Option<Verdict>) -> bool {
        let request = self.0.get();
        if request.is_null() {
            return false;
        }
        // SAFETY: the request has not been freed, and still has the reference that reading its
        // body took. Its connection's structure outlives it.
        unsafe {
            let connection = (*request).connection;
            (*(*(*connection).log).data.cast::<ffi::ngx_http_log_ctx_t>()).current_request =
                request;
            if let Some(verdict) = guard(Some(Verdict::page(500)), || work(&Request(request))) {
                self.0.set(std::ptr::null_mut());
                (*request).read_event_handler = Some(ffi::ngx_http_block_reading);
                ffi::ngx_http_finalize_request(request, verdict.0);
                ffi::ngx_http_run_posted_requests(connection);
            }
        }
        true
    }
}

#[inline(never)]
unsafe extern "C" fn detach<T>(data: *mut c_void) {
    // SAFETY: `attach` wrote it, and the pool runs this once.
    let attached = unsafe { data.cast::<Attached<T>>().read() };
    if let Some(link) = attached.link.take() {
        link.set(std::ptr::null_mut());
    }
    guard((), || drop(attached));
}
