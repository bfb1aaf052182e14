//! Makes Kerberos's calls on threads: one for each new ticket, and one for each login.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Poll;
use std::time::Duration;

use ngx_kafka_client::{ConnectionId, Credential, Millis};
use ngx_kafka_credentials::Grant;
use ngx_kafka_kerberos::{Kerberos, Message};
use ngx_kafka_recovery::BlockingTask;

use super::renewer::Fetcher;
use super::services::Services;

/// A login's thread outlives its connection while the KDC is silent, so their number is limited.
const MAX_THREADS: usize = 256;

pub struct TicketFetcher {
    kerberos: Kerberos,
    timeout: Millis,
    /// It outlives a fetch that gave it up, so that a KDC which hangs takes only one thread.
    request: Option<BlockingTask<Duration>>,
    deadline: Option<Millis>,
}

/// The logins of one cluster's connections.
pub struct Negotiations {
    kerberos: Kerberos,
    all: Vec<Negotiation>,
    /// Each thread holds a clone.
    threads: Arc<()>,
}

struct Negotiation {
    connection: ConnectionId,
    host: String,
    /// They are there while a login is under way. Its thread ends when they are dropped.
    channels: Option<Channels>,
}

struct Channels {
    challenges: Sender<Vec<u8>>,
    answers: Receiver<Result<Message, String>>,
}

impl TicketFetcher {
    pub fn new(kerberos: Kerberos, timeout: Millis) -> Self {
        Self { kerberos, timeout, request: None, deadline: None }
    }
}

impl Fetcher for TicketFetcher {
    fn poll(&mut self, services: &Services, now: Millis) -> Poll<Result<Grant, String>> {
        if self.deadline.is_none() {
            // The age of an answer that came too late is not known.
            self.request.take_if(|request| request.answer().is_some());
        }
        let deadline = *self.deadline.get_or_insert(now + self.timeout);
        let request = self.request.get_or_insert_with(|| {
            let kerberos = self.kerberos.clone();
            services.in_background(move || kerberos.renew_ticket())
        });
        let lifetime = match request.answer() {
            Some(answer) => answer.clone(),
            None if now < deadline => return Poll::Pending,
            None => Err(format!(
                "the KDC gives no ticket within half of \"connect_timeout\", {}ms",
                self.timeout
            )),
        };
        self.deadline = None;
        // The ticket itself stays in the library's cache.
        let grant =
            |time: Duration| Grant::new(time.as_millis() as Millis, |_| Credential::default());
        Poll::Ready(lifetime.map(grant))
    }

    fn deadline(&self) -> Millis {
        self.deadline.unwrap_or(Millis::MAX)
    }
}

impl Negotiations {
    pub fn new(kerberos: Kerberos) -> Self {
        Self { kerberos, all: Vec::new(), threads: Arc::default() }
    }

    /// The broker's principal is made from `host`.
    pub fn add(&mut self, connection: ConnectionId, host: &str) {
        self.all.push(Negotiation { connection, host: host.into(), channels: None });
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.all.retain(|it| it.connection != connection);
    }

    /// Starts a login, or goes on with the one that is under way.
    pub fn challenge(&mut self, connection: ConnectionId, bytes: Vec<u8>, services: &Services) {
        let Some(it) = self.all.iter_mut().find(|it| it.connection == connection) else { return };
        let channels = it
            .channels
            .get_or_insert_with(|| start_thread(&self.kerberos, &it.host, &self.threads, services));
        // A thread that has ended has left its reason with the answers.
        let _ = channels.challenges.send(bytes);
    }

    pub fn poll_answer(&mut self) -> Option<(ConnectionId, Result<Message, String>)> {
        self.all.iter_mut().find_map(|it| {
            let answer = match it.channels.as_ref()?.answers.try_recv() {
                Ok(answer) => answer,
                Err(TryRecvError::Empty) => return None,
                Err(TryRecvError::Disconnected) => Err("cannot start a thread".into()),
            };
            if !matches!(answer, Ok(Message { is_last: false, .. })) {
                it.channels = None;
            }
            Some((it.connection, answer))
        })
    }
}

fn start_thread(
    kerberos: &Kerberos,
    host: &str,
    threads: &Arc<()>,
    services: &Services,
) -> Channels {
    let (challenges, inbox) = mpsc::channel::<Vec<u8>>();
    let (outbox, answers) = mpsc::channel();
    if Arc::strong_count(threads) > MAX_THREADS {
        let _ = outbox.send(Err("too many logins are waiting for the KDC".into()));
        return Channels { challenges, answers };
    }
    let kerberos = kerberos.clone();
    let host = host.to_owned();
    let counted = threads.clone();
    let waker = services.host.waker();
    let converse = move || {
        let mut handshake = kerberos.handshake(&host);
        for challenge in inbox {
            let handshake = handshake.as_mut().map_err(|why| why.clone());
            let _ = outbox.send(handshake.and_then(|it| it.answer(&challenge)));
            waker.wake();
        }
        drop(counted);
    };
    // Without a thread, the answers' channel is found closed.
    let _ = services.host.spawn_opening("kafka-kerberos", Box::new(converse));
    Channels { challenges, answers }
}
