//! `kafka_pass`.

mod answers;
mod bodies;
mod cost;
mod examples;
mod faults;
mod http;
mod json;
mod lifetime;
mod senders;
mod slices;
mod temporary_files;
mod when_down;
