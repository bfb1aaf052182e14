//! The configurations of stream's modules, while a `stream` block is read.

use ngx::ffi::{self, ngx_conf_t, ngx_module_t, ngx_stream_conf_ctx_t};

use crate::nginx::{LogChain, modules};

/// # Safety
///
/// The parser is inside `stream`, `T` is that module's main configuration, and nothing else refers
/// to it.
pub unsafe fn main_conf<'a, T>(
    parser: *mut ngx_conf_t,
    module: &ngx_module_t,
) -> Option<&'a mut T> {
    // SAFETY: by the caller's promise.
    unsafe {
        (*(*parser).ctx.cast::<ngx_stream_conf_ctx_t>())
            .main_conf
            .add(module.ctx_index)
            .read()
            .cast::<T>()
            .as_mut()
    }
}

/// # Safety
///
/// As for [`main_conf`].
pub unsafe fn core_conf<'a>(
    parser: *mut ngx_conf_t,
) -> Option<&'a mut ffi::ngx_stream_core_main_conf_t> {
    // SAFETY: by the caller's promise.
    unsafe { main_conf(parser, modules::find(&*(*parser).cycle, c"ngx_stream_core_module")?) }
}

/// # Safety
///
/// The parser is at a server of `stream`.
pub unsafe fn error_log(parser: *mut ngx_conf_t) -> Option<LogChain> {
    // SAFETY: by the caller's promise.
    unsafe {
        let core = modules::find(&*(*parser).cycle, c"ngx_stream_core_module")?;
        let server = (*(*parser).ctx.cast::<ngx_stream_conf_ctx_t>()).srv_conf.add(core.ctx_index);
        LogChain::from_raw((*server.read().cast::<ffi::ngx_stream_core_srv_conf_t>()).error_log)
    }
}
