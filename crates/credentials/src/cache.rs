//! Keeps a grant, and says when to fetch the next.

use fastrand::Rng;
use ngx_kafka_client::{Credential, Millis};

use crate::Grant;

/// Whatever a grant says, it is trusted for no longer.
const MAX_LIFETIME: Millis = 24 * 60 * 60 * 1000;
/// A grant is not used in its last tenth, or in this time if that is less: it must reach the broker.
const MAX_MARGIN: Millis = 10_000;
/// Pauses start at this, and double.
const FIRST_PAUSE: Millis = 1_000;
const MAX_PAUSE_AFTER_FAILURE: Millis = 10_000;
/// A broker that refuses one token after another does so for a reason that the next will share, and
/// issuers may charge for each.
const MAX_PAUSE_AFTER_REFUSAL: Millis = 300_000;

pub struct Cache {
    held: Option<Held>,
    fetching_since: Option<Millis>,
    /// The next fetch is due then, if credentials are needed.
    due: Millis,
    /// A first fetch waits this long, so that workers take turns.
    stagger: Millis,
    is_needed: bool,
    is_hurried: bool,
    /// Why the last fetch failed, and how many in a row have.
    failure: Option<(String, u32)>,
    /// Brokers have refused so many grants since one was accepted.
    refusals: u32,
    rng: Rng,
}

struct Held {
    grant: Grant,
    fetched_at: Millis,
    usable_until: Millis,
    is_refused: bool,
}

/// What a login gets.
pub enum Supply {
    Ready(Credential),
    /// A fetch is under way, or about to start.
    Wait,
    Unavailable(String),
}

impl Cache {
    pub fn new(stagger: Millis, seed: u64) -> Self {
        Self {
            held: None,
            fetching_since: None,
            due: 0,
            stagger,
            is_needed: false,
            is_hurried: false,
            failure: None,
            refusals: 0,
            rng: Rng::with_seed(seed),
        }
    }

    /// Nothing is fetched while no connection is open or on its way.
    pub fn set_needed(&mut self, is_needed: bool, now: Millis) {
        if is_needed && !self.is_needed && self.due <= now && self.failure.is_none() {
            self.due = now + self.stagger;
        }
        self.is_needed = is_needed;
    }

    /// The process is exiting, so one fetch may go ahead of its turn.
    pub fn hurry(&mut self, now: Millis) {
        if !self.is_hurried && self.usable(now).is_none() {
            self.is_hurried = true;
            self.stagger = 0;
            self.due = now;
        }
    }

    /// Returns when to [start a fetch](Self::start_fetch): [`Millis::MAX`] for never.
    pub fn next_fetch(&self) -> Millis {
        if self.is_needed && self.fetching_since.is_none() { self.due } else { Millis::MAX }
    }

    pub fn start_fetch(&mut self, now: Millis) {
        self.fetching_since = Some(now);
    }

    /// The fetch that is under way will not be finished, so another is due.
    pub fn abandon_fetch(&mut self) {
        self.fetching_since = None;
    }

    /// Returns a line for the log, if there is news that no login will report.
    pub fn finish_fetch(&mut self, result: Result<Grant, String>, now: Millis) -> Option<String> {
        let started_at = self.fetching_since.take().unwrap_or(now);
        match result.and_then(|grant| Held::new(grant, started_at, now)) {
            Ok(held) => {
                // A session is renewed at four fifths of its token's life, and should find the next.
                let lifetime = held.grant.lifetime;
                let early = started_at + self.rng.u64(lifetime / 2..=lifetime * 7 / 10);
                self.due = early.max(now + FIRST_PAUSE).min(held.usable_until);
                self.held = Some(held);
                self.failure.take().map(|_| "credentials can be fetched again".into())
            }
            Err(why) => self.note_failure(why, now),
        }
    }

    pub fn supply(&self, now: Millis, wall: Millis) -> Supply {
        let is_next_near = self.fetching_since.is_some() || self.due <= now;
        match (self.usable(now), &self.failure) {
            (Some(held), _) if !(held.is_refused && is_next_near) => {
                Supply::Ready(held.grant.credential(wall))
            }
            (_, Some((why, _))) if !is_next_near => Supply::Unavailable(why.clone()),
            _ => Supply::Wait,
        }
    }

    pub fn note_accepted(&mut self) {
        self.refusals = 0;
    }

    /// A token may have been revoked, or its issuer's keys replaced, so the next is fetched early.
    pub fn note_refused(&mut self) {
        let Some(held) = self.held.as_mut().filter(|held| !held.is_refused) else { return };
        held.is_refused = true;
        self.refusals = self.refusals.saturating_add(1);
        if self.failure.is_none() {
            let pause = pause(self.refusals, MAX_PAUSE_AFTER_REFUSAL, &mut self.rng);
            self.due = self.due.min(held.fetched_at + pause);
        }
    }

    fn usable(&self, now: Millis) -> Option<&Held> {
        self.held.as_ref().filter(|held| now < held.usable_until)
    }

    fn note_failure(&mut self, why: String, now: Millis) -> Option<String> {
        let (earlier, count) = self.failure.take().unwrap_or_default();
        let count = count.saturating_add(1);
        self.due = now + pause(count, MAX_PAUSE_AFTER_FAILURE, &mut self.rng);
        let line = self.usable(now).filter(|_| why != earlier).map(|held| {
            let seconds = (held.usable_until - now).div_ceil(1000);
            format!("cannot renew credentials, whose use ends in {seconds}s: {why}")
        });
        self.failure = Some((why, count));
        line
    }
}

impl Held {
    fn new(mut grant: Grant, started_at: Millis, now: Millis) -> Result<Self, String> {
        grant.lifetime = grant.lifetime.min(MAX_LIFETIME);
        let usable_until = started_at + grant.lifetime - (grant.lifetime / 10).min(MAX_MARGIN);
        if usable_until < now + FIRST_PAUSE / 2 {
            return Err("the credentials expire too soon after they arrive to be of use".into());
        }
        Ok(Self { grant, fetched_at: now, usable_until, is_refused: false })
    }
}

/// Takes off up to half at random, so that workers which failed together do not return together.
fn pause(count: u32, max: Millis, rng: &mut Rng) -> Millis {
    let full = (FIRST_PAUSE << (count - 1).min(16)).min(max);
    rng.u64(full / 2..=full)
}
