//! A Kafka client that does no I/O.
//!
//! [`Producer`] takes records, bytes and the time. It gives back sockets to open, bytes to send,
//! outcomes and its next deadline. It has no sockets, clocks or threads, so the same code runs on
//! nginx's event loop and in a simulation. [`Consumer`] reads in the same way.
#![forbid(unsafe_code)]

mod backoff;
mod client;
mod compression;
mod config;
pub mod consumer;
mod network;
mod partitioner;
mod producer;
mod report;
mod sasl;
mod wake;
pub mod wire;

pub use client::{Client, Event};
pub use compression::{Codec, Compression};
pub use config::{Acks, AutoCreate, Backoff, Config, IdempotenceMode, SendRate};
pub use consumer::Consumer;
pub use network::{Action, Address, Breakdown, ConnectionId, Fault};
pub use partitioner::Partitioner;
pub use producer::{
    Admission, BatchAdmission, CopyLease, Delivery, ExportLimits, ExportScope, Failure, Fate, Flow,
    ImportSource, LeaseEnd, MAX_TOPIC_LEN, Offer, Outcome, Placement, Producer, Receipt, Release,
    Returned, Sender, Topic, TopicId, UnnotedBatch, check_topic_name, check_variable_name,
};
pub use report::{Cause, DURATION_BOUNDS, ErrorKind, Level, Notice, Reason, Stats, TopicCounts};
pub use sasl::{Credential, Hash, Sasl, SaslMechanism, Secret};

/// A duration, or a reading of a monotonic clock.
pub type Millis = u64;
