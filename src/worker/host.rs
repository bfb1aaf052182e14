//! The clock, the randomness, the threads and the disk that a worker gives its clients.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use ngx_kafka_recovery::{Host, Job, SpoolOptions, SpoolThread};
use ngx_kafka_spool::{Directory, Spool, SpoolRequest, SpoolResponse};

use crate::nginx::{Waker, clock, heap, process};

/// After this many in a row, mostly surveys, the spool's thread gives back the memory that a replay
/// took.
const EMPTY_RESPONSES: u64 = 3;

pub struct WorkerHost {
    waker: Waker,
}

struct Channels {
    requests: Sender<SpoolRequest>,
    responses: Receiver<SpoolResponse>,
}

impl WorkerHost {
    pub fn new(waker: Waker) -> Rc<Self> {
        Rc::new(Self { waker })
    }

    /// It is for a job that has news before its end.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Does as [`Host::spawn`], for a job that opens files or sockets and closes them again. It
    /// must use no descriptor of the worker's.
    pub fn spawn_opening(&self, name: &str, job: Job) -> io::Result<()> {
        // A name service's library may keep a descriptor from one lookup to the next, so the
        // worker's table is left only when it has to be. If it fills up meanwhile, the client's
        // next attempt finds that.
        if process::are_descriptors_short() {
            self.wake_after(job, |job| process::spawn_with_own_descriptors(name, job))
        } else {
            self.spawn(name, job)
        }
    }

    fn wake_after(&self, job: Job, spawn: impl FnOnce(Job) -> io::Result<()>) -> io::Result<()> {
        let waker = self.waker.clone();
        let spawned = spawn(Box::new(move || {
            job();
            waker.wake();
        }));
        if spawned.is_err() {
            self.waker.wake();
        }
        spawned
    }
}

impl Host for WorkerHost {
    fn wall_clock(&self) -> u64 {
        clock::wall()
    }

    fn seed(&self) -> io::Result<u128> {
        let mut seed = [0; _];
        getrandom::fill(&mut seed).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(u128::from_ne_bytes(seed))
    }

    fn spawn(&self, name: &str, job: Job) -> io::Result<()> {
        self.wake_after(job, |job| process::spawn_helper(name, job))
    }

    fn start_spool(&self, path: &Path, options: SpoolOptions) -> io::Result<Box<dyn SpoolThread>> {
        let directory = Directory::new(path.into(), &process::identity());
        let mut spool = Spool::new(directory, options.token, options.segment_size, options.seed);
        let (requests, inbox) = mpsc::channel();
        let (outbox, responses) = mpsc::channel();
        let waker = self.waker.clone();
        process::spawn_with_own_descriptors("kafka-spool", move || {
            let mut empty_responses = EMPTY_RESPONSES;
            for request in inbox {
                let response = spool.serve(request);
                empty_responses = if response.bytes > 0 { 0 } else { empty_responses + 1 };
                let _ = outbox.send(response);
                waker.wake();
                if empty_responses == EMPTY_RESPONSES {
                    heap::trim_from_helper();
                }
            }
        })?;
        Ok(Box::new(Channels { requests, responses }))
    }
}

impl SpoolThread for Channels {
    fn send(&self, request: SpoolRequest) {
        let _ = self.requests.send(request);
    }

    fn try_receive(&self) -> Result<SpoolResponse, TryRecvError> {
        self.responses.try_recv()
    }
}
