//! The fuzz targets do what the seeded tests do, with other bytes.

#[path = "../crates/body/tests/body/exercise.rs"]
pub mod body;
#[path = "../crates/credentials/tests/credentials/exercise.rs"]
pub mod credentials;
#[path = "../crates/spool/tests/files/disk.rs"]
pub mod disk;
#[path = "../crates/client/tests/hostile/exercise.rs"]
pub mod exercise;
#[path = "../crates/client/tests/hostile/fetched.rs"]
pub mod fetched;
#[path = "../crates/store/tests/orphan_ring/exercise.rs"]
pub mod orphan_ring;
#[path = "../crates/render/tests/redact/exercise.rs"]
pub mod redact;
#[path = "../crates/spool/tests/files/exercise.rs"]
pub mod spool;

pub use ngx_kafka_client::wire::Api;

#[global_allocator]
static METER: ngx_kafka_testkit::Meter = ngx_kafka_testkit::Meter;
