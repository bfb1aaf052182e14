//! Compares what the producer reported with what the cluster holds.

use ngx_kafka_client::{Acks, Delivery, Failure, Idempotence, Reason};

use crate::broker::POISON;
use crate::world::{Draft, World};

pub struct Sent {
    pub is_poison: bool,
    pub len: usize,
    pub awaited: bool,
    pub outcome: Option<Result<Delivery, Failure>>,
    pub was_accepted: bool,
}

impl Sent {
    pub fn new(draft: &Draft, refusal: Option<Reason>) -> Self {
        Self {
            is_poison: draft.filler == POISON,
            len: draft.len,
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
    /// Records that are placed anew, because their topic has shrunk, lose their order and their
    /// protection from duplicates. That is accepted for the topic that is `recreated`, and where
    /// no topic ids let the producer tell lagging brokers from a recreation.
    fn is_reshaped(&self, id: u128, recreated: Option<&str>) -> bool {
        let name = &self.cluster.names[&id];
        (recreated == Some(name) || self.cluster.rules.versions[1] < 10)
            && self.notices_with(&format!("topic \"{name}\" no longer has partition")) > 0
    }

    pub fn audit(&self, recreated: Option<&str>) {
        let is_exact = self.config.acks == Acks::All && self.config.idempotence != Idempotence::Off;
        let mut places: Vec<Vec<Place>> = vec![Vec::new(); self.sent.len()];
        for (&(topic, partition), log) in &self.cluster.logs {
            let mut last = None;
            let is_reshaped = self.is_reshaped(topic, recreated);
            for (&number, offset) in log.records.iter().zip(0..) {
                let found = &mut places[number as usize];
                let is_repeat = found.iter().any(|place| place.topic == topic);
                assert!(!is_repeat || !is_exact || is_reshaped, "record {number} is duplicated");
                found.push(Place { topic, partition: partition as u32, offset });

                // With `acks 0` a request on a dead connection can be overtaken.
                let is_acknowledged = matches!(self.sent[number as usize].outcome, Some(Ok(_)));
                if is_acknowledged && !is_repeat && !is_reshaped && self.config.acks != Acks::None {
                    assert!(last.replace(number) < Some(number), "record {number} is out of order");
                }
            }
        }

        for (number, (sent, places)) in self.sent.iter().zip(&places).enumerate() {
            match sent.outcome {
                None => assert!(!sent.awaited, "record {number} has no outcome"),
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
                    let is_present =
                        places.iter().any(|place| !self.is_reshaped(place.topic, recreated));
                    assert!(
                        !is_present,
                        "record {number} failed for good ({reason:?}) but is at {places:?}"
                    );
                }
                Some(Err(_)) => {}
            }
        }

        let stats = self.producer.inner.stats();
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
