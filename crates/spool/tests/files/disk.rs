//! A disk in memory that loses power when told to, and with it whatever was not synced.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use ngx_kafka_spool::{Disk, File, Stamp};
use ngx_kafka_testkit::Rng;

#[derive(Clone, Default)]
pub struct Model(Rc<State>);

#[derive(Default)]
struct State {
    names: RefCell<Names>,
    /// The directory after each change since it was last synced, and before them.
    history: RefCell<Vec<Names>>,
    /// Changes that are still carried out.
    power: Cell<Option<usize>>,
    takeovers: Cell<u32>,
    /// No file can grow.
    is_full: Cell<bool>,
}

type Names = BTreeMap<String, Rc<RefCell<Contents>>>;

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// A read that touches this byte fails.
    bad_byte: Option<u64>,
}

pub struct Handle(Model, Rc<RefCell<Contents>>);

impl Model {
    pub fn with_files(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let contents = |bytes: Vec<u8>| {
            Rc::new(RefCell::new(Contents { synced: bytes.clone(), bytes, bad_byte: None }))
        };
        let model = Self::default();
        model
            .0
            .names
            .replace(files.into_iter().map(|(name, bytes)| (name, contents(bytes))).collect());
        model
    }

    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        self.0
            .names
            .borrow()
            .iter()
            .map(|(name, file)| (name.clone(), file.borrow().bytes.clone()))
            .collect()
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(&mut self.0.names.borrow()[name].borrow_mut().bytes);
    }

    pub fn fail_to_read(&self, name: &str, at: Option<u64>) {
        self.0.names.borrow()[name].borrow_mut().bad_byte = at;
    }

    /// After so many changes every other one fails, until this is called with `None`.
    pub fn fail_after(&self, changes: Option<usize>) {
        self.0.power.set(changes);
    }

    pub fn set_full(&self, is_full: bool) {
        self.0.is_full.set(is_full);
    }

    pub fn has_failed(&self) -> bool {
        self.0.power.get() == Some(0)
    }

    /// Any of the unsynced states of the directory, and any mix of old and new in each file.
    pub fn after_power_loss(&self, rng: &mut Rng) -> Self {
        let mut states = self.0.history.borrow().clone();
        states.push(self.0.names.borrow().clone());
        let names = states.swap_remove(rng.usize(..states.len()));
        Self::with_files(names.into_iter().map(|(name, file)| {
            let Contents { bytes, synced, .. } = &*file.borrow();
            let mut mixed = bytes.clone();
            mixed.resize(
                rng.usize(synced.len().min(bytes.len())..=synced.len().max(bytes.len())),
                0,
            );
            for (sector, part) in mixed.chunks_mut(64).enumerate().filter(|_| rng.bool()) {
                let old = (sector * 64..).map(|at| synced.get(at).copied().unwrap_or(0));
                part.iter_mut().zip(old).for_each(|(byte, old)| *byte = old);
            }
            (name, mixed)
        }))
    }

    fn change(&self) -> io::Result<()> {
        let left = self
            .0
            .power
            .get()
            .map(|left| left.checked_sub(1).ok_or(ErrorKind::Other))
            .transpose()?;
        self.0.power.set(left);
        Ok(())
    }

    fn change_names<T>(&self, change: impl FnOnce(&mut Names) -> Option<T>) -> io::Result<T> {
        self.change()?;
        self.0.history.borrow_mut().push(self.0.names.borrow().clone());
        Ok(change(&mut self.0.names.borrow_mut()).ok_or(ErrorKind::NotFound)?)
    }
}

impl Disk for Model {
    type File = Handle;

    fn enter(&mut self) -> io::Result<bool> {
        Ok(false)
    }

    fn hold_token(&mut self, _: u64) -> io::Result<bool> {
        Ok(true)
    }

    fn release_token(&mut self, _: u64) {}

    fn stamp(&self) -> Stamp {
        Stamp::new(0, self.0.takeovers.get() + 1)
    }

    fn change_stamp(&self) {
        self.0.takeovers.update(|count| count + 1);
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.names.borrow().keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Handle> {
        Ok(Handle(
            self.clone(),
            self.0.names.borrow().get(name).ok_or(ErrorKind::NotFound)?.clone(),
        ))
    }

    fn create(&self, name: &str) -> io::Result<Handle> {
        self.change_names(|names| Some(names.insert(name.into(), Rc::default())))?;
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_names(|names| names.remove(from).map(|file| _ = names.insert(to.into(), file)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_names(|names| names.remove(name).map(drop))
    }

    fn sync(&self) -> io::Result<()> {
        self.change().map(|()| self.0.history.borrow_mut().clear())
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.1.borrow().bytes.len() as u64)
    }

    fn read(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        if self.1.borrow().bad_byte.is_some_and(|bad| (at..at + len as u64).contains(&bad)) {
            return Err(ErrorKind::Other.into());
        }
        let file = self.1.borrow();
        let rest = file.bytes.get(at as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }

    fn write(&self, at: u64, new: &[u8]) -> io::Result<()> {
        self.0.change()?;
        let bytes = &mut self.1.borrow_mut().bytes;
        let end = at as usize + new.len();
        if end > bytes.len() && self.0.0.is_full.get() {
            return Err(ErrorKind::StorageFull.into());
        }
        bytes.resize(bytes.len().max(end), 0);
        bytes[at as usize..end].copy_from_slice(new);
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.change().map(|()| self.1.borrow_mut().bytes.truncate(len as usize))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.change()?;
        let file = &mut *self.1.borrow_mut();
        file.synced.clone_from(&file.bytes);
        Ok(())
    }
}
