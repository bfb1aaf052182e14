//! `kafka_error_log`: every process pushes its lines into a queue that the master has made, and a
//! worker's [`Shipper`] turns them into records.
//!
//! So writing a line never touches a producer, which may be borrowed at that very moment.

mod budget;
mod shipper;

use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ngx_kafka_error_log::Queue;
use shipper::Shipper;

use crate::config::Cluster;
use crate::nginx::process::process_local;
use crate::nginx::shared_memory::{self, Mapping};
use crate::nginx::{Tap, clock, log};
use crate::sink::ErrorLogSink;
use crate::worker;

/// This holds 16,000 of the longest lines, and ten or twenty times as many usual ones. A build's own
/// limit is rounded up, so that the size is whole blocks of the queue.
const QUEUE_SIZE: usize = 16 * 1024 * log::MAX_LINE.next_multiple_of(1024);

/// The master makes it for the first configuration that needs it, and keeps it through reloads.
static QUEUE: OnceLock<Queue<'static>> = OnceLock::new();
/// The number of the configuration that this process runs.
static GENERATION: AtomicU64 = AtomicU64::new(0);

process_local! {
    static SHIPPER: Option<Rc<Shipper>>;
}

/// The master calls this when it has accepted a configuration. `attach` returns whether it could.
pub fn prepare(sink: &ErrorLogSink, attach: impl FnOnce(Tap) -> bool) {
    let result = open_queue().and_then(|queue| {
        GENERATION.store(queue.start_generation(), Relaxed);
        attach(Tap { level: sink.level, hear }).then_some(()).ok_or("out of memory".into())
    });
    if let Err(why) = result {
        log::write(log::ALERT, &format!("kafka_error_log: lines will not be shipped: {why}"));
    }
}

pub fn start_worker(sink: &ErrorLogSink, clusters: &[Cluster]) {
    let cluster = &clusters[sink.cluster];
    if let Some(queue) = QUEUE.get()
        && let Some(driver) = worker::driver_of(cluster)
    {
        SHIPPER.set(Some(Shipper::start(queue, GENERATION.load(Relaxed), sink, cluster, driver)));
    }
}

pub fn exit_master() {
    let left = QUEUE.get().map_or(0, |queue| queue.count() + queue.take_lost());
    if left > 0 {
        let text = format!("kafka_error_log: no worker was left to ship the last lines: {left}");
        log::write(log::WARNING, &text);
    }
}

fn open_queue() -> Result<&'static Queue<'static>, String> {
    if let Some(queue) = QUEUE.get() {
        return Ok(queue);
    }
    let words = Mapping::new(QUEUE_SIZE).map_err(|error| error.to_string())?.leak();
    let secret = getrandom::u64().map_err(|error| error.to_string())?;
    Ok(QUEUE.get_or_init(|| Queue::new(words, secret, shared_memory::release)))
}

fn hear(line: &[u8]) {
    if let Some(queue) = QUEUE.get() {
        queue.push(clock::uncached_wall(), line);
    }
}
