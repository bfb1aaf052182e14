//! [`Config::attempts`](crate::Config::attempts), for senders who would rather be told than wait.
//! A producer without that setting has no policy, and retries for as long as it runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::accumulator::Accumulator;
use super::context::Context;
use super::ids::{PartitionId, TopicId, TopicQueue};
use super::metadata::Metadata;
use super::partition::{Phase, Verdict};
use super::scheduler::Scheduler;
use crate::network::{Node, NodeId};
use crate::wire::ErrorCode;
use crate::{Breakdown, Cause, Millis, Reason};

pub(crate) struct RetryPolicy {
    limit: u32,
    /// These brokers have failed since the cluster last described itself.
    unreachable: BTreeMap<NodeId, Rc<Breakdown>>,
}

/// The queues that one failure costs an attempt, each with the cause that its senders are told.
#[derive(Default)]
pub(crate) struct Charges(BTreeMap<TopicQueue, Cause>);

/// What a policy looks at to find the queues that were waiting for what has failed.
#[derive(Clone, Copy)]
pub(crate) struct Queues<'a> {
    pub accumulator: &'a Accumulator,
    pub metadata: &'a Metadata,
    pub scheduler: &'a Scheduler,
    pub cx: &'a Context,
}

impl RetryPolicy {
    pub fn new(limit: u32) -> Self {
        Self { limit, unreachable: BTreeMap::new() }
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// Whether another attempt would not help.
    pub fn is_final(verdict: Verdict, code: ErrorCode) -> bool {
        matches!(verdict, Verdict::Uncertain | Verdict::Unavailable | Verdict::Forbidden)
            && !code.is_retriable()
    }

    pub fn reason_for(cause: &Cause) -> Reason {
        if let Cause::Broker { .. } = cause { Reason::Rejected } else { Reason::Timeout }
    }

    /// None of the node's addresses is left to try. `interrupted` had a numbered batch there.
    pub fn after_breakdown(
        &mut self,
        node: NodeId,
        breakdown: Rc<Breakdown>,
        interrupted: Vec<PartitionId>,
        queues: Queues,
        now: Millis,
    ) -> Charges {
        let Queues { accumulator, metadata, scheduler, cx } = queues;
        let mut charges = Charges::default();
        let cause = Cause::Unreachable(breakdown.clone());
        charges.add(interrupted.into_iter().chain(scheduler.ready(node)), &cause);
        // These have a leader, but wait for a producer id or for their topic to be confirmed.
        let waiting_for_cluster = || {
            let due = scheduler.parked().filter(|&id| accumulator[id].retry_at() <= now);
            due.filter_map(|id| Some((id, metadata.leader(id, cx)?)))
        };
        charges.add(waiting_for_cluster().filter(|it| it.1 == node).map(|it| it.0), &cause);
        // While brokers let it log in and then fail, nothing makes the client try a seed.
        let is_broker = |id| cx.network.node(id).is_some_and(Node::is_broker);
        let is_second_round = is_broker(node) && self.unreachable.contains_key(&node);
        let is_in_use = |id| cx.network.node(id).is_some_and(|it| it.connection.is_some());
        let nodes = cx.network.node_ids();
        let nodes = nodes.filter(|&id| !is_second_round || is_broker(id) || is_in_use(id));
        if let Some(outage) = self.note_breakdown(node, breakdown, nodes) {
            for topic in metadata.ids() {
                charges.add_lookup(topic, Some(&outage), queues);
            }
            charges.add(waiting_for_cluster().map(|it| it.0), &outage);
        }
        charges
    }

    /// The cluster has answered a question about the topic.
    pub fn after_lookup(&mut self, topic: TopicId, queues: Queues) -> Charges {
        self.unreachable.clear();
        let mut charges = Charges::default();
        charges.add_lookup(topic, None, queues);
        charges
    }

    /// A partition needs the id whether it has been parked for that or is still to take its turn.
    pub fn after_refused_id(&self, cause: &Cause, queues: Queues) -> Charges {
        let waiting = queues.scheduler.parked().chain(queues.scheduler.all_ready());
        let mut charges = Charges::default();
        charges.add(waiting.filter(|&id| !queues.accumulator[id].has_sequence()), cause);
        charges
    }

    /// Once every one of `nodes` has broken down, that is one failed lookup, with this cause.
    fn note_breakdown(
        &mut self,
        node: NodeId,
        breakdown: Rc<Breakdown>,
        mut nodes: impl Iterator<Item = NodeId>,
    ) -> Option<Cause> {
        self.unreachable.insert(node, breakdown);
        let are_all_down = nodes.all(|id| self.unreachable.contains_key(&id));
        are_all_down.then(|| {
            Cause::NoMetadata(std::mem::take(&mut self.unreachable).into_values().collect())
        })
    }
}

impl Charges {
    pub fn all(&self) -> impl Iterator<Item = (TopicQueue, &Cause)> {
        self.0.iter().map(|(&queue, cause)| (queue, cause))
    }

    /// A queue that is charged already keeps its first cause.
    fn add(&mut self, partitions: impl Iterator<Item = PartitionId>, cause: &Cause) {
        for id in partitions {
            self.0.entry(TopicQueue::Partition(id)).or_insert_with(|| cause.clone());
        }
    }

    /// Charges those of the topic's records that still have nowhere to go. `outage` says why, if no
    /// broker has answered.
    fn add_lookup(&mut self, topic: TopicId, outage: Option<&Cause>, queues: Queues) {
        let Queues { accumulator, metadata, cx, .. } = queues;
        if metadata[topic].partition_count() == 0 || outage.is_some() {
            let cause = outage.cloned().unwrap_or(Cause::NoMetadata(Rc::new([])));
            self.0.insert(TopicQueue::Unassigned(topic), cause);
        }
        let is_leaderless = |&id: &PartitionId| {
            accumulator[id].phase() == Phase::Waiting && metadata.leader(id, cx).is_none()
        };
        self.add(accumulator.partitions(topic).filter(is_leaderless), &Cause::NoLeader);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::producer::fixtures::context;
    use crate::{Config, Fault};

    #[test]
    fn a_lookup_has_failed_once_every_broker_has() {
        let (mut policy, cx) = (RetryPolicy::new(1), context(Config::default()));
        let nodes: Vec<_> = cx.network.node_ids().collect();
        let address = cx.config.brokers[0].clone();
        let breakdown = Rc::new(Breakdown { address, fault: Fault::ConnectTimeout });
        let fail = |policy: &mut RetryPolicy, at: usize| {
            policy.note_breakdown(nodes[at], breakdown.clone(), nodes.iter().copied()).is_some()
        };
        assert!(!fail(&mut policy, 0) && !fail(&mut policy, 0));
        policy.unreachable.clear();
        assert!(!fail(&mut policy, 1));
        assert!(fail(&mut policy, 0));
    }
}
