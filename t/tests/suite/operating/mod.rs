//! What an operator writes and reads: directives, metrics and the manual.

pub mod configuration;
mod environment;
mod error_log;
mod examples;
mod manual;
mod status;
