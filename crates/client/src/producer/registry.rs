//! Which topics are in use: names are added, and idle ones make way for others.

use super::{Producer, TopicId};
use crate::Millis;

impl Producer {
    /// Registers a name that has passed [`check_topic_name`](super::check_topic_name).
    pub fn add_literal_topic(&mut self, name: &[u8]) -> TopicId {
        let id =
            self.topics.find(name).unwrap_or_else(|| self.topics.add(name, true, &mut self.ring));
        self.topics.make_literal(id);
        id
    }

    /// Forgets a topic if it is idle and not literal.
    pub(super) fn forget_topic(&mut self, id: TopicId) {
        if !self.topics[id].is_literal && self.topics[id].is_idle(&self.ring) {
            for mut partition in self.topics.remove(id, &mut self.ring) {
                self.identity.retire(&mut partition.numbering);
            }
        }
    }

    #[cold]
    pub(super) fn add_variable_topic(&mut self, name: &[u8], now: Millis) -> Option<TopicId> {
        if self.topics.variable_count() >= self.config.max_topics {
            if self.topics.crowded_at == Some(now) {
                return None;
            }
            let victim = self.least_useful_topic();
            self.topics.crowded_at = victim.is_none().then_some(now);
            self.forget_topic(victim?);
        }
        Some(self.topics.add(name, false, &mut self.ring))
    }

    /// Names that turn out not to exist can push out at most half of those that do.
    fn least_useful_topic(&self) -> Option<TopicId> {
        let variable = || self.topics.iter().filter(|(_, topic)| !topic.is_literal);
        let doubtful = variable().filter(|(_, topic)| topic.partition_count == 0).count();
        let spares_known = 2 * doubtful >= self.config.max_topics;
        variable()
            .filter(|(_, topic)| topic.partition_count == 0 || !spares_known)
            .filter(|(_, topic)| topic.is_idle(&self.ring))
            .min_by_key(|(_, topic)| (topic.partition_count > 0, topic.used_at))
            .map(|(id, _)| id)
    }
}
