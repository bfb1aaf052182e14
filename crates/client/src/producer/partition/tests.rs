use super::*;
use crate::producer::fixtures::{batch, push, queue_of};

const ALL: Backlog = Backlog { records: usize::MAX, bytes: usize::MAX };
const NUMBERS: Option<Sequence> = Some(Sequence { producer_id: 7, epoch: 0, first: 0 });

fn send(partition: &mut PartitionQueue, ring: &Ring, records: usize) -> Batch {
    let batch = batch(partition.next_batch(ring, Backlog { records, ..ALL }), NUMBERS);
    partition.send(batch.range, History::MaybeWritten);
    batch
}

#[test]
fn a_batch_that_may_be_written_is_repeated_exactly_and_stays_pinned() {
    let (mut ring, queue) = queue_of(3);
    let mut partition = PartitionQueue::new(queue);
    let first = send(&mut partition, &ring, 10);
    let step = partition.answer(&first, Verdict::Uncertain);
    assert_eq!(step, Step::Retry { grace: 0, needs_metadata: true });
    partition.wait(true);
    push(&mut ring, queue, 0);
    assert_eq!((partition.unconfirmed().len(), partition.pinned_below()), (3, 3));
    for limit in [1, 10] {
        assert_eq!(send(&mut partition, &ring, limit).range.len(), 3);
    }
    assert!(!partition.would_duplicate(NUMBERS) && partition.would_duplicate(None));
    assert_eq!(partition.acknowledge(&first, 0), Proof::Written);
    assert_eq!(partition.unconfirmed().len(), 0);
}

#[test]
fn a_batch_that_was_refused_leaves_nothing_unconfirmed() {
    let (ring, queue) = queue_of(3);
    for verdict in [Verdict::Unavailable, Verdict::Forbidden, Verdict::NoCompression] {
        let mut partition = PartitionQueue::new(queue);
        let batch = send(&mut partition, &ring, 10);
        partition.answer(&batch, verdict);
        partition.wait(true);
        assert_eq!((partition.unconfirmed().len(), partition.pinned_below()), (0, 0));
    }
}

#[test]
fn a_duplicate_is_a_delivery_only_after_an_attempt_that_may_be_written() {
    let (ring, queue) = queue_of(2);
    let mut partition = PartitionQueue::new(queue);
    let batch = send(&mut partition, &ring, 10);
    assert!(matches!(partition.answer(&batch, Verdict::WrittenBefore), Step::Renumber { .. }));
    partition.leave_unconfirmed(&batch);
    assert_eq!(partition.answer(&batch, Verdict::WrittenBefore), Step::Deliver);
    let step = partition.answer(&batch, Verdict::OutOfSequence);
    assert!(matches!(step, Step::Renumber { is_unwritten: true, .. }));
    let step = partition.answer(&batch, Verdict::Forgotten);
    assert!(matches!(step, Step::Renumber { is_unwritten: false, .. }));
}

#[test]
fn only_a_lone_record_fails_for_its_size_and_corruption_must_strike_twice() {
    let (ring, queue) = queue_of(2);
    let mut partition = PartitionQueue::new(queue);
    let (two, one) = (send(&mut partition, &ring, 2), send(&mut partition, &ring, 1));
    assert_eq!(partition.answer(&two, Verdict::TooLarge), Step::Shrink);
    assert_eq!(partition.answer(&one, Verdict::TooLarge), Step::Fail(Reason::TooLarge));
    assert!(matches!(partition.answer(&two, Verdict::CorruptOrBad), Step::Retry { .. }));
    assert_eq!(partition.answer(&two, Verdict::CorruptOrBad), Step::Split);
}

#[test]
fn an_acknowledgement_proves_what_its_record_count_allows() {
    let (ring, queue) = queue_of(6);
    let reshaped = || {
        let mut partition = PartitionQueue::new(queue);
        let first = send(&mut partition, &ring, 4);
        partition.leave_unconfirmed(&first);
        partition.answer(&first, Verdict::TooLarge);
        (partition, first)
    };
    let (mut partition, _) = reshaped();
    let shorter = send(&mut partition, &ring, 2);
    assert_eq!(partition.acknowledge(&shorter, 0), Proof::WrittenInstead);

    let (mut partition, as_long) = reshaped();
    partition.remove_unconfirmed(1);
    assert_eq!(send(&mut partition, &ring, 10).range.len(), 3);
    assert_eq!(partition.acknowledge(&as_long, 0), Proof::Ambiguous);
}

#[test]
fn hints_skip_the_backoff_only_a_few_times_in_a_row() {
    let mut partition = PartitionQueue::new(queue_of(0).1);
    let pauses = [(); 5].map(|()| {
        partition.back_off(|failures| 100 * Millis::from(failures), 0);
        partition.follow_hint();
        partition.retry_at()
    });
    assert_eq!(pauses, [0, 0, 0, 400, 500]);
    partition.become_idle();
    assert!(!partition.is_failing() && partition.retry_at() == 0);
}
