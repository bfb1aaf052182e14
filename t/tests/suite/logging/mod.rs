//! From a request or a session to a record in its partition.

mod bad_input;
mod capture;
mod compression;
pub mod formats;
mod kafka_topic;
mod large_records;
mod placement;
mod shortcuts;
mod stream;
mod topics;
