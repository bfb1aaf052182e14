//! Keeps a cluster's records through outages, exits and deaths, and counts what becomes of them.
//!
//! Each worker has a [`Recovery`] beside each producer. It publishes the producer's counts in one
//! of the [`Slots`], moves records to the spool and back (`spooling`), takes over from workers that
//! have gone (`adoption`), and decides what each [`Stage`] of an exit calls for.
//!
//! The time is an argument. Threads and the disk come from a [`Host`], the arena knows which
//! processes are alive, and lines for the log come out as [`Notice`]s. Nothing is global, so the
//! same code runs in nginx and, for several workers at once, in a simulation.
#![forbid(unsafe_code)]

mod adoption;
mod blocking_task;
mod buffer;
mod exit;
mod host;
mod notice;
mod recovery;
mod settings;
mod slots;
mod spooling;

pub use adoption::Sweeper;
pub use blocking_task::BlockingTask;
pub use exit::{Stage, time_to_stop};
pub use host::{Host, Job, SpoolOptions, SpoolThread};
pub use notice::{Level, Notice};
pub use recovery::Recovery;
pub use settings::{Role, Settings, SpoolSettings};
pub use slots::{Counts, Field, SeqLock, SharedCounts, Slot, Slots, TopicTotals};

/// A worker looks this often for what no event tells of, such as another worker's death.
pub const TICK: ngx_kafka_client::Millis = 250;
