//! What a sender says about a record, beside its contents.

use ngx_kafka_store::flag;
pub use ngx_kafka_store::{MAX_TOPIC_LEN, check_topic_name};

use super::ids::TopicId;

#[derive(Clone, Copy)]
pub struct Offer<'a> {
    pub topic: Topic<'a>,
    pub placement: Placement<'a>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    pub sender: Sender,
}

#[derive(Clone, Copy)]
pub enum Topic<'a> {
    Literal(TopicId),
    /// Chosen by the operator's own code: trusted like a literal name, but forgotten when idle.
    Given(&'a [u8]),
    /// Built at run time, perhaps from a request, and trusted accordingly.
    Variable(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement<'a> {
    /// By key or, without one, wherever the next batch is forming.
    Automatic,
    Partition(u32),
    /// This number modulo the topic's partitions.
    Hash(u32),
    /// Text that should have been a partition's number.
    Invalid(&'a [u8]),
}

/// Who learns a record's fate. Ids are the caller's own, and not zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// Failures are logged.
    Absent,
    /// Learns whether it was accepted. Later failures are logged.
    Leaving,
    /// Also gets a [`Receipt`](crate::Receipt), and `mark` back with a failed record.
    Watching { id: u32, hears_failures: bool, mark: bool },
    /// Gets an [`Outcome`](crate::Outcome). The record does not linger, and can be withdrawn.
    Awaiting(u32),
}

impl Sender {
    /// Its id, and the flags for its record.
    #[inline]
    pub(super) fn encode(self) -> (u32, u8) {
        match self {
            Self::Absent | Self::Leaving => (0, 0),
            Self::Watching { id, hears_failures, mark } => {
                (id, (u8::from(hears_failures) * flag::TOLD) | (u8::from(mark) * flag::MARKED))
            }
            Self::Awaiting(id) => (id, flag::AWAITED | flag::TOLD),
        }
    }
}

impl<'a> Placement<'a> {
    /// Empty text leaves the choice to the producer.
    pub fn parse(text: &'a [u8]) -> Self {
        let number = str::from_utf8(text).ok().and_then(|text| text.parse::<i32>().ok());
        match number {
            _ if text.is_empty() => Self::Automatic,
            Some(number) if text[0].is_ascii_digit() && text.len() <= 10 => {
                Self::Partition(number as u32)
            }
            _ => Self::Invalid(text),
        }
    }
}

/// As [`check_topic_name`], for a name that is not literal.
pub fn check_variable_name(name: &[u8]) -> Result<(), &'static str> {
    if name.starts_with(b"__") {
        return Err(
            "a name built from variables may not start with \"__\", as Kafka's own topics do",
        );
    }
    check_topic_name(name)
}
