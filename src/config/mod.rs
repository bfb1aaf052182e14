//! The directives' syntax. `V` is how a subsystem refers to its variables.

mod cluster;
mod constants;
mod environment;
mod formats;
mod identity;
mod login;
mod running;
mod scope;
pub mod secret_files;
pub mod secrets;
mod security;
mod spool;
mod topic;
pub mod values;

pub use cluster::{CODECS, Cluster, ClusterKind, Clusters, MAX_BROKERS};
pub use constants::Constants;
pub use formats::{Formats, Predefined};
pub use login::{CredentialOrigin, Service};
pub use running::{Subsystems, set_lookup, with_clusters, with_clusters_of};
pub use scope::{Scope, Uses};
pub use security::NO_SYSTEM_STORE;
pub use spool::SpoolSettings;
pub use topic::{MAX_HEADERS, Partition, TopicDirective, TopicLog};
