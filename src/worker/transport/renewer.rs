//! Keeps a cache of credentials filled, for as long as there are connections to use them.

use std::task::Poll;

use ngx_kafka_client::{Credential, Millis};
use ngx_kafka_credentials::{Cache, Grant, Supply};
use ngx_kafka_recovery::Host;

use super::services::Services;
use crate::nginx::{Socket, clock, process};

/// Each worker's first fetch comes this long after that of the worker before it. That makes 50 a
/// second, which is half the rate of logins that a broker of Amazon MSK takes.
const STAGGER: Millis = 20;

/// Gets a grant from one kind of service.
pub trait Fetcher {
    /// Starts a fetch, or goes on with the one that is under way.
    fn poll(&mut self, services: &Services, now: Millis) -> Poll<Result<Grant, String>>;

    /// Returns when a poll that is pending should be repeated, if nothing stirs.
    fn deadline(&self) -> Millis;

    /// Returns its connection, while it has one on the event loop.
    fn socket(&self) -> Option<&Socket> {
        None
    }
}

pub struct Renewer {
    cache: Cache,
    fetcher: Box<dyn Fetcher>,
    is_fetching: bool,
}

impl Renewer {
    /// A connection that waits for credentials gives up after `connect_timeout`.
    pub fn new(fetcher: Box<dyn Fetcher>, connect_timeout: Millis, services: &Services) -> Self {
        let stagger = process::worker_number() as Millis * STAGGER % (connect_timeout / 4).max(1);
        let seed = services.host.seed().map_or(std::process::id().into(), |seed| seed as u64);
        Self { cache: Cache::new(stagger, seed), fetcher, is_fetching: false }
    }

    /// Returns when the next turn is due.
    pub fn turn(&mut self, is_needed: bool, services: &Services, now: Millis) -> Millis {
        self.cache.set_needed(is_needed, now);
        if process::is_exiting() || process::is_terminating() {
            self.cache.hurry(now);
        }
        if self.cache.next_fetch() <= now {
            self.cache.start_fetch(now);
            self.is_fetching = true;
        }
        if self.is_fetching {
            let Poll::Ready(result) = self.fetcher.poll(services, now) else {
                return self.fetcher.deadline();
            };
            self.is_fetching = false;
            if let Some(line) = self.cache.finish_fetch(result, now) {
                services.warn(&line);
            }
        }
        self.cache.next_fetch()
    }

    pub fn supply(&self, now: Millis) -> Poll<Result<Credential, String>> {
        match self.cache.supply(now, clock::wall()) {
            Supply::Ready(credential) => Poll::Ready(Ok(credential)),
            Supply::Unavailable(why) => Poll::Ready(Err(why)),
            Supply::Wait => Poll::Pending,
        }
    }

    pub fn note_verdict(&mut self, is_accepted: bool) {
        if is_accepted { self.cache.note_accepted() } else { self.cache.note_refused() }
    }

    pub fn into_cache(mut self) -> Cache {
        self.cache.abandon_fetch();
        self.cache
    }

    /// It comes before the first turn.
    pub fn inherit(&mut self, cache: Cache) {
        self.cache = cache;
    }

    pub fn socket(&self) -> Option<&Socket> {
        self.fetcher.socket()
    }
}
