//! An nginx module that writes to Kafka from inside the worker. See `docs/architecture.md`.

mod config;
mod error_log;
mod http;
mod lua;
mod master;
#[allow(unsafe_code)]
mod module;
#[allow(unsafe_code)]
mod nginx;
mod shared;
mod sink;
mod status;
#[cfg(ngx_feature = "stream")]
mod stream;
mod worker;
