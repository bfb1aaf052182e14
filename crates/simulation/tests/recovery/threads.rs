//! A worker's helper threads. Each job and each request to the spool takes some virtual time.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::TryRecvError;

use ngx_kafka_client::Millis;
use ngx_kafka_recovery::{Host, Job, SpoolOptions, SpoolThread};
use ngx_kafka_spool::{Spool, SpoolRequest, SpoolResponse};
use ngx_kafka_testkit::{Rng, pick};

use crate::disk::{Directory, Volume};
use crate::in_flight::{DiskTraffic, InFlight};
use crate::kernel::Pid;

/// The wall clock is this far ahead of the monotonic one.
pub const EPOCH: u64 = 1_800_000_000_000;

pub struct Threads {
    pub now: Cell<Millis>,
    rng: RefCell<Rng>,
    pub pid: Pid,
    pub token: Cell<u64>,
    volume: Rc<Volume>,
    jobs: RefCell<Vec<(Millis, Job)>>,
    spool: RefCell<Option<Spool<Directory>>>,
    /// A request takes up to this long, and so does its response.
    disk_latency: Millis,
    mailbox: Rc<RefCell<Mailbox>>,
}

#[derive(Default)]
struct Mailbox {
    exchange: Exchange,
    traffic: DiskTraffic,
}

#[derive(Default)]
enum Exchange {
    #[default]
    Idle,
    Sent(SpoolRequest),
    Serving(Millis, SpoolRequest),
    Answering(Millis, SpoolResponse),
    Answered(SpoolResponse),
}

struct WorkersEnd(Rc<RefCell<Mailbox>>);

impl Threads {
    pub fn new(pid: Pid, volume: Rc<Volume>, disk_latency: Millis, rng: Rng, now: Millis) -> Self {
        Self {
            now: Cell::new(now),
            rng: RefCell::new(rng),
            pid,
            token: Cell::new(0),
            volume,
            jobs: RefCell::default(),
            spool: RefCell::default(),
            disk_latency,
            mailbox: Rc::default(),
        }
    }

    pub fn deadline(&self) -> Millis {
        let disk = match self.mailbox.borrow().exchange {
            Exchange::Sent(_) => 0,
            Exchange::Serving(time, _) | Exchange::Answering(time, _) => time,
            Exchange::Idle | Exchange::Answered(_) => Millis::MAX,
        };
        self.jobs.borrow().iter().map(|(time, _)| *time).fold(disk, Millis::min)
    }

    /// Does what is due, and adds the records that reach the disk to `synced`. Returns whether a
    /// thread wakes the worker.
    pub fn step(&self, synced: &mut Vec<u64>) -> bool {
        let now = self.now.get();
        let mut wakes = false;
        for (_, job) in self.jobs.borrow_mut().extract_if(.., |(time, _)| *time <= now) {
            job();
            wakes = true;
        }
        let later = || now + self.rng.borrow_mut().u64(..=self.disk_latency);
        let Mailbox { exchange, traffic } = &mut *self.mailbox.borrow_mut();
        *exchange = match std::mem::take(exchange) {
            Exchange::Sent(request) => Exchange::Serving(later(), request),
            Exchange::Serving(time, request) if time <= now => {
                let mut spool = self.spool.borrow_mut();
                let response = spool.as_mut().unwrap().serve(request);
                if response.is_written {
                    synced.extend(traffic.writing());
                }
                Exchange::Answering(later(), response)
            }
            Exchange::Answering(time, response) if time <= now => {
                wakes = true;
                Exchange::Answered(response)
            }
            waiting => waiting,
        };
        wakes
    }

    /// The worker has acted on all that it has received.
    pub fn end_turn(&self) {
        self.mailbox.borrow_mut().traffic.end_turn();
    }

    /// Returns the records that may be both on disk and in the worker's ring.
    pub fn in_flight(&self) -> InFlight {
        self.mailbox.borrow().traffic.in_flight()
    }
}

impl Host for Threads {
    fn wall_clock(&self) -> u64 {
        EPOCH + self.now.get()
    }

    fn seed(&self) -> io::Result<u128> {
        Ok(self.rng.borrow_mut().u128(..))
    }

    fn spawn(&self, _: &str, job: Job) -> io::Result<()> {
        let duration = pick(&mut self.rng.borrow_mut(), &[0, 1, 40]);
        self.jobs.borrow_mut().push((self.now.get() + duration, job));
        Ok(())
    }

    fn start_spool(&self, _: &Path, options: SpoolOptions) -> io::Result<Box<dyn SpoolThread>> {
        let directory = Directory::new(self.volume.clone(), self.pid);
        let spool = Spool::new(directory, options.token, options.segment_size, options.seed);
        self.spool.replace(Some(spool));
        self.token.set(options.token);
        Ok(Box::new(WorkersEnd(self.mailbox.clone())))
    }
}

impl SpoolThread for WorkersEnd {
    fn send(&self, request: SpoolRequest) {
        self.0.borrow_mut().traffic.note_request(&request);
        let before = std::mem::replace(&mut self.0.borrow_mut().exchange, Exchange::Sent(request));
        assert!(matches!(before, Exchange::Idle), "two requests are under way");
    }

    fn try_receive(&self) -> Result<SpoolResponse, TryRecvError> {
        let Mailbox { exchange, traffic } = &mut *self.0.borrow_mut();
        match std::mem::take(exchange) {
            Exchange::Answered(response) => {
                traffic.note_response();
                Ok(response)
            }
            waiting => {
                *exchange = waiting;
                Err(TryRecvError::Empty)
            }
        }
    }
}
