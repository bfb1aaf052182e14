//! Tentative records are found all or none, by an adopter and after a panic.

use ngx_kafka_store::*;

const SIZE: usize = 64 * 1024;

/// Record 2 is an ordinary one, and the others up to 4 are tentative.
fn fill(ring: &mut Ring, is_confirmed: bool, moved: usize) {
    let [tentative, other] = [(); 2].map(|()| ring.add_queue());
    for timestamp in 0..5 {
        let envelope =
            Envelope { topic: b"t", partition: None, timestamp, queued_at: 0, sender: 0, flags: 0 };
        let staged = ring.stage(&envelope, &Plain::default(), 100).unwrap();
        match timestamp {
            2 => ring.commit(staged, other),
            _ => ring.commit_tentative(staged, tentative),
        }
    }
    if is_confirmed {
        ring.confirm(tentative);
    }
    for _ in 0..moved {
        ring.transfer(tentative, other);
    }
}

#[test]
fn only_confirmed_records_are_found_however_many_have_moved_on() {
    for (is_confirmed, moved) in [(false, 0), (true, 0), (true, 1), (true, 3), (true, 4)] {
        let expected = if is_confirmed { &[0, 1, 2, 3, 4][..] } else { &[2] };
        let mut ring = Ring::new(Memory::anonymous(SIZE).unwrap()).unwrap();
        fill(&mut ring, is_confirmed, moved);
        let all = ring.rebuild();
        assert_eq!(ring.records(all).map(|it| it.timestamp()).collect::<Vec<_>>(), expected);

        let arena = Arena::new().unwrap();
        let claim = arena.claim_free(0).unwrap();
        fill(&mut Ring::shared(claim.memory(SIZE).unwrap()).unwrap(), is_confirmed, moved);
        let adopt = || OrphanRing::read(claim.memory(SIZE).unwrap(), Unfinished::default());
        // The first adopter takes only the record that confirms the others, and dies.
        let mut first = adopt();
        assert_eq!(first.uncounted().awaited, 5 - expected.len());
        first.offer(usize::MAX, |it| if it.timestamp == 4 { Choice::Take } else { Choice::Skip });
        first.settle_taken();
        drop(first);
        let mut found = Vec::new();
        adopt().offer(usize::MAX, |record| {
            found.push(record.timestamp);
            Choice::Take
        });
        assert_eq!(found, expected.strip_suffix(&[4]).unwrap_or(expected));
    }
}
