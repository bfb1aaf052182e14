//! Variables whose values a Rust closure computes, for a request or a session.

use ngx::core::Pool;
use ngx::ffi::{self, ngx_int_t, ngx_pool_t, ngx_variable_value_t};

use super::{Conf, ConfError, ERROR, OK, guard};

/// nginx's 28 bits for a value's length end here.
const MAX_LEN: usize = (1 << 28) - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Caching {
    /// The first use decides, as for a `map`.
    ForTheRequest,
    Never,
}

/// A request or a session, which wraps nginx's own.
pub(super) trait Owner {
    type Raw;

    /// # Safety
    ///
    /// nginx has passed `raw` to a handler, which outlives the result.
    unsafe fn wrap(raw: *mut Self::Raw) -> Self;
}

pub(super) type Handler<O> =
    unsafe extern "C" fn(*mut <O as Owner>::Raw, *mut ngx_variable_value_t, usize) -> ngx_int_t;

/// Returns a variable's handler, and the `data` with which it is to be called.
///
/// What `compute` returns is static or borrowed from the owner, and so lies in the owner's memory.
pub(super) fn store<O: Owner, F>(conf: &Conf, compute: F) -> Result<(Handler<O>, usize), ConfError>
where
    F: Fn(&O) -> Option<&[u8]> + 'static,
{
    // SAFETY: the parser has a pool, which drops the closure together with the configuration.
    let stored = unsafe { Pool::from_ngx_pool((*conf.0).pool) }.allocate(compute);
    if stored.is_null() {
        return Err(ConfError::Logged);
    }
    Ok((on_get::<O, F>, stored.expose_provenance()))
}

unsafe extern "C" fn on_get<O: Owner, F: Fn(&O) -> Option<&[u8]>>(
    owner: *mut O::Raw,
    value: *mut ngx_variable_value_t,
    data: usize,
) -> ngx_int_t {
    // SAFETY: `data` is from `store`, and nginx passes a live owner and a value to fill.
    guard(ERROR, || unsafe {
        let owner = O::wrap(owner);
        let compute = &*std::ptr::with_exposed_provenance::<F>(data);
        let text = compute(&owner).filter(|text| text.len() <= MAX_LEN);
        (*value).data = text.unwrap_or_default().as_ptr().cast_mut();
        (*value).set_len(text.unwrap_or_default().len() as _);
        (*value).set_valid(text.is_some().into());
        (*value).set_no_cacheable(0);
        (*value).set_not_found(text.is_none().into());
        OK
    })
}

/// # Safety
///
/// `pool` lives for `'a`.
pub(super) unsafe fn allocate<'a>(pool: *mut ngx_pool_t, len: usize) -> Option<&'a mut [u8]> {
    // SAFETY: by the caller's promise. The memory is checked, zeroed, and given out only once.
    unsafe {
        let start = ffi::ngx_pcalloc(pool, len).cast::<u8>();
        (!start.is_null()).then(|| std::slice::from_raw_parts_mut(start, len))
    }
}
