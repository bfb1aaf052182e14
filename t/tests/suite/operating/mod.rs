//! What an operator writes and reads: directives, metrics and the manual.

mod configuration;
mod environment;
mod examples;
mod manual;
mod status;
