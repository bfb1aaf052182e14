//! What each answer to a batch means. Only a producer with limited attempts also asks
//! whether Kafka calls the error retriable.

use crate::Reason;
use crate::wire::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Written,
    /// Written by an earlier attempt, at an offset that the broker does not give.
    WrittenBefore,
    /// May have been written. Retry unchanged, probably at another broker.
    Moved,
    /// May have been written. Retry unchanged.
    Uncertain,
    /// Not written by this attempt, like all that follow. Retry unchanged.
    Unavailable,
    /// Retry unchanged, as long as the topic is worth waiting for.
    Forbidden,
    /// The broker has no trace of the batch, and expects other numbers.
    OutOfSequence,
    /// The broker has lost its memory of the producer, so it cannot know a duplicate.
    Forgotten,
    /// The producer id is not ours to use.
    Fenced,
    NoIdempotence,
    NoCompression,
    TooLarge,
    /// Some of its records are unacceptable.
    BadRecords,
    /// Damaged on the way or, on old brokers, the same as `BadRecords`.
    Corrupt,
    /// No retry can succeed.
    Refused(Reason),
}

impl Verdict {
    pub fn of(code: ErrorCode) -> Self {
        use ErrorCode as E;
        match code {
            E::NONE => Self::Written,
            E::DUPLICATE_SEQUENCE_NUMBER => Self::WrittenBefore,
            // A leader can append a batch and lose its role before the replicas answer.
            E::NOT_LEADER_OR_FOLLOWER
            | E::LEADER_NOT_AVAILABLE
            | E::KAFKA_STORAGE_ERROR
            | E::FENCED_LEADER_EPOCH
            | E::UNKNOWN_LEADER_EPOCH
            | E::UNKNOWN_TOPIC_OR_PARTITION
            | E::UNKNOWN_TOPIC_ID
            | E::INCONSISTENT_TOPIC_ID => Self::Moved,
            E::NOT_ENOUGH_REPLICAS | E::INVALID_REQUIRED_ACKS | E::THROTTLING_QUOTA_EXCEEDED => {
                Self::Unavailable
            }
            E::TOPIC_AUTHORIZATION_FAILED => Self::Forbidden,
            E::OUT_OF_ORDER_SEQUENCE_NUMBER => Self::OutOfSequence,
            E::UNKNOWN_PRODUCER_ID => Self::Forgotten,
            E::INVALID_PRODUCER_EPOCH | E::INVALID_PRODUCER_ID_MAPPING | E::PRODUCER_FENCED => {
                Self::Fenced
            }
            E::CLUSTER_AUTHORIZATION_FAILED | E::UNSUPPORTED_FOR_MESSAGE_FORMAT => {
                Self::NoIdempotence
            }
            E::UNSUPPORTED_COMPRESSION_TYPE => Self::NoCompression,
            E::MESSAGE_TOO_LARGE | E::RECORD_LIST_TOO_LARGE => Self::TooLarge,
            E::INVALID_RECORD | E::INVALID_TIMESTAMP | E::POLICY_VIOLATION => Self::BadRecords,
            E::CORRUPT_MESSAGE => Self::Corrupt,
            E::INVALID_TOPIC_EXCEPTION => Self::Refused(Reason::InvalidTopic),
            E::INVALID_REQUEST => Self::Refused(Reason::Rejected),
            // Timeouts, too few replicas after the append, and whatever we have not heard of.
            _ => Self::Uncertain,
        }
    }
}
