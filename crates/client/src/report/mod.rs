//! What an operator is told: counters, and log lines at a limited rate.

mod by_topic;
mod cause;
mod drops;
mod excerpt;
mod outage;
mod stats;

use std::collections::VecDeque;

use crate::Millis;
pub(crate) use by_topic::ByTopic;
pub use by_topic::TopicCounts;
pub use cause::Cause;
pub(crate) use drops::Drops;
pub(crate) use excerpt::Excerpt;
pub(crate) use outage::Outage;
pub use stats::{DURATION_BOUNDS, ErrorKind, Reason, Stats};

/// One line for the error log. Text from users and brokers in it is escaped.
#[derive(Debug)]
pub struct Notice {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Error,
    Warning,
}

/// However many brokers and topics fail at once, this many lines in a window is all they get.
const LINES_PER_WINDOW: u32 = 20;
/// Minor outages have a window of their own.
const MINOR_LINES_PER_WINDOW: u32 = 5;
const WINDOW: Millis = 10_000;

#[derive(Default)]
pub(crate) struct Notices {
    queue: VecDeque<Notice>,
    /// Each window's end and the lines that it has left.
    windows: [(Millis, u32); 2],
    /// Logged or not.
    pub errors: [u64; ErrorKind::ALL.len()],
    pub last_error: Option<String>,
}

impl Notices {
    /// For lines whose number is limited by their nature.
    pub fn push(&mut self, level: Level, text: String) {
        self.queue.push_back(Notice { level, text });
    }

    /// Returns whether the window had room.
    pub fn push_limited(&mut self, text: String, is_minor: bool, now: Millis) -> bool {
        let (end, left) = &mut self.windows[usize::from(is_minor)];
        if now >= *end {
            *end = now + WINDOW;
            *left = if is_minor { MINOR_LINES_PER_WINDOW } else { LINES_PER_WINDOW };
        }
        let has_room = *left > 0;
        if has_room {
            *left -= 1;
            self.push(Level::Error, text);
        }
        has_room
    }

    pub fn note_error(&mut self, kind: ErrorKind, text: &str) {
        self.errors[kind as usize] += 1;
        self.last_error = Some(text.into());
    }

    pub fn pop(&mut self) -> Option<Notice> {
        self.queue.pop_front()
    }
}
