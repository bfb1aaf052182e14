//! Replay: a cursor passes over the files, oldest first, and leases the records that wait. Only the
//! file under the cursor is indexed, so memory does not grow with the spool.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use super::index::Index;
use super::leases::ranges_of;
use super::loader::{Loaded, Loader};
use super::{Destination, Disk, Entry, File, Run, Spool};

/// Destinations that one pass can remember to pass over.
const MAX_AVOIDED: usize = 10_000;

#[derive(Default)]
pub(super) struct Cursor {
    /// The segment, and how many of its records have been indexed.
    position: Option<(u128, u32)>,
    ahead: VecDeque<Entry>,
    avoided: BTreeSet<Destination>,
}

impl Cursor {
    /// The segment's file has gone or changed. What is left of it waits for the next pass.
    pub fn leave(&mut self, id: u128) {
        if self.position.is_some_and(|(current, _)| current == id) {
            self.position = Some((id, u32::MAX));
            self.ahead = VecDeque::new();
        }
    }

    /// These are passed over until the next pass.
    pub fn avoid(&mut self, destinations: Vec<Destination>) {
        let room = MAX_AVOIDED.saturating_sub(self.avoided.len());
        self.avoided.extend(destinations.into_iter().take(room));
    }

    /// A file has turned up that the cursor may have passed.
    pub fn restart(&mut self) {
        self.position = None;
        self.ahead = VecDeque::new();
    }
}

impl<D: Disk> Spool<D> {
    pub(super) fn recall_leases(&mut self) {
        self.leases.clear();
        self.segments.values_mut().for_each(|segment| segment.leased.clear());
        self.cursor = Cursor::default();
    }

    /// Returns the number of the first of these records.
    pub(super) fn lease_out(&mut self, id: u128, topic: &[u8], ordinals: Vec<u32>) -> u32 {
        self.segments.entry(id).and_modify(|segment| segment.leased.extend(ranges_of(&ordinals)));
        self.leases.add(id, topic, ordinals)
    }

    /// What cannot be read waits for the next pass, and holds up nothing after it.
    pub(super) fn lease(&mut self, wanted: usize, expire_before: Option<i64>) {
        let mut leased = 0;
        while leased < wanted {
            let (id, read) = match self.cursor.position.filter(|_| !self.cursor.ahead.is_empty()) {
                Some((id, _)) => (id, self.lease_from(id, wanted - leased, expire_before)),
                None => {
                    let Some((id, from)) = self.next_position() else { return };
                    // Reading an index is work too, and a write may be waiting.
                    (id, self.advance(id, from).map(|()| wanted / 8 + 1))
                }
            };
            leased += read.unwrap_or_else(|error| {
                self.cursor.leave(id);
                self.note_unreadable(self.name(id), &error);
                wanted / 8 + 1
            });
        }
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.cursor.ahead.is_empty() && self.next_position().is_none()
    }

    /// Returns a segment, and from which record on it has not been indexed.
    fn next_position(&self) -> Option<(u128, u32)> {
        let (current, indexed) = self.cursor.position.unwrap_or((0, 0));
        let mut later = self.segments.range(current..).map(|(&id, segment)| (id, segment.total));
        later.find_map(|(id, total)| {
            if id > current { Some((id, 0)) } else { (indexed < total).then_some((id, indexed)) }
        })
    }

    fn advance(&mut self, id: u128, from: u32) -> io::Result<()> {
        self.cursor.position = Some((id, self.segments[&id].total));
        let Some(file) = self.open_segment(id)? else { return Ok(()) };
        let Some(segment) = self.segments.get_mut(&id) else { return Ok(()) };
        let size = file.size()?;
        let index = Index::read(&file, id, segment.len.min(size))?;
        let entries = index.entries(&(&segment.leased | &segment.unnoted));
        segment.is_damaged |= index.damage.is_some() || size < segment.len;

        let leased = segment.leased_records();
        let found = leased + entries.iter().map(|entry| entry.records).sum::<usize>();
        let damaged = segment.records.saturating_sub(found);
        // Records whose note is damaged are no longer settled.
        self.response.surveyed.records += found.saturating_sub(segment.records);
        segment.records = found;
        if leased == 0 {
            segment.oldest = entries.iter().map(|entry| entry.oldest).min().unwrap_or(0);
        }
        // What a stalled destination leaves of a file must not keep all of its space.
        let is_open = self.open == Some(id);
        let live_bytes: u64 = entries.iter().map(Entry::bytes).sum();
        let is_sparse = from == 0 && live_bytes < segment.len / 4 && !is_open;
        // An adopter must be able to find the runs of the write that the worker has yet to hear of.
        let is_rewritten = leased == 0
            && (is_sparse || segment.is_damaged)
            && !segment.stays_as_it_is
            && !(is_open && self.response.is_written);
        self.note_damage(id, damaged);
        if is_rewritten {
            if self.rewrite(id, &file, &entries).is_err() {
                self.segments.entry(id).and_modify(|segment| segment.stays_as_it_is = true);
            }
            self.cursor.position = Some((id, 0));
            return Ok(());
        }
        self.cursor.ahead = entries.into_iter().filter(|it| it.first_ordinal() >= from).collect();
        Ok(())
    }

    /// Returns the weight of what it has read.
    fn lease_from(
        &mut self,
        id: u128,
        wanted: usize,
        expire_before: Option<i64>,
    ) -> io::Result<usize> {
        let Some(file) = self.open_segment(id)? else { return Ok(0) };
        let mut loader = Loader::default();
        let mut read = 0;
        while read < wanted
            && let Some(entry) = self.cursor.ahead.pop_front()
        {
            let is_avoided = self.cursor.avoided.contains(&entry.destination);
            let expire_before = expire_before.filter(|&time| entry.oldest < time);
            if is_avoided && expire_before.is_none() {
                continue;
            }
            let loaded = loader.load(&file, &entry);
            read += Run::weight(loaded.as_ref().map_or(0, |it| it.run.body.len()));
            match loaded {
                Ok(mut loaded) => {
                    if let Some(time) = expire_before {
                        self.expire(id, &mut loaded, time);
                    }
                    self.lease_loaded(id, loaded, is_avoided);
                }
                Err(error) => self.note_unreadable(self.name(id), &error),
            }
        }
        Ok(read)
    }

    fn expire(&mut self, id: u128, loaded: &mut Loaded, time: i64) {
        let expired = loaded.remove_older_than(time);
        if !expired.is_empty() {
            let topic = &loaded.run.destination.topic[..];
            *self.response.expired.entry(topic.into()).or_default() += expired.len();
            self.census.remove(id, topic, expired.len());
            self.segments.entry(id).and_modify(|it| it.settle(ranges_of(&expired).collect()));
        }
    }

    fn lease_loaded(&mut self, id: u128, loaded: Loaded, is_avoided: bool) {
        let Loaded { run, ordinals, damaged } = loaded;
        let lost = damaged.iter().map(|range| range.len()).sum();
        self.note_damage(id, lost);
        self.census.remove(id, &run.destination.topic, lost);
        self.segments.entry(id).and_modify(|segment| segment.settle(damaged));
        if run.records > 0 && !is_avoided {
            let first = self.lease_out(id, &run.destination.topic, ordinals);
            self.response.leased.push((first, run));
        }
    }
}
