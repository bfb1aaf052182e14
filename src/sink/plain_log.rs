//! The usual `kafka_topic`, which has a literal topic, a format and nothing else.
//!
//! Its types say that there is no key, header or partition. So the compiler makes it a way into
//! the ring that has none of the code for those.

use std::rc::Rc;

use ngx_kafka_client::{Offer, Placement, Sender, Topic, TopicId};
use ngx_kafka_render::{Format, Variables};
use ngx_kafka_store::{Content, NoRoom};

use crate::nginx::clock;
use crate::worker::Driver;

pub(super) struct PlainLog<V> {
    driver: Rc<Driver>,
    topic: TopicId,
    format: Rc<Format<V>>,
}

struct Line<'a, V, R> {
    format: &'a Format<V>,
    variables: &'a R,
}

impl<V: Copy> PlainLog<V> {
    pub fn new(driver: Rc<Driver>, topic: TopicId, format: Rc<Format<V>>) -> Self {
        Self { driver, topic, format }
    }

    /// A refusal is counted and logged.
    #[inline(never)]
    pub fn log(&self, variables: &impl Variables<V>) {
        let offer = Offer {
            topic: Topic::Literal(self.topic),
            placement: Placement::Automatic,
            timestamp: clock::wall() as i64,
            sender: Sender::Absent,
        };
        _ = self.driver.offer(&offer, &Line { format: &self.format, variables });
    }
}

impl<V: Copy, R: Variables<V>> Content for Line<'_, V, R> {
    #[inline(always)]
    fn key(&self, _: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        Ok(None)
    }

    #[inline(always)]
    fn value(&self, out: &mut [u8]) -> Result<Option<usize>, NoRoom> {
        self.format.render(self.variables, out).map(Some).ok_or(NoRoom)
    }

    #[inline(always)]
    fn header_count(&self) -> u16 {
        0
    }

    fn header_name(&self, _: usize) -> &[u8] {
        &[]
    }

    fn header_value(&self, _: usize, _: &mut [u8]) -> Result<usize, NoRoom> {
        Ok(0)
    }
}
