//! A worker with one cluster. It drives the producer and its recovery as `src/worker` does.

use std::rc::Rc;

use ngx_kafka_client::*;
use ngx_kafka_recovery::{Host, Recovery, Settings, Slots, Stage, Sweeper, TICK, time_to_stop};
use ngx_kafka_simulation::{ClientId, Cluster, Endpoint, Network};
use ngx_kafka_store::Plain;

use crate::in_flight::{InFlight, WireTraffic};
use crate::kernel::Pid;
use crate::threads::Threads;

/// Without an event loop, a worker takes a turn at least this often.
const POLL: Millis = 25;

pub struct Worker {
    pub id: ClientId,
    pub pid: Pid,
    pub master: usize,
    // The producer is dropped before its recovery.
    tap: Tap,
    recovery: Recovery,
    sweeper: Sweeper,
    pub slots: Rc<Slots>,
    pub threads: Rc<Threads>,
    pub name: String,
    pub stage: Stage,
    /// When its graceful exit began.
    pub draining_since: Option<Millis>,
    /// In a graceful exit, clients keep the event loop running until then.
    pub serves_until: Millis,
    shutdown_timeout: Millis,
    hold: Option<Millis>,
    /// In [`Stage::Stopping`], it ends at this time at the latest.
    limit: Millis,
    /// It had nothing left to do when its event loop ended, and has had nothing since.
    pub has_drained: bool,
    next_tick: Millis,
    next_run: Millis,
}

/// The producer, with a record of what it sends.
struct Tap {
    producer: Producer,
    traffic: WireTraffic,
    has_event: bool,
}

/// What a worker shares with the others during a step.
pub struct Outside<'a> {
    pub network: &'a mut Network,
    pub cluster: &'a mut Cluster,
    /// It takes the records that reach the disk.
    pub synced: &'a mut Vec<u64>,
    pub now: Millis,
}

impl Endpoint for Tap {
    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis) {
        if let Event::Sent(len) = event {
            let unsent = Client::unsent(&self.producer, connection).concat();
            self.traffic.note_sent(connection, &unsent[..len]);
        }
        self.has_event = true;
        Client::handle(&mut self.producer, connection, event, now);
    }

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]> {
        Client::unsent(&self.producer, connection)
    }
}

impl Worker {
    /// `slots` is its copy of the master's.
    pub fn start(
        id: ClientId,
        master: usize,
        slots: Rc<Slots>,
        threads: Rc<Threads>,
        settings: &Settings,
        config: Config,
    ) -> Self {
        let now = threads.now.get();
        let (recovery, ring) = Recovery::start(settings, &slots, threads.clone()).unwrap();
        let mut producer = Producer::new(config, ring, threads.seed().unwrap());
        producer.set_wall_clock(threads.wall_clock(), now);
        slots.note_deaths();
        Self {
            id,
            pid: threads.pid,
            master,
            tap: Tap { producer, traffic: WireTraffic::default(), has_event: false },
            recovery,
            sweeper: Sweeper::default(),
            slots,
            threads,
            name: settings.name.clone(),
            stage: Stage::Serving,
            draining_since: None,
            serves_until: Millis::MAX,
            shutdown_timeout: Millis::MAX,
            hold: None,
            limit: Millis::MAX,
            has_drained: false,
            next_tick: now,
            next_run: Millis::MAX,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.recovery.is_idle(&self.tap.producer)
    }

    pub fn poll_notice(&mut self) -> Option<String> {
        let from_producer = self.tap.producer.poll_notice().map(|notice| notice.text);
        from_producer.or_else(|| self.slots.poll_notice().map(|notice| notice.text))
    }

    pub fn take_in_flight(&mut self) -> InFlight {
        let mut in_flight = self.threads.in_flight();
        in_flight.records.extend(self.tap.traffic.take_in_flight());
        in_flight
    }

    /// An awaited record's sender is its number, plus one.
    pub fn poll_outcome(&mut self) -> Option<(u64, Option<Failure>)> {
        let outcome = self.tap.producer.poll_outcome()?;
        Some((u64::from(outcome.sender) - 1, outcome.result.err().map(|(failure, _)| failure)))
    }

    pub fn offer(&mut self, offer: &Offer, content: &Plain, now: Millis) -> Result<u64, Reason> {
        let result = self.tap.producer.offer(offer, content, now);
        if !(result.is_ok() && self.recovery.note_accepted(&self.tap.producer)) {
            self.recovery.publish(&self.tap.producer);
        }
        if result.is_ok() {
            self.hold = self.recovery.extend_drain(now).or(self.hold);
        }
        result
    }

    /// Begins a graceful exit. `worker_shutdown_timeout` passes at `timeout`.
    pub fn quit(&mut self, serves_until: Millis, timeout: Millis, now: Millis) {
        if self.stage == Stage::Serving {
            self.draining_since = Some(now);
            self.serves_until = serves_until;
            self.shutdown_timeout = timeout;
            self.enter(Stage::Draining, now);
        }
    }

    /// Ends the event loop.
    pub fn stop(&mut self, is_fast: bool, now: Millis) {
        if self.stage < Stage::Stopping {
            self.serves_until = 0;
            self.limit = now + time_to_stop(is_fast);
            self.has_drained = self.is_idle();
            self.enter(Stage::Stopping, now);
        }
    }

    pub fn rebuild(&mut self, now: Millis) {
        self.recovery.rebuild(&mut self.tap.producer, now);
        self.next_run = now;
    }

    /// Returns when it next has something to do, unless a socket stirs.
    pub fn deadline(&self) -> Millis {
        let own = self.next_run.min(self.tap.producer.deadline()).min(self.threads.deadline());
        if self.stage == Stage::Stopping {
            return own;
        }
        let end_of_loop = self.hold.unwrap_or(self.serves_until);
        own.min(self.next_tick).min(end_of_loop).min(self.shutdown_timeout)
    }

    pub fn step(&mut self, outside: &mut Outside) {
        let now = outside.now;
        let is_woken = self.threads.deadline() <= now && self.threads.step(outside.synced);
        // As in `Driver::run`, what goes to disk at once must not be sent first.
        if self.stage == Stage::Stopping && self.next_run <= now {
            self.run_recovery(now);
        }
        outside.network.step(self.id, &mut self.tap, outside.cluster, now);
        let timer = self.next_run.min(self.tap.producer.deadline());
        let is_due = std::mem::take(&mut self.tap.has_event) || is_woken || timer <= now;
        if self.stage == Stage::Stopping {
            if is_due {
                self.run_without_event_loop(outside);
            }
            return;
        }
        if is_due || self.hold.is_some_and(|until| until <= now) {
            self.run(outside);
        }
        if self.next_tick <= now {
            self.tick(outside);
        }
        if self.shutdown_timeout <= now {
            self.shutdown_timeout = Millis::MAX;
            self.serves_until = self.serves_until.min(now);
            self.enter(Stage::OutOfTime, now);
            self.run(outside);
        }
        if self.serves_until <= now && self.hold.is_none() {
            self.stop(false, now);
        }
    }

    fn enter(&mut self, stage: Stage, now: Millis) {
        self.stage = stage;
        self.slots.note_deaths();
        self.recovery.enter(stage, &mut self.tap.producer, now);
        self.recovery.publish(&self.tap.producer);
        self.next_run = now;
    }

    fn run(&mut self, outside: &mut Outside) {
        let now = outside.now;
        self.next_run = Millis::MAX;
        if self.tap.producer.deadline() <= now {
            self.tap.producer.advance(now);
        }
        while let Some(action) = self.tap.producer.poll_action() {
            outside.network.perform(self.id, &action, outside.cluster, now);
        }
        outside.network.wake(self.id, &self.tap, now);
        self.run_recovery(now);
        self.hold = self.recovery.hold_until(&self.tap.producer, now);
    }

    fn run_recovery(&mut self, now: Millis) {
        if self.recovery.work(&mut self.tap.producer, now) {
            self.next_run = now;
        }
        self.recovery.publish(&self.tap.producer);
        self.threads.end_turn();
    }

    fn tick(&mut self, outside: &mut Outside) {
        let now = outside.now;
        self.next_tick = now + TICK;
        self.slots.note_deaths_if_due(now);
        if self.tap.producer.buffered().records > 0 || !self.recovery.is_dormant(now) {
            self.recovery.look_around();
            self.run(outside);
            self.recovery.publish_health(&mut self.tap.producer, now);
        }
        if self.sweeper.has_work(&self.slots) {
            let host: Rc<dyn Host> = self.threads.clone();
            self.sweeper.sweep(&self.slots, &host, |name| name == self.name);
        }
    }

    fn run_without_event_loop(&mut self, outside: &mut Outside) {
        let now = outside.now;
        self.slots.note_deaths_if_due(now);
        self.recovery.look_around();
        self.run(outside);
        self.has_drained &= self.is_idle();
        let has_sockets = outside.network.sockets.keys().any(|(owner, _)| *owner == self.id);
        let next_event = if has_sockets { now } else { self.tap.producer.deadline() };
        let goes_on = self.recovery.continue_stopping(&mut self.tap.producer, next_event, now);
        self.recovery.publish(&self.tap.producer);
        self.next_run = self.next_run.min(now + POLL);
        if !goes_on || now >= self.limit {
            self.enter(Stage::Stopped, now);
        }
    }
}
