//! A `kafka_topic` or `kafka_pass` with its names resolved. Its records are rendered straight into
//! the ring.

use std::cell::OnceCell;
use std::rc::Rc;

use ngx_kafka_client::{MAX_TOPIC_LEN, Offer, Placement, Sender, Topic, TopicId};
use ngx_kafka_render::{Format, Variables};
use ngx_kafka_store::{Content, NoRoom, copy_value};

use super::plain_log::PlainLog;
use crate::config::{Cluster, Partition, TopicLog};
use crate::nginx::clock;
use crate::shared::SharedCounts;
use crate::worker::{self, Driver};

pub struct TopicSink<V> {
    log: TopicLog<V>,
    /// Without one, the value is the body.
    format: Option<Rc<Format<V>>>,
    cluster: usize,
    /// A worker sets it to the cluster's driver, and the topic if that is literal.
    running: OnceCell<(Rc<Driver>, Option<TopicId>)>,
    /// A worker that could not start the cluster sets this instead.
    shared_counts: OnceCell<SharedCounts>,
    /// A worker also sets this, if the directive has only a literal topic and a format.
    plain_log: OnceCell<PlainLog<V>>,
}

pub struct Rendering<'a, V, R> {
    pub sink: &'a TopicSink<V>,
    pub variables: &'a R,
    pub body: &'a [u8],
}

impl<V: Copy> TopicSink<V> {
    pub(super) fn new(log: TopicLog<V>, format: Option<Rc<Format<V>>>, cluster: usize) -> Self {
        let (running, shared_counts, plain_log) = Default::default();
        Self { log, format, cluster, running, shared_counts, plain_log }
    }

    pub(super) fn start(&self, clusters: &[Cluster]) {
        let cluster = &clusters[self.cluster];
        if let Some(driver) = worker::driver_of(cluster) {
            let topic = self
                .log
                .topic
                .as_literal()
                .map(|name| driver.change(|it| it.add_literal_topic(name)));
            let TopicLog { key, partition, condition, headers, .. } = &self.log;
            if let (Some(topic), Some(format), None, None, None, []) =
                (topic, &self.format, key, partition, condition, &headers[..])
            {
                self.plain_log.get_or_init(|| PlainLog::new(driver.clone(), topic, format.clone()));
            }
            self.running.get_or_init(|| (driver, topic));
        } else if let Some(shared_counts) = SharedCounts::open(&cluster.name) {
            self.shared_counts.get_or_init(|| shared_counts);
        }
    }

    /// Returns its topic, if that is literal and in the cluster at this position.
    pub(super) fn literal_topic_in(&self, cluster: usize) -> Option<&[u8]> {
        self.log.topic.as_literal().filter(|_| self.cluster == cluster)
    }

    pub fn has_format(&self) -> bool {
        self.format.is_some()
    }

    /// Whether its records are the body and nothing else.
    pub fn is_plain(&self) -> bool {
        self.format.is_none() && self.log.key.is_none() && self.log.headers.is_empty()
    }

    pub fn has_header(&self, name: &[u8]) -> bool {
        self.log.headers.iter().any(|header| header.name.as_bytes().eq_ignore_ascii_case(name))
    }

    /// Calls `send` with the cluster's driver, the record's destination and its topic's name.
    /// Returns `None` if the cluster could not start.
    #[inline(always)]
    pub fn address<T>(
        &self,
        variables: &impl Variables<V>,
        sender: Sender,
        send: impl FnOnce(&Rc<Driver>, &Offer, &[u8]) -> T,
    ) -> Option<T> {
        let log = &self.log;
        let Some((driver, literal)) = self.running.get() else {
            self.shared_counts.get()?.count_failure(sender != Sender::Absent);
            return None;
        };
        // Each buffer is longer than any valid value, so one that was cut is seen to be invalid.
        let mut buffer;
        let mut number;
        let (topic, name) = match literal {
            Some(id) => (Topic::Literal(*id), log.topic.as_literal().unwrap_or_default()),
            None => {
                buffer = [0; MAX_TOPIC_LEN + 1];
                let name = log.topic.prefix(variables, &mut buffer);
                (Topic::Variable(name), name)
            }
        };
        let placement = match &log.partition {
            None => Placement::Automatic,
            Some(Partition::Fixed(index)) => Placement::Partition(*index),
            Some(Partition::Variable(text)) => {
                number = [0; 32];
                Placement::parse(text.prefix(variables, &mut number))
            }
        };
        Some(send(
            driver,
            &Offer { topic, placement, timestamp: clock::wall() as i64, sender },
            name,
        ))
    }

    /// A refusal is counted and logged.
    #[inline]
    pub(super) fn log(&self, variables: &impl Variables<V>) {
        match self.plain_log.get() {
            Some(plain_log) => plain_log.log(variables),
            None => self.log_with_options(variables),
        }
    }

    #[inline(never)]
    fn log_with_options(&self, variables: &impl Variables<V>) {
        if self.log.condition.as_ref().is_none_or(|condition| condition.is_true(variables)) {
            self.address(variables, Sender::Absent, |driver, offer, _| {
                driver.offer(offer, &Rendering { sink: self, variables, body: &[] })
            });
        }
    }
}

impl<V: Copy, R: Variables<V>> Content for Rendering<'_, V, R> {
    /// An empty key is a null key.
    #[inline]
    fn key(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        let Some(key) = &self.sink.log.key else { return Ok(None) };
        Ok(Some(key.render(self.variables, out).ok_or(NoRoom)?).filter(|&len| len > 0))
    }

    #[inline(always)]
    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        let Some(format) = &self.sink.format else {
            return copy_value(self.body, out).map(Some);
        };
        format.render(self.variables, out).map(Some).ok_or(NoRoom)
    }

    #[inline]
    fn header_count(&self) -> u16 {
        self.sink.log.headers.len() as u16
    }

    fn header_name(&self, index: usize) -> &[u8] {
        self.sink.log.headers[index].name.as_bytes()
    }

    fn header_value(&self, index: usize, out: &mut [u8]) -> Result<usize, NoRoom> {
        self.sink.log.headers[index].value.render(self.variables, out).ok_or(NoRoom)
    }

    fn is_header_optional(&self, index: usize) -> bool {
        self.sink.log.headers[index].is_optional
    }
}
