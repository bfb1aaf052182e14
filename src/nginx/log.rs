//! The error log.

use std::cell::Cell;

use ngx::ffi::{self, ngx_log_t};

pub const ALERT: u32 = ffi::NGX_LOG_ALERT;
pub const CRITICAL: u32 = ffi::NGX_LOG_CRIT;
pub const EMERG: u32 = ffi::NGX_LOG_EMERG;
pub const ERROR: u32 = ffi::NGX_LOG_ERR;
pub const INFO: u32 = ffi::NGX_LOG_INFO;
pub const NOTICE: u32 = ffi::NGX_LOG_NOTICE;
pub const WARNING: u32 = ffi::NGX_LOG_WARN;

/// nginx cuts a line at this many bytes: 2,048, or 4,096 in OpenResty.
pub const MAX_LINE: usize = ffi::NGX_MAX_ERROR_STR as usize;

pub fn write(level: u32, text: &str) {
    // SAFETY: the cycle's log is valid for as long as the cycle is current.
    unsafe { write_to(current(), level, text) }
}

/// Writes a line about one cluster.
pub fn cluster(level: u32, name: &str, text: &str) {
    write(level, &about_cluster(name, text));
}

/// Returns the message that [`cluster`] writes.
pub fn about_cluster(name: &str, text: &str) -> String {
    format!("kafka cluster {name:?}: {text}")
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

/// Stands in for the error log on our sockets. nginx writes a line for every failed call; we report
/// those failures ourselves, with the broker's name and at a limited rate.
#[repr(C)]
pub(super) struct LogFilter {
    /// It comes first, so that nginx's pointer to it points to the whole.
    log: ngx_log_t,
    last_line: Cell<String>,
}

impl LogFilter {
    pub fn new() -> Self {
        // SAFETY: the cycle's log is valid, and nginx itself copies logs by value.
        let log = unsafe { *current() };
        let log_level = log.log_level.max(ffi::NGX_LOG_INFO as usize);
        Self {
            log: ngx_log_t { log_level, writer: Some(filter), ..log },
            last_line: Cell::default(),
        }
    }

    /// Returns what nginx last wanted to say, which is the only place where it puts OpenSSL's
    /// errors.
    pub fn take_last_line(&self) -> String {
        self.last_line.take()
    }
}

/// nginx passes the line on to the `next` log after this. Alerts and debugging lines get there.
unsafe extern "C" fn filter(log: *mut ngx_log_t, level: usize, line: *mut u8, len: usize) {
    let is_dropped = (ffi::NGX_LOG_CRIT..=ffi::NGX_LOG_INFO).contains(&(level as u32));
    // SAFETY: the log starts a live filter, and nginx passes a line of that length.
    unsafe {
        (*log).next = if is_dropped { std::ptr::null_mut() } else { current() };
        if is_dropped {
            let line = String::from_utf8_lossy(std::slice::from_raw_parts(line, len));
            (*log.cast::<LogFilter>()).last_line.set(line.into());
        }
    }
}
