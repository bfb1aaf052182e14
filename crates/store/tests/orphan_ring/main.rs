//! A ring, as the next process finds it.

mod batches;
mod exercise;
mod tentative;

use std::collections::BTreeSet;

use ngx_kafka_store::{Arena, Envelope, OrphanRing, Plain, Ring, Unfinished, flag};
use ngx_kafka_testkit::{Rng, seeded};

/// The bytes of a ring in use, and the values that an adopter should find in them.
fn used_ring(rng: &mut Rng) -> (Vec<u8>, Vec<Vec<u8>>) {
    let arena = Arena::new().unwrap();
    let claim = arena.claim_free(0).unwrap();
    let mut ring = Ring::shared(claim.memory(8192).unwrap()).unwrap();
    let mut expected = BTreeSet::new();
    let queues = [(); 3].map(|()| ring.add_queue());
    for number in 0..rng.u32(..600) {
        let value = [&number.to_be_bytes()[..], &vec![0; rng.usize(..100)]].concat();
        let flags = [0, 0, 0, flag::AWAITED, flag::LEASED][rng.usize(..5)];
        let envelope =
            Envelope { topic: b"t", partition: None, timestamp: 0, queued_at: 0, sender: 0, flags };
        if let Ok(staged) =
            ring.stage(&envelope, &Plain { value: Some(&value), ..Plain::default() }, 1000)
        {
            ring.commit(staged, queues[rng.usize(..30).saturating_sub(27).max(rng.usize(..2))]);
            expected.extend((flags == 0).then_some(value));
        }
        ring.settle(queues[rng.usize(..2)], rng.usize(..3), |_, record| {
            expected.remove(record.value().unwrap());
            true
        });
        ring.compact(200);
    }
    drop(ring);
    let memory = claim.memory(8192).unwrap();
    let bytes = [&memory.records[..], &memory.batches[..exercise::TABLE]].concat();
    OrphanRing::read(memory, Unfinished::default()).note_counted();
    let again = OrphanRing::read(claim.memory(8192).unwrap(), Unfinished::default());
    assert_eq!(again.uncounted().awaited, 0, "counted twice");
    (bytes, expected.into_iter().collect())
}

/// With `CORPUS=folder`, this also writes sound inputs there for the fuzzer to start from.
#[test]
fn a_ring_is_recovered_in_order_and_damage_to_it_is_survived() {
    let mut rng = seeded();
    assert_eq!(exercise::ring(&[0; 4096]), (Vec::new(), false));
    for round in 0..200 {
        let (mut ring, expected) = used_ring(&mut rng);
        assert_eq!(exercise::ring(&ring), (expected, false));
        if let (Ok(corpus), 0..5) = (std::env::var("CORPUS"), round) {
            std::fs::write(format!("{corpus}/ring/{round}"), &ring).unwrap();
        }
        for _ in 0..30 {
            let at = rng.usize(..ring.len());
            ring[at] = rng.u8(..);
            exercise::ring(&ring);
        }
    }
    let mut looping = [0; 64];
    looping[0] = 8;
    looping[8] = 8 | 3;
    assert_eq!(exercise::ring(&[&looping[..], &[0; exercise::TABLE]].concat()), (Vec::new(), true));
}
