//! Awaited records that are withdrawn all or none, although that takes several events.
//!
//! Nothing of their topic is sent meanwhile, since any batch could take some of them along.

use std::iter::Flatten;
use std::ops::Range;
use std::vec;

use super::Accumulator;
use crate::producer::ids::{Lane, TopicId};
use crate::producer::metadata::Metadata;

pub(super) struct Abandoned {
    /// Unlike the topic's id, its name outlasts a rebuild.
    topic: Box<[u8]>,
    serials: Flatten<vec::IntoIter<Range<u64>>>,
}

impl Accumulator {
    /// Does nothing if any of the records may have been sent. The serials rise, and have one topic.
    pub fn abandon(&mut self, serials: Vec<Range<u64>>, metadata: &Metadata) {
        let Some((first, _)) = serials.first().and_then(|run| self.ring.find(run.start)) else {
            return;
        };
        let Some(id) = metadata.find(first.topic()) else { return };
        let queues = &self.topics[id];
        let pinned = queues.lanes(id).filter(|(id, _)| id.lane == Lane::LIVE);
        let pinned = pinned.map(|(_, lane)| lane.pinned_below());
        if pinned.fold(queues.maybe_written_below, u64::max) <= first.serial() {
            let (topic, serials) = (first.topic().into(), serials.into_iter().flatten());
            self.abandoned.push_back(Abandoned { topic, serials });
        }
    }

    /// Returns the serial of the next record to withdraw.
    pub fn next_abandoned(&mut self) -> Option<u64> {
        loop {
            match self.abandoned.front_mut()?.serials.next() {
                None => self.abandoned.pop_front(),
                serial => return serial,
            };
        }
    }

    #[inline]
    pub fn has_abandoned(&self, topic: TopicId, metadata: &Metadata) -> bool {
        self.abandoned.iter().any(|it| *it.topic == *metadata[topic].name().as_bytes())
    }
}
