//! One machine with its masters, workers and disk, beside the model cluster.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use ngx_kafka_client::*;
use ngx_kafka_recovery::{Field, Settings, Slot, Stage};
use ngx_kafka_simulation::{Cluster, Network, POISON};
use ngx_kafka_spool::Disk;
use ngx_kafka_store::Plain;
use ngx_kafka_testkit::{Rng, setting};

use crate::audit::{AT_REST, Audit, Doubt, Sent};
use crate::disk::Volume;
use crate::kernel::{self, Interruption, Trap};
use crate::master::Master;
use crate::threads::{EPOCH, Threads};
use crate::worker::{Outside, Worker};

/// With a spool, a kill loses no record of a worker that has been exiting this long, and has had
/// the record this long.
const SECURED_AFTER: Millis = 4_000;

pub struct World {
    pub now: Millis,
    pub rng: Rng,
    pub cluster: Cluster,
    pub network: Network,
    pub volume: Rc<Volume>,
    pub disk_latency: Millis,
    /// There is a spool, which has always had room and kept up.
    pub has_good_spool: bool,
    pub config: Config,
    /// There are two during an upgrade, of which the first is stopping.
    pub masters: Vec<Master>,
    pub workers: Vec<Worker>,
    pub audit: Audit,
    /// Records are stamped this long before they are offered.
    pub record_age: Millis,
    /// After each kill in the middle of an event, the last of these is set.
    pub later_traps: Vec<Trap>,
    /// A worker has been killed while records or files moved to it.
    pub has_killed_adopter: bool,
    last_id: usize,
    tells_story: bool,
}

/// A record to send.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub len: usize,
    pub is_awaited: bool,
    /// Brokers reject it.
    pub is_poison: bool,
}

impl World {
    pub fn new(config: Config, mut rng: Rng) -> Self {
        kernel::boot();
        Self {
            now: 1_000_000,
            cluster: Cluster::new(),
            network: Network::new(rng.fork()),
            rng,
            volume: Rc::default(),
            disk_latency: 0,
            has_good_spool: true,
            config: Config { brokers: vec!["kafka".parse().unwrap()], ..config },
            masters: Vec::new(),
            workers: Vec::new(),
            audit: Audit::default(),
            record_age: 0,
            later_traps: Vec::new(),
            has_killed_adopter: false,
            last_id: 0,
            tells_story: setting("STORY").is_some(),
        }
    }

    pub fn tell(&self, story: std::fmt::Arguments) {
        if self.tells_story {
            println!("{} {story}", self.now);
        }
    }

    pub fn start_master(&mut self, settings: Settings, workers: usize) {
        self.last_id += 1;
        self.tell(format_args!("master {} starts with {settings:?}", self.last_id));
        self.masters.push(Master::start(self.last_id, settings, workers));
        self.start_workers();
    }

    /// The newest master starts workers with these settings. The caller has the old ones quit.
    pub fn reconfigure(&mut self, settings: Settings, workers: usize) {
        self.tell(format_args!("reload with {settings:?}"));
        let master = self.masters.last_mut().unwrap();
        if master.settings.name != settings.name {
            self.audit.note_renaming(master.id);
            master.may_leave_records = true;
        }
        master.settings = settings;
        master.workers = workers;
        master.slots.start_generation();
    }

    /// Returns the ids of a master's workers.
    pub fn workers_of(&self, master: usize) -> Vec<usize> {
        self.workers.iter().filter(|it| it.master == master).map(|it| it.id).collect()
    }

    /// Has the worker do something, during which it may be killed or panic.
    pub fn with_worker<T>(
        &mut self,
        id: usize,
        work: impl FnOnce(&mut Worker, &mut Outside) -> T,
    ) -> Result<T, Interruption> {
        let index = self.workers.iter().position(|it| it.id == id).unwrap();
        let worker = &mut self.workers[index];
        let mut synced = Vec::new();
        let Self { network, cluster, now, .. } = self;
        let mut outside = Outside { network, cluster, synced: &mut synced, now: *now };
        kernel::switch_to(worker.pid);
        worker.threads.now.set(*now);
        let result = interruptible(|| work(worker, &mut outside));
        self.audit.note_synced(&synced);
        while let Some(line) = self.workers[index].poll_notice() {
            self.tell(format_args!("worker {id} logs: {line}"));
        }
        while let Some((number, failure)) = self.workers[index].poll_outcome() {
            self.audit.note_outcome(number, failure);
        }
        match result {
            Err(Interruption { step, is_panic: true }) => {
                self.audit.doubts.insert(Doubt::Panic);
                self.tell(format_args!("worker {id} panics at {step}"));
                self.audit.note_interruption(step, self.workers[index].take_in_flight());
                self.workers[index].rebuild(self.now);
            }
            Err(Interruption { step, .. }) => {
                self.kill(id, step);
                kernel::set_trap(self.later_traps.pop());
            }
            Ok(_) if self.workers[index].stage == Stage::Stopped => self.end_worker(index),
            Ok(_) => {}
        }
        result
    }

    pub fn offer(&mut self, id: usize, draft: Draft) {
        let worker = self.workers.iter().find(|it| it.id == id).unwrap();
        let number = self.audit.add(Sent::new(worker, draft.is_awaited, self.now));
        let mut value = number.to_be_bytes().to_vec();
        // How well a batch compresses differs from one to the next.
        let is_random = (number / 50).is_multiple_of(3);
        value.extend((0..draft.len).map(|_| if is_random { self.rng.u8(b'a'..) } else { b'.' }));
        if draft.is_poison {
            value[size_of_val(&number)] = POISON;
            self.audit.note_unacceptable(number);
        }
        let content = Plain { key: draft.key, value: Some(&value), headers: &[] };
        let offer = Offer {
            topic: Topic::Given(draft.topic.as_bytes()),
            placement: Placement::Automatic,
            timestamp: (EPOCH + self.now - self.record_age) as i64,
            sender: if draft.is_awaited {
                Sender::Awaiting(number as u32 + 1)
            } else {
                Sender::Absent
            },
        };
        match self.with_worker(id, |worker, outside| worker.offer(&offer, &content, outside.now)) {
            Ok(Ok(_)) | Err(Interruption { step: "commit", .. }) => {}
            Ok(Err(reason)) => self.audit.note_refusal(number, Some(reason)),
            Err(_) => self.audit.note_refusal(number, None),
        }
    }

    /// `step` is where in its work the worker is.
    pub fn kill(&mut self, id: usize, step: &'static str) {
        self.tell(format_args!("worker {id} is killed at {step}"));
        let mut worker =
            self.workers.remove(self.workers.iter().position(|it| it.id == id).unwrap());
        self.note_departure(&worker);
        self.audit.note_kill(step, worker.take_in_flight());
        let master = self.masters.iter_mut().find(|it| it.id == worker.master).unwrap();
        master.may_leave_records |= master.is_stopping;
        self.network.drop_client(id, self.now);
        kernel::end(worker.pid);
    }

    /// Kills every process. Without power, the disk also loses what was not synced.
    pub fn kill_all(&mut self, loses_power: bool) {
        self.tell(format_args!("every process is killed; power is lost: {loses_power}"));
        let is_secured = |sent: &Sent| {
            let worker = self.workers.iter().find(|it| it.id == sent.worker);
            let since = worker.and_then(|it| it.draining_since);
            since.is_some_and(|since| self.now >= since.max(sent.time) + SECURED_AFTER)
        };
        for master in &self.masters {
            self.audit.excuse_unsynced(master.id, |sent| self.has_good_spool && is_secured(sent));
        }
        while let Some(worker) = self.workers.last() {
            self.kill(worker.id, AT_REST);
        }
        for master in std::mem::take(&mut self.masters) {
            self.audit.note_totals(&master.totals());
            master.end();
        }
        if loses_power {
            self.audit.doubts.insert(Doubt::PowerLoss);
            self.volume = Volume::with(self.volume.model.after_power_loss(&mut self.rng));
        }
    }

    pub fn run_for(&mut self, millis: Millis) {
        let end = self.now + millis;
        let mut turns_at_once = 0;
        loop {
            self.turn();
            let deadlines = self.workers.iter().map(Worker::deadline);
            let next = deadlines.fold(self.network.deadline(self.now), Millis::min);
            turns_at_once = if next <= self.now { turns_at_once + 1 } else { 0 };
            assert!(turns_at_once < 5000, "a worker spins");
            self.now = self.now.max(next.min(end));
            if next > end {
                return;
            }
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let start = self.now;
        while !is_done(self) {
            assert!(self.now < start + 1_800_000, "it never happens that {what}");
            self.run_for(50 + (self.now - start) / 8);
        }
    }

    /// Only a kill or a panic in the middle of a worker's work may leave counts that do not balance,
    /// and then only until every orphan has been adopted.
    pub fn check_balance(&self) {
        for master in &self.masters {
            let is_adopted = || {
                !master.has_orphans() && master.owned_slots() == self.workers_of(master.id).len()
            };
            if !self.audit.has_broken_off_work || is_adopted() {
                assert_eq!(master.totals().imbalance(), 0, "the counts do not balance");
            }
        }
    }

    /// Drains, and then checks every promise.
    pub fn finish(&mut self) {
        self.drain();
        self.audit.check(&self.cluster, self.config.compression.is_some());
    }

    /// Waits until the one master has nothing left anywhere, and ends it.
    pub fn drain(&mut self) {
        kernel::set_trap(None);
        self.run_until("everything drains and comes to rest", |world| {
            let [master] = &world.masters[..] else { return false };
            world.workers.len() == master.workers
                && master.owned_slots() == master.workers
                && world.workers.iter().all(|it| it.stage == Stage::Serving && it.is_idle())
                && master.is_empty()
                && world.volume.is_empty()
        });
        // A broker may still carry out what a worker sent before it went.
        self.run_for(5_500);
        let master = self.masters.pop().unwrap();
        assert!(master.is_empty() && self.volume.is_empty(), "records have come back");
        assert_eq!(master.totals().imbalance(), 0, "the counts do not balance");
        self.audit.note_totals(&master.totals());
        for worker in std::mem::take(&mut self.workers) {
            self.network.drop_client(worker.id, self.now);
            kernel::end(worker.pid);
        }
        master.end();
    }

    fn turn(&mut self) {
        self.network.step_orphans(&mut self.cluster, self.now);
        let is_network_due = self.network.deadline(self.now.saturating_sub(1)) <= self.now;
        let is_due = |worker: &&Worker| is_network_due || worker.deadline() <= self.now;
        for id in self.workers.iter().filter(is_due).map(|it| it.id).collect::<Vec<_>>() {
            let _ = self.with_worker(id, Worker::step);
            self.watch_takeovers();
        }
        self.start_workers();
        let has_ended =
            |it: &Master| it.is_stopping && self.workers.iter().all(|w| w.master != it.id);
        if let Some(index) = self.masters.iter().position(has_ended) {
            self.end_master(index);
        }
    }

    /// Each running master makes up the number of its serving workers.
    pub fn start_workers(&mut self) {
        for index in 0..self.masters.len() {
            let Master { id, workers, is_stopping, .. } = self.masters[index];
            let serves = |it: &&Worker| it.master == id && it.stage == Stage::Serving;
            while !is_stopping && self.workers.iter().filter(serves).count() < workers {
                self.start_worker(index);
            }
        }
    }

    fn start_worker(&mut self, master: usize) {
        self.last_id += 1;
        self.tell(format_args!("worker {} starts", self.last_id));
        let master = &self.masters[master];
        let pid = kernel::spawn();
        kernel::switch_to(pid);
        let rng = self.rng.fork();
        let threads = Threads::new(pid, self.volume.clone(), self.disk_latency, rng, self.now);
        let slots = Rc::new(master.slots.clone());
        let config = self.config.clone();
        let start = || {
            Worker::start(self.last_id, master.id, slots, threads.into(), &master.settings, config)
        };
        match interruptible(start) {
            Ok(worker) => self.workers.push(worker),
            Err(_) => kernel::end(pid),
        }
    }

    fn note_departure(&mut self, worker: &Worker) {
        let is_taking = |slot: Slot| slot.get(Field::Source) + slot.get(Field::MovingFiles) != 0;
        let is_moving = worker.slots.all().any(is_taking);
        self.has_killed_adopter |= is_moving;
        // Files move on the spool's thread, between the worker's events.
        self.audit.has_broken_off_work |= is_moving;
        let master = self.masters.iter_mut().find(|it| it.id == worker.master).unwrap();
        master.gone_tokens.push(worker.threads.token.get());
    }

    /// A write whose worker has gone is in doubt once any master has taken files that were not its own.
    fn watch_takeovers(&mut self) {
        let stamp = self.volume.model.stamp().0;
        if self.masters.iter().any(|master| master.has_write_in_doubt(stamp)) {
            self.audit.doubts.insert(Doubt::ForeignTakeover);
        }
    }

    fn end_worker(&mut self, index: usize) {
        let mut worker = self.workers.remove(index);
        self.tell(format_args!("worker {} exits, drained: {}", worker.id, worker.has_drained));
        if !worker.has_drained {
            self.note_departure(&worker);
            self.audit.note_interruption(AT_REST, worker.take_in_flight());
        }
        self.network.drop_client(worker.id, self.now);
        let pid = worker.pid;
        drop(worker);
        kernel::end(pid);
    }

    fn end_master(&mut self, index: usize) {
        let master = self.masters.remove(index);
        let left = master.report_what_is_left();
        self.tell(format_args!("master {} exits, and leaves {left} records", master.id));
        let is_allowed = !self.has_good_spool || master.may_leave_records;
        assert!(left == 0 || is_allowed, "{left} records are left, though the spool had room");
        self.audit.note_exit(master.id, left);
        self.audit.note_totals(&master.totals());
        master.end();
    }
}

/// After a failure, the workers' destructors must not stumble over a trap or an arena.
impl Drop for World {
    fn drop(&mut self) {
        kernel::set_trap(None);
        for worker in &self.workers {
            kernel::end(worker.pid);
        }
    }
}

fn interruptible<T>(work: impl FnOnce() -> T) -> Result<T, Interruption> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|panic| *panic.downcast().unwrap_or_else(|other| resume_unwind(other)))
}
