//! A worker's dealings with its spool, which has a thread of its own and serves one request at a
//! time.

mod counting;
mod pace;
mod replay;

use std::io;
use std::rc::Rc;
use std::sync::mpsc::TryRecvError;

use counting::{count_claimed, count_findings, recount};
use ngx_kafka_client::{ErrorKind, ExportLimits, ExportScope, Millis, Producer};
use ngx_kafka_spool::{History, MAX_TOKEN, Run, SpoolRequest, SpoolResponse, Stamp};
use replay::Replay;

use crate::adoption::Adoption;
use crate::slots::{SlotHandle, TAKES_FILES};
use crate::{Field, Host, SpoolOptions, SpoolSettings, SpoolThread, Stage};

const MB: usize = 1024 * 1024;
const MAX_SEGMENT: usize = 16 * MB;
/// Copying it out of the ring takes about half a millisecond.
const MAX_WRITE: usize = 2 * MB;
/// How often to look for files without an owner, to try again after an error, and to go back to
/// the runs that were passed over.
const SURVEY_INTERVAL: Millis = 1_000;
const RETRY_INTERVAL: Millis = 1_000;
const REWIND_INTERVAL: Millis = 1_000;
/// Each request with notes costs a sync. While a replay uses all that its pace allows, notes are
/// gathered for this long, which leaves the disk to others and makes larger batches.
const NOTE_INTERVAL: Millis = 4;
/// A token is held while its worker is still exiting, or another one is looking at its files.
const HELD_INTERVAL: Millis = 100;
/// The next pass waits a millisecond longer for each this much weight that was read in vain.
const WASTE_PER_MILLI: Millis = 20_000;

pub struct Spooler {
    settings: SpoolSettings,
    host: Rc<dyn Host>,
    thread: Box<dyn SpoolThread>,
    /// The request that is under way.
    sent: Option<Sent>,
    /// The spool must be told that the replay has lost track of its leases.
    must_recall_leases: bool,
    replay: Replay,
    bytes: u64,
    oldest: Option<i64>,
    /// Records may have become overdue since the last look.
    is_check_due: bool,
    is_failing: bool,
    /// The files of earlier runs have been taken over, so it is known how much room there is.
    is_surveyed: bool,
    next_survey: Millis,
    next_claim: Millis,
    /// It spreads the surveys of a cluster's workers over time.
    jitter: u64,
    next_write: Millis,
    next_notes: Millis,
    last_write_id: u64,
    /// Once a pass over the files has ended, when the next one may begin.
    next_pass: Option<Millis>,
}

struct Sent {
    /// It is zero if nothing is written.
    write_id: u64,
    copies: usize,
    /// The spool is noting so many batches, and that so many records were delivered.
    batches: usize,
    delivered: usize,
    recalls_leases: bool,
    /// These are tokens.
    inspect: Option<u64>,
    claim: Option<u64>,
}

impl Spooler {
    pub fn start(
        settings: &SpoolSettings,
        handle: &SlotHandle,
        host: Rc<dyn Host>,
    ) -> io::Result<Self> {
        let seed = host.seed()?;
        let token = (seed as u64 & MAX_TOKEN).max(1);
        let segment_size = segment_size(settings) as u64;
        let options = SpoolOptions { token, segment_size, seed: (seed >> 64) as u64 };
        let thread = host.start_spool(&settings.path, options)?;
        handle.slot.set(Field::SpoolPath, settings.path_checksum);
        handle.slot.set(Field::SpoolToken, token);
        Ok(Self {
            settings: settings.clone(),
            host,
            thread,
            sent: None,
            must_recall_leases: false,
            replay: Replay::default(),
            bytes: 0,
            oldest: None,
            is_check_due: false,
            is_failing: false,
            is_surveyed: false,
            next_survey: 0,
            next_claim: 0,
            jitter: token,
            next_write: 0,
            next_notes: 0,
            last_write_id: token,
            next_pass: Some(0),
        })
    }

    pub fn tick(&mut self) {
        self.is_check_due = true;
    }

    /// The producer has been rebuilt. Records being written are in its ring again as well.
    pub fn start_over(&mut self, handle: &SlotHandle) {
        if self.sent.is_none() {
            end_request(handle);
        }
        self.replay.start_over();
        self.must_recall_leases = true;
        self.next_pass = Some(0);
    }

    pub fn is_dormant(&self, now: Millis) -> bool {
        self.bytes == 0 && !self.is_busy() && !self.is_failing && now < self.next_survey
    }

    pub fn oldest(&self) -> Option<i64> {
        self.oldest
    }

    pub fn path_checksum(&self) -> u64 {
        self.settings.path_checksum
    }

    /// Whether records can go there now. This reads the slots of all the cluster's workers.
    pub fn has_room(
        &self,
        handle: &SlotHandle,
        producer: &Producer,
        stage: Stage,
        now: Millis,
    ) -> bool {
        let share = if producer.is_flowing(now) { 2 } else { 1 };
        let fits = || bytes_of_all(handle) + self.write_size() < self.settings.max_size / share;
        !self.is_failing && (stage >= Stage::Securing || fits())
    }

    /// Returns the token whose files are being inspected or taken over.
    pub fn claim(&self) -> Option<u64> {
        self.sent.as_ref().and_then(|sent| sent.claim.or(sent.inspect))
    }

    /// Whether an exit now would leave nothing half done.
    pub fn is_at_rest(&self) -> bool {
        !self.is_busy() && !self.replay.is_midway()
    }

    pub fn is_busy(&self) -> bool {
        self.sent.is_some() || self.replay.has_news() || self.must_recall_leases
    }

    fn poll_response(&mut self) -> Option<(Sent, SpoolResponse)> {
        self.sent.as_ref()?;
        let response = match self.thread.try_receive() {
            Ok(response) => response,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Disconnected) => {
                if let Some(sent) = &mut self.sent {
                    sent.recalls_leases = false;
                }
                SpoolResponse {
                    error: Some(io::Error::other("its thread has ended")),
                    is_exhausted: true,
                    bytes: self.bytes,
                    ..SpoolResponse::default()
                }
            }
        };
        Some((self.sent.take()?, response))
    }

    /// Acts on the thread's response, if one has come.
    pub fn receive(
        &mut self,
        handle: &SlotHandle,
        producer: &mut Producer,
        adoption: &mut Adoption,
        now: Millis,
    ) {
        let Some((sent, mut response)) = self.poll_response() else { return };
        handle.publish(producer);
        producer.count_replayed(sent.delivered);
        if sent.write_id != 0 {
            self.finish_write(&sent, &response, handle, producer, now);
        }
        for position in 0..sent.batches {
            producer.finish_noting(response.noted.get(position).copied().unwrap_or(0), now);
        }
        self.bytes = response.bytes;
        self.oldest = response.oldest;
        match response.has_new_tokens {
            true => self.next_survey = now,
            false => self.is_surveyed = true,
        }
        handle.slot.set(Field::SpoolBytes, self.bytes);
        if let Some(topics) = &response.topics {
            handle.list_spooled(topics);
        }
        if response.stamp != Stamp::UNKNOWN {
            handle.slot.set(Field::SpoolStamp, response.stamp.0);
        }
        self.finish_takeover(&sent, &mut response, handle, producer, adoption, now);
        count_findings(handle, producer, &response);
        if sent.recalls_leases {
            recount(handle, producer, response.records);
        }
        handle.publish(producer);
        end_request(handle);

        let path = self.settings.path.display().to_string();
        for remark in &response.remarks {
            producer.report_error(ErrorKind::Spool, format!("spool {path:?}: {remark}"), now);
        }
        match response.error {
            Some(error) => {
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                {
                    producer.note_spool_full();
                }
                producer.report_spool(Some(format!("spool {path:?} cannot be used: {error}")), now);
                self.is_failing = true;
                self.next_write = now + RETRY_INTERVAL;
            }
            // A disk that is full can still be listed.
            None if self.is_failing && (response.is_written || producer.held() == 0) => {
                producer.report_spool(None, now);
                self.is_failing = false;
            }
            None => {}
        }

        producer.set_spool_usable(!self.is_failing);

        if !self.must_recall_leases {
            self.replay.receive(response.leased);
        }
        // What is stalled is read, in vain, at a limited rate.
        let pause =
            || now + REWIND_INTERVAL + self.replay.weight_returned() as Millis / WASTE_PER_MILLI;
        self.next_pass = response.is_exhausted.then(|| self.next_pass.unwrap_or_else(pause));
    }

    /// From the first store on, an adopter needs the files no longer to know where the records are.
    fn finish_write(
        &mut self,
        sent: &Sent,
        response: &SpoolResponse,
        handle: &SlotHandle,
        producer: &mut Producer,
        now: Millis,
    ) {
        match response.is_written {
            true => handle.slot.set(Field::Written, sent.write_id),
            false => handle.slot.set(Field::Write, 0),
        }
        producer.finish_export(response.is_written, now);
        let mut kept = response.kept.iter().filter(|_| !self.must_recall_leases);
        for _ in 0..sent.copies {
            match kept.next() {
                Some(&first) => self.replay.receive_copy(first, producer),
                None => _ = producer.finish_copy(None),
            }
        }
        handle.publish(producer);
        handle.slot.set(Field::Write, 0);
        self.is_check_due = true;
    }

    fn finish_takeover(
        &mut self,
        sent: &Sent,
        response: &mut SpoolResponse,
        handle: &SlotHandle,
        producer: &mut Producer,
        adoption: &mut Adoption,
        now: Millis,
    ) {
        let has_failed = response.error.is_some();
        match (sent.inspect, response.inspected) {
            (Some(_), None) if !has_failed => self.next_claim = now + HELD_INTERVAL,
            (Some(token), inspection) => adoption.finish_inspection(token, inspection),
            (None, _) => {}
        }
        let Some(token) = sent.claim else { return };
        match (adoption.with_token(token), response.claimed) {
            (orphan, Some(found)) => count_claimed(handle, producer, orphan, found, response),
            (orphan, None) => {
                orphan.inspect(|orphan| orphan.keep_files(has_failed));
                self.next_claim = now + if has_failed { RETRY_INTERVAL } else { HELD_INTERVAL };
            }
        }
    }

    /// Feeds the replay, and sends the next request if one is due. Returns whether there is more to
    /// do at once.
    pub fn work(
        &mut self,
        handle: &SlotHandle,
        producer: &mut Producer,
        adoption: &mut Adoption,
        stage: Stage,
        now: Millis,
    ) -> bool {
        if stage != Stage::Serving {
            self.replay.wind_down(stage >= Stage::Securing);
        }
        let mut has_more = self.replay.work(producer, now);
        if self.sent.is_some() {
            return has_more;
        }

        let recall_leases = std::mem::take(&mut self.must_recall_leases);
        let mut request =
            SpoolRequest { now: self.host.wall_clock(), recall_leases, ..SpoolRequest::default() };
        let is_surveyed = self.is_surveyed;
        let is_due = std::mem::take(&mut self.is_check_due)
            || producer.is_filling()
            || stage >= Stage::Securing;
        let scope = self.scope(stage);
        if is_due {
            has_more |= producer.return_leased(scope, now);
        }
        if is_due && is_surveyed && now >= self.next_write && producer.buffered().records > 0 {
            self.plan_write(&mut request, scope, handle, producer, now);
        }
        if !is_surveyed || (stage == Stage::Serving && now >= self.next_survey) {
            let tokens =
                handle.slots.of_cluster(&handle.name).map(|slot| slot.get(Field::SpoolToken));
            request.survey = Some(tokens.collect());
            request.spares_new_tokens = true;
            self.next_survey = now + self.survey_interval(handle);
        }
        if now >= self.next_claim {
            request.inspect = adoption.begin_inspection();
            let may_claim = stage == Stage::Serving && request.inspect.is_none();
            request.claim = may_claim.then(|| adoption.begin_claim()).flatten();
        }
        if stage == Stage::Serving {
            self.plan_replay(&mut request, now);
        }
        // After a death, records that a claim has added could hide those that notes have taken away.
        let may_report = request.claim.is_none() || recall_leases;
        let is_gathering = stage == Stage::Serving && self.replay.is_paced();
        if request.is_empty() && is_gathering && now < self.next_notes {
            return has_more;
        }
        let delivered = if may_report { self.replay.report(&mut request, producer) } else { 0 };
        if !request.is_empty() {
            self.next_notes = now + NOTE_INTERVAL;
            self.send(request, delivered, handle, producer);
        }
        has_more
    }

    /// The slot says what the request may change, for whoever finds it unanswered.
    fn send(
        &mut self,
        mut request: SpoolRequest,
        delivered: usize,
        handle: &SlotHandle,
        producer: &Producer,
    ) {
        if !request.write.is_empty() {
            self.last_write_id += 1;
            request.write_id = self.last_write_id;
        }
        handle.publish(producer);
        handle.slot.set(Field::Write, request.write_id);
        handle.slot.set(Field::Noting, delivered as u64);
        if request.claim.is_some() {
            handle.slot.set(Field::MovingFiles, TAKES_FILES);
            handle.slot.set(Field::Transfers, handle.slot.get(Field::Transfers) + 2);
        }
        self.sent = Some(Sent {
            write_id: request.write_id,
            copies: request.write.iter().filter(|run| run.history != History::Unsent).count(),
            batches: request.sending.len(),
            delivered,
            recalls_leases: request.recall_leases,
            inspect: request.inspect.map(|predecessor| predecessor.token),
            claim: request.claim.map(|predecessor| predecessor.token),
        });
        self.thread.send(request);
    }

    fn scope(&self, stage: Stage) -> ExportScope {
        match stage {
            Stage::Serving | Stage::Draining => ExportScope::Overdue {
                after: self.settings.after,
                is_exiting: stage == Stage::Draining,
            },
            // A client can keep the worker until it is killed.
            Stage::Securing | Stage::OutOfTime => ExportScope::All,
            // What is in flight has a moment to be answered, until the producer is halted.
            Stage::Stopping | Stage::Stopped => ExportScope::Waiting,
        }
    }

    /// Workers without files of their own take turns, so that all together keep the interval.
    fn survey_interval(&mut self, handle: &SlotHandle) -> Millis {
        if self.bytes > 0 || self.is_failing || !self.is_surveyed {
            return SURVEY_INTERVAL;
        }
        let workers = handle.slots.owned_of_cluster(&handle.name).count().max(1) as Millis;
        self.jitter = self.jitter.rotate_left(7);
        SURVEY_INTERVAL + self.jitter % (2 * (workers - 1) * SURVEY_INTERVAL + 1)
    }

    fn plan_replay(&mut self, request: &mut SpoolRequest, now: Millis) {
        let wants_more = self.bytes > 0 && self.replay.wanted_weight() > 0;
        if self.next_pass.take_if(|time| now >= *time && wants_more).is_some() {
            request.rewind = true;
            self.replay.begin_pass();
        }
        if self.next_pass.is_none() {
            request.lease_weight = self.replay.wanted_weight();
            let limit = |age| request.now.saturating_sub(age) as i64;
            request.expire_before = self.settings.max_age.map(limit);
        }
    }

    fn plan_write(
        &mut self,
        request: &mut SpoolRequest,
        scope: ExportScope,
        handle: &SlotHandle,
        producer: &mut Producer,
        now: Millis,
    ) {
        let write_size = self.write_size();
        // The room is reserved before the others' is read, so that two workers do not both take
        // the last of it.
        handle.slot.set(Field::SpoolBytes, self.bytes + write_size as u64);
        let taken = bytes_of_all(handle) - write_size;
        let room = |limit: usize| limit.saturating_sub(taken);
        let limits = ExportLimits {
            scope,
            write_size,
            room: room(self.settings.max_size),
            room_for_stalled: room(self.settings.max_size / 2),
        };
        request.write = producer.export(limits, now);
        let size: usize = request.write.iter().map(Run::size).sum();
        handle.slot.set(Field::SpoolBytes, self.bytes + size as u64);
    }

    fn write_size(&self) -> usize {
        segment_size(&self.settings).min(MAX_WRITE)
    }
}

/// The counts that are published cover all that the last request has done.
fn end_request(handle: &SlotHandle) {
    for field in [Field::Write, Field::Noting, Field::MovingFiles] {
        handle.slot.set(field, 0);
    }
}

fn bytes_of_all(handle: &SlotHandle) -> usize {
    handle.slots.of_cluster(&handle.name).map(|slot| slot.get(Field::SpoolBytes) as usize).sum()
}

/// Space comes back a file at a time, so there must be many.
fn segment_size(settings: &SpoolSettings) -> usize {
    (settings.max_size / 32).min(MAX_SEGMENT)
}
