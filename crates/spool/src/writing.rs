//! Adding runs. A file gets its name only once it is whole and synced.

use std::io;

use super::format::{Appendix, WritePart};
use super::loader::Loader;
use super::name::Name;
use super::{Disk, Entry, File, History, Run, Segment, Spool};

impl<D: Disk> Spool<D> {
    /// After an error the runs count as not written, though a crash may leave some to be found.
    pub(super) fn write(&mut self, runs: &[Run], write_id: u64, now: u64) -> io::Result<()> {
        let has_room = |segment: &Segment| segment.len < self.segment_size && !segment.is_damaged;
        let open = self.open.take().filter(|id| has_room(&self.segments[id]));
        let file = open.map(|id| self.open_segment(id)).transpose()?.flatten();
        let id = open.filter(|_| file.is_some()).unwrap_or_else(|| self.new_id(now));
        let (len, total) = self.segments.get(&id).map_or((0, 0), |it| (it.len, it.total));
        let mut appendix = Appendix::new(id, len, total);
        for (position, run) in runs.iter().enumerate() {
            appendix.add_run(run, WritePart { id: write_id, is_last: position + 1 == runs.len() });
        }
        let segment = match file {
            Some(file) => {
                let segment = self.segments.entry(id).or_default();
                segment.append(&file, appendix)?;
                segment
            }
            None => {
                let written = self.replace_file(id, &appendix).and_then(|()| self.disk.sync());
                written.inspect_err(|_| _ = self.disk.remove(&self.name(id).text()))?;
                self.add_segment(id, &appendix, i64::MAX)
            }
        };
        segment.oldest = runs.iter().map(|run| run.oldest).fold(segment.oldest, i64::min);
        let mut ordinals = total..total;
        for run in runs {
            ordinals = ordinals.end..ordinals.end + run.records as u32;
            self.census.add(id, &run.destination.topic, run.records);
            if run.history != History::Unsent {
                let first = self.lease_out(id, &run.destination.topic, ordinals.clone().collect());
                self.response.kept.push(first);
            }
        }
        self.open = Some(id);
        Ok(())
    }

    /// Replaces a file by one with only these of its entries, less the records that prove damaged.
    /// None of its records is leased.
    pub(super) fn rewrite(
        &mut self,
        id: u128,
        file: &D::File,
        entries: &[Entry],
    ) -> io::Result<()> {
        let mut appendix = Appendix::new(id, 0, 0);
        let mut loader = Loader::default();
        let mut kept = Vec::new();
        for entry in entries {
            let run = loader.load(file, entry)?.run;
            if run.records > 0 {
                appendix.add_run(&run, WritePart::default());
                kept.push((&entry.destination.topic, run.records));
            }
        }
        if appendix.total == 0 {
            self.disk.remove(&self.name(id).text())?;
        } else {
            self.replace_file(id, &appendix)?;
        }
        // Ordinals have another meaning from here on, whether or not the directory can be synced.
        let before = self.forget(id).map_or(0, |segment| segment.records);
        self.note_damage(id, before.saturating_sub(appendix.total as usize));
        kept.into_iter().for_each(|(topic, records)| self.census.add(id, topic, records));
        if appendix.total > 0 {
            self.add_segment(id, &appendix, entries.iter().map(|it| it.oldest).min().unwrap_or(0));
        }
        self.disk.sync()
    }

    pub(super) fn note_damage(&mut self, id: u128, records: usize) {
        if records > 0 {
            self.response.corrupt += records;
            self.response.remarks.push(format!(
                "{} is damaged: {records} records cannot be read",
                self.name(id).text()
            ));
        }
    }

    /// Ids must rise, even when the clock does not.
    fn new_id(&mut self, now: u64) -> u128 {
        let last = self.segments.last_key_value().map_or(0, |(id, _)| id >> 80);
        u128::from(now).max(last + 1) << 80 | self.rng.u128(..1 << 80)
    }

    /// The name leads to the new file afterwards, though a loss of power may still undo that.
    fn replace_file(&self, id: u128, contents: &Appendix) -> io::Result<()> {
        let name = self.name(id);
        let draft = Name { is_draft: true, ..name }.text();
        let file = self.disk.create(&draft)?;
        let written = file.write(0, &contents.bytes).and_then(|()| file.sync());
        written
            .and_then(|()| self.disk.rename(&draft, &name.text()))
            .inspect_err(|_| _ = self.disk.remove(&draft))
    }

    fn add_segment(&mut self, id: u128, contents: &Appendix, oldest: i64) -> &mut Segment {
        let segment = self.segments.entry(id).or_default();
        *segment = Segment { oldest, ..Segment::default() };
        segment.extend(contents);
        segment
    }
}
