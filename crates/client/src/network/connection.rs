//! One connection's protocol: the handshake, framing, and matching answers to requests.

use std::collections::VecDeque;

use super::login::Login;
use super::{Action, ConnectionId, Fault};
use crate::report::Excerpt;
use crate::sasl::Keyring;
use crate::wake::Wake;
use crate::wire::api_versions::Supported;
use crate::wire::{self, Api, Buffer, ErrorCode, api_versions};
use crate::{Acks, Config, Credential, Millis};

/// The largest response. Memory is taken as its bytes arrive, never on the word of its length.
const MAX_FRAME: usize = 32 * 1024 * 1024;
/// Small enough that the first four bytes of any text protocol exceed it.
const MAX_HANDSHAKE_FRAME: usize = 64 * 1024;
const MAX_APIS: usize = 256;
/// A frame's length and its correlation id.
const HEADER: usize = 8;

/// `T` is what the caller needs in order to act on a request's answer.
pub(crate) struct Connection<T> {
    pub id: ConnectionId,
    phase: Phase,
    /// In the order sent. Those before `unsent` have been written whole.
    requests: VecDeque<QueuedRequest<T>>,
    unsent: usize,
    /// How much of the first unsent request has been written.
    written: usize,
    /// Requests that follow once `login` is through.
    held: Vec<QueuedRequest<T>>,
    login: Option<Login>,
    input: Vec<u8>,
    /// Every request that the broker knows.
    supported: Vec<Supported>,
    next_correlation: i32,
    /// When the present wait began or, without requests, when the last one ended.
    since: Millis,
    muted_until: Millis,
    reminded_at: Millis,
    /// Requests that get no answer have been written, and no later answer proves them read.
    unconfirmed: bool,
    /// The broker has answered more than the handshake.
    has_served: bool,
    /// As [`RoundTrip::slow_after`](super::round_trip::RoundTrip::slow_after).
    pub(super) slow_after: Millis,
    /// The network had seen so many when it was opened, counting any that it revealed itself.
    pub(super) interruptions: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Resolving,
    Connecting,
    Handshake,
    /// For the first time. Later authentications leave it `Ready`.
    Authenticating(Versions),
    Ready(Versions),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Versions {
    pub api_versions: i16,
    pub produce: i16,
    pub metadata: i16,
    pub init_producer_id: Option<i16>,
}

struct QueuedRequest<T> {
    version: i16,
    correlation: i32,
    bytes: Buffer,
    /// With what fills its gaps.
    len: usize,
    purpose: Purpose<T>,
    expects_answer: bool,
}

enum Purpose<T> {
    Versions,
    Login,
    /// With the time at which it was queued.
    Caller(T, Millis),
}

pub(crate) struct Answer<T> {
    pub version: i16,
    pub context: T,
    /// From when the request was queued.
    pub round_trip: Millis,
    frame: Vec<u8>,
}

impl<T> Answer<T> {
    pub fn body(&self) -> &[u8] {
        &self.frame[HEADER..]
    }

    pub fn into_parts(mut self) -> (T, Vec<u8>) {
        self.frame.drain(..HEADER);
        (self.context, self.frame)
    }
}

/// The first request that has not been written whole.
pub(crate) struct Unsent<'a, T> {
    pub bytes: &'a [u8],
    pub written: usize,
    pub context: Option<&'a T>,
}

/// A request that has been written whole.
pub(crate) struct Written<T> {
    pub buffer: Buffer,
    /// Given back now when no answer will come.
    pub context: Option<T>,
}

impl<T> Connection<T> {
    pub fn new(
        id: ConnectionId,
        phase: Phase,
        slow_after: Millis,
        interruptions: u64,
        now: Millis,
    ) -> Self {
        Self {
            id,
            phase,
            requests: VecDeque::new(),
            unsent: 0,
            written: 0,
            held: Vec::new(),
            login: None,
            input: Vec::new(),
            supported: Vec::new(),
            next_correlation: 1,
            since: now,
            muted_until: 0,
            reminded_at: 0,
            unconfirmed: false,
            has_served: false,
            slow_after,
            interruptions,
        }
    }

    pub fn interruptions(&self) -> u64 {
        self.interruptions
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn versions(&self) -> Option<Versions> {
        if let Phase::Ready(versions) = self.phase { Some(versions) } else { None }
    }

    pub fn supported(&self) -> &[Supported] {
        &self.supported
    }

    pub fn in_flight(&self) -> usize {
        self.requests.len()
    }

    pub fn contexts(&self) -> impl Iterator<Item = &T> {
        self.requests.iter().chain(&self.held).filter_map(QueuedRequest::context)
    }

    pub fn is_authenticating(&self) -> bool {
        self.login.as_ref().is_some_and(Login::is_under_way)
    }

    /// What it means that the broker has closed the connection with a request unanswered.
    pub fn explain_close(&self, error: Option<String>) -> Fault {
        match &self.login {
            Some(login) if login.is_under_way() && !self.has_served => {
                login.fault("it closed the connection without saying why")
            }
            None if !self.has_served => Fault::ClosedAfterHandshake,
            _ => Fault::Closed(error),
        }
    }

    /// What it means that its time is up, when that is due to the authentication.
    pub fn explain_slow_login(&self) -> Option<Fault> {
        let login = self.login.as_ref()?;
        match self.phase {
            _ if login.awaits_credential() => {
                Some(login.fault("getting the credentials takes too long"))
            }
            _ if login.awaits_negotiation() => {
                Some(login.fault("the KDC takes too long over the ticket for this broker"))
            }
            Phase::Authenticating(_) => Some(login.fault("no answer within \"connect_timeout\"")),
            _ => None,
        }
    }

    pub fn resume_login(&mut self, wake: &mut Wake, now: Millis) {
        if self
            .login
            .as_ref()
            .and_then(Login::paused_until)
            .is_some_and(|time| wake.reached(time, now))
        {
            self.log_in_if_due(now);
        }
    }

    pub fn is_renewal_refused(&self) -> bool {
        self.login.as_ref().is_some_and(Login::is_renewal_refused)
    }

    pub fn take_login_action(&mut self) -> Option<Action> {
        self.login.as_mut()?.take_action()
    }

    pub fn give_credential(
        &mut self,
        credential: Result<Credential, &str>,
        keyring: &mut Keyring,
    ) -> Result<(), Fault> {
        let Some(login) = self.login.as_mut().filter(|login| login.awaits_credential()) else {
            return Ok(());
        };
        let request = login.give_credential(credential.map_err(|why| login.fault(why))?, keyring);
        self.push_login(request);
        Ok(())
    }

    pub fn give_message(&mut self, message: Result<(&[u8], bool), &str>) -> Result<(), Fault> {
        let Some(login) = self.login.as_mut().filter(|login| login.awaits_negotiation()) else {
            return Ok(());
        };
        let (bytes, is_last) = message.map_err(|why| login.fault(why))?;
        let request = login.give_message(bytes, is_last);
        self.push_login(Some(request));
        Ok(())
    }

    /// Since when the broker has owed us something, not counting a throttle that it announced.
    pub fn waiting_since(&self) -> Option<Millis> {
        let is_waiting =
            self.versions().is_none() || !self.requests.is_empty() || self.is_authenticating();
        is_waiting.then_some(self.since.max(self.muted_until))
    }

    /// Starts the wait again, unless it is for the handshake.
    pub fn note_progress(&mut self, now: Millis) {
        if self.versions().is_some() {
            self.since = now;
        }
    }

    pub fn idle_since(&self) -> Option<Millis> {
        // Requests may be waiting for a throttle to end.
        let since = self.since.max(self.muted_until);
        (self.waiting_since().is_none() && !self.unconfirmed).then_some(since)
    }

    pub fn is_slow(&self, now: Millis) -> bool {
        self.waiting_since().is_some_and(|since| now >= since + self.slow_after)
    }

    /// When it will next be worth looking for a way around this connection.
    pub fn next_reminder(&self) -> Option<Millis> {
        Some(self.waiting_since()?.max(self.reminded_at) + self.slow_after)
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

    pub(super) fn throttle(&mut self, millis: Millis, now: Millis) {
        self.muted_until = self.muted_until.max(now + millis);
    }

    pub fn start_handshake(&mut self, config: &Config) {
        self.phase = Phase::Handshake;
        self.ask_versions(*Api::ApiVersions.versions().end(), config);
    }

    pub fn send(&mut self, bytes: Buffer, context: T, expects_answer: bool, now: Millis) {
        self.send_with_gaps(bytes, 0, context, expects_answer, now);
    }

    /// The caller fills the gaps in what is [unsent](Self::unsent), with `missing` bytes in all.
    pub fn send_with_gaps(
        &mut self,
        bytes: Buffer,
        missing: usize,
        context: T,
        expects_answer: bool,
        now: Millis,
    ) {
        if self.waiting_since().is_none() {
            self.since = now;
        }
        self.log_in_if_due(now);
        self.push(bytes, missing, Purpose::Caller(context, now), expects_answer);
    }

    /// With `acks 0`, follows the batches with a request that does get an answer. That shows a
    /// dead peer, and tells an exiting worker when it may close the socket.
    pub fn confirm(&mut self, config: &Config, now: Millis) {
        if let (true, Some(versions)) = (self.unconfirmed, self.versions())
            && self.requests.iter().all(|request| !request.expects_answer)
        {
            self.unconfirmed = false;
            self.log_in_if_due(now);
            self.ask_versions(versions.api_versions, config);
        }
    }

    pub fn unsent(&self) -> Option<Unsent<'_, T>> {
        let request = self.requests.get(self.unsent)?;
        Some(Unsent { bytes: &request.bytes, written: self.written, context: request.context() })
    }

    /// `len` bytes of [`Self::unsent`] were written.
    pub fn wrote(&mut self, len: usize, now: Millis) -> Option<Written<T>> {
        let request = self.requests.get_mut(self.unsent)?;
        self.written += len;
        if self.written < request.len {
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
        Some(Written { buffer, context: self.requests.remove(self.unsent)?.into_context() })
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
        keyring: &mut Keyring,
        now: Millis,
    ) -> Result<Option<Answer<T>>, Fault> {
        while let Some(frame) = self.next_frame()? {
            let is_awaited =
                |request: &QueuedRequest<T>| request.correlation.to_be_bytes() == frame[4..HEADER];
            if self.unsent == 0 || !self.requests.front().is_some_and(is_awaited) {
                match self.phase {
                    // Some brokers answer even with `acks 0`.
                    Phase::Ready(_) if config.acks == Acks::None => continue,
                    Phase::Handshake => return Err(not_kafka(&frame)),
                    _ => return Err(Fault::Protocol("an answer to no request")),
                }
            }
            let Some(QueuedRequest { version, purpose, .. }) = self.requests.pop_front() else {
                break;
            };
            self.unsent -= 1;
            match purpose {
                Purpose::Versions if self.phase == Phase::Handshake => {
                    self.negotiate(version, &frame, config)?;
                    self.log_in_if_due(now);
                }
                Purpose::Versions => self.has_served = true,
                Purpose::Login => self.continue_login(&frame[HEADER..], keyring, now)?,
                Purpose::Caller(context, queued_at) => {
                    let round_trip = now - queued_at;
                    (self.since, self.has_served) = (now, true);
                    return Ok(Some(Answer { version, context, round_trip, frame }));
                }
            }
            if self.versions().is_some() {
                self.since = now;
            }
        }
        Ok(None)
    }

    /// The caller's unanswered requests, each with whether the broker can have read all of it.
    pub fn into_unanswered(self) -> impl Iterator<Item = (T, bool)> {
        let requests = self.requests.into_iter().chain(self.held).enumerate();
        requests.filter_map(move |(index, request)| {
            Some((request.into_context()?, index < self.unsent))
        })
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
        self.supported = response.apis.clone().take(MAX_APIS).collect();
        let require = |api: Api| {
            response.shared(api).ok_or_else(|| {
                let theirs = response.apis.clone().find(|theirs| theirs.key == api as i16);
                let too_old = theirs.is_some_and(|theirs| theirs.max < *api.versions().start());
                Fault::NoSharedVersion { api, too_old }
            })
        };
        let versions = Versions {
            api_versions: asked,
            produce: require(Api::Produce)?,
            metadata: require(Api::Metadata)?,
            init_producer_id: response.shared(Api::InitProducerId),
        };
        let Some(sasl) = &config.sasl else {
            self.phase = Phase::Ready(versions);
            return Ok(());
        };
        let version =
            response.shared(Api::SaslHandshake).and(response.shared(Api::SaslAuthenticate));
        let login =
            self.login.insert(Login::new(self.id, sasl, &config.client_id, version.unwrap_or(0)));
        self.phase = Phase::Authenticating(versions);
        version
            .map(drop)
            .ok_or_else(|| login.fault("it offers no SASL, or is older than Kafka 1.0"))
    }

    fn log_in_if_due(&mut self, now: Millis) {
        let request = self.login.as_mut().and_then(|login| login.start_if_due(now));
        self.push_login(request);
    }

    fn continue_login(
        &mut self,
        body: &[u8],
        keyring: &mut Keyring,
        now: Millis,
    ) -> Result<(), Fault> {
        let Some(login) = &mut self.login else { return Ok(()) };
        let request = login.handle(body, keyring, now)?;
        self.push_login(request);
        if !self.is_authenticating() {
            self.requests.extend(self.held.drain(..));
            if let Phase::Authenticating(versions) = self.phase {
                self.phase = Phase::Ready(versions);
            }
        }
        Ok(())
    }

    fn push_login(&mut self, request: Option<Buffer>) {
        request.into_iter().for_each(|bytes| self.push(bytes, 0, Purpose::Login, true));
    }

    fn ask_versions(&mut self, version: i16, config: &Config) {
        self.push(api_versions::request(version, &config.client_id), 0, Purpose::Versions, true);
    }

    fn push(
        &mut self,
        mut bytes: Buffer,
        missing: usize,
        purpose: Purpose<T>,
        expects_answer: bool,
    ) {
        let correlation = self.next_correlation;
        self.next_correlation = correlation.checked_add(1).unwrap_or(1);
        let len = bytes.len() + missing;
        let version = wire::seal(&mut bytes, len, correlation);
        let request = QueuedRequest { version, correlation, bytes, len, purpose, expects_answer };
        if self.is_authenticating() && !matches!(request.purpose, Purpose::Login) {
            self.held.push(request);
        } else {
            self.requests.push_back(request);
        }
    }
}

impl<T> QueuedRequest<T> {
    fn context(&self) -> Option<&T> {
        if let Purpose::Caller(context, _) = &self.purpose { Some(context) } else { None }
    }

    fn into_context(self) -> Option<T> {
        if let Purpose::Caller(context, _) = self.purpose { Some(context) } else { None }
    }
}

fn not_kafka(answer: &[u8]) -> Fault {
    match answer {
        // A TLS alert or handshake record.
        [21 | 22, 3, ..] => Fault::WantsTls,
        _ => Fault::NotKafka(Excerpt::of(answer)),
    }
}
