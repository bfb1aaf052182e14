//! What an operator writes and reads: directives, metrics and the manual.

mod check;
pub mod configuration;
mod dead_letters;
mod environment;
mod error_log;
mod examples;
mod guides;
mod manual;
mod spool_tool;
mod status;
mod topic_counts;
