//! What a client is told at the start.

use crate::{Address, Compression, Millis, Partitioner, Sasl};

/// The defaults are those of `kafka_cluster`, whose reference explains each field.
#[derive(Clone, Debug)]
pub struct Config {
    pub brokers: Vec<Address>,
    /// At most 255 bytes.
    pub client_id: String,
    pub sasl: Option<Sasl>,
    pub acks: Acks,
    pub idempotence: IdempotenceMode,
    pub compression: Option<Compression>,
    pub partitioner: Partitioner,
    pub linger: Millis,
    pub batch_size: usize,
    /// At least [`Config::MIN_REQUEST_SIZE`].
    pub max_request_size: usize,
    pub send_rate: SendRate,
    pub connect_timeout: Millis,
    pub request_timeout: Millis,
    pub retry_backoff: Backoff,
    /// After a failed login, the next connection waits for half of this at least. No directive sets
    /// it.
    pub login_backoff: Millis,
    pub idle_timeout: Millis,
    pub metadata_max_age: Millis,
    pub topic_timeout: Millis,
    pub auto_create_topics: AutoCreate,
    pub max_topics: usize,
    /// It is a valid topic name.
    pub dead_letter: Option<String>,
    /// The owner runs a [`Checker`](crate::Checker) when it starts.
    pub check_at_start: bool,
    /// Where a batch's records average this size, their values are read from the ring and not
    /// copied. They can move between writes, so TLS needs `None`. No directive sets it.
    pub in_place_from: Option<usize>,

    // The rest is for Lua's clients.
    /// Records fail after so many attempts, or after one that another could duplicate.
    pub attempts: Option<u32>,
    /// How long a broker may wait for its replicas, if not `request_timeout`.
    pub replication_timeout: Option<Millis>,
    /// A record up to this size goes in a request of its own, where `max_request_size` is less.
    pub max_lone_record: usize,
    /// Addresses that the cluster may name, each with the one to use instead.
    pub aliases: Vec<(Address, Address)>,
}

impl Config {
    pub const MIN_REQUEST_SIZE: usize = 1024;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            brokers: Vec::new(),
            client_id: "nginx".into(),
            sasl: None,
            acks: Acks::All,
            idempotence: IdempotenceMode::Preferred,
            compression: None,
            partitioner: Partitioner::Murmur2,
            linger: 100,
            batch_size: 256 * 1024,
            max_request_size: 1_000_000,
            send_rate: SendRate::default(),
            connect_timeout: 10_000,
            request_timeout: 30_000,
            retry_backoff: Backoff { first: 100, max: 2_000 },
            login_backoff: 0,
            idle_timeout: 180_000,
            metadata_max_age: 60_000,
            topic_timeout: 30_000,
            auto_create_topics: AutoCreate::Literal,
            max_topics: 1000,
            dead_letter: None,
            check_at_start: true,
            in_place_from: Some(4096),
            attempts: None,
            replication_timeout: None,
            max_lone_record: 0,
            aliases: Vec::new(),
        }
    }
}

/// With the numbers that go on the wire.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acks {
    All = -1,
    Leader = 1,
    None = 0,
}

/// Applies with [`Acks::All`] only.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdempotenceMode {
    Off,
    /// Turned off, with a warning, where the cluster refuses it.
    Preferred,
    /// Records wait where the cluster refuses it.
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AutoCreate {
    /// Only topics given to [`Producer::add_literal_topic`](crate::Producer::add_literal_topic).
    Literal,
    All,
    Off,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Millis,
    pub max: Millis,
}

/// Per second; neither may be zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendRate {
    pub bytes: Option<u64>,
    pub records: Option<u64>,
}
