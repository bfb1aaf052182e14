//! The sockets and name lookups between any number of clients and the model cluster.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};
use std::net::{IpAddr, SocketAddr};

use ngx_kafka_client::{Action, Client, ConnectionId, Credential, Event, Millis};
use ngx_kafka_testkit::Rng;

use crate::cluster::Cluster;
use crate::sasl::token;
use crate::socket::{Socket, Surroundings};

/// The test chooses it. It may be used again once its client has been dropped.
pub type ClientId = usize;

/// A client, as the network sees it. Its owner can put a meter or a guard in between.
pub trait Endpoint {
    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis);

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]>;
}

impl<C: Client> Endpoint for C {
    fn handle(&mut self, connection: ConnectionId, event: Event, now: Millis) {
        Client::handle(self, connection, event, now);
    }

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]> {
        Client::unsent(self, connection)
    }
}

/// Any name resolves to every broker's present address.
pub struct Network {
    pub rng: Rng,
    pub sockets: BTreeMap<(ClientId, ConnectionId), Socket>,
    /// When each connection was attempted, and to where.
    pub attempts: Vec<(Millis, SocketAddr)>,
    /// Whether reads and writes are cut up and delayed.
    pub is_choppy: bool,
    pub dns_is_down: bool,
    pub tokens: Tokens,
    /// A digest of all that the clients have done, and when.
    pub trace: DefaultHasher,
    lookups: BTreeMap<ClientId, Vec<ConnectionId>>,
    /// When each read of a token ends.
    token_reads: BTreeMap<(ClientId, ConnectionId), Millis>,
    /// The sockets of clients that have been dropped.
    orphans: Vec<Socket>,
}

/// What a client gets when it reads its token for OAUTHBEARER.
#[derive(Clone, Copy, Debug)]
pub struct Tokens {
    /// How long a read takes.
    pub delay: Millis,
    /// How long a token is good for, from the end of the read.
    pub lifetime: Millis,
    pub are_missing: bool,
}

impl Network {
    pub fn new(rng: Rng) -> Self {
        Self {
            rng,
            sockets: BTreeMap::new(),
            attempts: Vec::new(),
            is_choppy: false,
            dns_is_down: false,
            tokens: Tokens { delay: 1, lifetime: 3_600_000, are_missing: false },
            trace: DefaultHasher::new(),
            lookups: BTreeMap::new(),
            token_reads: BTreeMap::new(),
            orphans: Vec::new(),
        }
    }

    /// Returns when a step is next due: [`Millis::MAX`] for never.
    pub fn deadline(&self, now: Millis) -> Millis {
        let lookups = if self.lookups.is_empty() { Millis::MAX } else { now + 1 };
        let sockets = self.sockets.values().chain(&self.orphans);
        sockets
            .map(Socket::deadline)
            .chain(self.token_reads.values().copied())
            .fold(lookups, Millis::min)
    }

    /// Answers a client's lookups and token reads, and moves some bytes each way on those of its
    /// sockets that are due. If the endpoint panics, [`Self::drop_client`] still works.
    pub fn step(
        &mut self,
        client: ClientId,
        endpoint: &mut impl Endpoint,
        cluster: &mut Cluster,
        now: Millis,
    ) {
        for connection in self.lookups.remove(&client).unwrap_or_default() {
            let ips: Vec<IpAddr> = cluster.brokers.iter().map(|it| it.address.ip()).collect();
            let answer = if self.dns_is_down { Err("no answer") } else { Ok(&ips[..]) };
            endpoint.handle(connection, Event::Resolved(answer), now);
        }
        self.finish_token_reads(client, endpoint, now);
        let Self { rng, trace, is_choppy, .. } = self;
        let mut around = Surroundings { cluster, rng, trace, is_choppy: *is_choppy, now };
        self.sockets.retain(|&(owner, connection), socket| {
            let is_due = owner == client && socket.deadline() <= now;
            !is_due || socket.step(connection, endpoint, &mut around)
        });
    }

    fn finish_token_reads(&mut self, client: ClientId, endpoint: &mut impl Endpoint, now: Millis) {
        self.token_reads.retain(|&(owner, connection), &mut end| {
            if owner != client || end > now {
                return true;
            }
            let answer = if self.tokens.are_missing {
                Err("there is no token")
            } else {
                Ok(Credential::token(
                    token(now.saturating_add(self.tokens.lifetime)).as_str().into(),
                ))
            };
            endpoint.handle(connection, Event::Credential(answer), now);
            false
        });
    }

    /// Lets the brokers carry out what dropped clients had sent.
    pub fn step_orphans(&mut self, cluster: &mut Cluster, now: Millis) {
        let Self { rng, trace, is_choppy, .. } = self;
        let mut around = Surroundings { cluster, rng, trace, is_choppy: *is_choppy, now };
        self.orphans.retain_mut(|it| it.deadline() > now || it.step_abandoned(&mut around));
    }

    pub fn perform(&mut self, client: ClientId, action: &Action, cluster: &Cluster, now: Millis) {
        (now, format!("{action:?}")).hash(&mut self.trace);
        match *action {
            Action::Resolve { connection, .. } => {
                self.lookups.entry(client).or_default().push(connection);
            }
            Action::Connect { connection, peer, .. } => {
                self.attempts.push((now, peer));
                let broker = cluster.brokers.iter().position(|it| it.address == peer && it.is_up);
                self.sockets.insert((client, connection), Socket::new(broker, now));
            }
            Action::Negotiate { .. } => panic!("the model has no Kerberos"),
            Action::LoginEnded { .. } => {}
            Action::GetCredential(connection) => {
                self.token_reads.insert((client, connection), now + self.tokens.delay);
            }
            Action::Close(connection) => {
                let delay = Socket::pick_delay(&mut self.rng);
                if let Some(socket) = self.sockets.get_mut(&(client, connection)) {
                    socket.abandon(now + delay);
                }
            }
        }
    }

    /// Schedules those of a client's sockets that have news.
    pub fn wake(&mut self, client: ClientId, endpoint: &impl Endpoint, now: Millis) {
        for (&(owner, connection), socket) in &mut self.sockets {
            if owner == client && (socket.is_broken || !endpoint.unsent(connection).is_empty()) {
                socket.wake(now);
            }
        }
    }

    /// The client's process has ended. A request that it had written whole may be carried out long
    /// after.
    pub fn drop_client(&mut self, client: ClientId, now: Millis) {
        self.lookups.remove(&client);
        self.token_reads.retain(|&(owner, _), _| owner != client);
        for (key, mut socket) in std::mem::take(&mut self.sockets) {
            if key.0 == client {
                socket.abandon(now + Socket::pick_delay(&mut self.rng));
                self.orphans.push(socket);
            } else {
                self.sockets.insert(key, socket);
            }
        }
    }

    /// Resets every connection to a broker, which discards the requests that it has not read.
    pub fn break_sockets(&mut self, broker: usize, now: Millis) {
        let sockets = self.sockets.values_mut().chain(&mut self.orphans);
        for socket in sockets.filter(|socket| socket.broker == Some(broker)) {
            socket.reset(now);
        }
    }

    /// Ends a broker's process, until [`Cluster::revive`].
    pub fn kill_broker(&mut self, broker: usize, cluster: &mut Cluster, now: Millis) {
        cluster.brokers[broker].is_up = false;
        for log in cluster.logs.values_mut() {
            log.restart();
        }
        self.break_sockets(broker, now);
    }
}
