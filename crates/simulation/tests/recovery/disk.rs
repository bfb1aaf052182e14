//! The spool's directory: the spool's own model disk, with locks that end with their process, a
//! volume that can fill up, and a step before each change at which the process can be killed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use ngx_kafka_spool::{Disk, File, Stamp};

use crate::kernel::{self, Pid};
use crate::model_disk::{Handle, Model};

#[derive(Default)]
pub struct Volume {
    pub model: Model,
    /// No file can grow.
    pub is_full: Cell<bool>,
    /// No file can be opened.
    pub lacks_descriptors: Cell<bool>,
    /// How often a file has been synced.
    pub syncs: Cell<u64>,
    tokens: RefCell<BTreeMap<u64, Pid>>,
}

/// One process's view of the volume.
pub struct Directory {
    volume: Rc<Volume>,
    pid: Pid,
    has_entered: bool,
}

pub struct OpenFile {
    handle: Handle,
    volume: Rc<Volume>,
}

impl Volume {
    pub fn with(model: Model) -> Rc<Self> {
        Rc::new(Self { model, ..Self::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.model.list().unwrap().is_empty()
    }
}

impl Directory {
    pub fn new(volume: Rc<Volume>, pid: Pid) -> Self {
        Self { volume, pid, has_entered: false }
    }
}

impl Disk for Directory {
    type File = OpenFile;

    fn enter(&mut self) -> io::Result<bool> {
        Ok(!std::mem::replace(&mut self.has_entered, true))
    }

    fn hold_token(&mut self, token: u64) -> io::Result<bool> {
        let mut tokens = self.volume.tokens.borrow_mut();
        let is_taken = tokens.get(&token).is_some_and(|&it| it != self.pid && kernel::is_alive(it));
        if !is_taken {
            tokens.insert(token, self.pid);
        }
        Ok(!is_taken)
    }

    fn release_token(&mut self, token: u64) {
        self.volume.tokens.borrow_mut().remove(&token);
    }

    fn stamp(&self) -> Stamp {
        self.volume.model.stamp()
    }

    fn change_stamp(&self) {
        self.volume.model.change_stamp();
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.volume.model.list()
    }

    fn open(&self, name: &str) -> io::Result<OpenFile> {
        if self.volume.lacks_descriptors.get() {
            return Err(io::Error::other("too many open files"));
        }
        Ok(OpenFile { handle: self.volume.model.open(name)?, volume: self.volume.clone() })
    }

    fn create(&self, name: &str) -> io::Result<OpenFile> {
        kernel::reach("disk create");
        Ok(OpenFile { handle: self.volume.model.create(name)?, volume: self.volume.clone() })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        kernel::reach("disk rename");
        self.volume.model.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        kernel::reach("disk remove");
        self.volume.model.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        kernel::reach("disk sync");
        self.volume.model.sync()
    }
}

impl File for OpenFile {
    fn size(&self) -> io::Result<u64> {
        self.handle.size()
    }

    fn read(&self, at: u64, len: usize) -> io::Result<Vec<u8>> {
        self.handle.read(at, len)
    }

    /// A kill, or a full volume, leaves half of an append.
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let is_append = at + bytes.len() as u64 > self.size()?;
        if is_append {
            self.handle.write(at, &bytes[..bytes.len() / 2])?;
        }
        kernel::reach("disk write");
        if is_append && self.volume.is_full.get() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.handle.write(at, bytes)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.handle.truncate(len)
    }

    fn sync(&self) -> io::Result<()> {
        kernel::reach("disk sync");
        self.volume.syncs.update(|syncs| syncs + 1);
        self.handle.sync()
    }
}
