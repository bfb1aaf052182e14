//! Takes lines out of the queue, and offers them as records.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use ngx_kafka_client::{
    Millis, Offer, Placement, Producer, Reason, Receipt, Sender, Topic, TopicId,
};
use ngx_kafka_error_log::{Line, Queue, Reader, Turn};
use ngx_kafka_recovery::{Stage, TICK};
use ngx_kafka_store::{Plain, RECORD_OVERHEAD};

use super::budget::Budget;
use crate::config::Cluster;
use crate::nginx::{Timer, clock, log, process};
use crate::sink::{ErrorLogSink, utc_time};
use crate::worker::listeners::{Listener, Ticket};
use crate::worker::{self, Driver, Task};

/// One event ships at most this many lines.
const LINES_PER_EVENT: usize = 200;
/// A fast stop has little time, and sending needs most of it.
const LINES_AT_EXIT: usize = 20_000;
/// The first worker ships, which keeps lines in order. The others step in once a line has waited
/// this long, since the first may be stuck or gone.
const STEP_IN_AFTER: Millis = 1_000;
const QUEUE_FULL: &str = "the error log's queue is full";

pub struct Shipper {
    queue: Queue<'static>,
    reader: RefCell<Reader<'static>>,
    generation: u64,
    sink: ErrorLogSink,
    topic: TopicId,
    driver: Rc<Driver>,
    budget: RefCell<Budget>,
    /// Lines that start so, and name the sink's topic, are about lines that Kafka has not taken.
    drop_prefix: String,
    ticket: Ticket,
    timer: Timer,
}

impl Shipper {
    pub fn start(
        queue: &'static Queue<'static>,
        generation: u64,
        sink: &ErrorLogSink,
        cluster: &Cluster,
        driver: Rc<Driver>,
    ) -> Rc<Self> {
        let spool_size = cluster.spool.as_ref().map(|spool| spool.max_size);
        let shipper = Rc::new_cyclic(|this: &Weak<Self>| {
            let weak = this.clone();
            Self {
                queue: *queue,
                reader: Reader::new(*queue).into(),
                generation,
                sink: sink.clone(),
                topic: driver.change(|producer| producer.add_literal_topic(&sink.topic)),
                driver,
                budget: Budget::new(queue, spool_size).into(),
                drop_prefix: log::about_cluster(&cluster.name, "dropped "),
                ticket: Ticket::new(this.clone()),
                timer: Timer::cancelable(Rc::new(move || {
                    if let Some(shipper) = weak.upgrade() {
                        shipper.run();
                    }
                })),
            }
        });
        shipper.timer.set(0);
        worker::add_task(shipper.clone());
        shipper
    }

    /// After a reload, the new workers ship the old ones' lines too.
    fn is_current(&self) -> bool {
        self.queue.generation() == self.generation
    }

    fn run_soon(&self) {
        self.timer.cancel();
        self.timer.post();
    }

    /// Returns how many lines have left the queue.
    fn ship(&self, limit: usize) -> usize {
        let now = clock::monotonic();
        self.count_lost();
        // This also ends the turn of a worker that has died, before its id can be used again.
        let turn = self.reader.borrow_mut().take_turn(process::id(), process::is_alive, now);
        let Some(turn) = turn.filter(|_| !self.queue.is_empty()) else { return 0 };
        let mut text = Vec::new();
        // Lines do not go through `Driver::produce`, where each would put off a worker's exit. Each
        // is published before it leaves the queue, so that a kill cannot lose it.
        let mut ship_one = || self.driver.change(|it| self.offer_next(&turn, &mut text, it, now));
        (0..limit).map_while(|_| ship_one().map(|()| turn.pop())).count()
    }

    /// Returns `None` if there is no line, or it has to wait.
    fn offer_next(
        &self,
        turn: &Turn,
        text: &mut Vec<u8>,
        producer: &mut Producer,
        now: Millis,
    ) -> Option<()> {
        let time = turn.peek(text)?;
        let line = Line::parse(text);
        if self.would_feed_itself(&line) {
            return Some(());
        }
        let value = self.sink.format.render(&line, utc_time(time, &mut [0; _]), time);
        let key = self.sink.key.as_deref();
        let size =
            RECORD_OVERHEAD + self.sink.topic.len() + key.map_or(0, <[u8]>::len) + value.len();
        let mut budget = self.budget.borrow_mut();
        let content = Plain { key, value: Some(&value), headers: &[] };
        let offer = |sender| {
            let topic = Topic::Literal(self.topic);
            let placement = Placement::Automatic;
            Offer { topic, placement, timestamp: time as i64, sender }
        };
        if size > producer.max_record() {
            // Without a sender, the producer counts and logs it as dropped.
            _ = producer.offer(&offer(Sender::Absent), &content, now);
        } else if budget.allows(size, producer, now) {
            let sender =
                Sender::Watching { id: self.ticket.id(), hears_failures: false, mark: false };
            match producer.offer(&offer(sender), &content, now) {
                Ok(_) => budget.take(size, now),
                Err(reason @ (Reason::BufferFull | Reason::SpoolFull)) => {
                    producer.forget_refusal(reason);
                    return None;
                }
                Err(_) => {}
            }
        } else {
            // The budget returns only as lines are delivered, so they must not linger.
            producer.flush_at(now);
            return None;
        }
        Some(())
    }

    /// A line that says that Kafka has refused a line would be refused too, and so on for ever.
    fn would_feed_itself(&self, line: &Line) -> bool {
        let Some(rest) = line.message.strip_prefix(self.drop_prefix.as_bytes()) else {
            return false;
        };
        let topic = [b"): topic \"", &self.sink.topic[..], b"\": "].concat();
        let has = |text| memchr::memmem::find(rest, text).is_some();
        has(&topic) && !has(QUEUE_FULL.as_bytes())
    }

    fn count_lost(&self) {
        if let lost @ 1.. = self.queue.take_lost() as usize {
            self.driver
                .change(|it| it.count_drops(self.topic, lost, Reason::BufferFull, QUEUE_FULL));
        }
    }
}

impl Task for Shipper {
    fn run(&self) {
        if !self.is_current() {
            return;
        }
        let now = clock::monotonic();
        self.timer.set(now + TICK);
        let has_waited = self.reader.borrow_mut().watch(now) >= STEP_IN_AFTER;
        let is_due = process::is_first_worker() || has_waited;
        if is_due && self.ship(LINES_PER_EVENT) == LINES_PER_EVENT {
            self.run_soon();
        }
    }

    /// Lines that are in the buffer keep an exiting worker until Kafka has them.
    fn enter(&self, stage: Stage) {
        match stage {
            Stage::Draining => {}
            Stage::Stopping => self.budget.borrow_mut().open_buffer(),
            Stage::Stopped => return self.timer.cancel(),
            _ => return,
        }
        if self.is_current() {
            self.ship(LINES_AT_EXIT);
        }
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }
}

impl Listener for Shipper {
    fn receipt(&self, receipt: Receipt) {
        self.budget.borrow_mut().settle(&receipt);
        if !self.queue.is_empty() {
            self.run_soon();
        }
    }
}
