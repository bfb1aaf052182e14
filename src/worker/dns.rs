//! Host names to addresses, without blocking the worker.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use ngx_kafka_client::Millis;

use crate::nginx::{self, Callback, Resolver, Ringer, process};

/// Lookups under way at once, each on a thread so that a slow name delays no other.
const MAX_THREADS: usize = 32;

/// Names whose last answer is kept.
const MAX_NAMES: usize = 4096;

type Answer = Result<Vec<IpAddr>, String>;
type LastAnswers = RefCell<HashMap<String, Vec<IpAddr>>>;

pub enum Dns {
    /// `getaddrinfo`, which knows `/etc/hosts` and search domains. A call cannot be cancelled, so
    /// a later lookup of the same name joins it.
    System { ringer: Ringer, running: RefCell<Vec<(String, Arc<OnceLock<Answer>>)>> },
    /// It needs the event loop, so during a fast stop each name's last answer stands in.
    Nginx {
        resolver: Resolver,
        timeout: Millis,
        callback: Callback,
        last: Rc<LastAnswers>,
        is_stopped: Cell<bool>,
    },
}

pub enum Lookup {
    System(Arc<OnceLock<Answer>>),
    Nginx(nginx::Lookup, Rc<LastAnswers>),
}

impl Dns {
    pub fn system(ringer: Ringer) -> Self {
        Self::System { ringer, running: RefCell::default() }
    }

    pub fn nginx(resolver: Resolver, timeout: Millis, callback: Callback) -> Self {
        Self::Nginx {
            resolver,
            timeout,
            callback,
            last: Rc::default(),
            is_stopped: Cell::new(false),
        }
    }

    pub fn do_without_event_loop(&self) {
        if let Self::Nginx { is_stopped, .. } = self {
            is_stopped.set(true);
        }
    }

    pub fn look_up(&self, host: String) -> Lookup {
        match self {
            Self::Nginx { last, is_stopped, .. } if is_stopped.get() => {
                let answer = last.borrow().get(&host).cloned().ok_or("nginx has stopped".into());
                Lookup::System(Arc::new(answer.into()))
            }
            Self::Nginx { resolver, timeout, callback, last, .. } => {
                Lookup::Nginx(resolver.look_up(host, *timeout, callback.clone()), last.clone())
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
            Self::Nginx(lookup, _) => lookup.is_answered(),
        }
    }

    pub fn answer(&self) -> Option<Answer> {
        match self {
            Self::System(answer) => answer.get().cloned(),
            Self::Nginx(lookup, last) => {
                let (answer, mut last) = (lookup.take_answer()?, last.borrow_mut());
                if let Ok(ips) = &answer {
                    if last.len() == MAX_NAMES {
                        last.clear();
                    }
                    last.insert(lookup.host().into(), ips.clone());
                }
                Some(answer)
            }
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
