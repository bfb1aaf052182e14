//! Whether a cluster as a whole is out of reach.

use super::{Network, Node};
use crate::Millis;

impl<T> Network<T> {
    /// Whether there is recent news of each node that could take records, and all of it is bad.
    pub fn is_unreachable(&self, now: Millis) -> bool {
        self.candidates().all(|node| node.health(now) == Some(false))
    }

    /// Asks for a connection to every node, if some are down and none is known to work. Each keeps
    /// its backoff. Returns whether that is news for any.
    pub fn retry_if_none_is_up(&mut self, now: Millis) -> bool {
        if self.candidates().any(|node| node.is_ready() && !node.is_down(now))
            || !self.candidates().any(|node| node.is_down(now))
        {
            return false;
        }
        let mut is_news = false;
        for node in self.nodes.values_mut().filter(|node| node.connection.is_none()) {
            is_news |= !node.is_wanted();
            node.want();
        }
        is_news
    }

    /// Lists the brokers or, while none is known, the configured addresses.
    fn candidates(&self) -> impl Iterator<Item = &Node<T>> {
        self.nodes.values().filter(|node| node.is_broker || self.brokers.is_empty())
    }
}
