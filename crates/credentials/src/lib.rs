//! Where the secrets that a client logs in with come from, and when to renew them.
//!
//! A [`Source`] describes a fetch as [`Step`]s, which its caller carries out: this crate has no
//! sockets, files, clocks or threads. A [`Cache`] keeps the result, and says when to fetch again.
//!
//! Every error here is meant for the log. None holds a secret, or text from an answer's body.
#![forbid(unsafe_code)]

mod aws;
mod azure;
mod cache;
mod environment;
mod google;
pub mod http;
mod json;
mod oauth;
mod rotation;
mod source;

pub use aws::Aws;
pub use azure::Azure;
pub use cache::{Cache, Supply};
pub use environment::Environment;
pub use google::Google;
pub use oauth::{ClientProof, OAuth};
pub use rotation::Rotation;
pub use source::{Grant, Next, Source, Step};
