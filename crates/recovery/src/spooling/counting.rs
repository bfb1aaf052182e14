//! What the spool's responses mean for the counts.

use ngx_kafka_client::{Producer, Reason};
use ngx_kafka_spool::{Found, SpoolResponse};
use ngx_kafka_store::fail_point;

use crate::adoption::Orphan;
use crate::slots::{INTERRUPTED, SlotHandle};

const DAMAGED: &str = "the spool is damaged";
const REMOVED: &str = "a file of the spool has been removed";

/// The spool has taken over the orphan's files, and has `found` this in them.
pub fn count_claimed(
    handle: &SlotHandle,
    producer: &mut Producer,
    orphan: Option<&Orphan>,
    found: Found,
    response: &mut SpoolResponse,
) {
    let expected = orphan.map_or(0, Orphan::spooled);
    let short = expected.saturating_sub(found.records);
    // A write that was cut short is no loss: the ring still had its records.
    let damaged = short.min(found.missing);
    let gone = short - damaged;
    // Where a death or a panic has interrupted a move, the other slot counts its other side.
    let was_moved = orphan.is_none_or(Orphan::has_moved_files);
    producer.count_spooled(found.records);
    if !was_moved {
        handle.count_recovered(found.records.saturating_sub(expected));
    }
    producer.count_loss(damaged, false, Reason::Corrupt, DAMAGED);
    if gone > 0 && !(was_moved && response.is_claim_final) {
        let why = if response.is_claim_final {
            producer.count_loss(gone, false, Reason::Lost, REMOVED);
            "someone else has removed them"
        } else {
            handle.count_handed_over(gone);
            "another process has taken files over, or will"
        };
        let text = format!("{gone} records of a worker that has gone are no longer in its files");
        response.remarks.push(format!("{text}: {why}"));
    }
    handle.publish(producer);
    fail_point::reach("claimed");
    if let Some(orphan) = orphan {
        orphan.release_spool();
    }
}

/// Counts the files of an earlier run, and records that have turned out damaged, gone or too old.
pub fn count_findings(handle: &SlotHandle, producer: &mut Producer, response: &SpoolResponse) {
    let Found { records, missing } = response.surveyed;
    handle.count_recovered(records + missing);
    producer.count_spooled(records);
    producer.count_loss(missing, false, Reason::Corrupt, DAMAGED);
    producer.count_loss(response.corrupt, true, Reason::Corrupt, DAMAGED);
    producer.count_loss(response.vanished, true, Reason::Lost, REMOVED);
    for (topic, &records) in &response.expired {
        producer.count_expired(topic, records);
    }
}

/// No run is leased, so the files' `records` are all that is spooled.
pub fn recount(handle: &SlotHandle, producer: &mut Producer, records: usize) {
    let believed = producer.stats().spooled as usize;
    let copies = records.saturating_sub(believed);
    handle.count_recovered(copies);
    producer.count_spooled(copies);
    producer.count_repeats(copies);
    producer.count_loss(believed.saturating_sub(records), true, Reason::Lost, INTERRUPTED);
}
