//! Reads one file of a spool. It takes no lock and changes nothing, and trusts none of the bytes.

use std::cell::RefCell;
use std::{fmt, io};

use rangemap::RangeSet;

use super::format::{Appendix, Version, WritePart};
use super::index::Index;
use super::loader::Loader;
use super::name::Name;
use super::{Entry, File, Run};

/// The records of a segment that wait to be replayed, as they were when it was opened.
pub struct SegmentReader<F> {
    id: u128,
    pub(crate) file: F,
    pub(crate) len: u64,
    pub(crate) index: Index,
    pub(crate) version: Version,
    entries: Vec<Entry>,
    loader: RefCell<Loader>,
}

/// Why a file is not read as a segment.
#[derive(Debug, PartialEq)]
pub enum NotASegment {
    /// It has a later version of the format.
    Newer(u32),
    /// Its name or its bytes are not a segment's. A draft is none either.
    Foreign,
}

impl<F: File> SegmentReader<F> {
    /// `name` is the file's name in its directory, on which its checksums depend.
    pub fn open(name: &str, file: F) -> io::Result<Result<Self, NotASegment>> {
        let Some(name) = Name::parse(name).filter(|name| !name.is_draft) else {
            return Ok(Err(NotASegment::Foreign));
        };
        let version = Version::of(&file)?;
        let len = file.size()?;
        if let Version::Newer(version) = version {
            return Ok(Err(NotASegment::Newer(version)));
        }
        let index = Index::read(&file, name.id, len)?;
        // A run's checksum holds only in its own file, so one sound run proves the file a segment.
        if matches!(version, Version::Unknown) && index.total == 0 {
            return Ok(Err(NotASegment::Foreign));
        }
        let entries = index.entries(&RangeSet::new());
        Ok(Ok(Self { id: name.id, file, len, index, version, entries, loader: RefCell::default() }))
    }

    /// Returns what waits: first the batches that have been sent, and then the runs in the file's order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Reads an entry's records, less those that are damaged. Returns `None` if all of them are.
    pub fn load(&self, entry: &Entry) -> io::Result<Option<Run>> {
        let run = self.loader.borrow_mut().load(&self.file, entry)?.run;
        Ok(Some(run).filter(|run| run.records > 0))
    }

    /// Returns the bytes of a file for the same name that has what `edit` makes of each entry, or
    /// `None` if that is nothing. Damaged records are left out.
    pub fn rewrite(&self, mut edit: impl FnMut(Run) -> Option<Run>) -> io::Result<Option<Vec<u8>>> {
        let mut contents = Appendix::new(self.id, 0, 0);
        for entry in &self.entries {
            if let Some(run) = self.load(entry)?.and_then(&mut edit) {
                contents.add_run(&run, WritePart::default());
            }
        }
        Ok((contents.total > 0).then_some(contents.bytes))
    }

    /// Returns the first offset at which a header is damaged or the file is cut short.
    pub fn damage(&self) -> Option<u64> {
        if matches!(self.version, Version::Unknown) { Some(0) } else { self.index.damage }
    }

    /// Returns how many records stood in such places, as far as can be told.
    pub fn missing(&self) -> usize {
        self.index.missing
    }
}

/// The text follows the file's name.
impl fmt::Display for NotASegment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Newer(version) => write!(out, "has format {version}, from a newer release"),
            Self::Foreign => out.write_str("is not a spool file, or a copy"),
        }
    }
}
