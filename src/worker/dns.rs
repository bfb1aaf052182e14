//! Host names to addresses, without blocking the worker.

use std::cell::RefCell;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};

use ngx_kafka_client::Millis;

use crate::nginx::{self, Callback, Resolver, Ringer, process};

/// Lookups under way at once, each on a thread so that a slow name delays no other.
const MAX_THREADS: usize = 32;

type Answer = Result<Vec<IpAddr>, String>;

pub enum Dns {
    /// `getaddrinfo`, which knows `/etc/hosts` and search domains. A call cannot be cancelled, so
    /// a later lookup of the same name joins it.
    System {
        ringer: Ringer,
        running: RefCell<Vec<(String, Arc<OnceLock<Answer>>)>>,
    },
    Nginx {
        resolver: Resolver,
        timeout: Millis,
        callback: Callback,
    },
}

pub enum Lookup {
    System(Arc<OnceLock<Answer>>),
    Nginx(nginx::Lookup),
}

impl Dns {
    pub fn look_up(&self, host: String) -> Lookup {
        match self {
            Self::Nginx { resolver, timeout, callback } => {
                Lookup::Nginx(resolver.look_up(host, *timeout, callback.clone()))
            }
            Self::System { ringer, running } => {
                let mut running = running.borrow_mut();
                running.retain(|(_, answer)| answer.get().is_none());
                if let Some((_, answer)) = running.iter().find(|(other, _)| *other == host) {
                    return Lookup::System(answer.clone());
                }
                let answer = Arc::new(OnceLock::new());
                let started = match running.len() {
                    MAX_THREADS.. => Err("too many lookups are hanging".into()),
                    _ => start_thread(host.clone(), answer.clone(), ringer.clone()),
                };
                if let Err(error) = started {
                    answer.get_or_init(|| Err(error));
                    ringer.ring();
                }
                running.push((host, answer.clone()));
                Lookup::System(answer)
            }
        }
    }
}

impl Lookup {
    pub fn is_answered(&self) -> bool {
        match self {
            Self::System(answer) => answer.get().is_some(),
            Self::Nginx(lookup) => lookup.is_answered(),
        }
    }

    pub fn answer(&self) -> Option<Answer> {
        match self {
            Self::System(answer) => answer.get().cloned(),
            Self::Nginx(lookup) => lookup.take_answer(),
        }
    }
}

fn start_thread(host: String, answer: Arc<OnceLock<Answer>>, ringer: Ringer) -> Result<(), String> {
    let work = move || {
        let found = (host.as_str(), 0).to_socket_addrs().map_err(|error| error.to_string());
        answer.get_or_init(|| found.map(|peers| peers.map(|peer| peer.ip()).collect()));
        ringer.ring();
    };
    process::spawn_helper("kafka-dns", work)
        .map_err(|error| format!("cannot start a thread: {error}"))
}
