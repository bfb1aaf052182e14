//! The directives' syntax. `V` is how a subsystem refers to its variables.

mod cluster;
mod formats;
mod scope;
pub mod secrets;
mod security;
mod spool;
mod topic;
pub mod values;

#[cfg(ngx_feature = "stream")]
pub use cluster::STREAM_PREFIX;
pub use cluster::{CODECS, Cluster, Clusters, LUA_PREFIX, MAX_BROKERS};
pub use formats::{Formats, Predefined};
pub use scope::{Scope, Uses};
pub use spool::SpoolSettings;
pub use topic::{MAX_HEADERS, Partition, TopicDirective, TopicLog};
