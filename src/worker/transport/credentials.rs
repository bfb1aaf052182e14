//! Gives connections the secrets that they log in with, without blocking the worker.

use std::cell::RefCell;
use std::task::Poll;

use ngx_kafka_client::{Client, ConnectionId, Credential, Event, Millis};
use ngx_kafka_credentials::Cache;

use super::fetch::HttpFetcher;
use super::file_watch::{PasswordWatch, TokenFile};
use super::kerberos::{Negotiations, TicketFetcher};
use super::renewer::{Fetcher, Renewer};
use super::services::Services;
use crate::config::{Cluster, CredentialOrigin};
use crate::nginx::Socket;

pub struct Credentials {
    provider: Provider,
    waiting: Vec<ConnectionId>,
    /// They are there for Kerberos, whose messages the client cannot make itself.
    negotiations: Option<Negotiations>,
}

enum Provider {
    Password(Box<PasswordWatch>),
    TokenFile(TokenFile),
    Renewed(Box<Renewer>),
}

impl Credentials {
    /// Returns `None` for a cluster whose client never asks.
    pub fn new(cluster: &Cluster, services: &Services) -> Option<Self> {
        let connect_timeout = cluster.client.connect_timeout;
        // A fetch ends before the connection does, whose error can then name the cause.
        let timeout = connect_timeout / 2;
        let renewed = |fetcher: Box<dyn Fetcher>| {
            Provider::Renewed(Box::new(Renewer::new(fetcher, connect_timeout, services)))
        };
        let mut negotiations = None;
        let provider = match cluster.credentials.as_ref()? {
            CredentialOrigin::Password(files) => {
                Provider::Password(Box::new(PasswordWatch::new(files)))
            }
            CredentialOrigin::TokenFile(path) => Provider::TokenFile(TokenFile::new(path.clone())),
            CredentialOrigin::Service(service) => {
                renewed(Box::new(HttpFetcher::new(service.clone(), timeout)))
            }
            CredentialOrigin::Kerberos(kerberos) => {
                negotiations = Some(Negotiations::new(kerberos.clone()));
                renewed(Box::new(TicketFetcher::new(kerberos.clone(), timeout)))
            }
        };
        Some(Self { provider, waiting: Vec::new(), negotiations })
    }

    /// A connection is being opened to the broker that is known as `host`.
    pub fn note_connection(&mut self, connection: ConnectionId, host: &str) {
        if let Some(negotiations) = &mut self.negotiations {
            negotiations.add(connection, host);
        }
    }

    pub fn negotiate(&mut self, connection: ConnectionId, challenge: Vec<u8>, services: &Services) {
        if let Some(negotiations) = &mut self.negotiations {
            negotiations.challenge(connection, challenge, services);
        }
    }

    pub fn request(&mut self, connection: ConnectionId) {
        if let (Provider::TokenFile(file), []) = (&mut self.provider, &self.waiting[..]) {
            file.discard_answer();
        }
        self.waiting.push(connection);
    }

    /// The connection has closed.
    pub fn cancel(&mut self, connection: ConnectionId) {
        self.waiting.retain(|id| *id != connection);
        if let Some(negotiations) = &mut self.negotiations {
            negotiations.remove(connection);
        }
    }

    pub fn note_login(&mut self, used: &Credential, is_accepted: bool, services: &Services) {
        match &mut self.provider {
            Provider::Password(password) => password.note_verdict(used, is_accepted, services),
            Provider::TokenFile(_) => {}
            Provider::Renewed(renewer) => renewer.note_verdict(is_accepted),
        }
    }

    /// Renews what is due, and serves the connections that wait. Returns when the next turn is due.
    pub fn turn(
        &mut self,
        client: &RefCell<dyn Client>,
        is_connected: bool,
        services: &Services,
        now: Millis,
    ) -> Millis {
        while let Some((id, answer)) =
            self.negotiations.as_mut().and_then(Negotiations::poll_answer)
        {
            let message = answer.as_ref().map(|message| (&message.bytes[..], message.is_last));
            client.borrow_mut().handle(id, Event::Negotiated(message.map_err(String::as_str)), now);
        }
        let deadline = match &mut self.provider {
            Provider::Renewed(renewer) => renewer.turn(is_connected, services, now),
            _ => Millis::MAX,
        };
        if self.waiting.is_empty() {
            return deadline;
        }
        let answer = match &mut self.provider {
            Provider::Password(password) => match password.poll(services, now) {
                Poll::Pending => return password.deadline(),
                ready => ready.map(Ok),
            },
            Provider::TokenFile(file) => file.poll(services).map_ok(Credential::token),
            Provider::Renewed(renewer) => renewer.supply(now),
        };
        if let Poll::Ready(answer) = answer {
            for id in std::mem::take(&mut self.waiting) {
                let answer = answer.as_ref().cloned().map_err(String::as_str);
                client.borrow_mut().handle(id, Event::Credential(answer), now);
            }
        }
        deadline
    }

    /// Returns what a service has given, for a successor to [inherit](Self::inherit).
    pub fn into_cache(self) -> Option<Cache> {
        match self.provider {
            Provider::Renewed(renewer) => Some(renewer.into_cache()),
            _ => None,
        }
    }

    pub fn inherit(&mut self, cache: Cache) {
        if let Provider::Renewed(renewer) = &mut self.provider {
            renewer.inherit(cache);
        }
    }

    /// Returns the connection to an endpoint, while there is one.
    pub fn socket(&self) -> Option<&Socket> {
        match &self.provider {
            Provider::Renewed(renewer) => renewer.socket(),
            _ => None,
        }
    }
}
