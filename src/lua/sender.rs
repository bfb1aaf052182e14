//! An async producer of lua-resty-kafka: its placement, its limits, its offsets and its failures.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use ngx_kafka_client::{Cause, Fate, Millis, Partitioner, Placement, Reason, Receipt};

use super::reply::{self, Value};
use super::{Message, Status, Waiter, errors};
use crate::nginx::{clock, log};
use crate::worker::listeners::{self, Listener, Ticket};
use crate::worker::{Driver, Task};

/// The offsets of this many partitions are kept until Lua asks for them.
const MAX_OFFSETS: usize = 100_000;
/// This many bytes of failed records may wait for `error_handle`. Beyond that, failures are only
/// logged.
const MAX_RETURNED: usize = 64 * 1024 * 1024;
const CORRELATION_MASK: u32 = (1 << 30) - 1;

pub struct Sender {
    ticket: Ticket,
    created_at: Millis,
    state: RefCell<State>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub batch_num: usize,
    pub max_buffering: usize,
    /// Flushes come at multiples of this from the sender's creation.
    pub flush_time: Millis,
}

impl Default for Limits {
    fn default() -> Self {
        Self { batch_num: usize::MAX, max_buffering: usize::MAX, flush_time: 1 }
    }
}

/// Whether Lua is to look at its producer's fields before the first record of a flush is taken.
#[derive(Clone, Copy, Default, PartialEq)]
enum Review {
    #[default]
    Due,
    Done,
    Never,
}

/// A topic and a partition.
type Destination = (Box<[u8]>, Option<u32>);

#[derive(Default)]
struct State {
    limits: Limits,
    failure_waiter: Option<Rc<Waiter>>,
    review: Review,
    driver: Weak<Driver>,
    /// The drivers for earlier settings that still have records.
    former_drivers: Vec<Weak<Driver>>,
    /// How many records have been accepted and not settled.
    pending: usize,
    /// How many of the pending records are in the producer's present `round`.
    lingering: usize,
    round: u64,
    /// How many of the pending records are in the flush under way. They do not count against
    /// `max_buffering`.
    flushing: usize,
    /// It places keyless records, and advances with each flush.
    correlation: u32,
    offsets: BTreeMap<Destination, Option<i64>>,
    failures: VecDeque<Receipt>,
    returned_bytes: usize,
    awaiting_room: VecDeque<u32>,
    awaiting_all: Vec<u32>,
}

impl Sender {
    pub fn new() -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| Self {
            ticket: Ticket::new(this.clone()),
            created_at: clock::monotonic(),
            state: RefCell::new(State { correlation: 1, ..State::default() }),
        })
    }

    /// A waiter for failures stays once it is given, for the records that were taken with it.
    pub fn configure(&self, limits: Limits, failure_waiter: Option<Rc<Waiter>>, is_reviewed: bool) {
        let state = &mut *self.state.borrow_mut();
        state.limits = Limits { flush_time: limits.flush_time.clamp(1, u32::MAX.into()), ..limits };
        if failure_waiter.is_some() {
            state.failure_waiter = failure_waiter;
        }
        if !is_reviewed {
            state.review = Review::Never;
        }
    }

    /// `Pending` asks Lua to make sure that it listens for failures.
    #[inline]
    pub fn send(&self, driver: &Rc<Driver>, message: Message) -> Result<Status, Reason> {
        let state = &mut *self.state.borrow_mut();
        if state.driver.as_ptr() != Rc::as_ptr(driver) {
            state.move_to(driver);
        }
        driver.produce(|producer, now| {
            if state.buffered(producer.round()) >= state.limits.max_buffering {
                producer.count_refusal_in(
                    ngx_kafka_client::Topic::Given(message.topic),
                    Reason::BufferFull,
                );
                return Err(Reason::BufferFull);
            }
            if state.lingering == 0 && state.needs_review() {
                return Ok(Status::Review);
            }
            let hash = message.key.map_or(state.correlation, |key| Partitioner::Crc32.hash(key));
            let hears_failures = state.failure_waiter.is_some();
            let sender = ngx_kafka_client::Sender::Watching {
                id: self.ticket.id(),
                hears_failures,
                mark: message.key.is_none(),
            };
            let message = Message { key: message.key.or(Some(b"")), ..message };
            message.offer_to(producer, Placement::Hash(hash), sender, now)?;
            state.pending += 1;
            state.lingering += 1;
            if state.lingering >= state.limits.batch_num {
                producer.flush_at(0);
            } else if state.lingering == 1 {
                let interval = state.limits.flush_time;
                producer.flush_at(now + interval - (now - self.created_at) % interval);
            }
            let needs_ear = hears_failures && (state.lingering == 1 || !state.failures.is_empty());
            Ok(if needs_ear { Status::Pending } else { Status::Done })
        })
    }

    /// Signals the listener once the records that wait now are settled.
    pub fn flush(&self, listener: u32) {
        let state = &mut *self.state.borrow_mut();
        match state.driver.upgrade().filter(|_| state.pending > 0) {
            None => _ = listeners::tell(listener, |it| it.signal()),
            Some(driver) => {
                if state.former_drivers.is_empty() {
                    driver.flush(listener);
                } else {
                    driver.change(|producer| producer.flush_at(0));
                }
                state.awaiting_all.retain(|&id| listeners::tell(id, |_| ()).is_some());
                state.awaiting_all.push(listener);
            }
        }
    }

    pub fn await_room(&self, listener: u32) {
        let state = &mut *self.state.borrow_mut();
        // What fills a configured cluster's ring may all be others'.
        if let Some(driver) = state.driver.upgrade().filter(|_| state.pending == 0) {
            return driver.flush(listener);
        }
        let waiting = &mut state.awaiting_room;
        let gone = waiting.iter().take_while(|&&id| listeners::tell(id, |_| ()).is_none()).count();
        waiting.drain(..gone);
        waiting.push_back(listener);
    }

    /// Replies with the next failure, as the arguments of `error_handle`. Returns `Done` once no
    /// more can come.
    pub fn poll(&self) -> Status {
        let state = &mut *self.state.borrow_mut();
        let Some(Receipt {
            topic,
            partition,
            records,
            fate: Fate::Failed { failure, cause, contents },
            ..
        }) = &state.failures.pop_front()
        else {
            let is_waiting =
                state.pending > 0 && state.driver.upgrade().is_some_and(|it| !it.has_given_up());
            return if is_waiting { Status::Pending } else { Status::Done };
        };
        state.returned_bytes -= contents.iter().map(|it| it.size()).sum::<usize>();
        let queue = contents
            .iter()
            .flat_map(|it| [it.key.as_deref().filter(|_| !it.is_marked), it.value.as_deref()]);
        let (error, retryable) = errors::explain(*failure, cause);
        let fields = [
            ("topic", topic[..].into()),
            ("partition", number(*partition)),
            ("queue", Value::Array(queue.map(Value::from).collect())),
            ("index", (2 * records).into()),
            ("error", error.into()),
            ("retryable", retryable.into()),
        ];
        reply::set(Status::Partial, &Value::fields(fields))
    }

    /// Replies with the partitions used since the last call, each with its last acknowledged
    /// offset, if any.
    pub fn take_offsets(&self) -> Status {
        let offsets = std::mem::take(&mut self.state.borrow_mut().offsets);
        let entries = offsets.iter().map(|((topic, partition), offset)| {
            Value::Array(vec![
                topic[..].into(),
                number(*partition),
                offset.map_or(Value::Nil, Value::Int64),
            ])
        });
        reply::set(Status::Done, &Value::Array(entries.collect()))
    }

    pub fn backlog(&self) -> Status {
        let state = &mut *self.state.borrow_mut();
        let waiting = state.buffered(state.present_round());
        let fields = [("waiting", waiting.into()), ("unsettled", state.pending.into())];
        reply::set(Status::Done, &Value::fields(fields))
    }

    /// No Lua will run to hear of them.
    pub fn log_failures(&self) {
        for receipt in self.state.borrow_mut().failures.drain(..) {
            log_failure(&receipt, receipt.records);
        }
    }

    fn report(&self, state: &mut State, receipt: Receipt) {
        let Fate::Failed { cause, contents, .. } = &receipt.fate else { return };
        if let Cause::NoMetadata(breakdowns) = cause {
            for breakdown in breakdowns.iter() {
                let error = errors::describe(breakdown);
                let host = breakdown.address.host();
                let port = breakdown.address.port();
                let text = format!(
                    "fetch_metadata: broker fetch metadata failed, err:{error}, host: {host}, port: {port}"
                );
                log::write(log::INFO, &text);
            }
            if !breakdowns.is_empty() {
                log::write(log::ERROR, "all brokers failed in fetch topic metadata");
            }
        }
        // Records that were taken before there was such a waiter come back without contents.
        let failure_waiter =
            state.failure_waiter.as_ref().filter(|_| state.returned_bytes < MAX_RETURNED);
        let returned = if failure_waiter.is_some() { contents.len() } else { 0 };
        if returned < receipt.records {
            log_failure(&receipt, receipt.records - returned);
        }
        if let Some(failure_waiter) = failure_waiter.filter(|_| returned > 0) {
            state.returned_bytes += contents.iter().map(|it| it.size()).sum::<usize>();
            state.failures.push_back(Receipt { records: returned, ..receipt });
            failure_waiter.wake();
        }
    }
}

impl State {
    /// Lua's settings have led to another driver. The last one sends what it has at once.
    #[cold]
    fn move_to(&mut self, driver: &Rc<Driver>) {
        self.former_drivers.retain(|former| former.as_ptr() != Rc::as_ptr(driver));
        if let Some(former) = self.driver.upgrade().filter(|it| !it.is_idle()) {
            former.change(|producer| producer.flush_at(0));
            self.former_drivers.push(Rc::downgrade(&former));
        }
        self.driver = Rc::downgrade(driver);
        self.begin_round(driver.round());
    }

    /// Flushes wait for the former drivers first, and then for the present one.
    fn forget_idle_drivers(&mut self) {
        if self.former_drivers.is_empty() {
            return;
        }
        self.former_drivers.retain(|former| former.upgrade().is_some_and(|it| !it.is_idle()));
        if let Some(driver) = self.driver.upgrade().filter(|_| self.former_drivers.is_empty()) {
            for &listener in &self.awaiting_all {
                driver.flush(listener);
            }
        }
    }

    /// Whether to turn back the first record of a flush. It is taken when it comes again.
    fn needs_review(&mut self) -> bool {
        self.review = match self.review {
            Review::Due => Review::Done,
            Review::Done => Review::Due,
            Review::Never => Review::Never,
        };
        self.review == Review::Done
    }

    fn present_round(&self) -> u64 {
        self.driver.upgrade().map_or(self.round, |it| it.round())
    }

    fn begin_round(&mut self, round: u64) {
        self.correlation = (self.correlation + u32::from(self.lingering > 0)) & CORRELATION_MASK;
        self.round = round;
        self.lingering = 0;
    }

    /// Returns how many records count against `max_buffering`.
    #[inline]
    fn buffered(&mut self, round: u64) -> usize {
        if round != self.round {
            self.begin_round(round);
        }
        if self.flushing == 0 {
            self.flushing = self.pending.saturating_sub(self.lingering);
        }
        self.pending - self.flushing
    }
}

impl Listener for Sender {
    fn receipt(&self, receipt: Receipt) {
        let state = &mut *self.state.borrow_mut();
        let round = state.present_round();
        state.buffered(round);
        state.pending -= receipt.records;
        state.lingering = state.lingering.min(state.pending);
        state.flushing = state.flushing.saturating_sub(receipt.records);
        if state.offsets.len() < MAX_OFFSETS {
            let offset =
                state.offsets.entry((receipt.topic.clone(), receipt.partition)).or_default();
            if let Fate::Delivered { last_offset: last @ Some(_) } = receipt.fate {
                *offset = last;
            }
        }
        self.report(state, receipt);
        state.forget_idle_drivers();

        let mut room = state.limits.max_buffering.saturating_sub(state.buffered(round));
        while room > 0
            && let Some(id) = state.awaiting_room.pop_front()
        {
            room -= usize::from(listeners::tell(id, |it| it.signal()).is_some());
        }
        if state.pending == 0 {
            for id in state.awaiting_all.drain(..) {
                listeners::tell(id, |it| it.signal());
            }
        }
    }
}

fn number(partition: Option<u32>) -> Value<'static> {
    partition.map_or(Value::Number(-1.0), Value::from)
}

fn log_failure(receipt: &Receipt, records: usize) {
    let Fate::Failed { failure, cause, .. } = &receipt.fate else { return };
    let (error, retryable) = errors::explain(*failure, cause);
    let text = format!(
        "buffered messages send to kafka err: {error}, retryable: {}, topic: {}, partition_id: {}, length: {records}",
        retryable.map_or("nil".into(), |it| it.to_string()),
        receipt.topic.escape_ascii(),
        receipt.partition.map_or(-1, i64::from),
    );
    log::write(log::ERROR, &text);
}
