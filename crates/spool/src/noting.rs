//! Records the progress of a replay in the files themselves, so that it outlives every process.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use ngx_kafka_store::History;
use rangemap::RangeSet;

use super::format::{self, Appendix, Kind, Mark};
use super::index::Index;
use super::leases::{Ended, ranges_of};
use super::{Disk, File, Segment, Sending, Spool};

/// A file of this size gets no more notes, which only a broker that refuses for days would need.
const MAX_LEN: u64 = 256 * 1024 * 1024;

/// A batch that is about to be sent, in the terms of its file.
pub(super) struct Note {
    /// This is its place in the request.
    position: usize,
    partition: u32,
    history: History,
    ordinals: RangeSet<u32>,
}

impl<D: Disk> Spool<D> {
    pub(super) fn end_leases(&mut self, settled: &[Range<u32>], returned: &[Range<u32>]) {
        let settled = settled.iter().map(|numbers| (numbers, true));
        for (numbers, is_settled) in settled.chain(returned.iter().map(|numbers| (numbers, false)))
        {
            let Some(Ended { segment: id, topic, ordinals }) = self.leases.end(numbers) else {
                continue;
            };
            let Some(segment) = self.segments.get_mut(&id) else {
                self.response.vanished += if is_settled { 0 } else { numbers.len() };
                continue;
            };
            ordinals.iter().for_each(|range| segment.leased.remove(range.clone()));
            if is_settled {
                segment.settle(ordinals);
                self.census.remove(id, &topic, numbers.len());
            }
        }
    }

    /// Returns each file's notes. A batch is cut to the records that are in its first one's file, so
    /// that one write notes all of it.
    pub(super) fn plan_notes(&mut self, batches: &[Sending]) -> BTreeMap<u128, Vec<Note>> {
        self.response.noted = vec![0; batches.len()];
        let due = self.segments.iter().filter(|(_, segment)| segment.has_news());
        let mut notes: BTreeMap<_, Vec<_>> = due.map(|(&id, _)| (id, Vec::new())).collect();
        for (position, &Sending { partition, history, ref records }) in batches.iter().enumerate() {
            let places: Vec<_> = records.iter().map_while(|it| self.leases.locate(it)).collect();
            let first = places.chunk_by(|a, b| a.0 == b.0).next().unwrap_or_default();
            if let Some((id, _)) = first.first().filter(|(id, _)| self.segments.contains_key(id)) {
                let ordinals = first.iter().flat_map(|(_, ordinals)| ranges_of(ordinals)).collect();
                notes.entry(*id).or_default().push(Note { position, partition, history, ordinals });
            }
        }
        notes
    }

    /// A broker may remember only a lane's last batch. So no batch is noted before the one in front of
    /// it is noted as settled, which may be in a later file.
    pub(super) fn write_all_notes(&mut self, notes: BTreeMap<u128, Vec<Note>>) {
        let has_settled = |id: &&u128| self.segments.get(id).is_some_and(Segment::has_news);
        for id in notes.keys().skip(1).filter(has_settled).copied().collect::<Vec<_>>() {
            let result = self.write_notes(id, &[]);
            self.attempt(result);
        }
        for (position, (id, batches)) in notes.into_iter().enumerate() {
            if position > 0 && batches.is_empty() {
                continue;
            }
            let result = self.write_notes(id, &batches);
            if self.attempt(result).is_some() {
                for note in batches {
                    self.response.noted[note.position] = note.ordinals.iter().map(Range::len).sum();
                }
            }
        }
    }

    /// Notes the file's settled records and then `batches`, or removes it if nothing in it waits.
    fn write_notes(&mut self, id: u128, batches: &[Note]) -> io::Result<()> {
        let Some(file) = self.open_segment(id)? else { return Ok(()) };
        let Some(segment) = self.segments.get_mut(&id) else { return Ok(()) };
        if segment.records == 0 {
            self.disk.remove(&self.name(id).text())?;
            self.forget(id);
            return self.disk.sync();
        }
        if segment.is_damaged || segment.len >= MAX_LEN || segment.note(&file, id, batches).is_err()
        {
            segment.mark(&file, id, batches)?;
        }
        Ok(())
    }
}

impl Segment {
    fn has_news(&self) -> bool {
        !self.unnoted.is_empty() || self.records == 0
    }

    fn note(&mut self, file: &impl File, id: u128, batches: &[Note]) -> io::Result<()> {
        if self.is_version_1 {
            // Version 2 includes the runs of version 1, so only the header has to change.
            file.write(0, &format::file_header(id))?;
            self.is_version_1 = false;
        }
        let mut notes = Appendix::new(id, self.len, self.total);
        if !self.unnoted.is_empty() {
            notes.add_note(Kind::Settled, None, History::Unsent, self.unnoted.iter());
        }
        for Note { partition, history, ordinals, .. } in batches {
            notes.add_note(Kind::Sending, Some(*partition), *history, ordinals.iter());
        }
        self.append(file, notes)?;
        self.unnoted.clear();
        Ok(())
    }

    /// A full disk must not stop the replay that would empty it. Marks need no room, though they
    /// only let a later replay count the records that it may duplicate.
    fn mark(&mut self, file: &impl File, id: u128, batches: &[Note]) -> io::Result<()> {
        let index = Index::read(file, id, self.len)?;
        let mut used = self.unnoted.clone();
        used.extend(batches.iter().flat_map(|batch| batch.ordinals.iter().cloned()));
        let mut done = Vec::new();
        for run in index.runs.iter().filter(|run| used.overlaps(&run.ordinals)) {
            let is_done = index.is_settled(run, &self.unnoted);
            run.write_mark(file, if is_done { Mark::Done } else { Mark::Used })?;
            done.extend(is_done.then(|| run.ordinals.clone()));
        }
        file.sync()?;
        done.into_iter().for_each(|ordinals| self.unnoted.remove(ordinals));
        Ok(())
    }
}
