//! Where records wait until they are settled.

mod arena;
mod cache;
mod checksum;
pub mod fail_point;
mod history;
pub mod locks;
mod memory;
mod record;
mod ring;
mod run;
mod stored;
mod topic_name;

pub use arena::{Arena, Claim, Processes, Words, shared_words};
pub use cache::copy;
pub use checksum::crc32c;
pub use history::{BatchId, History};
pub use memory::Memory;
pub use record::{
    Content, Envelope, NoRoom, Plain, RECORD_OVERHEAD, Record, copy_value, flag, measure,
};
pub use ring::{
    Backlog, BatchChoice, Choice, Mark, NumberedBatch, OrphanBatch, OrphanRing, PublishedBatch,
    QueueId, Ring, RingMemory, StageError, Staged, Uncounted, Unfinished,
};
pub use run::{Destination, Run};
pub use stored::{StoredRecord, take};
pub use topic_name::{MAX_TOPIC_LEN, check_topic_name};
