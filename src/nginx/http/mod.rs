//! nginx's http subsystem.

mod body;
mod body_file;
mod captured;
mod context;
mod flags;
mod head;
mod layout;
mod request;
mod request_id;
mod response;
mod shortcuts;
mod value;
mod variables;

pub use captured::Captured;
pub use context::{ContextKey, Suspended};
pub use layout::check as check_layout;
pub use request::Request;
pub use response::{Method, Response, Verdict};
pub use value::{EachValue, Effort, PausedValues, VariablesInUse};
