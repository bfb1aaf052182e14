use ngx_kafka_store::{History, flag};

use super::intake::Unfit;
use super::*;
use crate::producer::completions::Completions;
use crate::producer::fixtures::{CONTENT, batch, context, envelope, partition, ring};
use crate::producer::idempotence::Idempotence;
use crate::producer::metadata::Metadata;

/// One partition has five awaited or plain records, of which the first two are unconfirmed.
fn with_unconfirmed(flags: u8) -> (Accumulator, Metadata, PartitionId) {
    let (mut metadata, id) = (Metadata::default(), partition(0));
    let mut accumulator = Accumulator::new(ring(), 1000, &Config::default());
    accumulator.add_topic(metadata.add(b"t", true));
    accumulator.grow(id.topic, 1);
    for _ in 0..5 {
        let staged = accumulator.stage(&envelope(flags.min(1).into(), flags), &CONTENT).unwrap();
        accumulator.commit(staged, accumulator[id].queue());
    }
    let sent = batch(accumulator.next_batch(id, Backlog { records: 2, bytes: 1000 }, 0), None);
    accumulator.update(id, |partition| {
        partition.send(sent.range, History::MaybeWritten);
        partition.leave_unconfirmed(&sent);
        partition.wait(true);
    });
    (accumulator, metadata, id)
}

fn serials(accumulator: &Accumulator, id: PartitionId) -> Vec<u64> {
    accumulator.all_of(id).records(accumulator.ring()).map(|record| record.serial()).collect()
}

#[test]
fn an_export_only_copies_the_unconfirmed_batch_and_a_failed_one_restores_the_order() {
    let (mut accumulator, mut metadata, id) = with_unconfirmed(0);
    metadata.grow(id.topic, 1);
    let (mut completions, mut cx) = (Completions::default(), context(Config::default()));
    let mut idempotence = Idempotence::new(&cx.config);
    let limits = ExportLimits {
        scope: ExportScope::Waiting,
        write_size: 1 << 20,
        room: 1 << 20,
        room_for_stalled: 0,
    };
    for (is_written, left) in [(false, &[0, 1, 2, 3, 4][..]), (true, &[0, 1])] {
        let runs = accumulator.export(limits, &metadata, &completions, &mut idempotence, &cx, 0);
        let runs: Vec<_> = runs.iter().map(|run| (run.records, run.history)).collect();
        assert_eq!(runs, [(2, History::MaybeWritten), (3, History::Unsent)]);
        assert_eq!(accumulator.finish_copy(None, &mut completions).leased, 0);
        assert_eq!(serials(&accumulator, id), [0, 1]);
        let mut finish = || accumulator.finish_export(is_written, &mut completions, &mut cx.wake);
        assert_eq!([finish(), finish()], [Some(TopicQueue::Partition(id)), None]);
        assert_eq!(serials(&accumulator, id), left);
    }
    assert_eq!(completions.stats().spooled, 3);
}

#[test]
fn only_unconfirmed_records_fail_as_maybe_written() {
    let (mut accumulator, _, id) = with_unconfirmed(0);
    let mut told = Vec::new();
    accumulator.fail(id, accumulator.all_of(id).first(3), |position, _, maybe_written| {
        told.push(maybe_written);
        position > 0
    });
    assert_eq!((told, serials(&accumulator, id)), (vec![true, true, false], vec![0, 3, 4]));
    assert_eq!(accumulator[id].unconfirmed().len(), 1);
}

#[test]
fn a_record_can_be_withdrawn_unless_it_may_be_written() {
    let (mut accumulator, metadata, id) = with_unconfirmed(flag::AWAITED);
    assert!(accumulator.withdraw(1, &metadata).unwrap().is_err_and(|it| it.maybe_written));
    assert!(accumulator.withdraw(2, &metadata).unwrap().is_ok_and(|it| !it.maybe_written));
    assert_eq!(
        (accumulator.withdraw(2, &metadata), serials(&accumulator, id)),
        (None, vec![0, 1, 3, 4])
    );
}

#[test]
fn a_full_ring_is_told_from_a_record_that_is_too_large() {
    for (max_batch, is_too_large) in [(1000, false), (100, true)] {
        let mut accumulator = Accumulator::new(ring(), max_batch, &Config::default());
        let queue = accumulator.ring.add_queue();
        let refusal = std::iter::repeat(()).find_map(|()| {
            accumulator
                .stage(&envelope(0, 0), &CONTENT)
                .map(|it| accumulator.commit(it, queue))
                .err()
        });
        assert!(matches!(
            (refusal, is_too_large),
            (Some(Unfit::NoRoom), false) | (Some(Unfit::TooLarge), true)
        ));
    }
}
