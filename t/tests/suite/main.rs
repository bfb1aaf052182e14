//! The module inside real nginx, by feature. It is one binary, so that the tests share one Kafka.

mod building;
mod delivery;
mod fixtures;
mod logging;
mod lua;
mod operating;
mod pass;
mod records;
mod recovery;
mod security;
mod worker;
