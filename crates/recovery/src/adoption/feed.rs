//! Gives a producer as much of an orphan's ring as it can pass on.

use ngx_kafka_client::{Admission, BatchAdmission, Flow, ImportSource, Millis, Producer};
use ngx_kafka_store::{BatchChoice, Choice, OrphanRing, StoredRecord};

/// One event may look at this many records, or at one batch that has more.
const RECORDS_PER_EVENT: usize = 4096;
/// It stops taking them at this many bytes, since their pages are new to this process in both rings.
const BYTES_PER_EVENT: usize = 256 * 1024;

/// With `only_flowing`, the records that it could not send stay. Returns `Taken` if the ring has
/// changed, and else why it has not.
pub fn feed(
    ring: &mut OrphanRing,
    producer: &mut Producer,
    only_flowing: bool,
    now: Millis,
) -> Admission {
    // A batch that was under way is older than the other records of its partition.
    match feed_batches(ring, producer, only_flowing, now) {
        Admission::Stalled => feed_records(ring, producer, only_flowing, now),
        result => result,
    }
}

fn feed_batches(
    ring: &mut OrphanRing,
    producer: &mut Producer,
    only_flowing: bool,
    now: Millis,
) -> Admission {
    let mut result = Admission::Stalled;
    let mut is_full = false;
    let limit = producer.buffered().bytes + BYTES_PER_EVENT;
    ring.offer_batches(RECORDS_PER_EVENT, |batch| {
        if is_full
            || producer.buffered().bytes >= limit
            || (only_flowing
                && producer.flow(&batch.first(), Some(batch.partition), now) != Flow::Open)
        {
            return BatchChoice::Skip;
        }
        let admission = match producer.may_take_batch(batch.size) {
            true => {
                let admission = producer.import_batch(&batch.read(), None, now);
                // It has been copied in vain, as the next would be.
                is_full = admission == BatchAdmission::NoRoom;
                admission
            }
            false => BatchAdmission::NoRoom,
        };
        let (choice, admission) = match admission {
            BatchAdmission::Taken => (BatchChoice::Take, Admission::Taken),
            BatchAdmission::Unfit => (BatchChoice::Dissolve, Admission::Taken),
            BatchAdmission::NoRoom => (BatchChoice::Skip, Admission::NoRoom),
        };
        result = if result == Admission::Taken { result } else { admission };
        choice
    });
    result
}

fn feed_records(
    ring: &mut OrphanRing,
    producer: &mut Producer,
    only_flowing: bool,
    now: Millis,
) -> Admission {
    let mut result = Admission::Stalled;
    let mut open_topic = None::<Vec<u8>>;
    let limit = producer.buffered().bytes + BYTES_PER_EVENT;
    ring.offer(RECORDS_PER_EVENT, |record: &StoredRecord| {
        if producer.buffered().bytes >= limit {
            return Choice::Stop;
        }
        if only_flowing && open_topic.as_deref() != Some(record.topic) {
            if producer.flow(record, None, now) != Flow::Open {
                return Choice::Stop;
            }
            open_topic = Some(record.topic.into());
        }
        let admission = producer.import(record, ImportSource::Ring { only_flowing }, now);
        result = if result == Admission::Taken { result } else { admission };
        match admission {
            Admission::Taken => Choice::Take,
            Admission::Stalled => Choice::Skip,
            Admission::NoRoom => Choice::Stop,
        }
    });
    result
}
