//! nginx's stream subsystem, which may itself be a dynamic module, or absent. So nothing here links
//! to it: its modules are found by name, and its functions when a `stream` block is read.

mod conf;
pub mod layout;
mod session;
mod variables;

use std::ffi::{CStr, c_void};

pub use conf::{core_conf, error_log, main_conf};
pub use session::Session;

/// Returns null if there is no such symbol.
fn find(name: &CStr) -> *mut c_void {
    // SAFETY: takes any name.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}
