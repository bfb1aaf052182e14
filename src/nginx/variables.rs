//! What http's and stream's variables have in common.

use ngx::ffi::{self, ngx_int_t, ngx_pool_t, ngx_str_t, ngx_variable_value_t};

use super::{Conf, ConfError, OK};

#[derive(Clone, Copy)]
pub struct VariableIndex(pub(super) u32);

/// # Safety
///
/// `whole` are a core module's keys of variables, while the configuration is read.
pub(super) unsafe fn is_defined<'a>(
    name: &[u8],
    whole: *const ffi::ngx_hash_keys_arrays_t,
    mut prefixes: impl Iterator<Item = &'a ngx_str_t>,
) -> bool {
    let name = name.to_ascii_lowercase();
    // SAFETY: by the caller's promise.
    let whole = unsafe { (*whole).keys.as_slice::<ffi::ngx_hash_key_t>() };
    whole.iter().any(|it| it.key.as_bytes() == name)
        || prefixes.any(|it| name.starts_with(it.as_bytes()))
}

/// # Safety
///
/// `value` is what nginx has returned for a variable, and lives for `'a`.
#[inline(always)]
pub(super) unsafe fn read<'a>(value: *const ngx_variable_value_t) -> Option<&'a [u8]> {
    // SAFETY: by the caller's promise.
    let value = unsafe { value.as_ref()? };
    if cfg!(target_endian = "big") {
        return (value.not_found() == 0).then(|| value.as_bytes());
    }
    // The generated accessors gather a field byte by byte. From the lowest bit on, the fields are
    // `len:28`, `valid`, `no_cacheable`, `not_found` and `escape`.
    // SAFETY: they fill the structure's first four bytes, and `data` has `len` bytes.
    unsafe {
        let bits = std::ptr::from_ref(value).cast::<u32>().read();
        match (bits & 1 << 30, bits as usize % (1 << 28)) {
            (1.., _) => None,
            (0, 0) => Some(&[]),
            (0, len) => Some(std::slice::from_raw_parts(value.data, len)),
        }
    }
}

/// Whether nginx has evaluated the variable, even if that gave no value.
///
/// # Safety
///
/// `value` is one of a live request's or session's.
#[inline(always)]
pub(super) unsafe fn is_evaluated(value: *const ngx_variable_value_t) -> bool {
    // SAFETY: by the caller's promise. The bits are as in `read`.
    unsafe {
        if cfg!(target_endian = "big") {
            return (*value).valid() | (*value).not_found() != 0;
        }
        value.cast::<u32>().read() & (1 << 28 | 1 << 30) != 0
    }
}

/// Ends a variable's handler, with a copy of `text`.
///
/// # Safety
///
/// `value` is the handler's to fill, and `pool` lives as long.
pub unsafe fn fill(
    value: *mut ngx_variable_value_t,
    pool: *mut ngx_pool_t,
    text: Option<&[u8]>,
) -> ngx_int_t {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some(copy) = ngx_str_t::from_bytes(pool, text.unwrap_or_default()) else {
            return ffi::NGX_ERROR as _;
        };
        (*value).data = copy.data;
        (*value).set_len(copy.len as _);
        (*value).set_valid(text.is_some().into());
        (*value).set_not_found(text.is_none().into());
    }
    OK
}

/// Returns the `data` with which [`get_constant`] gives `text`.
pub(super) fn store_constant(conf: &mut Conf, text: &[u8]) -> Result<usize, ConfError> {
    let text = conf.copy_to_pool(text)?;
    // SAFETY: the parser has its pool, and the allocation is checked.
    let place = unsafe {
        ffi::ngx_pcalloc((*conf.0).pool, size_of::<ngx_str_t>()).cast::<ngx_str_t>().as_mut()
    };
    let place = place.ok_or(ConfError::Logged)?;
    *place = text;
    Ok(std::ptr::from_mut(place).expose_provenance())
}

/// The handler of a constant, for a request or a session.
pub(super) unsafe extern "C" fn get_constant<T>(
    _: *mut T,
    value: *mut ngx_variable_value_t,
    data: usize,
) -> ngx_int_t {
    // SAFETY: `data` is from `store_constant`, and nginx passes a value to fill.
    unsafe {
        let text = *std::ptr::with_exposed_provenance::<ngx_str_t>(data);
        (*value).data = text.data;
        (*value).set_len(text.len as _);
        (*value).set_valid(1);
        (*value).set_no_cacheable(0);
        (*value).set_not_found(0);
    }
    OK
}

/// nginx would let a constant take the place of a `map` or a `set`, which would then change it.
pub(super) fn duplicate(name: &str) -> ConfError {
    format!("the duplicate \"{name}\" variable").into()
}

/// Returns a group of the last regular expression that matched.
///
/// # Safety
///
/// `offsets` has `count` offsets into `text`, in pairs, with -1 for a group that took no part.
#[cfg(ngx_feature = "pcre")]
pub(super) unsafe fn capture<'a>(
    group: u8,
    count: usize,
    offsets: *const std::ffi::c_int,
    text: *const u8,
) -> Option<&'a [u8]> {
    let at = Some(2 * usize::from(group)).filter(|&at| at < count)?;
    // SAFETY: by the caller's promise.
    unsafe {
        let start = usize::try_from(*offsets.add(at)).ok()?;
        let len = usize::try_from(*offsets.add(at + 1)).ok()?.checked_sub(start)?;
        Some(if len == 0 { &[] } else { std::slice::from_raw_parts(text.add(start), len) })
    }
}
