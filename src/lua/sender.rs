//! An async producer of lua-resty-kafka: its placement, its limits, its offsets and its failures.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use ngx_kafka_client::{Cause, Fate, Millis, Partitioner, Placement, Reason, Receipt};

use super::reply::{self, Value};
use super::{Message, Status, Waiter, errors};
use crate::nginx::{clock, log};
use crate::worker::Driver;
use crate::worker::listeners::{self, Listener, Ticket};

/// Partitions whose offsets are kept until Lua asks for them.
const MAX_OFFSETS: usize = 100_000;
/// Bytes of failed records that wait for `error_handle`. Beyond that, failures are only logged.
const MAX_RETURNED: usize = 64 * 1024 * 1024;
const CORRELATION_MASK: u32 = (1 << 30) - 1;

pub struct Sender {
    ticket: Ticket,
    batch_num: usize,
    max_buffering: usize,
    /// Flushes come at multiples of this from `created_at`.
    flush_time: Millis,
    created_at: Millis,
    bell: Option<Rc<Waiter>>,
    state: RefCell<State>,
}

/// A topic and a partition.
type Destination = (Box<[u8]>, Option<u32>);

#[derive(Default)]
struct State {
    driver: Weak<Driver>,
    /// Accepted and not settled.
    pending: usize,
    /// Of those, the ones in the producer's present `round`.
    lingering: usize,
    round: u64,
    /// Of those, the ones in the flush under way, which do not count against `max_buffering`.
    flushing: usize,
    /// Places keyless records, and advances with each flush.
    correlation: u32,
    offsets: BTreeMap<Destination, Option<i64>>,
    failures: VecDeque<Receipt>,
    returned_bytes: usize,
    awaiting_room: VecDeque<u32>,
    awaiting_all: Vec<u32>,
}

impl Sender {
    pub fn new(
        batch_num: usize,
        max_buffering: usize,
        flush_time: Millis,
        bell: Option<Rc<Waiter>>,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this: &Weak<Self>| Self {
            ticket: Ticket::new(this.clone()),
            batch_num,
            max_buffering,
            flush_time: flush_time.clamp(1, u32::MAX.into()),
            created_at: clock::monotonic(),
            bell,
            state: RefCell::new(State { correlation: 1, ..State::default() }),
        })
    }

    /// `Pending` asks Lua to make sure that it listens for the bell.
    #[inline]
    pub fn send(&self, driver: &Rc<Driver>, message: Message) -> Result<Status, Reason> {
        let state = &mut *self.state.borrow_mut();
        if state.driver.as_ptr() != Rc::as_ptr(driver) {
            state.driver = Rc::downgrade(driver);
        }
        driver.produce(|producer, now| {
            if state.buffered(producer.round()) >= self.max_buffering {
                producer.count_refusal(Reason::BufferFull);
                return Err(Reason::BufferFull);
            }
            let hash = message.key.map_or(state.correlation, |key| Partitioner::Crc32.hash(key));
            let (id, hears_failures, mark) =
                (self.ticket.id(), self.bell.is_some(), message.key.is_none());
            let sender = ngx_kafka_client::Sender::Watching { id, hears_failures, mark };
            let message = Message { key: message.key.or(Some(b"")), ..message };
            message.offer_to(producer, Placement::Hash(hash), sender, now)?;
            (state.pending, state.lingering) = (state.pending + 1, state.lingering + 1);
            if state.lingering >= self.batch_num {
                producer.flush_at(0);
            } else if state.lingering == 1 {
                producer
                    .flush_at(now + self.flush_time - (now - self.created_at) % self.flush_time);
            }
            Ok(())
        })?;
        let needs_ear = self.bell.is_some() && (state.lingering == 1 || !state.failures.is_empty());
        Ok(if needs_ear { Status::Pending } else { Status::Done })
    }

    /// Signals the listener once the records that wait now are settled.
    pub fn flush(&self, listener: u32) {
        let state = &mut *self.state.borrow_mut();
        match state.driver.upgrade().filter(|_| state.pending > 0) {
            None => _ = listeners::tell(listener, |it| it.signal()),
            Some(driver) => {
                driver.flush(listener);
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

    /// The next failure, as the arguments of `error_handle`. `Done` once no more can come.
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

    /// The partitions used since the last call, each with its last acknowledged offset, if any.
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

    /// No Lua will run to hear of them.
    pub fn log_failures(&self) {
        self.state.borrow_mut().failures.drain(..).for_each(|receipt| log_failure(&receipt));
    }

    fn report(&self, state: &mut State, receipt: Receipt) {
        let Fate::Failed { cause, contents, .. } = &receipt.fate else { return };
        if let Cause::NoMetadata(breakdowns) = cause {
            for breakdown in breakdowns.iter() {
                let (error, host, port) = (
                    errors::describe(breakdown),
                    breakdown.address.host(),
                    breakdown.address.port(),
                );
                let text = format!(
                    "fetch_metadata: broker fetch metadata failed, err:{error}, host: {host}, port: {port}"
                );
                log::write(log::INFO, &text);
            }
            if !breakdowns.is_empty() {
                log::write(log::ERROR, "all brokers failed in fetch topic metadata");
            }
        }
        if let Some(bell) = self.bell.as_ref().filter(|_| state.returned_bytes < MAX_RETURNED) {
            state.returned_bytes += contents.iter().map(|it| it.size()).sum::<usize>();
            state.failures.push_back(receipt);
            return bell.wake();
        }
        log_failure(&receipt);
    }
}

impl State {
    /// How many records count against `max_buffering`.
    #[inline]
    fn buffered(&mut self, round: u64) -> usize {
        if round != self.round {
            self.correlation =
                (self.correlation + u32::from(self.lingering > 0)) & CORRELATION_MASK;
            (self.round, self.lingering) = (round, 0);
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
        let round = state.driver.upgrade().map_or(state.round, |it| it.round());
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

        let mut room = self.max_buffering.saturating_sub(state.buffered(round));
        while room > 0
            && let Some(id) = state.awaiting_room.pop_front()
        {
            room -= usize::from(listeners::tell(id, |it| it.signal()).is_some());
        }
        if state.pending == 0 {
            state.awaiting_all.drain(..).for_each(|id| _ = listeners::tell(id, |it| it.signal()));
        }
    }
}

fn number(partition: Option<u32>) -> Value<'static> {
    partition.map_or(Value::Number(-1.0), Value::from)
}

fn log_failure(receipt: &Receipt) {
    let Fate::Failed { failure, cause, .. } = &receipt.fate else { return };
    let (error, retryable) = errors::explain(*failure, cause);
    let text = format!(
        "buffered messages send to kafka err: {error}, retryable: {}, topic: {}, partition_id: {}, length: {}",
        retryable.map_or("nil".into(), |it| it.to_string()),
        receipt.topic.escape_ascii(),
        receipt.partition.map_or(-1, i64::from),
        receipt.records,
    );
    log::write(log::ERROR, &text);
}
