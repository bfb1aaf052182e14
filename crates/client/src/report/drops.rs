//! Logs dropped records: the first of a reason at once, then a line per interval for each topic.

use super::{Cause, Excerpt, Level, Notices, Reason, Stats};
use crate::wake::Wake;
use crate::{MAX_TOPIC_LEN, Millis};

const INTERVAL: Millis = 10_000;
/// So many topics get lines of their own in an interval, and the others share one for each reason.
const NAMED: usize = 12;

pub(crate) struct Drops {
    reasons: [Entry; Reason::ALL.len()],
    /// It never grows, since a request's log phase must not allocate.
    named: Vec<TopicDrops>,
}

#[derive(Default)]
struct Entry {
    /// This is the first drop that neither a line nor a [`TopicDrops`] covers.
    example: Option<(Excerpt, Cause)>,
    /// The drops that it stands for are not all of its topic.
    is_mixed: bool,
    /// The lines so far have covered this many.
    logged: u64,
    next_line: Millis,
}

/// The drops of one topic for one reason that no line has covered yet.
struct TopicDrops {
    reason: Reason,
    topic: Excerpt<MAX_TOPIC_LEN>,
    first_cause: Cause,
    count: u64,
}

impl Default for Drops {
    fn default() -> Self {
        Self { reasons: Default::default(), named: Vec::with_capacity(NAMED) }
    }
}

impl Drops {
    /// The topic is empty if it is not known.
    pub fn note(
        &mut self,
        reason: Reason,
        topic: &[u8],
        count: u64,
        cause: &Cause,
        wake: &mut Wake,
    ) {
        let entry = &mut self.reasons[reason as usize];
        wake.at(entry.next_line);
        // Requests can make up any number of bad names, and none of them is a topic.
        if !topic.is_empty() && !matches!(cause, Cause::BadName(_)) {
            let is_its = |it: &&mut TopicDrops| it.reason == reason && it.topic.is_of(topic);
            if let Some(drops) = self.named.iter_mut().find(is_its) {
                drops.count += count;
                return;
            } else if self.named.len() < NAMED {
                let topic = Excerpt::of(topic);
                return self.named.push(TopicDrops {
                    reason,
                    topic,
                    first_cause: cause.clone(),
                    count,
                });
            }
        }
        let (example, _) = entry.example.get_or_insert_with(|| (Excerpt::of(topic), cause.clone()));
        entry.is_mixed |= !example.is_of(topic);
    }

    /// With `now` at [`Millis::MAX`], logs everything.
    pub fn log(&mut self, stats: &Stats, notices: &mut Notices, wake: &mut Wake, now: Millis) {
        for (entry, reason) in self.reasons.iter_mut().zip(Reason::ALL) {
            let has_news =
                entry.example.is_some() || self.named.iter().any(|it| it.reason == reason);
            if !has_news || !wake.reached(entry.next_line, now) {
                continue;
            }
            let total = stats.dropped[reason as usize];
            let mut write = |count: u64, subject: String, cause: Cause| {
                let plural = if count == 1 { "" } else { "s" };
                let text = format!(
                    "dropped {count} record{plural} ({}): {subject}{cause} \
                     ({} messages suppressed, {total} dropped in all)",
                    reason.name(),
                    count.saturating_sub(1),
                );
                notices.push(Level::Error, text);
            };
            for drops in self.named.extract_if(.., |it| it.reason == reason) {
                entry.logged += drops.count;
                write(drops.count, format!("topic {}: ", drops.topic), drops.first_cause);
            }
            if let Some((topic, cause)) = entry.example.take() {
                let subject = if topic.is_empty() && !matches!(cause, Cause::BadName(_)) {
                    String::new()
                } else if entry.is_mixed {
                    format!("several topics, such as {topic}: ")
                } else {
                    format!("topic {topic}: ")
                };
                write(total.saturating_sub(entry.logged), subject, cause);
            }
            *entry = Entry {
                logged: total,
                next_line: now.saturating_add(INTERVAL),
                ..Entry::default()
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn topics_beyond_the_named_ones_share_a_line_that_blames_none() {
        let mut drops = Drops::default();
        let mut stats = Stats::default();
        let mut notices = Notices::default();
        let mut wake = Wake::NEVER;
        for topic in (0..100).chain([0]) {
            stats.dropped[Reason::BufferFull as usize] += 1;
            drops.note(
                Reason::BufferFull,
                format!("t{topic}").as_bytes(),
                1,
                &Cause::BufferFull,
                &mut wake,
            );
        }
        drops.log(&stats, &mut notices, &mut wake, 0);
        let lines: Vec<_> = iter::from_fn(|| notices.pop()).map(|notice| notice.text).collect();
        assert_eq!(lines.len(), NAMED + 1);
        assert!(lines[0].starts_with("dropped 2 records (buffer_full): topic \"t0\": "));
        assert!(
            lines[NAMED].starts_with("dropped 88 records (buffer_full): several topics, such as")
        );
    }
}
