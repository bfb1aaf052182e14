//! Records on disk. Every call blocks, so a worker gives its [`Spool`] a thread and sends it one
//! [`SpoolRequest`] at a time.
//!
//! A worker owns the files that have its token in their names. It appends to the newest
//! (`writing`), leases records for replay (`leasing`) and notes what becomes of them (`noting`). It
//! finds out how far a dead worker had come (`inspecting`), and takes over the files of tokens that
//! nobody holds (`claiming`). A [`SegmentReader`] looks into a file without owning it.

mod census;
mod claiming;
mod directory;
mod disk;
mod format;
mod index;
mod inspecting;
mod leases;
mod leasing;
mod loader;
mod messages;
mod name;
mod noting;
mod reader;
mod segment;
mod writing;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use census::Census;
pub use census::RecordsByTopic;
pub use directory::Directory;
pub use disk::{Disk, File, Stamp};
pub use index::Entry;
use leases::Leases;
pub use messages::{Found, Inspection, Predecessor, Sending, SpoolRequest, SpoolResponse};
pub use name::{MAX_TOKEN, Name};
pub use ngx_kafka_store::{Destination, History, Run};
pub use reader::{NotASegment, SegmentReader};
use segment::Segment;

/// Files that are not ours, or cannot be read, beyond these are passed over in silence.
const MAX_REPORTED: usize = 1000;

pub struct Spool<D> {
    disk: D,
    token: u64,
    /// A file is closed once it has this size.
    segment_size: u64,
    rng: fastrand::Rng,
    /// They are keyed by id, so the oldest comes first.
    segments: BTreeMap<u128, Segment>,
    /// The segment being appended to.
    open: Option<u128>,
    cursor: leasing::Cursor,
    leases: Leases,
    census: Census,
    /// The last survey saw files of these, and was not told that they are reserved.
    foreign_tokens: BTreeSet<u64>,
    /// Files that are not ours, and have been reported.
    strangers: BTreeSet<String>,
    /// Files that have been reported for an error in reading. They are tried again.
    unreadable: BTreeSet<String>,
    /// The response to the request being served.
    response: SpoolResponse,
}

impl<D: Disk> Spool<D> {
    /// `token` is random, and not above [`MAX_TOKEN`].
    pub fn new(disk: D, token: u64, segment_size: u64, seed: u64) -> Self {
        Self {
            disk,
            token,
            segment_size,
            rng: fastrand::Rng::with_seed(seed),
            segments: BTreeMap::new(),
            open: None,
            cursor: leasing::Cursor::default(),
            leases: Leases::default(),
            census: Census::default(),
            foreign_tokens: BTreeSet::new(),
            strangers: BTreeSet::new(),
            unreadable: BTreeSet::new(),
            response: SpoolResponse::default(),
        }
    }

    pub fn serve(&mut self, request: SpoolRequest) -> SpoolResponse {
        // Whatever becomes of the rest, these leases have ended.
        self.end_leases(&request.settled, &request.returned);
        self.cursor.avoid(request.avoided);
        if request.recall_leases {
            self.recall_leases();
        }
        let notes = self.plan_notes(&request.sending);
        let entered = self.enter();
        if self.attempt(entered).is_some() {
            if !request.write.is_empty() {
                let written = self.write(&request.write, request.write_id, request.now);
                self.response.is_written = self.attempt(written).is_some();
            }
            self.write_all_notes(notes);
            if let Some(predecessor) = request.inspect {
                let inspected = self.inspect(predecessor);
                self.response.inspected = self.attempt(inspected).flatten();
            }
            if request.claim.is_some() || request.survey.is_some() {
                let surveyed = self.survey(
                    request.claim,
                    request.survey.as_deref(),
                    request.spares_new_tokens,
                );
                self.attempt(surveyed);
            }
            if request.rewind {
                self.cursor = Default::default();
            }
            self.lease(request.lease_weight, request.expire_before);
        }
        self.response.stamp = self.disk.stamp();
        self.response.topics = self.census.take_news();
        let segments = || self.segments.values();
        self.response.bytes = segments().map(|segment| segment.len).sum();
        self.response.records = segments().map(|segment| segment.records).sum();
        self.response.oldest = segments().filter(|it| it.records > 0).map(|it| it.oldest).min();
        self.response.is_exhausted = self.response.error.is_some() || self.is_exhausted();
        std::mem::take(&mut self.response)
    }

    fn enter(&mut self) -> io::Result<()> {
        if self.disk.enter()? {
            self.disk.hold_token(self.token)?;
        }
        Ok(())
    }

    fn attempt<T>(&mut self, result: io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.response.error.get_or_insert(error);
                None
            }
        }
    }

    fn name(&self, id: u128) -> Name {
        Name { id, token: self.token, is_draft: false }
    }

    /// Returns `None` when the file has gone, and its records have been reported with it.
    fn open_segment(&mut self, id: u128) -> io::Result<Option<D::File>> {
        match self.disk.open(&self.name(id).text()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.note_vanished(id);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn note_vanished(&mut self, id: u128) {
        if let Some(segment) = self.forget(id).filter(|segment| segment.records > 0) {
            // Those that are leased are in memory, and will be delivered from there.
            self.response.vanished += segment.records.saturating_sub(segment.leased_records());
            self.response
                .remarks
                .push(format!("{} has been removed by someone else", self.name(id).text()));
        }
    }

    fn note_unreadable(&mut self, name: Name, error: &io::Error) {
        let name = name.text();
        if self.unreadable.len() < MAX_REPORTED && self.unreadable.insert(name.clone()) {
            self.response
                .remarks
                .push(format!("{name} cannot be read, and will be tried again: {error}"));
        }
    }

    fn forget(&mut self, id: u128) -> Option<Segment> {
        self.unreadable.remove(&self.name(id).text());
        self.open.take_if(|open| *open == id);
        self.cursor.leave(id);
        self.census.forget(id);
        self.segments.remove(&id)
    }
}
