//! The producer's counters.

/// Defines an enum whose variants have names in metrics, and can index an array.
macro_rules! labels {
    ($(#[$doc:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $type {
            $($(#[$note])* $variant,)*
        }

        impl $type {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

labels! {
    /// Why a record failed.
    Reason {
        BufferFull = "buffer_full",
        SpoolFull = "spool_full",
        TooLarge = "too_large",
        InvalidTopic = "invalid_topic",
        UnknownTopic = "unknown_topic",
        NotAuthorized = "not_authorized",
        Rejected = "rejected",
        /// Its sender would wait no longer.
        Timeout = "timeout",
        Shutdown = "shutdown",
        Corrupt = "corrupt",
        /// It has gone without a trace, or nobody can tell whether it was written.
        Lost = "lost",
    }
}

labels! {
    /// What went wrong, whether or not a record failed for it.
    ErrorKind {
        Dns = "dns",
        Connect = "connect",
        Tls = "tls",
        Auth = "auth",
        Protocol = "protocol",
        Broker = "broker",
        Spool = "spool",
    }
}

/// The upper bounds of the histogram of delivery times, in milliseconds.
pub const DURATION_BOUNDS: [u64; 12] =
    [5, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000, 60_000, 600_000, 3_600_000];

/// Every record offered is delivered, refused, dropped, spooled or still in the ring.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub offered: u64,
    pub delivered: u64,
    /// Failed, and the sender was told. Indexed by [`Reason`].
    pub refused: [u64; Reason::ALL.len()],
    /// Failed with nobody to tell.
    pub dropped: [u64; Reason::ALL.len()],
    /// Sent again where Kafka could not be made to recognise a repeat. Each counts once.
    pub maybe_duplicated: u64,
    /// Delivered to the topic of `dead_letter` instead of being dropped. They are among `delivered`.
    pub dead_lettered: u64,
    /// On disk now.
    pub spooled: u64,
    /// Of every batch sent, before and after compression.
    pub record_bytes: u64,
    pub sent_bytes: u64,
    /// Attempts at a batch that did not settle it.
    pub retries: u64,
    /// Deliveries within each of [`DURATION_BOUNDS`] but not the one before, and then the rest.
    pub durations: [u64; DURATION_BOUNDS.len() + 1],
    pub duration_sum: u64,
}
