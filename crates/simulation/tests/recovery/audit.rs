//! Holds what reached Kafka, and what was counted, against the promises of `docs/delivery.md`.
//!
//! Each record has a number. Whatever excuses a loss names the very records that it excuses, at the
//! moment when it happens. No record may arrive twice unless the run has met a [`Doubt`].

use std::collections::BTreeSet;

use ngx_kafka_client::{Failure, Millis, Reason};
use ngx_kafka_recovery::Counts;
use ngx_kafka_simulation::Cluster;

use crate::in_flight::InFlight;
use crate::worker::Worker;

/// The step of a worker that is killed between two events.
pub const AT_REST: &str = "rest";

/// What the manual names as a cause of duplicates. All but the last are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    NoIdempotence,
    /// A broker has forgotten or disowned a producer id.
    ForgottenProducer,
    /// A topic or the whole cluster has been made anew.
    ReplacedTopic,
    /// A batch cannot be repeated as it was, for its size.
    SmallerLimit,
    /// A broker has rejected one of a batch's records, so the rest go as another batch.
    RejectedRecord,
    FullDisk,
    /// A worker has gone during a write, and another master has been at the files.
    ForeignTakeover,
    Panic,
    PowerLoss,
}

#[derive(Default)]
pub struct Audit {
    /// They are indexed by number.
    sent: Vec<Sent>,
    /// The sum over the masters that have ended.
    totals: Counts,
    masters: usize,
    /// The records that masters have logged as dropped when they exited.
    left_behind: u64,
    /// The steps at which workers were killed.
    pub kills: BTreeSet<&'static str>,
    pub doubts: BTreeSet<Doubt>,
    /// Some offers were interrupted, and may not have been counted.
    interrupted_offers: u64,
    /// So many records were on disk as copies that their worker had settled or was waiting for.
    stale_copies: u64,
    /// A worker has been killed, or has panicked, in the middle of an event.
    pub has_broken_off_work: bool,
    /// These masters have had a cluster renamed.
    renamed: BTreeSet<usize>,
}

pub struct Sent {
    pub worker: usize,
    master: usize,
    pub time: Millis,
    is_refused: bool,
    /// A broker may refuse this very record for good.
    is_unacceptable: bool,
    is_awaited: bool,
    has_been_synced: bool,
    loss: Loss,
    /// So often, it was in flight at a worker that went.
    interruptions: u32,
    /// One of those went in the middle of an event, perhaps before it had published its count.
    may_be_uncounted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Forbidden,
    /// It must be logged or counted.
    Reported,
    /// Nobody was left to report it, or its sender has not been told of a delivery.
    Silent,
}

impl Sent {
    pub fn new(worker: &Worker, is_awaited: bool, time: Millis) -> Self {
        Self {
            worker: worker.id,
            master: worker.master,
            time,
            is_refused: false,
            is_unacceptable: false,
            is_awaited,
            has_been_synced: false,
            loss: if is_awaited { Loss::Silent } else { Loss::Forbidden },
            interruptions: 0,
            may_be_uncounted: false,
        }
    }
}

impl Audit {
    /// Returns the record's number.
    pub fn add(&mut self, sent: Sent) -> u64 {
        self.sent.push(sent);
        self.sent.len() as u64 - 1
    }

    /// Without a reason, the worker was killed while it counted the refusal.
    pub fn note_refusal(&mut self, number: u64, reason: Option<Reason>) {
        assert!(
            matches!(reason, None | Some(Reason::BufferFull | Reason::SpoolFull)),
            "{reason:?}"
        );
        self.sent[number as usize].is_refused = true;
        self.interrupted_offers += u64::from(reason.is_none());
    }

    pub fn note_unacceptable(&mut self, number: u64) {
        self.sent[number as usize].is_unacceptable = true;
    }

    pub fn note_outcome(&mut self, number: u64, failure: Option<Failure>) {
        let may_fail = self.sent[number as usize].is_unacceptable;
        assert!(
            may_fail || failure.is_none_or(|it| it.maybe_written),
            "record {number}: {failure:?}"
        );
        if failure.is_none() {
            self.sent[number as usize].loss = Loss::Forbidden;
        }
    }

    pub fn note_synced(&mut self, numbers: &[u64]) {
        for &number in numbers {
            self.sent[number as usize].has_been_synced = true;
        }
    }

    pub fn note_kill(&mut self, step: &'static str, in_flight: InFlight) {
        self.kills.insert(step);
        self.note_interruption(step, in_flight);
    }

    /// A worker has been killed, has panicked, or has exited without draining.
    pub fn note_interruption(&mut self, step: &'static str, in_flight: InFlight) {
        self.has_broken_off_work |= step != AT_REST;
        self.stale_copies += in_flight.copies as u64;
        for number in in_flight.records {
            let sent = &mut self.sent[number as usize];
            sent.interruptions += 1;
            sent.may_be_uncounted |= step != AT_REST;
        }
    }

    /// The master has been killed with its workers.
    pub fn excuse_unsynced(&mut self, master: usize, is_promised: impl Fn(&Sent) -> bool) {
        for sent in self.unsynced(master).filter(|sent| !is_promised(sent)) {
            sent.loss = Loss::Silent;
        }
    }

    pub fn note_renaming(&mut self, master: usize) {
        self.renamed.insert(master);
    }

    /// The master has exited, and has logged `left` records as dropped.
    pub fn note_exit(&mut self, master: usize, left: u64) {
        self.left_behind += left;
        if left > 0 {
            for sent in self.unsynced(master) {
                sent.loss = Loss::Reported;
            }
        }
    }

    pub fn note_totals(&mut self, totals: &Counts) {
        self.totals.add(totals);
        self.masters += 1;
    }

    /// Returns how often each record is in Kafka.
    pub fn copies(&self, cluster: &Cluster) -> Vec<u32> {
        let mut copies = vec![0; self.sent.len()];
        for &number in cluster.logs.values().flat_map(|log| &log.records) {
            copies[number as usize] += 1;
        }
        copies
    }

    pub fn check(&self, cluster: &Cluster, is_compressed: bool) {
        check_numbers(cluster);
        let copies = self.copies(cluster);
        self.check_losses(&copies);
        self.check_duplicates(&copies, is_compressed);
        self.check_counts(&copies);
    }

    /// An awaited record is not promised to anyone before its outcome, and is delivered by then.
    fn unsynced(&mut self, master: usize) -> impl Iterator<Item = &mut Sent> {
        let all = self.sent.iter_mut().filter(|sent| !sent.is_awaited);
        all.filter(move |sent| sent.master == master && !sent.has_been_synced)
    }

    fn dropped(&self, reason: Reason) -> u64 {
        self.totals.stats.dropped[reason as usize]
    }

    fn check_losses(&self, copies: &[u32]) {
        let mut to_report = 0;
        for (number, (sent, &copies)) in self.sent.iter().zip(copies).enumerate() {
            if sent.is_refused {
                assert_eq!(copies, 0, "record {number} was refused, and has arrived");
            } else if copies == 0 && sent.loss != Loss::Silent && !sent.is_unacceptable {
                let was_renamed = self.renamed.contains(&sent.master) && !sent.has_been_synced;
                assert!(
                    sent.loss == Loss::Reported || was_renamed,
                    "record {number}, which worker {} took at {}, is lost",
                    sent.worker,
                    sent.time
                );
                to_report += 1;
            }
        }
        let reported = self.left_behind + self.dropped(Reason::Shutdown);
        assert!(to_report <= reported, "{to_report} records are lost, and {reported} reported");
    }

    fn check_duplicates(&self, copies: &[u32], is_compressed: bool) {
        let counted = self.totals.stats.maybe_duplicated;
        let twice: Vec<_> = (0..copies.len()).filter(|&number| copies[number] > 1).collect();
        if self.doubts.is_empty() {
            assert!(twice.is_empty(), "records {twice:?} are duplicated");
            // A replayed batch is noted before it turns out too large, and nobody else can know that.
            assert!(counted == 0 || is_compressed, "{counted} records count as maybe duplicated");
        }
        let is_in_flight = |&number: &usize| copies[number] <= 1 + self.sent[number].interruptions;
        let only_at_deaths = [Doubt::ForeignTakeover, Doubt::Panic, Doubt::PowerLoss].into();
        if self.doubts.is_subset(&only_at_deaths) {
            assert!(twice.iter().all(is_in_flight), "some of {twice:?} were not in flight");
        }
        let is_excused = |number: &&usize| {
            let has_lost_power = self.doubts.contains(&Doubt::PowerLoss);
            self.sent[**number].may_be_uncounted
                || (has_lost_power && self.sent[**number].interruptions > 0)
        };
        let to_count = twice.iter().filter(|number| !is_excused(number)).count() as u64;
        assert!(to_count <= counted, "{twice:?} are duplicated, and only {counted} counted");
        let may_repeat_awaited =
            [Doubt::NoIdempotence, Doubt::ReplacedTopic, Doubt::ForgottenProducer];
        if !may_repeat_awaited.iter().any(|doubt| self.doubts.contains(doubt)) {
            assert!(
                twice.iter().all(|&number| !self.sent[number].is_awaited),
                "one of {twice:?} was awaited"
            );
        }
    }

    fn check_counts(&self, copies: &[u32]) {
        let Counts { stats, recovered, .. } = &self.totals;
        let refused = self.sent.iter().filter(|sent| sent.is_refused).count() as u64;
        let failed = |reason: Reason| self.dropped(reason) + stats.refused[reason as usize];
        let counted = failed(Reason::BufferFull) + failed(Reason::SpoolFull);
        assert!(
            (counted..=counted + self.interrupted_offers).contains(&refused),
            "{refused} records were refused, and {counted} counted"
        );
        // No file is removed or damaged here, except that a write can be cut short.
        // Only a record that has failed in its worker's last event is dropped without its reason.
        let may_fail = self.sent.iter().filter(|it| it.is_unacceptable || it.is_awaited).count();
        let unexplained =
            if self.has_broken_off_work && !self.doubts.is_empty() { may_fail } else { 0 };
        assert!(self.dropped(Reason::Lost) <= unexplained as u64, "records are counted as lost");
        // Another master, or a cluster of another name, cannot know that the write never ended.
        let has_other_reader = self.masters > 1 || !self.renamed.is_empty();
        let has_torn_write = self.doubts.contains(&Doubt::PowerLoss)
            || (self.kills.contains("disk write") && has_other_reader);
        assert!(has_torn_write || self.dropped(Reason::Corrupt) == 0, "records count as corrupt");
        assert!(!self.renamed.is_empty() || self.dropped(Reason::Shutdown) == 0);

        // Records that change hands at an upgrade count as delivered by the one master, and then as
        // recovered by the other.
        let arrived = copies.iter().map(|&copies| u64::from(copies)).sum::<u64>();
        let delivered = stats.delivered;
        let repeated = stats.maybe_duplicated + recovered;
        assert!(delivered <= arrived + repeated, "{delivered} are counted, and {arrived} arrived");
        if self.doubts.is_empty() && self.masters == 1 && self.renamed.is_empty() {
            assert!(*recovered <= self.stale_copies, "{recovered} records came from nowhere");
            // A copy on disk of a record whose sender saw its worker go is counted as refused already.
            let sent = self.sent.iter().zip(copies);
            let untold = sent
                .filter(|&(it, &copies)| it.is_awaited && it.loss == Loss::Silent && copies > 0);
            let fewest = arrived - self.stale_copies.min(untold.count() as u64);
            assert!(
                (fewest..=arrived + recovered).contains(&delivered),
                "{delivered} are counted, and {arrived} arrived"
            );
            let offered = self.sent.len() as u64;
            let may_be_uncounted = self.interrupted_offers;
            assert!(
                (offered - may_be_uncounted..=offered).contains(&stats.offered),
                "{offered} were offered, and {} counted",
                stats.offered
            );
        }
    }
}

/// A broker that takes a batch for a repeat never looks at its records, so this does.
pub fn check_numbers(cluster: &Cluster) {
    let discarded: Vec<_> = cluster.logs.values().flat_map(|log| &log.discarded).collect();
    assert!(discarded.is_empty(), "records {discarded:?} went under the numbers of others");
}
