//! Takes in what brokers say about a topic, and decides how long a refused one is waited for.

use ngx_kafka_store::fail_point;

use super::Metadata;
use super::refresh::{longest_refresh, may_create};
use super::topic::{Changes, Refusal};
use crate::network::NodeId;
use crate::producer::context::Context;
use crate::producer::ids::{PartitionId, TopicId};
use crate::producer::purpose::MetadataQuery;
use crate::report::{Cause, Outage};
use crate::wire::ErrorCode;
use crate::wire::metadata::{self, Leader};
use crate::{Config, ErrorKind, Millis, Reason};

/// All topics together have no more, which keeps their state smaller than the largest response.
const MAX_PARTITIONS: usize = 200_000;

/// What a lookup has shown of a topic.
pub(crate) enum Lookup {
    Described(Changes),
    /// The cluster calls it unknown or forbidden.
    Refused,
    /// It cannot be used now, for a reason that is not the topic's fault.
    Unavailable,
    /// No topic can have that name.
    Invalid(Cause),
}

impl Metadata {
    /// Finds a topic that the answer to `query` names, if that is news.
    pub fn find_answered(&self, name: &[u8], query: &MetadataQuery) -> Option<TopicId> {
        self.find(name).filter(|&id| self.topics[id].freshness.awaits(query))
    }

    /// Whether `query` was the last to ask about the topic, and its answer has not named it.
    pub fn is_left_out(&self, id: TopicId, query: &MetadataQuery) -> bool {
        let freshness = self.topics.get(id).map(|topic| &topic.freshness);
        freshness.is_some_and(|it| it.awaits(query) && it.asked == query.number)
    }

    /// `described` is `None` when the answer from `node` leaves the topic out.
    pub fn learn(
        &mut self,
        id: TopicId,
        query: &MetadataQuery,
        described: Option<metadata::Topic>,
        node: NodeId,
        cx: &mut Context,
        now: Millis,
    ) -> Lookup {
        self.cancel_refresh(id);
        fail_point::reach("metadata");
        let freshness = &mut self.topics[id].freshness;
        let is_quick = now < freshness.answered_at + longest_refresh(cx);
        freshness.renew(query, cx.config.metadata_max_age, is_quick, now);
        let lookup = match described {
            None => self.learn_error(id, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, node, cx, now),
            Some(topic) if topic.error != ErrorCode::NONE => {
                self.learn_error(id, topic.error, node, cx, now)
            }
            Some(topic) if topic.partitions.len() == 0 => {
                self.learn_error(id, ErrorCode::LEADER_NOT_AVAILABLE, node, cx, now)
            }
            Some(topic) if self.grow(id, topic.partitions.len()) => {
                let leaders = topic.partitions.map(|it| (it.index, it.leader));
                Lookup::Described(self.topics[id].update(topic.id, leaders))
            }
            Some(_) => {
                let why = format!("the topics in use would have over {MAX_PARTITIONS} partitions");
                self.topics[id].suspend();
                self.report_failure(id, &why, ErrorCode::NONE, 0, cx, now);
                Lookup::Unavailable
            }
        };
        self.update_standing(id);
        lookup
    }

    /// A broker that refuses a batch can say who leads now. Returns whether that is news.
    pub fn follow_hint(&mut self, id: PartitionId, hint: Leader) -> bool {
        let partition = &mut self.topics[id.topic].partitions[id.index as usize];
        let is_news = hint.id >= 0 && hint.epoch > partition.leader.epoch;
        if is_news {
            partition.leader = hint;
        }
        is_news
    }

    /// Adds to the time for which the cluster has called a topic unknown or forbidden.
    pub fn note_refusal(&mut self, id: TopicId, reason: Reason, cx: &Context, now: Millis) {
        let refusal =
            self.topics[id].refusal.get_or_insert(Refusal { reason, last_at: now, lasted: 0 });
        // A longer gap than our own backoff means that the cluster was not there to be asked.
        refusal.lasted += (now - refusal.last_at).min(longest_refresh(cx) + 1000);
        (refusal.reason, refusal.last_at) = (reason, now);
        self.update_standing(id);
    }

    /// A batch has been delivered to the topic. Returns whether it had been refused until then.
    pub fn end_refusal(&mut self, id: TopicId) -> bool {
        let was_refused = self.topics[id].refusal.take().is_some();
        if was_refused {
            self.update_standing(id);
        }
        was_refused
    }

    /// Says why, if the topic is no longer worth waiting for.
    pub fn reason_to_give_up(
        &self,
        id: TopicId,
        is_idle: impl Fn() -> bool,
        config: &Config,
    ) -> Option<(Reason, Cause)> {
        let (topic, Config { topic_timeout, max_topics, .. }) = (&self.topics[id], config);
        let &Refusal { reason, lasted, .. } =
            topic.refusal.as_ref().filter(|_| !topic.is_trusted)?;
        let state = if reason == Reason::UnknownTopic { "unknown" } else { "forbidden" };
        // A topic that the broker is creating is unknown at first.
        let may_appear = may_create(topic, config) && lasted < Outage::ROUTINE;
        // One that is forgotten at its first refusal would never get its records out of the spool.
        let text = if lasted >= *topic_timeout && (lasted > 0 || !is_idle()) {
            format!("the cluster has called it {state} for \"topic_timeout\", {topic_timeout}ms")
        } else if self.variable > *max_topics && !may_appear && !is_idle() {
            format!(
                "the cluster has called it {state}, and \"max_topics\", {max_topics}, are in use"
            )
        } else {
            return None;
        };
        Some((reason, Cause::Other(text.into())))
    }

    /// Adds to the topic's outage. `cause` and `grace` are as for [`Outage::fail`].
    pub fn report_failure(
        &mut self,
        id: TopicId,
        what: &str,
        cause: impl ToString,
        grace: Millis,
        cx: &mut Context,
        now: Millis,
    ) {
        let topic = &mut self.topics[id];
        let text = format!("topic \"{}\": {what}", topic.name);
        topic.outage.fail(ErrorKind::Broker, text, cause, grace, &mut cx.notices, now);
    }

    pub fn report_recovery(&mut self, id: TopicId, cx: &mut Context, now: Millis) {
        let topic = &mut self.topics[id];
        topic.outage.end(format_args!("topic \"{}\" recovered", topic.name), &mut cx.notices, now);
    }

    /// Returns whether the topic has, or could be given, at least `count` partitions.
    pub fn grow(&mut self, id: TopicId, count: usize) -> bool {
        let more = count.saturating_sub(self.topics[id].partitions.len());
        let fits = self.partitions + more <= MAX_PARTITIONS;
        if fits {
            self.partitions += more;
            self.topics[id].grow(more);
        }
        fits
    }

    fn learn_error(
        &mut self,
        id: TopicId,
        code: ErrorCode,
        node: NodeId,
        cx: &mut Context,
        now: Millis,
    ) -> Lookup {
        let said = format!("{} answered {code}", cx.network.describe(node));
        let unknown = Some(Reason::UnknownTopic);
        let (refusal, why, grace) = match code {
            ErrorCode::INVALID_TOPIC_EXCEPTION => {
                return Lookup::Invalid(Cause::Broker { code, text: said.into() });
            }
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                (Some(Reason::NotAuthorized), "access is denied", 0)
            }
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION if !may_create(&self.topics[id], &cx.config) => {
                (unknown, "it does not exist, and \"auto_create_topics\" does not cover it", 0)
            }
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::POLICY_VIOLATION => {
                (unknown, "it does not exist, and the broker has not created it", Outage::ROUTINE)
            }
            // This is the cluster's trouble, so the records wait, whatever their name's origin.
            _ => (None, "it is not available", Outage::ROUTINE),
        };
        self.topics[id].suspend();
        self.report_failure(id, &format!("{why}: {said}"), code, grace, cx, now);
        let Some(reason) = refusal else { return Lookup::Unavailable };
        self.note_refusal(id, reason, cx, now);
        Lookup::Refused
    }
}
