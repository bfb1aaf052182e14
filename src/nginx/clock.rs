//! The times that nginx caches once per turn of its event loop.

use std::time::{SystemTime, UNIX_EPOCH};

use ngx::ffi;

const _: () = assert!(size_of::<ffi::ngx_msec_t>() == 8, "the monotonic clock must not wrap");

/// Returns milliseconds on the clock that timers use.
#[inline]
pub fn monotonic() -> u64 {
    // SAFETY: a plain global.
    unsafe { ffi::ngx_current_msec as u64 }
}

/// Returns milliseconds since the Unix epoch.
#[inline]
pub fn wall() -> u64 {
    let time = ffi::ngx_timeofday();
    time.sec as u64 * 1000 + time.msec as u64
}

/// Is like [`wall`], but asks the system, which a signal handler may do. The master's cached time is
/// as old as its previous signal.
pub fn uncached_wall() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

/// Reads the clocks again, for code that runs outside the event loop.
pub fn update() {
    // SAFETY: takes no arguments, and nginx initialises its time before any module.
    unsafe { ffi::ngx_time_update() }
}

/// Returns `$time_local`.
#[inline]
pub fn local(out: &mut [u8; 32]) -> &[u8] {
    // SAFETY: a plain global.
    copy_cached::<{ "28/Sep/1970:12:00:00 +0600".len() }>(
        unsafe { ffi::ngx_cached_http_log_time },
        out,
    )
}

/// Returns `$time_iso8601`.
#[inline]
pub fn iso8601(out: &mut [u8; 32]) -> &[u8] {
    // SAFETY: a plain global.
    copy_cached::<{ "1970-09-28T12:00:00+06:00".len() }>(
        unsafe { ffi::ngx_cached_http_log_iso8601 },
        out,
    )
}

/// nginx gives each form a fixed length, and copying that needs no call.
#[inline]
fn copy_cached<const LEN: usize>(text: ffi::ngx_str_t, out: &mut [u8; 32]) -> &[u8] {
    out[..LEN].copy_from_slice(text.as_bytes());
    &out[..LEN]
}

/// Returns the year, month, day, hour, minute and second in UTC.
pub fn calendar(seconds: u64) -> [u64; 6] {
    // SAFETY: all zeros is a valid `tm`, which the call only writes.
    let time = unsafe {
        let mut time: ffi::ngx_tm_t = std::mem::zeroed();
        ffi::ngx_gmtime(seconds as _, &mut time);
        time
    };
    // nginx's own `tm` has the full year, and months from 1.
    [time.tm_year, time.tm_mon, time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec]
        .map(|field| field as u64)
}
