//! The memory that outlives workers: a slot for each worker and cluster, with its ring and its
//! counts. The master makes it once and keeps it through reloads.
//!
//! A slot keeps its cluster's name and counts when its owner has gone, and the next worker of that
//! cluster carries on with them. So totals are sums over slots, and never go back.

mod board;
mod slot;

use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::SeqCst;

use ngx_kafka_client::Reason;
use ngx_kafka_store::{Arena, Claim, Remains};
pub use slot::{Counts, Field, Slot};

use crate::nginx::log;

/// The words of [`Arena::COMMON`]: how many slots have been used, and configurations been loaded.
const USED: usize = 0;
const GENERATION: usize = 1;

// Workers inherit these. They hold nothing of a configuration, which a failed reload would free.
thread_local! {
    static ARENA: Cell<Option<&'static Arena>> = const { Cell::new(None) };
    static OUR_GENERATION: Cell<u64> = const { Cell::new(0) };
}

/// In the master, once a configuration has been accepted.
pub fn start_generation() {
    if ARENA.get().is_none() {
        match Arena::new() {
            Ok(arena) => ARENA.set(Some(Box::leak(Box::new(arena)))),
            Err(error) => {
                let text = format!(
                    "kafka: no shared memory, so records will not outlive their worker or show in \"kafka_status\": {error}"
                );
                return log::write(log::ERROR, &text);
            }
        }
    }
    ARENA.get().inspect(|arena| {
        OUR_GENERATION.set(arena.words(Arena::COMMON)[GENERATION].fetch_add(1, SeqCst) + 1)
    });
}

/// False in a worker that a reload is replacing.
pub fn is_current_generation() -> bool {
    ARENA.get().is_some_and(|arena| {
        arena.words(Arena::COMMON)[GENERATION].load(SeqCst) == OUR_GENERATION.get()
    })
}

/// Every slot that has been used, with its number.
pub fn slots() -> impl Iterator<Item = (usize, Slot)> {
    ARENA.get().into_iter().flat_map(|arena| {
        let used = arena.words(Arena::COMMON)[USED].load(SeqCst) as usize;
        (0..used.min(Arena::SLOTS)).map(|number| (number, Slot(arena.words(number))))
    })
}

pub fn slots_of(name: &str) -> impl Iterator<Item = (usize, Slot)> {
    slots().filter(move |(_, slot)| slot.name().read_text() == name)
}

/// A slot with nothing in it for the cluster, among the first `limit`.
pub fn claim_empty(name: &str, limit: usize) -> Option<Claim<'static>> {
    let arena = ARENA.get()?;
    let is_empty = |slot: Slot| slot.get(Field::IsOpen) == 0;
    let mut reusable = slots_of(name).filter(|(_, slot)| is_empty(*slot));
    let reused = reusable.find_map(|(number, slot)| arena.claim(number).filter(|_| is_empty(slot)));
    let claim = reused.or_else(|| {
        let take = |used| (used < limit as u64).then_some(used + 1);
        let claim =
            arena
                .claim(arena.words(Arena::COMMON)[USED].fetch_update(SeqCst, SeqCst, take).ok()?
                    as usize)?;
        Slot(claim.words()).name().write_text(name);
        Some(claim)
    })?;
    Slot(claim.words()).set(Field::IsOpen, 1);
    Some(claim)
}

/// The slot, if its owner has gone and left something in it.
pub fn claim_orphan(number: usize) -> Option<Claim<'static>> {
    let arena = ARENA.get()?;
    let is_open = || Slot(arena.words(number)).get(Field::IsOpen) != 0;
    is_open().then(|| arena.claim(number)).flatten().filter(|_| is_open())
}

/// Held while records move between slots, which is the only time when a cluster's counts do not
/// balance. Whoever holds it and finds that they do not, has found what a death left uncounted.
pub fn claim_transfers() -> Option<Claim<'static>> {
    ARENA.get()?.claim(Arena::COMMON)
}

pub fn totals(name: &str) -> Counts {
    let mut totals = Counts::default();
    slots_of(name).for_each(|(_, slot)| totals.add(&slot.counts()));
    totals
}

/// What is left in an orphan's ring. This reads all of it.
pub fn read_remains(
    claim: &Claim<'static>,
) -> io::Result<impl FnOnce() -> Option<Remains> + use<>> {
    let size = Slot(claim.words()).get(Field::RingSize) as usize;
    let memory = (size > 0).then(|| claim.memory(size)).transpose()?;
    Ok(move || memory.map(Remains::read))
}

/// Frees the ring of a slot that has nothing left, and lets another worker have it.
pub fn close(claim: &Claim<'static>) {
    let slot = Slot(claim.words());
    slot.set(Field::RingSize, 0);
    claim.free_memory();
    slot.brokers().write_text("");
    for field in
        [Field::SpoolToken, Field::SpoolBytes, Field::BufferBytes, Field::Oldest, Field::IsOpen]
    {
        slot.set(field, 0);
    }
}

/// In the master, after its last worker.
pub fn report_what_is_left() {
    for claim in slots().filter_map(|(number, _)| claim_orphan(number)) {
        let remains = read_remains(&claim).ok().and_then(|read| read());
        let records = remains.map_or(0, |remains| remains.live().records);
        let why = "nginx exited before Kafka or a spool had them";
        log_drop(&Slot(claim.words()).name().read_text(), records as u64, Reason::Shutdown, why);
    }
}

/// For records that no producer has.
pub fn log_drop(cluster: &str, records: u64, reason: Reason, why: &str) {
    if records > 0 {
        let (plural, reason) = (if records == 1 { "" } else { "s" }, reason.name());
        log::cluster(
            log::ERROR,
            cluster,
            &format!("dropped {records} record{plural} ({reason}): {why}"),
        );
    }
}
