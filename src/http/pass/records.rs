//! Makes records of a body's values, and queues all of them or none.

use std::rc::Rc;

use ngx_kafka_body::{Shape, Values};
use ngx_kafka_client::{Millis, Offer, Placement, Producer, Reason, Topic, check_variable_name};

use super::Pass;
use super::answer::{self, Refusal, Style};
use super::cost::{Budget, RecordVariables, Trace};
use super::headers::{Copied, WithCopied};
use super::wait::Wait;
use crate::http::variables::Variable;
use crate::nginx::http::{EachValue, Request, VariablesInUse, Verdict};
use crate::sink::{Rendering, TopicSink};
use crate::worker::Driver;

/// So much is queued in about a millisecond, and a quarter of it where records have variables.
pub const AT_ONCE_BYTES: usize = 1024 * 1024;
const AT_ONCE_RECORDS: usize = 4096;

/// Where a request's records go, and who hears of them.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub pass: &'a Rc<Pass>,
    pub sink: &'a Rc<TopicSink<Variable>>,
    pub in_use: &'a Rc<VariablesInUse>,
    pub driver: &'a Rc<Driver>,
    pub offer: &'a Offer<'a>,
    pub topic: &'a [u8],
    /// There is one with `ack=broker`.
    pub wait: Option<&'a Rc<Wait>>,
}

/// A [`Submission`] that outlives its event. The topic and the partition are not evaluated again.
pub struct KeptSubmission {
    pub pass: Rc<Pass>,
    sink: Rc<TopicSink<Variable>>,
    in_use: Rc<VariablesInUse>,
    pub driver: Rc<Driver>,
    /// A topic that is not literal has no name in it.
    offer: Offer<'static>,
    topic: Vec<u8>,
    pub wait: Option<Rc<Wait>>,
}

/// What a body's records share, from the first to the last.
pub struct Common {
    copied: Copied,
    budget: Budget,
    is_over_budget: bool,
}

/// It offers records during one event.
pub struct Maker<'a> {
    request: &'a Request,
    submission: Submission<'a>,
    common: &'a mut Common,
    pub each: EachValue<'a>,
    trace: Trace<'a>,
}

impl Submission<'_> {
    pub fn largest_body(&self, request: &Request) -> usize {
        let may_shrink = !matches!(self.pass.shape, Shape::Whole { .. }) || self.sink.has_format();
        self.driver.largest_body(may_shrink).min(request.max_body_size())
    }

    /// Whether the values can be queued in one event. A single record cannot be divided.
    pub fn is_quick(&self, values: &Values) -> bool {
        let is_plain = self.sink.is_plain() && self.pass.copy_headers.is_none();
        let share = if is_plain { 1 } else { 4 };
        values.len() <= 1
            || (values.len() <= AT_ONCE_RECORDS / share && values.bytes() <= AT_ONCE_BYTES / share)
    }

    /// Returns `None` while the answer waits for Kafka.
    pub fn queue_values(
        &self,
        request: &Request,
        values: &Values,
    ) -> Result<Option<Verdict>, Refusal> {
        // An OTLP request without data has no bytes, and is to succeed.
        let is_empty_message = || self.pass.style == Style::Bare && answer::is_protobuf(request);
        if !values.is_empty() {
            let value = |index| values.get(index).unwrap_or_default();
            self.queue_at_once(request, values.len(), values.bytes(), value)
        } else if values.is_blank() && self.sink.has_format() {
            self.queue_at_once(request, 1, 0, |_| &[])
        } else if values.is_blank() && !is_empty_message() {
            Err(Refusal::new(400, "empty_body", "the body holds no record"))
        } else if matches!(self.offer.topic, Topic::Variable(it) if check_variable_name(it).is_err())
        {
            Err(Reason::InvalidTopic.into())
        } else {
            Ok(self.answer(request, 0))
        }
    }

    /// There are `count` values, which take `bytes` together.
    #[inline]
    pub fn queue_at_once<'v>(
        &self,
        request: &Request,
        count: usize,
        bytes: usize,
        value: impl Fn(usize) -> &'v [u8],
    ) -> Result<Option<Verdict>, Refusal> {
        let mut common = self.common(request, count, bytes)?;
        let each = request.for_each_value(count, self.in_use);
        let mut maker = Maker::new(request, *self, &mut common, each);
        let first = self.driver.produce(|producer, now| {
            producer.offer_all(count, self.least_bytes(bytes), |producer, index| {
                maker.offer::<false>(producer, index, value(index), now)
            })
        });
        drop(maker);
        let first = first.map_err(|reason| common.refusal(reason))?;
        if let Some(wait) = self.wait {
            wait.expect(self.topic, first..first + count as u64);
        }
        Ok(self.answer(request, count))
    }

    pub fn common(&self, request: &Request, count: usize, bytes: usize) -> Result<Common, Refusal> {
        let copied = match &self.pass.copy_headers {
            Some(rule) => rule.copy(request, |name| self.sink.has_header(name))?,
            None => Copied::default(),
        };
        Ok(Common { copied, budget: Budget::for_body(bytes + count), is_over_budget: false })
    }

    /// Returns what values of that length take at least in their records.
    pub fn least_bytes(&self, bytes: usize) -> usize {
        if self.sink.has_format() { 0 } else { bytes }
    }

    /// All `count` records are queued. Returns `None` while the answer waits for Kafka.
    pub fn answer(&self, request: &Request, count: usize) -> Option<Verdict> {
        match self.wait {
            Some(wait) => wait.start(request, self.driver, self.topic),
            None => Some(answer::queued(request, self.pass.style, self.topic, count)),
        }
    }

    pub fn keep(&self) -> KeptSubmission {
        let Offer { topic, placement, timestamp, sender } = *self.offer;
        let topic = match topic {
            Topic::Literal(id) => Topic::Literal(id),
            Topic::Given(_) | Topic::Variable(_) => Topic::Variable(&[]),
        };
        let placement = match placement {
            Placement::Automatic => Placement::Automatic,
            Placement::Partition(index) => Placement::Partition(index),
            Placement::Hash(hash) => Placement::Hash(hash),
            Placement::Invalid(_) => Placement::Invalid(&[]),
        };
        KeptSubmission {
            pass: self.pass.clone(),
            sink: self.sink.clone(),
            in_use: self.in_use.clone(),
            driver: self.driver.clone(),
            offer: Offer { topic, placement, timestamp, sender },
            topic: self.topic.into(),
            wait: self.wait.cloned(),
        }
    }
}

impl KeptSubmission {
    pub fn with<T>(&self, work: impl FnOnce(Submission) -> T) -> T {
        let Self { pass, sink, in_use, driver, offer, topic, wait } = self;
        let offer = &match offer.topic {
            Topic::Literal(_) => *offer,
            _ => Offer { topic: Topic::Variable(topic), ..*offer },
        };
        work(Submission { pass, sink, in_use, driver, offer, topic, wait: wait.as_ref() })
    }
}

impl Common {
    pub fn refusal(&self, reason: Reason) -> Refusal {
        if self.is_over_budget { Budget::refusal() } else { reason.into() }
    }
}

impl<'a> Maker<'a> {
    #[inline]
    pub fn new(
        request: &'a Request,
        submission: Submission<'a>,
        common: &'a mut Common,
        each: EachValue<'a>,
    ) -> Self {
        Self { request, submission, common, each, trace: Trace::default() }
    }

    /// A refusal has been counted.
    #[inline]
    pub fn offer<const IS_TENTATIVE: bool>(
        &mut self,
        producer: &mut Producer,
        index: usize,
        value: &[u8],
        now: Millis,
    ) -> Result<u64, Reason> {
        let Submission { sink, offer, .. } = self.submission;
        let Common { copied, budget, is_over_budget } = &mut *self.common;
        // The first record is always made, so a body of one is never refused for its cost.
        *is_over_budget = budget.is_spent();
        // A value may be as long as a body, and to make a key of that would hold up the worker.
        if *is_over_budget || (value.len() > producer.max_record() && !sink.has_format()) {
            producer.count_refusal_in(offer.topic, Reason::TooLarge);
            return Err(Reason::TooLarge);
        }
        if let Topic::Variable(name) = offer.topic {
            budget.charge(name.len());
        }
        budget.charge(copied.bytes());
        let variables =
            &RecordVariables { request: self.request, value, budget, trace: &self.trace };
        let content = &WithCopied(Rendering { sink, variables, body: value }, copied);
        let (serial, effort) = self.each.with(index, value, || match IS_TENTATIVE {
            true => producer.offer_tentative(offer, content, now),
            false => producer.offer(offer, content, now),
        });
        budget.charge_evaluation(effort, value);
        serial
    }
}
