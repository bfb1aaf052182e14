//! Compares what the producer reported with what the cluster holds.

use std::collections::BTreeSet;

use ngx_kafka_client::{Acks, Delivery, Failure, IdempotenceMode, Millis, Reason};
use ngx_kafka_simulation::POISON;

use crate::world::{Draft, World};

pub struct Sent {
    pub is_poison: bool,
    pub len: usize,
    pub at: Millis,
    pub awaited: bool,
    pub outcome: Option<Result<Delivery, Failure>>,
    pub was_accepted: bool,
}

impl Sent {
    pub fn new(draft: &Draft, refusal: Option<Reason>, at: Millis) -> Self {
        Self {
            is_poison: draft.filler == POISON,
            len: draft.len,
            at,
            awaited: draft.awaited,
            outcome: refusal.map(|reason| Err(Failure { reason, maybe_written: false })),
            was_accepted: refusal.is_none(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Place {
    topic: u128,
    partition: u32,
    offset: i64,
}

impl World {
    /// Returns when records were last placed anew because the topic had shrunk. They lose their order
    /// and their protection from duplicates. That is accepted for the topic that is `recreated`, and
    /// where lagging brokers have given the old count five times and no topic ids give them away.
    pub fn last_reshaped(&self, id: u128, recreated: Option<&str>) -> Option<Millis> {
        let name = &self.cluster.names[&id];
        let was_misled = self.cluster.rules.versions[1] < 10
            && self.cluster.undercounts.get(name).is_some_and(|&answers| answers >= 5);
        if recreated != Some(name) && !was_misled {
            return None;
        }
        let start = format!("topic \"{name}\" no longer has");
        self.notices.iter().rfind(|(_, text)| text.starts_with(&start)).map(|(at, _)| *at)
    }

    /// Returns how many records that were accepted, and that nobody awaited, have been dropped.
    pub fn drops(&self) -> u64 {
        let refused = self.sent.iter().filter(|sent| !sent.awaited && !sent.was_accepted).count();
        self.producer.inner.stats().dropped.iter().sum::<u64>() - refused as u64
    }

    /// Whether idempotence has been on throughout.
    pub fn is_exact(&self) -> bool {
        self.config.acks == Acks::All
            && self.config.idempotence != IdempotenceMode::Off
            && self.notices_with("continuing without it") == 0
    }

    pub fn audit(&self, recreated: Option<&str>) {
        let is_exact = self.is_exact();
        let drops = self.drops();
        let mut absent = 0;
        let stats = self.producer.inner.stats();
        let may_repeat = stats.maybe_duplicated > 0;
        let mut duplicated = BTreeSet::new();
        let mut places: Vec<Vec<Place>> = vec![Vec::new(); self.sent.len()];
        for (&(topic, partition), log) in &self.cluster.logs {
            let reshaped_at = self.last_reshaped(topic, recreated);
            let mut last = None;
            for (&number, offset) in log.records.iter().zip(0..) {
                let is_reshaped = reshaped_at >= Some(self.sent[number as usize].at);
                let found = &mut places[number as usize];
                let is_repeat = found.iter().any(|place| place.topic == topic);
                // A lagging broker can make the recreated topic look new twice.
                let is_renumbered = may_repeat
                    && (!self.sent[number as usize].awaited
                        || recreated == Some(&self.cluster.names[&topic]));
                assert!(
                    !is_repeat || !is_exact || is_reshaped || is_renumbered,
                    "record {number} is duplicated"
                );
                if is_repeat {
                    duplicated.insert(number);
                }
                // A late copy can also land in a topic that replaced the one which took it.
                let is_first = found.is_empty();
                found.push(Place { topic, partition: partition as u32, offset });

                // With `acks 0` a request on a dead connection can be overtaken.
                let is_acknowledged =
                    self.sent[number as usize].outcome.map_or(drops == 0, |it| it.is_ok());
                if is_acknowledged && is_first && !is_reshaped && self.config.acks != Acks::None {
                    assert!(last.replace(number) < Some(number), "record {number} is out of order");
                }
            }
        }

        for (number, (sent, places)) in self.sent.iter().zip(&places).enumerate() {
            match sent.outcome {
                None => {
                    assert!(!sent.awaited, "record {number} has no outcome");
                    absent += u64::from(places.is_empty());
                }
                Some(Ok(_)) if self.config.acks == Acks::None => assert!(places.len() <= 1),
                Some(Ok(Delivery { partition, offset })) => {
                    let is_there = |it: &Place| {
                        it.partition == partition && offset.is_none_or(|at| at == it.offset)
                    };
                    assert!(
                        places.iter().any(is_there),
                        "record {number} is not at {offset:?} but {places:?}"
                    );
                }
                Some(Err(Failure { maybe_written: false, reason })) => {
                    assert!(
                        places.is_empty(),
                        "record {number} failed for good ({reason:?}) but is at {places:?}"
                    );
                }
                Some(Err(_)) => {}
            }
        }

        assert!(absent <= drops || self.config.acks == Acks::None, "records were lost uncounted");
        assert!(duplicated.len() as u64 <= stats.maybe_duplicated, "duplicates went uncounted");
        assert_eq!(
            stats.dropped[Reason::Lost as usize],
            0,
            "an unconfirmed batch has cost a record"
        );

        let failed: u64 = stats.refused.iter().chain(&stats.dropped).sum();
        let buffered = self.producer.inner.buffered().records as u64;
        assert_eq!(stats.offered, self.sent.len() as u64);
        assert_eq!(stats.offered, stats.delivered + failed + buffered);
    }

    /// Every record that was accepted is in the cluster exactly once.
    #[track_caller]
    pub fn assert_all_delivered(&mut self) {
        self.drain();
        self.audit(None);
        let stored: usize = self.cluster.logs.values().map(|log| log.records.len()).sum();
        assert_eq!(stored, self.sent.iter().filter(|sent| sent.was_accepted).count());
    }
}
