//! Does the I/O that a client asks for: lookups, sockets and credentials.

mod broker_socket;
mod credentials;
mod dns;
mod fetch;
mod file_watch;
mod http_call;
mod kerberos;
mod renewer;
mod services;
mod tls_source;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;

use broker_socket::{BrokerSocket, survive};
use credentials::Credentials;
use dns::Dns;
use ngx_kafka_client::{Action, Client, ConnectionId, Millis};
use ngx_kafka_credentials::Cache;
use services::Services;
use tls_source::TlsSource;

use super::host::WorkerHost;
use crate::config::Cluster;
use crate::nginx::{Callback, Socket, TimeSlice};

pub struct Transport {
    /// There is one for each broker in use.
    sockets: VecDeque<(ConnectionId, BrokerSocket)>,
    /// It holds one read.
    buffer: Vec<u8>,
    /// These connect once the files for TLS have been looked at.
    unopened: Vec<(ConnectionId, SocketAddr, String)>,
    tls: Option<TlsSource>,
    credentials: Option<Box<Credentials>>,
    services: Services,
    /// The last turn had no time left for this step.
    postponed: Option<Step>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Advancing,
    Sending,
}

impl Transport {
    /// `on_event` and the host's threads lead to a [`turn`](Self::turn). So does `wake`, but not at
    /// once, since it can be called from within one.
    pub fn new(
        cluster: &Cluster,
        host: Rc<WorkerHost>,
        on_event: Callback,
        wake: Callback,
    ) -> Self {
        Socket::fill_reserve();
        let dns = match cluster.resolver {
            None => Dns::system(host.clone()),
            Some(resolver) => Dns::nginx(resolver, cluster.client.connect_timeout, wake),
        };
        let services = Services { name: cluster.name.clone(), host, dns, on_event };
        let tls_files = cluster.tls_files.as_deref();
        Self {
            sockets: VecDeque::new(),
            buffer: vec![0; 4096],
            unopened: Vec::new(),
            tls: cluster.tls.clone().map(|context| TlsSource::new(context, tls_files)),
            credentials: Credentials::new(cluster, &services).map(Box::new),
            services,
            postponed: None,
        }
    }

    /// What arrived goes in, the client advances, and what it has to say goes out. Returns when
    /// the next turn is due. A step that is left for that turn is not postponed again.
    pub fn turn(
        &mut self,
        client: &RefCell<dyn Client>,
        must_advance: bool,
        slice: TimeSlice,
        now: Millis,
    ) -> Millis {
        Socket::fill_reserve();
        let postponed = self.postponed.take();
        if postponed == Some(Step::Sending) {
            self.send(&mut *client.borrow_mut(), now);
            if slice.is_over() && !must_advance {
                return 0;
            }
        }
        self.receive(&mut *client.borrow_mut(), now);
        if must_advance || client.borrow().deadline() <= now {
            if postponed != Some(Step::Advancing) && !must_advance && slice.is_over() {
                self.postponed = Some(Step::Advancing);
                return 0;
            }
            client.borrow_mut().advance(now);
        }
        let next_action = || client.borrow_mut().poll_action();
        while let Some(action) = next_action() {
            self.perform(action);
        }
        // Connecting can run a log phase, which borrows the client.
        let mut deadline = self.open_sockets(client, now);
        let is_connected = !self.is_empty();
        if let Some(credentials) = &mut self.credentials {
            deadline = deadline.min(credentials.turn(client, is_connected, &self.services, now));
        }
        if slice.is_over() && self.has_unsent(&*client.borrow()) {
            self.postponed = Some(Step::Sending);
            return 0;
        }
        let mut client = client.borrow_mut();
        self.send(&mut *client, now);
        if self.sockets.iter().any(|(_, socket)| socket.is_pending()) {
            0
        } else {
            client.deadline().min(deadline)
        }
    }

    pub fn do_without_event_loop(&self) {
        self.services.dns.do_without_event_loop();
    }

    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty() && self.unopened.is_empty()
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        let to_endpoint = self.credentials.as_ref().and_then(|it| it.socket());
        self.sockets.iter().filter_map(|(_, socket)| socket.socket()).chain(to_endpoint)
    }

    /// Ends its logins, and returns the credentials that it has fetched.
    pub fn take_cache(&mut self) -> Option<Cache> {
        self.credentials.take()?.into_cache()
    }

    /// Takes over the credentials of an earlier transport to the cluster, before its first turn.
    pub fn inherit(&mut self, cache: Cache) {
        if let Some(credentials) = &mut self.credentials {
            credentials.inherit(cache);
        }
    }

    pub fn close_all(&mut self) {
        self.sockets.clear();
        self.unopened.clear();
        self.credentials = None;
    }

    fn receive(&mut self, client: &mut dyn Client, now: Millis) {
        // Each goes round once. After a panic, the others are still there.
        for _ in 0..self.sockets.len() {
            let Some((id, socket)) = self.sockets.pop_front() else { break };
            let socket = socket.receive(id, client, &mut self.buffer, now);
            self.sockets.extend(socket.map(|socket| (id, socket)));
        }
    }

    /// Whether a socket could take bytes that the client has for it.
    fn has_unsent(&self, client: &dyn Client) -> bool {
        let mut writable =
            self.sockets.iter().filter(|(_, it)| it.socket().is_some_and(Socket::is_writable));
        writable.any(|(id, _)| !client.unsent(*id).is_empty())
    }

    fn send(&mut self, client: &mut dyn Client, now: Millis) {
        self.sockets.retain_mut(|(id, socket)| socket.send(*id, client, now));
    }

    fn perform(&mut self, action: Action) {
        match (action, &mut self.credentials) {
            (Action::Resolve { connection, host }, _) => {
                let lookup = self.services.dns.look_up(host);
                self.sockets.push_back((connection, BrokerSocket::Resolving(lookup)));
            }
            (Action::Connect { connection, peer, host }, credentials) => {
                if let Some(credentials) = credentials {
                    credentials.note_connection(connection, &host);
                }
                self.unopened.push((connection, peer, host));
            }
            (Action::Close(connection), credentials) => {
                self.sockets.retain(|(id, _)| *id != connection);
                self.unopened.retain(|(id, ..)| *id != connection);
                if let Some(credentials) = credentials {
                    credentials.cancel(connection);
                }
            }
            (Action::GetCredential(connection), Some(credentials)) => {
                credentials.request(connection)
            }
            (Action::LoginEnded { credential, is_accepted }, Some(credentials)) => {
                credentials.note_login(&credential, is_accepted, &self.services);
            }
            (Action::Negotiate { connection, challenge }, Some(credentials)) => {
                credentials.negotiate(connection, challenge, &self.services);
            }
            (
                Action::GetCredential(_) | Action::Negotiate { .. } | Action::LoginEnded { .. },
                None,
            ) => {}
        }
    }

    /// Returns when to try again, if the sockets have to wait.
    fn open_sockets(&mut self, client: &RefCell<dyn Client>, now: Millis) -> Millis {
        if self.unopened.is_empty() {
            return Millis::MAX;
        }
        let context = match &mut self.tls {
            None => None,
            Some(tls) => match tls.poll(&self.services, now) {
                Poll::Ready(context) => Some(context),
                Poll::Pending => return tls.deadline(),
            },
        };
        for (connection, peer, host) in std::mem::take(&mut self.unopened) {
            let socket = Socket::connect(peer, self.services.on_event.clone());
            let socket = survive(socket, connection, &mut *client.borrow_mut(), now);
            let tls = context.clone().map(|context| (context, host));
            self.sockets.extend(socket.map(|it| (connection, BrokerSocket::Connecting(it, tls))));
        }
        Millis::MAX
    }
}
