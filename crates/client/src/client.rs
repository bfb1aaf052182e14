//! What a driver sees of a producer or a consumer.

use std::net::IpAddr;

use crate::{Action, ConnectionId, Credential, Millis, Notice};

/// The driver tells it each [`Event`]. At the [`deadline`](Self::deadline) it calls
/// [`advance`](Self::advance), then empties the `poll_*` methods and writes what is
/// [`unsent`](Self::unsent). `now` never goes back.
pub trait Client {
    /// When [`advance`](Self::advance) is next due: [`Millis::MAX`] for never.
    fn deadline(&self) -> Millis;

    /// Does a bounded amount of work. If more is left, the deadline is at once.
    fn advance(&mut self, now: Millis);

    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis);

    fn poll_action(&mut self) -> Option<Action>;

    fn poll_notice(&mut self) -> Option<Notice>;

    /// The bytes to write next, in pieces of which none is empty. Without
    /// [`Config::in_place_from`](crate::Config::in_place_from) there is at most one, and it stays
    /// where it is until some of it is reported as sent.
    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]>;
}

pub enum Event<'a> {
    Resolved(Result<&'a [IpAddr], &'a str>),
    /// After any TLS handshake.
    Connected,
    /// The socket took this many of the unsent bytes.
    Sent(usize),
    Received(&'a [u8]),
    /// What to log in with, or why there is nothing.
    Credential(Result<Credential, &'a str>),
    /// Kerberos's next message and whether that is its last, or why there is none.
    Negotiated(Result<(&'a [u8], bool), &'a str>),
    /// With the system's error, unless it was an orderly close.
    Closed(Option<String>),
    /// Instead of `Closed`, when TLS is why.
    TlsFailed(String),
}
