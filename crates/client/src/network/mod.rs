//! Connections to a cluster: opening, timing out, backing off and closing.

mod address;
mod connection;
mod directory;
mod fault;
mod login;
mod node;
mod reachability;
mod round_trip;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;

use crate::report::Notices;
use crate::sasl::Keyring;
use crate::wake::Wake;
use crate::{Config, Credential, Event, Millis};
pub use address::Address;
use connection::Phase;
pub(crate) use connection::{Answer, Connection, Unsent, Versions, Written};
pub use fault::{Breakdown, Fault};
pub(crate) use node::Node;
use round_trip::RoundTrip;

/// Addresses of one name beyond these are ignored.
const MAX_ADDRESSES: usize = 32;
/// A longer throttle than this is not waited out in one piece.
const MAX_THROTTLE: Millis = 300_000;
/// No cluster is wiped, rebuilt and in use again within this time.
const MAX_SILENCE: Millis = 5_000;

/// Never used twice, so news of a connection that has been given up is recognised and ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId {
    pub(crate) node: NodeId,
    serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(u64);

/// What the driver must do.
#[derive(Debug)]
pub enum Action {
    /// Answered with [`Event::Resolved`].
    Resolve { connection: ConnectionId, host: String },
    /// Answered with [`Event::Connected`], or a failure. `host` is what the broker is known by.
    Connect { connection: ConnectionId, peer: SocketAddr, host: String },
    /// Answered with [`Event::Credential`].
    GetCredential(ConnectionId),
    /// Answered with [`Event::Negotiated`]. A login's first challenge is empty.
    Negotiate { connection: ConnectionId, challenge: Vec<u8> },
    /// A broker has judged a credential that the driver gave.
    LoginEnded { credential: Credential, is_accepted: bool },
    /// Ends every `Resolve` and `Connect`, whoever gave up first.
    Close(ConnectionId),
}

pub(crate) enum News<T> {
    Written(Written<T>),
    /// [`Network::next_answer`] may have something.
    Received,
    /// The broker closed a connection that had nothing to do.
    Released,
    /// The caller passes it to [`Network::fail`].
    Failed(Fault),
}

/// `T` is what the caller keeps with each request.
pub(crate) struct Network<T> {
    /// By address, not by broker id: a configured address that turns out to be a broker's keeps
    /// its connection, and a broker that moves is a new node.
    nodes: BTreeMap<NodeId, Node<T>>,
    brokers: BTreeMap<i32, NodeId>,
    actions: VecDeque<Action>,
    serial: u64,
    rng: Rng,
    keyring: Keyring,
    aliases: Vec<(Address, Address)>,
    /// Of all brokers together, for those that have none of their own yet.
    round_trip: RoundTrip,
    /// So many times, a working connection to a broker has ended, or one has begun after a silence.
    interruptions: u64,
    /// The cluster last answered then.
    heard_at: Option<Millis>,
}

impl<T> Network<T> {
    pub fn new(config: &Config, seed: u128) -> Self {
        let (nodes, brokers, actions) = Default::default();
        let (rng, keyring) = (Rng::with_seed(seed as u64).fork(), Keyring::new(seed));
        let aliases = config.aliases.clone();
        let mut network = Self {
            nodes,
            brokers,
            actions,
            serial: 0,
            rng,
            keyring,
            aliases,
            round_trip: RoundTrip::default(),
            interruptions: 0,
            heard_at: None,
        };
        for address in &config.brokers {
            network.add_seed(address.clone());
        }
        network
    }

    /// Closes every connection and forgets every broker. No connection's id is used again.
    pub fn start_over(&mut self, config: &Config, seed: u128) {
        let old = std::mem::replace(self, Self::new(config, seed));
        self.serial += old.serial;
        self.actions.extend(old.connections().map(|open| Action::Close(open.id)));
        self.actions.extend(old.actions.into_iter().filter(|it| matches!(it, Action::Close(_))));
    }

    pub fn connections(&self) -> impl Iterator<Item = &Connection<T>> {
        self.nodes.values().filter_map(|node| node.connection.as_ref())
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().copied()
    }

    pub fn node(&self, id: NodeId) -> Option<&Node<T>> {
        self.nodes.get(&id)
    }

    pub fn node_mut(&mut self, id: NodeId) -> Option<&mut Node<T>> {
        self.nodes.get_mut(&id)
    }

    pub fn connection(&self, id: ConnectionId) -> Option<&Connection<T>> {
        self.node(id.node)?.connection.as_ref().filter(|connection| connection.id == id)
    }

    pub fn connection_mut(&mut self, id: ConnectionId) -> Option<&mut Connection<T>> {
        self.node_mut(id.node)?.connection_if(id)
    }

    /// While this stays the same, the cluster cannot have been replaced.
    pub fn interruptions(&self) -> u64 {
        self.interruptions
    }

    /// A batch has been answered after that long, or given up.
    pub fn note_round_trip(&mut self, id: ConnectionId, sample: Millis, now: Millis) {
        let Some(node) = self.nodes.get_mut(&id.node) else { return };
        node.round_trip.observe(sample, now);
        self.round_trip.include(node.round_trip, sample);
        if let Some(connection) = &mut node.connection {
            connection.slow_after = node.round_trip.slow_after();
        }
    }

    /// The next batch will wait that much longer, so it counts as a round trip.
    pub fn throttle(&mut self, id: ConnectionId, millis: i32, now: Millis) {
        let Ok(millis @ 1..) = Millis::try_from(millis) else { return };
        let millis = millis.min(MAX_THROTTLE);
        let Some(node) = self.nodes.get_mut(&id.node) else { return };
        if let Some(connection) = node.connection.as_mut().filter(|open| open.id == id) {
            node.round_trip = node.round_trip.or(self.round_trip);
            node.round_trip.expect(millis);
            self.round_trip.expect(millis);
            connection.throttle(millis, now);
            connection.slow_after = node.round_trip.slow_after();
        }
    }

    pub fn has_round_trip(&self) -> bool {
        self.round_trip.get().is_some()
    }

    /// How long the node usually takes over a batch or, without one, how long any does.
    pub fn round_trip_to(&self, id: Option<NodeId>) -> Millis {
        let own = id.and_then(|id| self.node(id)).map_or(self.round_trip, |node| node.round_trip);
        own.or(self.round_trip).get().unwrap_or(0)
    }

    pub fn longest_round_trip(&self) -> Millis {
        let all = self.nodes.values().map(|node| node.round_trip).chain([self.round_trip]);
        all.filter_map(RoundTrip::get).max().unwrap_or(0)
    }

    /// How log lines name a node.
    pub fn describe(&self, id: NodeId) -> String {
        let Some(node) = self.node(id) else { return "a former broker".into() };
        let number = self.brokers.iter().find(|(_, node)| **node == id);
        let number = number.map_or(String::new(), |(number, _)| format!("{number} at "));
        format!("broker {number}{}", node.address)
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Acts on what concerns only the connection, and returns what is left for the caller.
    pub fn handle(
        &mut self,
        id: ConnectionId,
        event: Event,
        config: &Config,
        now: Millis,
    ) -> Option<News<T>> {
        let open = self.nodes.get_mut(&id.node)?.connection_if(id)?;
        match event {
            Event::Resolved(Ok(ips @ [_, ..])) => self.resolved(id, ips, now),
            Event::Resolved(result) => {
                let error = result.err().unwrap_or("it has no addresses");
                return Some(News::Failed(Fault::Resolve(error.into())));
            }
            Event::Connected if open.phase() == Phase::Connecting => open.start_handshake(config),
            Event::Connected => {}
            Event::Sent(len) => return open.wrote(len, now).map(News::Written),
            Event::Received(bytes) => {
                open.receive(bytes);
                return Some(News::Received);
            }
            Event::Credential(credential) => {
                return open.give_credential(credential, &mut self.keyring).err().map(News::Failed);
            }
            Event::Negotiated(message) => {
                return open.give_message(message).err().map(News::Failed);
            }
            Event::TlsFailed(why) => return Some(News::Failed(Fault::Tls(why))),
            Event::Closed(error) => {
                return Some(self.explain_close(id, error).map_or_else(
                    || {
                        self.release(id, config, now);
                        News::Released
                    },
                    News::Failed,
                ));
            }
        }
        None
    }

    fn resolved(&mut self, id: ConnectionId, ips: &[IpAddr], now: Millis) {
        let is_resolving = self.connection(id).is_some_and(|open| open.phase() == Phase::Resolving);
        let (true, Some(node)) = (is_resolving, self.nodes.get_mut(&id.node)) else { return };
        let peers = ips.iter().take(MAX_ADDRESSES).map(|&ip| (ip, node.address.port()).into());
        node.untried = peers.collect();
        // An address that accepts connections and then fails must not always come first.
        let first = node.failures as usize % node.untried.len().max(1);
        node.untried.rotate_left(first);
        node.untried.reverse();
        self.close(id.node);
        self.connect_next(id.node, now);
    }

    /// The next whole answer to one of the caller's requests. Call until there is none.
    pub fn next_answer(
        &mut self,
        id: ConnectionId,
        config: &Config,
        now: Millis,
    ) -> Result<Option<Answer<T>>, Fault> {
        let Some(node) = self.nodes.get_mut(&id.node) else { return Ok(None) };
        let is_only_probed = node.is_only_probed();
        let Some(open) = node.connection_if(id) else { return Ok(None) };
        let was_ready = open.versions().is_some();
        let answer = open.next_answer(config, &mut self.keyring, now)?;
        if open.versions().is_none() || is_only_probed {
            return Ok(answer);
        }
        // Machines that are destroyed close no connection, so after a silence a new one may lead
        // to a new cluster while the old ones still look open.
        let silence = self.heard_at.replace(now).map_or(0, |heard_at| now - heard_at);
        if !was_ready && silence >= self.round_trip.slow_after().min(MAX_SILENCE) {
            self.interruptions += 1;
            open.interruptions = self.interruptions;
        }
        Ok(answer)
    }

    /// What it means that the socket has closed, or `None` when nothing was expected from it.
    fn explain_close(&self, id: ConnectionId, error: Option<String>) -> Option<Fault> {
        let connection = self.connection(id)?;
        match connection.phase() {
            Phase::Resolving | Phase::Connecting => Some(Fault::Connect(error.unwrap_or_default())),
            Phase::Handshake => Some(Fault::ClosedInHandshake),
            _ => connection.idle_since().is_none().then(|| connection.explain_close(error)),
        }
    }

    /// The node has answered more than the handshake.
    pub fn succeeded(&mut self, id: NodeId, notices: &mut Notices, now: Millis) {
        if self.node(id).is_some_and(|node| node.failures > 0) {
            let name = self.describe(id);
            self.nodes.entry(id).and_modify(|node| {
                node.failures = 0;
                node.outage.end(format_args!("{name} recovered"), notices, now);
            });
        }
    }

    /// Closes the connection and goes on to the name's next address, or backs off.
    pub fn fail(
        &mut self,
        id: ConnectionId,
        fault: &Fault,
        config: &Config,
        notices: &mut Notices,
        now: Millis,
    ) -> Option<Connection<T>> {
        let id = self.connection(id)?.id.node;
        let connection = self.close(id)?;
        if connection.is_renewal_refused() {
            self.open(id, now);
            return Some(connection);
        }
        // The next address's trouble would hide these, and the next attempt starts there anyway.
        let is_telling = matches!(fault, Fault::Tls(_) | Fault::Login { .. });
        if is_telling || connection.versions().is_some() || !self.connect_next(id, now) {
            let name = self.describe(id);
            let node = self.nodes.get_mut(&id)?;
            node.failures = node.failures.saturating_add(1);
            node.retry_at = now + config.retry_backoff.after(node.failures, &mut self.rng);
            if let (Fault::Login { .. }, pause @ 1..) = (fault, config.login_backoff) {
                node.retry_at = node.retry_at.max(now + self.rng.u64(pause / 2..=pause));
            }
            let peer = node.peer.filter(|peer| peer.ip().to_string() != node.address.host());
            let peer = peer.map_or(String::new(), |peer| format!(" ({})", peer.ip()));
            node.outage.fail(
                fault.kind(),
                format!("{name}{peer}: {fault}"),
                fault,
                0,
                notices,
                now,
            );
        }
        Some(connection)
    }

    /// Closes a connection that the broker let go. One that does so at once is not hammered.
    fn release(&mut self, id: ConnectionId, config: &Config, now: Millis) {
        if let (Some(_), Some(node)) = (self.connection(id), self.node(id.node)) {
            let failures = node.failures + 1;
            let retry_at = now + config.retry_backoff.after(failures, &mut self.rng);
            self.nodes.entry(id.node).and_modify(|node| node.retry_at = retry_at);
            self.close(id.node);
        }
    }

    pub fn close(&mut self, id: NodeId) -> Option<Connection<T>> {
        let node = self.nodes.get_mut(&id)?;
        let mut connection = node.connection.take()?;
        self.actions.extend(connection.take_login_action());
        // A seed that was the only link to the cluster may have given a producer id.
        let was_needed = node.is_broker || !self.nodes.values().any(Node::is_ready);
        self.interruptions += u64::from(was_needed && connection.versions().is_some());
        self.actions.push_back(Action::Close(connection.id));
        Some(connection)
    }

    pub fn cancel_backoffs(&mut self) {
        for node in self.nodes.values_mut() {
            (node.retry_at, node.failures) = (0, node.failures.min(1));
        }
    }

    /// A connection whose time is up.
    pub fn overdue(&self, config: &Config, now: Millis) -> Option<(ConnectionId, Fault)> {
        self.connections().find_map(|connection| {
            let fault = match connection.phase() {
                _ if now < deadline(connection, config)? => return None,
                Phase::Resolving => Fault::Resolve("timed out".into()),
                Phase::Connecting => Fault::ConnectTimeout,
                Phase::Handshake => Fault::SilentInHandshake,
                _ => connection
                    .explain_slow_login()
                    .unwrap_or(Fault::TimedOut(config.request_timeout)),
            };
            Some((connection.id, fault))
        })
    }

    /// Opens the connections that are wanted and closes those that are not. One that `is_in_use`
    /// has a request coming.
    pub fn maintain(
        &mut self,
        is_in_use: impl Fn(NodeId) -> bool,
        config: &Config,
        notices: &mut Notices,
        wake: &mut Wake,
        now: Millis,
    ) {
        let has_broker =
            self.nodes.values().any(|node| node.is_broker && !node.is_down(now) && node.is_ready());
        let ids: Vec<NodeId> = self.nodes.keys().copied().collect();
        for id in ids {
            let Some(node) = self.nodes.get_mut(&id) else { continue };
            let is_known = node.is_broker || node.is_seed;
            if let Some(connection) = &mut node.connection {
                connection.confirm(config, now);
                connection.resume_login(wake, now);
                self.actions.extend(connection.take_login_action());
                let is_spare = !node.is_broker && (has_broker || !node.is_seed);
                let timeout = if is_spare { 0 } else { config.idle_timeout };
                let idle_since = connection.idle_since().filter(|_| !is_in_use(id));
                if idle_since.is_some_and(|since| wake.reached(since + timeout, now)) {
                    self.close(id);
                }
            } else if !is_known {
                let news = format!("broker {} was given up by the cluster", node.address);
                node.outage.end(news, notices, now);
                self.nodes.remove(&id);
            } else if node.wanted && wake.reached(node.retry_at, now) {
                self.open(id, now);
            }
        }
        for connection in self.connections() {
            let times = [deadline(connection, config), connection.next_reminder()];
            times.into_iter().flatten().for_each(|time| wake.at(time));
        }
    }

    fn open(&mut self, id: NodeId, now: Millis) {
        let connection = ConnectionId { node: id, serial: self.next_serial() };
        let Some(node) = self.nodes.get_mut(&id) else { return };
        (node.wanted, node.peer) = (false, None);
        node.untried.clear();
        if let Ok(ip) = node.address.host().parse() {
            node.untried.push(SocketAddr::new(ip, node.address.port()));
            self.connect_next(id, now);
        } else {
            // Names are looked up for every attempt: a broker may come back elsewhere.
            let host = node.address.host().into();
            self.begin(connection, Phase::Resolving, now);
            self.actions.push_back(Action::Resolve { connection, host });
        }
    }

    /// Returns whether there was an address left to try.
    fn connect_next(&mut self, id: NodeId, now: Millis) -> bool {
        let connection = ConnectionId { node: id, serial: self.next_serial() };
        let Some(node) = self.nodes.get_mut(&id) else { return false };
        let Some(peer) = node.untried.pop() else { return false };
        node.peer = Some(peer);
        let host = node.address.host().into();
        self.begin(connection, Phase::Connecting, now);
        self.actions.push_back(Action::Connect { connection, peer, host });
        true
    }

    fn begin(&mut self, id: ConnectionId, phase: Phase, now: Millis) {
        if let Some(node) = self.nodes.get_mut(&id.node) {
            let slow_after = node.round_trip.or(self.round_trip).slow_after();
            node.connection = Some(Connection::new(id, phase, slow_after, self.interruptions, now));
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

fn deadline<T>(connection: &Connection<T>, config: &Config) -> Option<Millis> {
    let is_ready = connection.versions().is_some();
    let timeout = if is_ready { config.request_timeout } else { config.connect_timeout };
    Some(connection.waiting_since()? + timeout)
}
