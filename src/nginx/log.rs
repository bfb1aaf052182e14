//! The error log.

use ngx::ffi::{self, ngx_log_t};

pub const ALERT: u32 = ffi::NGX_LOG_ALERT;
pub const EMERG: u32 = ffi::NGX_LOG_EMERG;
pub const ERROR: u32 = ffi::NGX_LOG_ERR;
pub const WARNING: u32 = ffi::NGX_LOG_WARN;

pub fn write(level: u32, text: &str) {
    // SAFETY: the cycle's log is valid for as long as the cycle is current.
    unsafe { write_to(current(), level, text) }
}

/// # Safety
///
/// `log` is valid.
pub(super) unsafe fn write_to(log: *mut ngx_log_t, level: u32, text: &str) {
    // SAFETY: by the caller's promise. The text is passed as data, never as a format.
    unsafe {
        if level as usize <= (*log).log_level {
            ngx::log::log_error(level as usize, log, 0, text.as_bytes());
        }
    }
}

pub(super) fn current() -> *mut ngx_log_t {
    ngx::log::ngx_cycle_log().as_ptr()
}

/// The error log without the lines that nginx writes for every failed socket call. We report
/// those failures ourselves, with the broker's name and at a limited rate.
pub(super) fn quiet() -> ngx_log_t {
    // SAFETY: the cycle's log is valid, and nginx itself copies logs by value.
    let mut log = unsafe { *current() };
    if log.log_level < ffi::NGX_LOG_DEBUG as usize {
        log.log_level = log.log_level.min(ALERT as usize);
    }
    log
}
