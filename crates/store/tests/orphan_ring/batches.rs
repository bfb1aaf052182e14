//! A batch keeps its numbers only where the next process finds exactly its records.

use ngx_kafka_store::*;

const SIZE: usize = 2 * 1024 * 1024;
const ID: BatchId =
    BatchId { producer_id: 7, epoch: 1, first_sequence: 9, cluster: 3, topic: [4; 16] };

/// What an adopter finds: the records of the numbered batch, the others, and how many may be written.
type Found = (Vec<i64>, Vec<i64>, usize);

fn numbered(records: usize) -> Option<PublishedBatch> {
    Some(PublishedBatch { records, partition: 5, history: History::Numbered(ID) })
}

/// The queue has the records 0 to 4, of which 1 is awaited. The first three are published.
fn adopt_after(last_steps: impl FnOnce(&mut Ring, QueueId)) -> Found {
    let arena = Arena::new().unwrap();
    let claim = arena.claim_free(0).unwrap();
    let mut ring = Ring::shared(claim.memory(SIZE).unwrap()).unwrap();
    let queue = ring.add_queue();
    for timestamp in 0..5 {
        let flags = if timestamp == 1 { flag::AWAITED } else { 0 };
        let envelope =
            Envelope { topic: b"t", partition: None, timestamp, queued_at: 0, sender: 0, flags };
        let staged = ring.stage(&envelope, &Plain::default(), 100).unwrap();
        ring.commit(staged, queue);
    }
    ring.publish_batch(queue, numbered(3));
    last_steps(&mut ring, queue);
    drop(ring);

    let mut orphan = OrphanRing::read(claim.memory(SIZE).unwrap(), Unfinished::default());
    let mut found = (Vec::new(), Vec::new(), orphan.uncounted().maybe_written);
    orphan.offer_batches(usize::MAX, |batch| {
        let batch = batch.read();
        assert_eq!((batch.partition, batch.id), (5, ID));
        found.0.extend(batch.records.iter().map(|record| record.timestamp));
        BatchChoice::Take
    });
    orphan.offer(usize::MAX, |record| {
        found.1.push(record.timestamp);
        Choice::Take
    });
    found
}

#[test]
fn a_published_batch_is_found_whole_with_its_awaited_record() {
    assert_eq!(adopt_after(|_, _| {}), (vec![0, 1, 2], vec![3, 4], 0));
    let trimmed = adopt_after(|ring, _| while ring.trim() {});
    assert_eq!(trimmed, (vec![0, 1, 2], vec![3, 4], 0));
}

#[test]
fn a_batch_that_has_lost_a_record_has_lost_its_numbers() {
    let found = adopt_after(|ring, queue| ring.settle(queue, 1, |_, _| true));
    assert_eq!(found, (vec![], vec![2, 3, 4], 1));
}

#[test]
fn a_delivered_batch_is_not_found_however_few_of_its_records_were_freed() {
    for freed in 0..=3 {
        let found = adopt_after(|ring, queue| {
            ring.mark_delivered(queue, 3, 0);
            ring.settle(queue, freed, |_, _| true);
        });
        assert_eq!(found, (vec![], vec![3, 4], 0));
    }
}

#[test]
fn only_the_records_that_were_published_last_have_the_numbers() {
    let shorter = adopt_after(|ring, queue| ring.publish_batch(queue, numbered(1)));
    assert_eq!(shorter, (vec![0], vec![2, 3, 4], 0));
    let withdrawn = adopt_after(|ring, queue| ring.publish_batch(queue, None));
    assert_eq!(withdrawn, (vec![], vec![0, 2, 3, 4], 0));
}

/// An older record behind the batch is what a failed write to the spool leaves.
#[test]
fn an_older_record_that_comes_back_to_the_queue_is_no_part_of_its_batch() {
    let found = adopt_after(|ring, queue| {
        let aside = ring.add_queue();
        ring.publish_batch(queue, None);
        ring.transfer(queue, aside);
        ring.publish_batch(queue, numbered(3));
        ring.restore(aside, 1, queue, 3);
    });
    assert_eq!(found, (vec![1, 2, 3], vec![0, 4], 0));
}
