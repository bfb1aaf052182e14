//! What is done with a ring's untrusted bytes, by the seeded test here and by the fuzz target.

use ngx_kafka_store::{BatchChoice, Choice, Memory, OrphanRing, RingMemory, Unfinished};

/// The last bytes of an input, up to this many, are the ring's table of batches.
pub const TABLE: usize = 512;

/// Returns the values of the records, and whether the ring was found damaged.
pub fn ring(bytes: &[u8]) -> (Vec<Vec<u8>>, bool) {
    let copy = |bytes: &[u8]| {
        let mut memory = Memory::anonymous(bytes.len().max(1)).unwrap();
        memory[..bytes.len()].copy_from_slice(bytes);
        memory
    };
    let (records, batches) = bytes.split_at(bytes.len().saturating_sub(TABLE));
    let memory = RingMemory { records: copy(records), batches: copy(batches) };
    let mut ring =
        OrphanRing::read(memory, Unfinished { has_write: true, ..Unfinished::default() });
    ring.finish_write(None);
    ring.note_counted();
    let mut values = Vec::new();
    let expected = ring.live().records;
    ring.offer_batches(usize::MAX, |batch| {
        values.extend(batch.read().records.iter().map(|it| it.value.unwrap_or_default().into()));
        BatchChoice::Take
    });
    ring.offer(usize::MAX, |record| {
        values.push(record.value.unwrap_or_default().into());
        Choice::Take
    });
    ring.settle_taken();
    assert_eq!((values.len(), ring.live().bytes), (expected, 0));
    (values, ring.is_damaged)
}
