//! nginx in safe types. This folder knows no other, and shares the right to `unsafe` only with the
//! entry points, which make these types from nginx's pointers.
//!
//! Everything here belongs to the thread that runs the event loop, which is the only one that
//! touches nginx's globals. The one exception is [`Waker`].

mod client_connection;
pub mod clock;
mod computed;
mod conf;
mod cycle;
pub mod environment;
pub mod heap;
pub mod http;
mod layout;
pub mod log;
mod log_tap;
pub mod lua;
pub mod modules;
mod notifier;
pub mod process;
mod resolver;
pub mod shared_memory;
mod socket;
#[cfg(ngx_feature = "stream")]
pub mod stream;
mod time_slice;
mod timer;
pub mod tls;
pub mod variables;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

pub use client_connection::ClientConnection;
pub use computed::Caching;
pub use conf::{Conf, ConfError, Place, Syntax, conf_status, parse_millis, parse_size};
pub use cycle::Cycle;
pub use log_tap::{LogChain, Tap};
use ngx::ffi::{NGX_ERROR, NGX_OK, ngx_int_t};
pub use notifier::{Notification, Notifier, Waker};
pub use resolver::{Lookup, Resolver};
pub use socket::{Socket, TlsFailure};
pub use time_slice::{SteppedSlice, TimeSlice};
pub use timer::Timer;
pub use variables::VariableIndex;

/// It is cloned before each call, so that it may drop the object that holds it.
pub type Callback = Rc<dyn Fn()>;

pub const OK: ngx_int_t = NGX_OK as ngx_int_t;
pub const ERROR: ngx_int_t = NGX_ERROR as ngx_int_t;

/// Runs Rust code for nginx. A panic would otherwise abort the worker and its requests.
#[inline]
pub fn guard<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        log::write(log::ALERT, &format!("kafka: internal error: {}", message.escape_debug()));
        on_panic
    })
}
