//! Taking over the files of workers that have gone, of this nginx or of an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::name::Name;
use super::{Disk, Found, MAX_REPORTED, NotASegment, Predecessor, Segment, SegmentReader, Spool};

impl<D: Disk> Spool<D> {
    pub(super) fn survey(
        &mut self,
        claim: Option<Predecessor>,
        reserved: Option<&[u64]>,
        spares_new_tokens: bool,
    ) -> io::Result<()> {
        let mut files = self.list()?;
        let ours: BTreeSet<_> =
            files.remove(&self.token).into_iter().flatten().map(|name| name.id).collect();
        for id in self.segments.keys().filter(|id| !ours.contains(id)).copied().collect::<Vec<_>>()
        {
            self.open_segment(id)?;
        }
        if let Some(Predecessor { token, stamp, .. }) = claim {
            let mut found = Found::default();
            let is_whole = self.claim(token, false, &mut found);
            // What has been taken must be counted, even when the rest has to wait.
            if matches!(is_whole, Ok(true)) {
                self.response.claimed = Some(found);
            } else {
                self.response.surveyed = found;
            }
            is_whole?;
            let is_its = |text: &String| Name::parse(text).is_some_and(|name| name.token == token);
            self.response.is_claim_final = self.disk.stamp().rules_out_takeover_since(stamp)
                && !self.unreadable.iter().any(is_its);
        }
        let Some(reserved) = reserved else { return Ok(()) };
        let mut found = self.response.surveyed;
        let unreserved = files.into_keys().filter(|token| !reserved.contains(token)).collect();
        let seen = std::mem::replace(&mut self.foreign_tokens, unreserved);
        let is_due = |token: &u64| !spares_new_tokens || seen.contains(token);
        let due: Vec<_> = self.foreign_tokens.iter().copied().filter(is_due).collect();
        self.response.has_new_tokens = due.len() < self.foreign_tokens.len();
        let result = due.into_iter().try_for_each(|it| self.claim(it, true, &mut found).map(drop));
        self.response.surveyed = found;
        result
    }

    /// Returns the files that may be ours, by token.
    pub(super) fn list(&mut self) -> io::Result<BTreeMap<u64, Vec<Name>>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for text in self.disk.list()? {
            match Name::parse(&text) {
                _ if self.strangers.contains(&text) => {}
                Some(name) => files.entry(name.token).or_default().push(name),
                None => self.leave_alone(text, "is not a spool file"),
            }
        }
        Ok(files)
    }

    /// Returns false while the token is held. A foreign one is in none of this master's slots.
    fn claim(&mut self, token: u64, is_foreign: bool, found: &mut Found) -> io::Result<bool> {
        if !self.disk.hold_token(token)? {
            return Ok(false);
        }
        // Only now is it certain that its files are all there, and that nobody else takes them.
        let result = self.list().and_then(|mut files| {
            files
                .remove(&token)
                .into_iter()
                .flatten()
                .try_for_each(|name| self.take(name, is_foreign, found))
        });
        self.disk.release_token(token);
        result.map(|()| true)
    }

    fn take(&mut self, name: Name, is_foreign: bool, found: &mut Found) -> io::Result<()> {
        if name.is_draft {
            return self.disk.remove(&name.text());
        }
        let reader = match self.read_segment(name) {
            Ok(Ok(reader)) => reader,
            Ok(Err(why)) => {
                self.leave_alone(name.text(), &why.to_string());
                return Ok(());
            }
            Err(error) => {
                self.note_unreadable(name, &error);
                return Ok(());
            }
        };
        if is_foreign {
            self.disk.change_stamp();
        }
        self.disk.rename(&name.text(), &self.name(name.id).text())?;

        let entries = || reader.entries().iter();
        let segment = Segment {
            len: reader.len,
            total: reader.index.total,
            records: entries().map(|entry| entry.records).sum(),
            is_version_1: !reader.version.is_current(),
            is_damaged: reader.damage().is_some(),
            oldest: entries().map(|entry| entry.oldest).min().unwrap_or(0),
            ..Segment::default()
        };
        entries().for_each(|it| self.census.add(name.id, &it.destination.topic, it.records));
        found.records += segment.records;
        found.missing += reader.missing();
        self.segments.insert(name.id, segment);
        self.cursor.restart();
        let damage = reader.damage();
        if let Some(at) = damage {
            let name = name.text();
            let missing = reader.missing();
            self.response.remarks.push(format!(
                "{name} is cut short or damaged at byte {at}: {missing} records cannot be read"
            ));
        }
        // The rewrite keeps the damage from being found, and counted, again.
        if damage.is_some() || reader.entries().is_empty() {
            let rewritten = self.rewrite(name.id, &reader.file, reader.entries());
            self.attempt(rewritten);
        }
        Ok(())
    }

    pub(super) fn read_segment(
        &self,
        name: Name,
    ) -> io::Result<Result<SegmentReader<D::File>, NotASegment>> {
        let text = name.text();
        Ok(match SegmentReader::open(&text, self.disk.open(&text)?)? {
            // Someone has copied a file that we own already.
            Ok(_) if self.segments.contains_key(&name.id) => Err(NotASegment::Foreign),
            result => result,
        })
    }

    fn leave_alone(&mut self, name: String, why: &str) {
        if self.strangers.len() < MAX_REPORTED {
            self.response.remarks.push(format!("{} {why}, and is left alone", name.escape_debug()));
            self.strangers.insert(name);
        }
    }
}
