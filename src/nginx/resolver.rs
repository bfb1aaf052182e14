//! nginx's own DNS client.

use std::cell::Cell;
use std::ffi::CStr;
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use ngx::ffi::{self, ngx_resolver_ctx_t, ngx_resolver_t, ngx_str_t};

use super::conf::borrowed;
use super::socket::reserve;
use super::{Callback, Conf, ConfError, OK, guard};

type Answer = Result<Vec<IpAddr>, String>;

/// It lives in the configuration's pool, like everything that holds one.
#[derive(Clone, Copy)]
pub struct Resolver(pub(super) NonNull<ngx_resolver_t>);

/// A question under way. Dropping it cancels it.
pub struct Lookup(Box<Inner>);

struct Inner {
    /// It is null once nginx is done with it.
    context: Cell<*mut ngx_resolver_ctx_t>,
    /// nginx points into this.
    host: String,
    answer: Cell<Option<Answer>>,
    callback: Callback,
}

impl Resolver {
    /// Takes the arguments of nginx's `resolver`.
    pub fn new<'a>(
        conf: &mut Conf,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Self, ConfError> {
        let mut words: Vec<ngx_str_t> =
            arguments.map(|word| conf.copy_to_pool(word)).collect::<Result<_, _>>()?;
        // SAFETY: nginx keeps only the words' bytes, which are in the configuration's pool.
        let resolver = unsafe { ffi::ngx_resolver_create(conf.0, words.as_mut_ptr(), words.len()) };
        NonNull::new(resolver).map(Self).ok_or(ConfError::Logged)
    }

    /// `callback` runs when there is an answer, which for a cached name is before this returns.
    pub fn look_up(self, host: String, timeout: u64, callback: Callback) -> Lookup {
        let context = Cell::new(ptr::null_mut());
        let answer = Cell::new(None);
        let lookup = Lookup(Box::new(Inner { context, host, answer, callback }));
        // SAFETY: the context is checked, and what it points to lives until it has been finished,
        // by the handler, by a failing `ngx_resolve_name` or by `drop`.
        let is_started = unsafe {
            let context = ffi::ngx_resolve_start(self.0.as_ptr(), ptr::null_mut());
            // All ones is NGX_NO_RESOLVER.
            !matches!(context.addr(), 0 | usize::MAX) && {
                lookup.0.context.set(context);
                (*context).name = borrowed(lookup.0.host.as_bytes()).unwrap_or_default();
                (*context).handler = Some(on_answer);
                (*context).data = ptr::from_ref(&*lookup.0).cast_mut().cast();
                (*context).timeout = timeout as _;
                (*context).set_cancelable(1);
                // The first query to each server opens a socket, which nginx then keeps.
                reserve::lend(|| ffi::ngx_resolve_name(context)) == OK
            }
        };
        if !is_started {
            lookup.0.context.set(ptr::null_mut());
            lookup.0.answer.set(Some(Err("nginx's resolver cannot send the query".into())));
            (lookup.0.callback)();
        }
        lookup
    }
}

impl Lookup {
    pub fn host(&self) -> &str {
        &self.0.host
    }

    pub fn is_answered(&self) -> bool {
        self.0.context.get().is_null()
    }

    pub fn take_answer(&self) -> Option<Answer> {
        self.0.answer.take()
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        if !self.0.context.get().is_null() {
            // SAFETY: the context has not been finished.
            unsafe { ffi::ngx_resolve_name_done(self.0.context.get()) }
        }
    }
}

unsafe extern "C" fn on_answer(context: *mut ngx_resolver_ctx_t) {
    // SAFETY: the data is a live lookup's `Inner`, and the addresses are valid until the context
    // is finished, which is done last.
    let callback = unsafe {
        let inner = &*(*context).data.cast::<Inner>();
        inner.answer.set(Some(match (*context).state {
            OK => Ok((0..(*context).naddrs)
                .filter_map(|at| ip((*(*context).addrs.add(at)).sockaddr))
                .collect()),
            state => {
                Err(CStr::from_ptr(ffi::ngx_resolver_strerror(state)).to_string_lossy().into())
            }
        }));
        ffi::ngx_resolve_name_done(inner.context.replace(ptr::null_mut()));
        inner.callback.clone()
    };
    guard((), &*callback);
}

/// # Safety
///
/// `address` is a whole socket address of its family.
unsafe fn ip(address: *const ffi::sockaddr) -> Option<IpAddr> {
    // SAFETY: by the caller's promise.
    unsafe {
        match (*address).sa_family.into() {
            libc::AF_INET => {
                Some((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
