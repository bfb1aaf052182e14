//! Finds out how far a dead worker had come with its last request.
//!
//! A write has happened once its last run is in a file. One that a death has cut short is undone,
//! since the worker's ring still has all of its records.

use std::io;

use super::name::Name;
use super::{Disk, File, Inspection, Predecessor, SegmentReader, Spool};

impl<D: Disk> Spool<D> {
    /// Returns `None` while the token is held.
    pub(super) fn inspect(&mut self, predecessor: Predecessor) -> io::Result<Option<Inspection>> {
        if !self.disk.hold_token(predecessor.token)? {
            return Ok(None);
        }
        let result = self.list().map(|mut files| {
            let names = files.remove(&predecessor.token).unwrap_or_default();
            self.inspect_files(&names, predecessor)
        });
        self.disk.release_token(predecessor.token);
        result.map(Some)
    }

    fn inspect_files(&self, names: &[Name], predecessor: Predecessor) -> Inspection {
        let has_all = self.disk.stamp().rules_out_takeover_since(predecessor.stamp);
        let mut inspection = Inspection { records: 0, is_written: has_all.then_some(false) };
        for &name in names.iter().filter(|name| !name.is_draft) {
            match self.inspect_file(name, predecessor.write_id) {
                Ok((records, is_written)) => {
                    inspection.records += records;
                    inspection.is_written = is_written.or(inspection.is_written);
                }
                Err(_) => _ = inspection.is_written.take_if(|is_written| !*is_written),
            }
        }
        inspection
    }

    /// Returns how many records wait in the file and, if it had any of the write, whether it has all.
    fn inspect_file(&self, name: Name, write_id: u64) -> io::Result<(usize, Option<bool>)> {
        let Ok(reader) = self.read_segment(name)? else { return Ok((0, None)) };
        let SegmentReader { file, index, .. } = &reader;
        let records: usize = reader.entries().iter().map(|entry| entry.records).sum();
        let whole = index.runs.iter().map(|run| &**run);
        let whole: Vec<_> = whole.filter(|run| write_id != 0 && run.write.id == write_id).collect();
        let cut = index.cut.as_ref().filter(|run| write_id != 0 && run.write.id == write_id);
        let Some(first) = whole.first().copied().or(cut) else { return Ok((records, None)) };
        if whole.iter().any(|run| run.write.is_last) {
            // The ring's copy goes next, so the disk must be sure of its own.
            file.sync()?;
            self.disk.sync()?;
            return Ok((records, Some(true)));
        }
        file.truncate(first.at)?;
        file.sync()?;
        let undone: usize = whole.iter().map(|run| run.ordinals.len()).sum();
        Ok((records.saturating_sub(undone), Some(false)))
    }
}
