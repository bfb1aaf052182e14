//! Memory that a master makes once and all its workers share, whichever configuration they run.
//!
//! One sparse file in memory holds a word for each slot's owner, then a table of slots, each a few
//! pages of atomic words, and then a region for each slot's ring and its batches. A process that owns slots has a
//! number, and locks that byte of the file. The kernel lifts the lock when the process dies.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, mem, process, slice};

use crate::locks::{self, Kind};
use crate::ring::BatchTable;
use crate::{Memory, Ring, RingMemory};

pub type Words = [AtomicU64; Arena::SLOT_WORDS];

/// The table is mapped in parts of this many slots, as they come into use.
const PART: usize = 256;
const PART_SIZE: usize = PART * size_of::<Words>();
/// The common slot's words, the owners, the last number given to a process, and a number that rises
/// when a slot is abandoned or ceases to be, and at each look for deaths while one stays so.
const HEADER_SIZE: usize = 1024 * 1024;
const LAST_PROCESS: usize = Arena::SLOT_WORDS + Arena::SLOTS + 1;
const ABANDONMENTS: usize = LAST_PROCESS + 1;
const REGION_SIZE: u64 = (Ring::MAX_SIZE + BatchTable::MAX_SIZE) as u64;
const FILE_SIZE: u64 = ring_offset(Arena::SLOTS);

/// What stands in a slot's owner word when that is not a process's number.
const FREE: u64 = 0;
const ABANDONED: u64 = 1;
/// Set beside the number once the owner has nothing left in the slot.
const VACATED: u64 = 1 << 63;

/// Tells an arena which process is running and which are alive. A simulation has its own.
pub trait Processes: Send + Sync {
    /// Returns the id of the running process.
    fn current(&self) -> u32;
    /// Makes `number` count as alive until the running process ends. Returns false if it cannot.
    fn register(&self, number: u64) -> bool;
    fn is_alive(&self, number: u64) -> bool;
}

/// The system's processes, each of which locks its byte of the arena's file.
struct FileLocks(Arc<File>);

impl Processes for FileLocks {
    fn current(&self) -> u32 {
        process::id()
    }

    fn register(&self, number: u64) -> bool {
        locks::set(&self.0, libc::F_SETLK, Kind::Exclusive, number).unwrap_or(false)
    }

    fn is_alive(&self, number: u64) -> bool {
        locks::is_taken(&self.0, number..number + 1).unwrap_or(true)
    }
}

pub struct Arena {
    /// It is never duplicated: closing any descriptor of the file would lift this process's lock.
    file: Arc<File>,
    processes: Arc<dyn Processes>,
    header: Arc<Atomics>,
    table: Vec<OnceCell<Atomics>>,
    /// The process's id and its number. A child inherits both, and must take a number of its own.
    process: Cell<(u32, u64)>,
    /// Whether any slot was abandoned when [`ABANDONMENTS`] had this value.
    last_search: Cell<(u64, bool)>,
}

/// A slot is ours until this and its ring's [`Memory`] have both been dropped.
pub struct Claim<'a> {
    arena: &'a Arena,
    words: &'a Words,
    ownership: Arc<Ownership>,
}

pub(crate) struct Ownership {
    header: Arc<Atomics>,
    slot: usize,
    processes: Arc<dyn Processes>,
    process_id: u32,
}

/// Shared memory that is only ever accessed as atomic words.
struct Atomics(Memory);

// SAFETY: it gives out nothing but atomics.
unsafe impl Sync for Atomics {}

impl Atomics {
    fn words(&self) -> &[AtomicU64] {
        let (start, len) = self.0.raw_parts();
        // SAFETY: the mapping is aligned and lives as long as `self`, which never reads it as bytes.
        unsafe { slice::from_raw_parts(start.as_ptr().cast(), len / size_of::<AtomicU64>()) }
    }

    fn slot(&self, index: usize) -> &Words {
        &self.words().as_chunks().0[index]
    }

    fn owner(&self, slot: usize) -> &AtomicU64 {
        &self.words()[Arena::SLOT_WORDS..LAST_PROCESS][slot]
    }

    /// It follows the change of an owner's word, so a search that has missed that is repeated.
    fn note_abandonment(&self, slot: usize) {
        if slot != Arena::COMMON {
            self.words()[ABANDONMENTS].fetch_add(1, SeqCst);
        }
    }
}

/// Makes that many words, at least one, which children share. They are never freed.
pub fn shared_words(count: usize) -> io::Result<&'static [AtomicU64]> {
    let atomics = Atomics(Memory::shared_with_children(count * size_of::<AtomicU64>())?);
    Ok(Box::leak(Box::new(atomics)).words())
}

impl Arena {
    pub const SLOTS: usize = 65_536;
    pub const SLOT_WORDS: usize = 4096;
    /// One more slot, without a ring, for what concerns all of them.
    pub const COMMON: usize = Self::SLOTS;

    /// Children inherit it, and a new binary does not.
    pub fn new() -> io::Result<Self> {
        // SAFETY: the calls get valid pointers, and the new descriptor is checked and unowned.
        let (file, limit) = unsafe {
            let mut limit: libc::rlimit = mem::zeroed();
            libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
            match libc::memfd_create(c"ngx_kafka".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => (File::from_raw_fd(descriptor), limit.rlim_cur),
            }
        };
        // Exceeding it would be answered with a fatal signal.
        if limit < FILE_SIZE {
            return Err(io::Error::other("the size of files is limited, as by \"ulimit -f\""));
        }
        file.set_len(FILE_SIZE)?;
        let header = Atomics(Memory::shared(&file, 0, HEADER_SIZE, None)?);
        header.words()[LAST_PROCESS].store(ABANDONED, SeqCst);
        let table = (0..Self::SLOTS / PART).map(|_| OnceCell::new()).collect();
        let file = Arc::new(file);
        let processes = Arc::new(FileLocks(file.clone()));
        Ok(Self {
            file,
            processes,
            header: Arc::new(header),
            table,
            process: Cell::default(),
            last_search: Cell::default(),
        })
    }

    /// Makes an arena for other processes than the system's.
    pub fn with_processes(processes: Arc<dyn Processes>) -> io::Result<Self> {
        Ok(Self { processes, ..Self::new()? })
    }

    pub fn common(&self) -> &Words {
        self.header.slot(0)
    }

    /// A slot's words start as zeros, and anyone may read them. Returns `None` if they cannot be
    /// mapped now.
    pub fn words(&self, slot: usize) -> Option<&Words> {
        let Some(part) = self.table.get(slot / PART) else { return Some(self.common()) };
        if part.get().is_none() {
            let offset = (HEADER_SIZE + slot / PART * PART_SIZE) as u64;
            let memory = Memory::shared(&self.file, offset, PART_SIZE, None).ok()?;
            part.get_or_init(|| Atomics(memory));
        }
        Some(part.get()?.slot(slot % PART))
    }

    /// Takes a slot that was never used, or that its last owner has [vacated](Claim::vacate).
    pub fn claim_free(&self, slot: usize) -> Option<Claim<'_>> {
        self.claim(slot, FREE)
    }

    pub fn claim_abandoned(&self, slot: usize) -> Option<Claim<'_>> {
        self.claim(slot, ABANDONED).inspect(|_| self.header.note_abandonment(slot))
    }

    /// Whether its owner has let go of it without vacating it, or is known to have died.
    pub fn is_abandoned(&self, slot: usize) -> bool {
        self.header.owner(slot).load(SeqCst) == ABANDONED
    }

    /// Whether any of the `used` slots is abandoned. Every worker asks at each tick, so the slots are
    /// searched only when [`ABANDONMENTS`] has risen.
    #[inline]
    pub fn has_abandoned(&self, used: impl FnOnce() -> usize) -> bool {
        let changes = self.header.words()[ABANDONMENTS].load(SeqCst);
        if self.last_search.get().0 != changes {
            self.last_search.set((changes, (0..used()).any(|slot| self.is_abandoned(slot))));
        }
        self.last_search.get().1
    }

    pub fn is_owned(&self, slot: usize) -> bool {
        self.header.owner(slot).load(SeqCst) > ABANDONED
    }

    /// Lets go of those of the first `slots` whose owners have died, and of the common one. It makes
    /// one system call for each owner.
    pub fn note_deaths(&self, slots: usize) {
        let mut alive = BTreeMap::new();
        for slot in (0..slots).chain([Self::COMMON]) {
            let owner = self.header.owner(slot);
            let word = owner.load(SeqCst);
            let number = word & !VACATED;
            let is_alive = || self.processes.is_alive(number);
            if word == ABANDONED {
                // Whoever abandoned it may have been killed before it could say so.
                self.header.note_abandonment(slot);
            }
            if number <= ABANDONED || *alive.entry(number).or_insert_with(is_alive) {
                continue;
            }
            if word & VACATED == 0 {
                let _ = owner.compare_exchange(word, ABANDONED, SeqCst, SeqCst);
                self.header.note_abandonment(slot);
            } else if let Some(claim) = self.claim(slot, word) {
                claim.vacate();
            }
        }
    }

    fn claim(&self, slot: usize, state: u64) -> Option<Claim<'_>> {
        let owner = self.header.owner(slot);
        if owner.load(SeqCst) != state {
            return None;
        }
        let words = self.words(slot)?;
        let (process_id, number) = self.enter()?;
        owner.compare_exchange(state, number, SeqCst, SeqCst).ok()?;
        let header = self.header.clone();
        let ownership = Ownership { header, slot, processes: self.processes.clone(), process_id };
        Some(Claim { arena: self, words, ownership: Arc::new(ownership) })
    }

    fn enter(&self) -> Option<(u32, u64)> {
        let id = self.processes.current();
        if self.process.get().0 != id {
            let number = self.header.words()[LAST_PROCESS].fetch_add(1, SeqCst) + 1;
            if !self.processes.register(number) {
                return None;
            }
            self.process.set((id, number));
        }
        Some(self.process.get())
    }
}

impl<'a> Claim<'a> {
    #[inline]
    pub fn words(&self) -> &'a Words {
        self.words
    }

    pub fn number(&self) -> usize {
        self.ownership.slot
    }

    /// The slot's ring as it was left. There is only one mapping of it at a time.
    pub fn memory(&self, len: usize) -> io::Result<RingMemory> {
        if !(Ring::MIN_SIZE..=Ring::MAX_SIZE).contains(&len) {
            return Err(io::ErrorKind::InvalidData.into());
        } else if self.is_mapped() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let offset = ring_offset(self.ownership.slot);
        let map = |offset, len| {
            Memory::shared(&self.arena.file, offset, len, Some(self.ownership.clone()))
        };
        Ok(RingMemory {
            records: map(offset, len)?,
            batches: map(offset + Ring::MAX_SIZE as u64, BatchTable::size_for(len))?,
        })
    }

    /// Nothing is left in the slot, so it will be free when it is let go, and its ring empty.
    pub fn vacate(&self) {
        self.ownership.owner().fetch_or(VACATED, SeqCst);
    }

    fn is_mapped(&self) -> bool {
        Arc::strong_count(&self.ownership) > 1
    }
}

impl Ownership {
    fn owner(&self) -> &AtomicU64 {
        self.header.owner(self.slot)
    }

    /// A child that was forked for another purpose drops its copy when it exits.
    fn is_ours(&self) -> bool {
        self.process_id == self.processes.current()
    }

    fn is_vacated(&self) -> bool {
        self.owner().load(SeqCst) & VACATED != 0
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.ownership.is_ours() || !self.ownership.is_vacated() {
            return;
        } else if self.is_mapped() {
            // Its ring cannot be emptied yet, so that is left to an adopter.
            self.ownership.owner().fetch_and(!VACATED, SeqCst);
            return;
        }
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let start = ring_offset(self.ownership.slot) as _;
        // SAFETY: takes no pointers, and nobody has the region mapped.
        unsafe { libc::fallocate(self.arena.file.as_raw_fd(), mode, start, REGION_SIZE as _) };
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        if self.is_vacated() {
            self.owner().store(FREE, SeqCst);
        } else {
            self.owner().store(ABANDONED, SeqCst);
            self.header.note_abandonment(self.slot);
        }
    }
}

const fn ring_offset(slot: usize) -> u64 {
    (slot as u64 + 1) * REGION_SIZE
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    const USED: usize = 3;

    #[derive(Default)]
    struct OneProcess {
        is_dead: AtomicBool,
    }

    impl Processes for OneProcess {
        fn current(&self) -> u32 {
            1
        }

        fn register(&self, _number: u64) -> bool {
            true
        }

        fn is_alive(&self, _number: u64) -> bool {
            !self.is_dead.load(SeqCst)
        }
    }

    /// Also checks that asking again costs no search.
    fn has_abandoned(arena: &Arena) -> bool {
        let answer = arena.has_abandoned(|| USED);
        assert_eq!(arena.has_abandoned(|| panic!("searched although nothing has changed")), answer);
        answer
    }

    #[test]
    fn slots_are_searched_once_after_each_change_of_what_is_abandoned() {
        let process = Arc::new(OneProcess::default());
        let arena = Arena::with_processes(process.clone()).unwrap();
        let claim = arena.claim_free(2).unwrap();
        assert!(!has_abandoned(&arena));
        drop(claim);
        assert!(has_abandoned(&arena));
        let _adopted = arena.claim_abandoned(2).unwrap();
        assert!(!has_abandoned(&arena));

        drop(arena.claim_free(Arena::COMMON));
        arena.note_deaths(USED);
        assert!(!arena.has_abandoned(|| panic!("searched although every owner is alive")));

        process.is_dead.store(true, SeqCst);
        arena.note_deaths(USED);
        assert!(has_abandoned(&arena));
    }

    #[test]
    fn a_slot_is_found_although_whoever_abandoned_it_was_killed_at_once() {
        let arena = Arena::new().unwrap();
        arena.header.owner(1).store(ABANDONED, SeqCst);
        arena.note_deaths(USED);
        assert!(has_abandoned(&arena));
    }
}
