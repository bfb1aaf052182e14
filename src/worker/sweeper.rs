//! Counts out the orphans that nobody can adopt: those of a cluster that a reload has removed, and
//! those of Lua's own clients, whose rings went with their worker.

use std::cell::RefCell;

use ngx_kafka_client::Reason;

use super::orphan::Orphan;
use crate::config::LUA_PREFIX;
use crate::shared::{self, Slot};

thread_local!(static ORPHAN: RefCell<Option<Orphan>> = const { RefCell::new(None) });

/// A step at a time, for one orphan at a time.
pub fn sweep(is_configured: impl Fn(&str) -> bool) {
    ORPHAN.with_borrow_mut(|orphan| match orphan.take_if(|it| !it.is_being_read()) {
        Some(read) => count_out(read),
        None if orphan.is_none() && shared::is_current_generation() => {
            let mut unknown =
                shared::slots().filter(|(_, slot)| !is_configured(&slot.name().read_text()));
            let claim = unknown.find_map(|(number, _)| shared::claim_orphan(number));
            *orphan = claim.and_then(|claim| Orphan::new(claim, &super::ringer().ok()?));
        }
        None => {}
    });
}

/// If it cannot be done now, the orphan is found again.
fn count_out(mut orphan: Orphan) {
    let slot: Slot = orphan.slot();
    let (name, believed) = (slot.name().read_text(), slot.counts().buffered);
    let Some(_transfers) = shared::claim_transfers().filter(|_| orphan.count().is_some()) else {
        return;
    };
    let is_lua = name.starts_with(LUA_PREFIX);
    let (in_memory, on_disk) =
        (if is_lua { believed } else { orphan.records() as u64 }, orphan.forget_spool() as u64);
    let (reason, why) = match on_disk {
        _ if is_lua => (Reason::Lost, "their worker has died".into()),
        0 => (Reason::Shutdown, "the cluster is no longer in the configuration".into()),
        _ => (
            Reason::Shutdown,
            format!("the cluster is no longer in the configuration; {on_disk} stay in its spool"),
        ),
    };

    let mut counts = slot.counts();
    counts.buffered = 0;
    counts.stats.dropped[reason as usize] += in_memory + on_disk;
    slot.publish(&counts);
    counts.absorb(shared::totals(&name).imbalance());
    slot.publish(&counts);
    orphan.close();
    shared::log_drop(&name, in_memory + on_disk, reason, &why);
}
