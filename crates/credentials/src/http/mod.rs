//! As much of an HTTP/1.1 client as tokens need: one request on a connection, and no redirects.

mod request;
mod response;
mod url;

pub use request::Request;
pub(crate) use request::USER_AGENT;
pub use response::{MAX_BODY, Response, ResponseReader};
pub use url::Url;
pub(crate) use url::{escape, form};
