//! Asks the memory for a queue's records before they are needed. With keys, they lie pages apart.

use super::links::{Link, LinkId, NONE};
use super::{QueueId, Ring};
use crate::cache;
use crate::record::{RECORD_OVERHEAD, Record};

/// [`Ring::stream`] asks the memory for this many records before it needs them.
const READ_AHEAD: usize = 4;
/// A backlog of this size is still in the cache.
const CACHED: usize = 384 * 1024;

/// It is written out, because the compiler keeps a chain of adapters out of the encoder's loop.
struct Stream<'a> {
    ring: &'a Ring,
    next: LinkId,
    /// The next record to ask for, if any are asked for.
    ahead: LinkId,
}

impl<'a> Iterator for Stream<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        if self.next == NONE {
            return None;
        }
        let link = self.ring.links.get(self.next);
        self.next = link.next;
        if self.ahead != NONE {
            self.ahead = self.ring.ask_for_next(self.ahead);
        }
        Some(self.ring.linked(link))
    }
}

impl Ring {
    /// Does as [`Self::records`], for one who will read them whole.
    #[inline]
    pub fn stream(&self, queue: QueueId) -> impl Iterator<Item = Record<'_>> {
        let last_asked = self.chain(queue).nth(READ_AHEAD - 1).filter(|_| self.is_scattered(queue));
        let ahead = last_asked.map_or(NONE, |link| link.next);
        Stream { ring: self, next: self.first_link(queue), ahead }
    }

    /// Asks the memory for the first records, some time before they are [streamed](Self::stream).
    pub fn prefetch(&self, queue: QueueId) {
        if self.live.bytes > CACHED {
            for link in self.chain(queue).take(READ_AHEAD) {
                self.ask_for(link);
            }
        }
    }

    /// Asks the memory for the first records' headers, some time before they are settled.
    pub fn prefetch_headers(&self, queue: QueueId) {
        for link in self.chain(queue).take(2 * READ_AHEAD) {
            cache::prefetch(&self.memory, link.at as usize, 1);
            cache::prefetch(&self.memory, link.at as usize + RECORD_OVERHEAD - 1, 1);
        }
    }

    /// Whether the processor will not have its records at hand, to judge by the first two.
    fn is_scattered(&self, queue: QueueId) -> bool {
        let mut links = self.chain(queue);
        let first_two = links.next().zip(links.next());
        self.live.bytes > CACHED && first_two.is_some_and(|(a, b)| b.at != a.at + a.size)
    }

    #[inline(never)]
    fn ask_for_next(&self, id: LinkId) -> LinkId {
        let link = self.links.get(id);
        self.ask_for(link);
        link.next
    }

    /// The processor follows a longer record by itself. One more line covers any alignment.
    #[inline]
    fn ask_for(&self, link: Link) {
        cache::prefetch(&self.memory, link.at as usize, (link.size as usize).min(1024) + 63);
    }
}
