//! The memory that outlives workers: a slot for each worker and cluster, with its ring and its
//! counts. The master makes it once and keeps it through reloads.
//!
//! A slot keeps its cluster's name and counts when its owner has gone, and the next worker of that
//! cluster carries on with them. So totals are sums over slots, and never go back.

mod by_topic;
mod counts;
mod handle;
mod index;
mod seq_lock;
mod shared_counts;
mod slot;
mod topic_table;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use by_topic::TopicTables;
pub use counts::Counts;
pub(crate) use handle::{INTERRUPTED, SlotHandle};
use index::Index;
use ngx_kafka_client::{Millis, Reason};
use ngx_kafka_store::{Arena, Claim, OrphanRing, Unfinished, fail_point};
pub use seq_lock::SeqLock;
pub use shared_counts::SharedCounts;
use shared_counts::SharedWords;
pub use slot::{Field, Slot};
pub(crate) use slot::{GIVES_FILES, TAKES_FILES, map_ring, vacate};
pub use topic_table::TopicTotals;
pub(crate) use transfer::Transfer;

use crate::{Level, Notice};

/// The common words: how many slots have been used, how many configurations have been loaded, and
/// when the owners of slots are next to be checked.
const USED: usize = 0;
const GENERATION: usize = 1;
const NEXT_CHECK: usize = 2;

/// This is just under a tick, so that a lone worker checks at each.
const CHECK_INTERVAL: Millis = 200;

/// One process's view of the slots. A worker inherits the master's, or in a simulation clones it.
///
/// It holds nothing of a configuration, which a failed reload would free.
#[derive(Clone, Default)]
pub struct Slots {
    /// There are no slots while the system gives no shared memory.
    arena: Cell<Option<&'static Arena>>,
    /// The number of the configuration that this process runs.
    generation: Cell<u64>,
    index: RefCell<Index>,
    shared_words: RefCell<SharedWords>,
    topic_tables: RefCell<TopicTables>,
    notices: RefCell<VecDeque<Notice>>,
}

impl Slots {
    pub fn has_arena(&self) -> bool {
        self.arena.get().is_some()
    }

    /// The master calls this once.
    pub fn set_arena(&self, arena: &'static Arena) {
        self.arena.set(Some(arena));
    }

    /// The master calls this when it has accepted a configuration.
    pub fn start_generation(&self) {
        if let Some(arena) = self.arena.get() {
            self.generation.set(arena.common()[GENERATION].fetch_add(1, SeqCst) + 1);
        }
    }

    /// Returns every slot that has been used.
    pub fn all(&self) -> impl Iterator<Item = Slot> {
        (0..self.used()).filter_map(|number| self.slot(number))
    }

    /// Makes orphans of the slots whose owners have died.
    pub fn note_deaths(&self) {
        if let Some(arena) = self.arena.get() {
            arena.note_deaths(self.used());
        }
    }

    /// Does as [`note_deaths`](Self::note_deaths), unless some worker has just done that for all.
    pub fn note_deaths_if_due(&self, now: Millis) {
        let take_turn = |next| (now >= next).then_some(now + CHECK_INTERVAL);
        if let Some(arena) = self.arena.get()
            && arena.common()[NEXT_CHECK].fetch_update(SeqCst, SeqCst, take_turn).is_ok()
        {
            self.note_deaths();
        }
    }

    /// The master calls this after its last worker, to log the records that are lost with it.
    pub fn report_what_is_left(&self) {
        self.note_deaths();
        for claim in self.orphans().filter_map(|number| self.claim_orphan(number)) {
            let slot = Slot(claim.words());
            let read = |memory| OrphanRing::read(memory, self.unfinished(slot));
            let ring = map_ring(&claim).ok().flatten().map(read);
            let records = ring.map_or(slot.counts().buffered, |it| it.unawaited() as u64);
            let why = "nginx exited before Kafka or a spool had them";
            self.log_drop(&slot.name().read_text(), records, Reason::Shutdown, why);
        }
    }

    /// Takes the next line that this process's recovery has for the error log.
    pub fn poll_notice(&self) -> Option<Notice> {
        self.notices.borrow_mut().pop_front()
    }

    /// It is false in a worker that a reload is replacing.
    pub(crate) fn is_current_generation(&self) -> bool {
        let latest = self.arena.get().map(|arena| arena.common()[GENERATION].load(SeqCst));
        latest == Some(self.generation.get())
    }

    pub(crate) fn name_of(&self, number: usize) -> String {
        self.slot(number).map_or(String::new(), |slot| slot.name().read_text())
    }

    pub(crate) fn of_cluster(&self, name: &str) -> impl Iterator<Item = Slot> {
        self.numbers_of(name).filter_map(|number| self.slot(number))
    }

    /// Returns those of the cluster's slots that a process has.
    pub(crate) fn owned_of_cluster(&self, name: &str) -> impl Iterator<Item = Slot> {
        let is_owned = |&number: &usize| self.arena.get().is_some_and(|it| it.is_owned(number));
        self.numbers_of(name).filter(is_owned).filter_map(|number| self.slot(number))
    }

    /// Returns the numbers of the slots whose owners have gone and may have left something.
    pub(crate) fn orphans(&self) -> impl Iterator<Item = usize> {
        let searched = if self.has_orphans() { self.used() } else { 0 };
        (0..searched).filter(|&number| self.is_orphan(number))
    }

    pub(crate) fn orphans_of(&self, name: &str) -> impl Iterator<Item = usize> {
        let numbers = self.has_orphans().then(|| self.numbers_of(name));
        numbers.into_iter().flatten().filter(|&number| self.is_orphan(number))
    }

    pub(crate) fn claim_orphan(&self, number: usize) -> Option<Claim<'static>> {
        self.arena.get()?.claim_abandoned(number)
    }

    /// Says how the moves have ended that the slot's last owner left.
    pub(crate) fn unfinished(&self, slot: Slot) -> Unfinished {
        Unfinished {
            provisional_from: slot.provisional_from(),
            are_taken: self.are_taken(slot),
            has_write: slot.get(Field::Write) != 0,
        }
    }

    /// Checks a cluster's counts after an adoption. They are exact unless a move between slots has met
    /// damage or another master as well as a death, which is then made up for in a slot of ours.
    /// Returns false if that must wait, which holds up nothing else.
    pub(crate) fn balance(&self, slot: Slot) -> bool {
        let lock = |arena: &'static Arena| {
            arena.claim_abandoned(Arena::COMMON).or_else(|| arena.claim_free(Arena::COMMON))
        };
        let Some(_lock) = self.arena.get().and_then(lock) else { return false };
        fail_point::reach("balance");
        let name = slot.name().read_text();
        let before = self.completed_transfers(&name);
        let mut totals = Counts::default();
        for slot in self.of_cluster(&name) {
            totals.add(&slot.counts());
        }
        if before.is_none() || self.completed_transfers(&name) != before {
            return false;
        }
        let mut counts = slot.counts();
        let lost = counts.make_up_for(totals.imbalance());
        slot.publish(&counts);
        self.log_drop(&name, lost, Reason::Lost, "the counts do not say what became of them");
        true
    }

    pub(crate) fn log(&self, level: Level, cluster: &str, text: &str) {
        let notice = Notice { level, cluster: cluster.into(), text: text.into() };
        self.notices.borrow_mut().push_back(notice);
    }

    /// Logs the loss of records that no producer has, and adds it to the counts by topic.
    pub(crate) fn log_drop(&self, cluster: &str, records: u64, reason: Reason, why: &str) {
        if records > 0 {
            self.count_without_topic(cluster, reason, records);
            let plural = if records == 1 { "" } else { "s" };
            let text = format!("dropped {records} record{plural} ({}): {why}", reason.name());
            self.log(Level::Error, cluster, &text);
        }
    }

    /// Takes a slot with nothing in it for the cluster, among the first `limit`.
    fn claim_empty(&self, name: &str, limit: usize) -> Option<Claim<'static>> {
        let arena = self.arena.get()?;
        self.numbers_of(name).find_map(|number| arena.claim_free(number)).or_else(|| {
            let take = |used| (used < limit as u64).then_some(used + 1);
            let number = arena.common()[USED].fetch_update(SeqCst, SeqCst, take).ok()?;
            let claim = arena.claim_free(number as usize)?;
            Slot(claim.words()).name().write_text(name);
            Some(claim)
        })
    }

    /// Returns a number that rises with each transfer, or `None` while one is under way or a slot
    /// cannot be read.
    fn completed_transfers(&self, name: &str) -> Option<u64> {
        let count = |slot: Slot| (!slot.is_moving()).then(|| slot.get(Field::Transfers));
        self.numbers_of(name).map(|number| count(self.slot(number)?)).sum()
    }

    fn used(&self) -> usize {
        let used = self.arena.get().map_or(0, |arena| arena.common()[USED].load(SeqCst));
        (used as usize).min(Arena::SLOTS)
    }

    fn slot(&self, number: usize) -> Option<Slot> {
        self.arena.get()?.words(number).map(Slot)
    }

    fn numbers_of(&self, name: &str) -> impl Iterator<Item = usize> + use<> {
        let numbers = self.index.borrow_mut().slots_of(name, self.used(), |it| self.name_of(it));
        (0..numbers.len()).map(move |position| numbers[position])
    }

    fn has_orphans(&self) -> bool {
        self.arena.get().is_some_and(|arena| arena.has_abandoned(|| self.used()))
    }

    fn is_orphan(&self, number: usize) -> bool {
        self.arena.get().is_some_and(|arena| arena.is_abandoned(number))
    }
}
