//! What recovery is told about a cluster.

use std::path::PathBuf;

use ngx_kafka_client::Millis;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Workers adopt the records of clusters that have the same name.
    pub name: String,
    pub role: Role,
    /// The size of the ring.
    pub buffer: usize,
    pub spool: Option<SpoolSettings>,
    pub drain_timeout: Millis,
}

/// Whose producer it is, which decides how far its records are protected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A worker spools and adopts the records of a configured cluster.
    Worker,
    /// Another process may be another user's, so it does neither. A worker adopts its ring.
    OtherProcess,
    /// A client that Lua has made has a private ring, which ends with its process.
    LuaClient,
}

#[derive(Clone, Debug)]
pub struct SpoolSettings {
    pub path: PathBuf,
    /// It stands for the path in shared memory.
    pub path_checksum: u64,
    /// The limit is for all workers together.
    pub max_size: usize,
    /// Records go to disk once they have waited this long.
    pub after: Millis,
    /// Records on disk are dropped once they are this old.
    pub max_age: Option<Millis>,
}
