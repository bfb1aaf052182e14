use std::collections::VecDeque;

use ngx_kafka_testkit::{pick, seeded};

use super::*;
use crate::Plain;

const MB: usize = 1024 * 1024;
const ENVELOPE: Envelope =
    Envelope { topic: b"t", partition: None, timestamp: 0, queued_at: 0, sender: 0, flags: 0 };

fn ring(size: usize) -> Ring {
    Ring::new(Memory::anonymous(size).unwrap()).unwrap()
}

fn payload(serial: u64, len: usize) -> Vec<u8> {
    vec![serial as u8; len]
}

fn push(ring: &mut Ring, queue: QueueId, len: usize) -> Result<u64, StageError> {
    let serial = ring.next_serial();
    let value = payload(serial, len);
    let staged = ring.stage(&ENVELOPE, &Plain { value: Some(&value), ..Plain::default() }, MB)?;
    ring.commit(staged, queue);
    Ok(serial)
}

/// The waiting serials, read as a process that has only the bytes would read them.
fn serials_in_the_bytes(ring: &Ring) -> Vec<u64> {
    let mut serials = Vec::new();
    let mut at = ring.number(TAIL_WORD) as usize;
    loop {
        let rest = (ring.number(at) & !KIND) as usize;
        match ring.number(at) & KIND {
            END => break,
            JUMP => at = rest,
            kind => {
                serials.extend((kind == LIVE).then(|| ring.record(at).serial()));
                at += rest;
            }
        }
    }
    serials.sort();
    serials
}

#[test]
fn a_record_reads_back_as_written() {
    let mut ring = ring(4096);
    let queue = ring.add_queue();
    let headers: &[(&[u8], &[u8])] = &[(b"a", b""), (b"bb", b"value")];
    let envelope = Envelope {
        topic: b"logs",
        partition: Some(7),
        timestamp: -5,
        queued_at: 9,
        sender: 3,
        flags: flag::AWAITED,
    };
    let content = Plain { key: Some(b""), value: None, headers };
    let staged = ring.stage(&envelope, &content, MB).unwrap();
    assert!(serials_in_the_bytes(&ring).is_empty());
    ring.commit(staged, queue);

    let record = ring.front(queue).unwrap();
    assert_eq!((record.topic(), record.partition()), (&b"logs"[..], Some(7)));
    assert_eq!((record.timestamp(), record.age(20), record.has(flag::AWAITED)), (-5, 11, true));
    assert_eq!((record.key(), record.value()), (Some(&b""[..]), None));
    assert_eq!(record.headers().collect::<Vec<_>>(), headers);
}

#[test]
fn too_large_is_told_from_full() {
    let mut ring = ring(8192);
    let queue = ring.add_queue();
    assert_eq!(push(&mut ring, queue, 8192), Err(StageError::TooLarge));
    push(&mut ring, queue, 8000).unwrap();
    assert_eq!(push(&mut ring, queue, 500), Err(StageError::NoSpace));
    assert_eq!(push(&mut ring, queue, 20), Err(StageError::Full));
    ring.settle(queue, 1, |_, _| true);
    push(&mut ring, queue, 8000).unwrap();

    let mut ring = self::ring(16 * MB);
    let queue = ring.add_queue();
    assert_eq!(push(&mut ring, queue, MB), Err(StageError::TooLarge));
    assert_eq!(push(&mut ring, queue, 3 * MB), Err(StageError::TooLarge));
}

#[test]
fn a_ring_that_keeps_up_stays_in_its_first_megabyte_and_can_still_fill() {
    let mut ring = ring(16 * MB);
    let queue = ring.add_queue();
    for _ in 0..200_000 {
        push(&mut ring, queue, 360).unwrap();
        if ring.live().records == 700 {
            ring.settle(queue, 630, |_, _| true);
        }
        assert!(ring.extents.top() <= MB);
    }
    while push(&mut ring, queue, 360).is_ok() {}
    assert!(ring.live().bytes > 16 * MB - 4096, "{:?}", ring.live());

    assert!(!ring.can_trim());
    ring.settle(queue, usize::MAX, |_, _| true);
    assert!(ring.can_trim());
    // Each step gives back a bounded part.
    assert!(ring.trim() && ring.memory[13 * MB..14 * MB].iter().any(|&byte| byte != 0));
    while ring.trim() {}
    assert!(!ring.can_trim() && ring.memory[MB..].iter().all(|&byte| byte == 0));
}

#[test]
fn a_stuck_queue_holding_half_the_ring_never_blocks_another() {
    let mut rng = seeded();
    let mut ring = ring(MB);
    let stuck = ring.add_queue();
    let flowing = ring.add_queue();
    for _ in 0..100_000 {
        if ring.backlog(stuck).bytes < MB / 2 {
            push(&mut ring, stuck, rng.usize(..2000)).unwrap();
        }
        push(&mut ring, flowing, rng.usize(..2000)).unwrap();
        if rng.u8(..8) == 0 || ring.backlog(flowing).records > 16 {
            ring.settle(flowing, usize::MAX, |_, _| true);
            ring.compact(128 * 1024);
        }
    }
    assert!(ring.records(stuck).map(|record| record.serial()).is_sorted());
}

#[test]
fn the_room_behind_a_stuck_record_comes_back_in_steps() {
    let mut ring = ring(16 << 20);
    let [stuck, flowing] = [(); 2].map(|()| ring.add_queue());
    push(&mut ring, stuck, 10).unwrap();
    for _ in 0..50_000 {
        push(&mut ring, flowing, 10).unwrap();
    }
    ring.settle(flowing, 49_999, |_, _| true);
    ring.settle(stuck, 1, |_, _| true);
    let steps = std::iter::from_fn(|| ring.compact(usize::MAX).then_some(())).count();
    assert_eq!((steps, ring.used()), (49_999 / TAIL_STEP, ring.live().bytes));
    assert_eq!(serials_in_the_bytes(&ring), [50_000]);
}

#[test]
fn random_use_matches_a_model_and_the_bytes_alone_tell_what_waits() {
    let mut rng = seeded();
    for _ in 0..40 {
        let size = pick(&mut rng, &[4096, 70_001, MB, 2 * MB]);
        let mut ring = ring(size);
        let largest = size / pick(&mut rng, &[3, 20, 200]);
        let queues = [(); 3].map(|()| ring.add_queue());
        let mut model = [(); 3].map(|()| VecDeque::new());
        for _ in 0..3000 {
            let one = rng.usize(..3);
            let other = rng.usize(..3);
            match rng.u8(..20) {
                0..14 => {
                    let len = rng.usize(..largest);
                    model[one].extend(push(&mut ring, queues[one], len).map(|id| (id, len)));
                }
                14..17 => {
                    let mut settled = Vec::new();
                    ring.settle(queues[one], rng.usize(..30), |_, record| {
                        let settles = rng.u8(..8) > 0;
                        settled.extend(settles.then(|| record.serial()));
                        settles
                    });
                    model[one].retain(|(serial, _)| !settled.contains(serial));
                }
                17 if one != other && rng.bool() => {
                    let count = rng.usize(..=model[one].len());
                    let moved = ring.transfer_while(queues[one], queues[other], count, |_| true);
                    assert_eq!(moved.records, count);
                    let records: Vec<_> = model[one].drain(..count).collect();
                    model[other].extend(records);
                }
                17 if !model[one].is_empty() => {
                    ring.transfer(queues[one], queues[other]);
                    let record = model[one].pop_front();
                    model[other].extend(record);
                }
                18 if rng.u8(..4) == 0 => {
                    let mut all: Vec<_> = model.iter_mut().flat_map(std::mem::take).collect();
                    all.sort();
                    model[0] = all.into();
                    assert_eq!([ring.rebuild(), ring.add_queue(), ring.add_queue()], queues);
                }
                18 if rng.bool() => {
                    let mark = ring.mark();
                    for _ in 0..rng.usize(..10) {
                        let _ = push(&mut ring, queues[rng.usize(..3)], rng.usize(..largest));
                    }
                    ring.remove_since(mark);
                }
                18 => _ = ring.trim(),
                19 if rng.bool() => {
                    let limit = Backlog { records: rng.usize(..20), bytes: rng.usize(..size / 2) };
                    let mut taken = Backlog::default();
                    let mut highest = None;
                    for record in ring.records(queues[one]) {
                        let bytes = taken.bytes + record.size();
                        let is_over = taken.records >= limit.records || bytes > limit.bytes;
                        if is_over && highest.is_some() {
                            break;
                        }
                        taken.add(record.size());
                        highest = highest.max(Some(record.serial()));
                    }
                    assert_eq!(ring.fitting(queues[one], limit), highest.map(|it| (taken, it)));
                }
                _ => drop(ring.compact(rng.usize(1..size))),
            }
            let mut expected: Vec<u64> = model.iter().flatten().map(|entry| entry.0).collect();
            expected.sort();
            assert_eq!(serials_in_the_bytes(&ring), expected);
            assert_eq!(ring.live().records, expected.len());
        }
        for (queue, model) in queues.into_iter().zip(model) {
            let found = ring.stream(queue).map(|record| record.value().unwrap().to_vec());
            assert!(found.eq(model.iter().map(|&(serial, len)| payload(serial, len))));
            assert_eq!(ring.backlog(queue).bytes, ring.records(queue).map(|r| r.size()).sum());
        }
    }
}
