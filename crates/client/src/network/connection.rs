//! One connection's protocol: the handshake, framing, and matching answers to requests.

use std::collections::VecDeque;

use super::{ConnectionId, Fault};
use crate::report::Excerpt;
use crate::wire::{self, Api, ErrorCode, api_versions};
use crate::{Acks, Config, Millis};

/// The largest response. Memory is taken as its bytes arrive, never on the word of its length.
const MAX_FRAME: usize = 32 * 1024 * 1024;
/// Small enough that the first four bytes of any text protocol exceed it.
const MAX_HANDSHAKE_FRAME: usize = 64 * 1024;
/// A frame's length and its correlation id.
const HEADER: usize = 8;
/// A longer throttle than this is not waited out in one piece.
const MAX_THROTTLE: Millis = 300_000;
/// A broker that keeps us waiting this long is worked around, though not yet given up.
pub(super) const SLOW: Millis = 1_000;

/// `T` is what the caller needs in order to act on a request's answer.
pub(crate) struct Connection<T> {
    pub id: ConnectionId,
    phase: Phase,
    /// In the order sent. Those before `unsent` have been written whole.
    requests: VecDeque<Request<T>>,
    unsent: usize,
    /// How much of the first unsent request has been written.
    written: usize,
    input: Vec<u8>,
    next_correlation: i32,
    /// When the present wait began or, without requests, when the last one ended.
    since: Millis,
    muted_until: Millis,
    reminded_at: Millis,
    /// Requests that get no answer have been written, and no later answer proves them read.
    unconfirmed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Resolving,
    Connecting,
    Handshake,
    Ready(Versions),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Versions {
    pub api_versions: i16,
    pub produce: i16,
    pub metadata: i16,
    pub init_producer_id: Option<i16>,
}

struct Request<T> {
    version: i16,
    correlation: i32,
    bytes: Vec<u8>,
    /// `None` for the connection's own requests.
    context: Option<T>,
    expects_answer: bool,
}

pub(crate) struct Answer<T> {
    pub version: i16,
    pub context: T,
    frame: Vec<u8>,
}

impl<T> Answer<T> {
    pub fn body(&self) -> &[u8] {
        &self.frame[HEADER..]
    }
}

/// A request that has been written whole.
pub(crate) struct Written<T> {
    pub buffer: Vec<u8>,
    /// Given back now when no answer will come.
    pub context: Option<T>,
}

impl<T> Connection<T> {
    pub fn new(id: ConnectionId, phase: Phase, now: Millis) -> Self {
        Self {
            id,
            phase,
            requests: VecDeque::new(),
            unsent: 0,
            written: 0,
            input: Vec::new(),
            next_correlation: 1,
            since: now,
            muted_until: 0,
            reminded_at: 0,
            unconfirmed: false,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn versions(&self) -> Option<Versions> {
        if let Phase::Ready(versions) = self.phase { Some(versions) } else { None }
    }

    pub fn in_flight(&self) -> usize {
        self.requests.len()
    }

    pub fn contexts(&self) -> impl Iterator<Item = &T> {
        self.requests.iter().filter_map(|request| request.context.as_ref())
    }

    /// Since when the broker has owed us something, not counting a throttle that it announced.
    pub fn waiting_since(&self) -> Option<Millis> {
        let is_waiting = self.versions().is_none() || !self.requests.is_empty();
        is_waiting.then_some(self.since.max(self.muted_until))
    }

    pub fn idle_since(&self) -> Option<Millis> {
        (self.waiting_since().is_none() && !self.unconfirmed).then_some(self.since)
    }

    pub fn is_slow(&self, now: Millis) -> bool {
        self.waiting_since().is_some_and(|since| now >= since + SLOW)
    }

    /// When it will next be worth looking for a way around this connection.
    pub fn next_reminder(&self) -> Option<Millis> {
        Some(self.waiting_since()?.max(self.reminded_at) + SLOW)
    }

    pub fn take_reminder(&mut self, now: Millis) -> bool {
        let is_due = self.next_reminder().is_some_and(|time| now >= time);
        if is_due {
            self.reminded_at = now;
        }
        is_due
    }

    pub fn muted_until(&self) -> Millis {
        self.muted_until
    }

    pub fn throttle(&mut self, millis: i32, now: Millis) {
        if let Ok(millis @ 1..) = Millis::try_from(millis) {
            self.muted_until = self.muted_until.max(now + millis.min(MAX_THROTTLE));
        }
    }

    pub fn start_handshake(&mut self, config: &Config) {
        self.phase = Phase::Handshake;
        self.ask_versions(*Api::ApiVersions.versions().end(), config);
    }

    pub fn send(&mut self, bytes: Vec<u8>, context: T, expects_answer: bool, now: Millis) {
        if self.requests.is_empty() {
            self.since = now;
        }
        self.push(bytes, Some(context), expects_answer);
    }

    /// With `acks 0`, follows the batches with a request that does get an answer. That shows a
    /// dead peer, and tells an exiting worker when it may close the socket.
    pub fn confirm(&mut self, config: &Config) {
        if let (true, Some(versions)) = (self.unconfirmed, self.versions())
            && self.requests.iter().all(|request| !request.expects_answer)
        {
            self.unconfirmed = false;
            self.ask_versions(versions.api_versions, config);
        }
    }

    pub fn unsent(&self) -> &[u8] {
        self.requests.get(self.unsent).map_or(&[], |request| &request.bytes[self.written..])
    }

    /// `len` bytes of [`Self::unsent`] were written.
    pub fn wrote(&mut self, len: usize, now: Millis) -> Option<Written<T>> {
        let request = self.requests.get_mut(self.unsent)?;
        self.written += len;
        if self.written < request.bytes.len() {
            return None;
        }
        self.written = 0;
        let buffer = std::mem::take(&mut request.bytes);
        if request.expects_answer {
            self.unsent += 1;
            return Some(Written { buffer, context: None });
        }
        if self.unsent == 0 {
            self.since = now;
        }
        self.unconfirmed = true;
        Some(Written { buffer, context: self.requests.remove(self.unsent)?.context })
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        let (len, needed) = (self.input.len(), self.input.len() + bytes.len());
        if needed > self.input.capacity() {
            self.input.reserve_exact((2 * len).min(HEADER + MAX_FRAME).max(needed) - len);
        }
        self.input.extend_from_slice(bytes);
    }

    /// The next whole answer to one of the caller's requests. Call until there is none.
    pub fn next_answer(
        &mut self,
        config: &Config,
        now: Millis,
    ) -> Result<Option<Answer<T>>, Fault> {
        while let Some(frame) = self.next_frame()? {
            let is_awaited =
                |request: &Request<T>| request.correlation.to_be_bytes() == frame[4..HEADER];
            if self.unsent == 0 || !self.requests.front().is_some_and(is_awaited) {
                match self.phase {
                    // Some brokers answer even with `acks 0`.
                    Phase::Ready(_) if config.acks == Acks::None => continue,
                    Phase::Ready(_) => return Err(Fault::Protocol("an answer to no request")),
                    _ => return Err(not_kafka(&frame)),
                }
            }
            let Some(Request { version, context, .. }) = self.requests.pop_front() else { break };
            self.unsent -= 1;
            if self.phase == Phase::Handshake {
                self.negotiate(version, &frame, config)?;
            }
            if self.phase != Phase::Handshake {
                self.since = now;
            }
            if let Some(context) = context {
                return Ok(Some(Answer { version, context, frame }));
            }
        }
        Ok(None)
    }

    /// The caller's unanswered requests, each with whether the broker can have read all of it.
    pub fn into_unanswered(self) -> impl Iterator<Item = (T, bool)> {
        let requests = self.requests.into_iter().enumerate();
        requests.filter_map(move |(index, request)| Some((request.context?, index < self.unsent)))
    }

    fn next_frame(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let Some(len) = self.input.first_chunk() else { return Ok(None) };
        let len = u32::from_be_bytes(*len) as usize;
        match self.phase {
            Phase::Ready(_) if (4..=MAX_FRAME).contains(&len) => {}
            Phase::Ready(_) => return Err(Fault::Protocol("a response over 32 MB, or empty")),
            _ if (4..=MAX_HANDSHAKE_FRAME).contains(&len) => {}
            _ => return Err(not_kafka(&self.input)),
        }
        let rest = (self.input.len() >= 4 + len).then(|| self.input.split_off(4 + len));
        Ok(rest.map(|rest| std::mem::replace(&mut self.input, rest)))
    }

    fn negotiate(&mut self, asked: i16, frame: &[u8], config: &Config) -> Result<(), Fault> {
        let response: api_versions::Response =
            wire::decode(Api::ApiVersions, asked, &frame[HEADER..])
                .map_err(|_| not_kafka(frame))?;
        match response.error {
            ErrorCode::NONE => {}
            ErrorCode::UNSUPPORTED_VERSION if asked > 0 => {
                let lower = response.shared(Api::ApiVersions).filter(|&version| version < asked);
                self.ask_versions(lower.unwrap_or(0), config);
                return Ok(());
            }
            code => return Err(Fault::Refused(Api::ApiVersions, code)),
        }
        let require = |api: Api| {
            response.shared(api).ok_or_else(|| {
                let theirs = response.apis.clone().find(|theirs| theirs.key == api as i16);
                let too_old = theirs.is_some_and(|theirs| theirs.max < *api.versions().start());
                Fault::NoSharedVersion { api, too_old }
            })
        };
        self.phase = Phase::Ready(Versions {
            api_versions: asked,
            produce: require(Api::Produce)?,
            metadata: require(Api::Metadata)?,
            init_producer_id: response.shared(Api::InitProducerId),
        });
        Ok(())
    }

    fn ask_versions(&mut self, version: i16, config: &Config) {
        self.push(api_versions::request(version, &config.client_id), None, true);
    }

    fn push(&mut self, mut bytes: Vec<u8>, context: Option<T>, expects_answer: bool) {
        let correlation = self.next_correlation;
        self.next_correlation = correlation.checked_add(1).unwrap_or(1);
        let version = wire::seal(&mut bytes, correlation);
        self.requests.push_back(Request { version, correlation, bytes, context, expects_answer });
    }
}

fn not_kafka(answer: &[u8]) -> Fault {
    match answer {
        // A TLS alert or handshake record.
        [21 | 22, 3, ..] => Fault::WantsTls,
        _ => Fault::NotKafka(Excerpt::of(answer)),
    }
}
