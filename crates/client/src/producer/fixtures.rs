//! What the parts' own tests are set up with.

use ngx_kafka_store::{Envelope, Memory, Plain, QueueId, Ring};

use super::batch::{Batch, Encoded, RecordRange};
use super::context::Context;
use super::ids::{PartitionId, TopicId};
use crate::wire::batch::Sequence;
use crate::{Address, Config};

/// It has two configured addresses, and no connection.
pub fn context(config: Config) -> Context {
    let brokers = [1, 2].map(|port| Address::new(b"127.0.0.1", port).unwrap()).into();
    Context::new(Config { brokers, ..config }, 0)
}

pub fn ring() -> Ring {
    Ring::new(Memory::anonymous(1 << 20).unwrap()).unwrap()
}

pub fn envelope(sender: u32, flags: u8) -> Envelope<'static> {
    Envelope { topic: b"t", partition: None, timestamp: 0, queued_at: 0, sender, flags }
}

pub const CONTENT: Plain = Plain { key: None, value: Some(&[b'v'; 100]), headers: &[] };

/// A record that has `flags` also has a sender.
pub fn push(ring: &mut Ring, queue: QueueId, flags: u8) {
    let staged = ring.stage(&envelope(flags.min(1).into(), flags), &CONTENT, 1000).unwrap();
    ring.commit(staged, queue);
}

pub fn queue_of(records: usize) -> (Ring, QueueId) {
    let mut ring = ring();
    let queue = ring.add_queue();
    (0..records).for_each(|_| push(&mut ring, queue, 0));
    (ring, queue)
}

pub fn partition(index: u32) -> PartitionId {
    PartitionId::live(TopicId::default(), index)
}

pub fn batch((range, bytes): (RecordRange, usize), sequence: Option<Sequence>) -> Batch {
    Batch {
        partition: partition(0),
        topic_id: 1,
        range,
        bytes,
        sequence,
        is_repeat: false,
        encoded: Encoded::default(),
    }
}
