//! Gives connections the secrets that they log in with, without blocking the worker.

use std::cell::RefCell;
use std::task::Poll;

use ngx_kafka_client::{Client, ConnectionId, Credential, Event, Millis};

use super::fetch::Fetcher;
use super::file_watch::{PasswordWatch, TokenFile};
use super::renewer::Renewer;
use super::services::Services;
use crate::config::{Cluster, CredentialOrigin};
use crate::nginx::Socket;

pub struct Credentials {
    provider: Provider,
    waiting: Vec<ConnectionId>,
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
        let provider = match cluster.credentials.as_ref()? {
            CredentialOrigin::Password(files) => {
                Provider::Password(Box::new(PasswordWatch::new(files)))
            }
            CredentialOrigin::TokenFile(path) => Provider::TokenFile(TokenFile::new(path.clone())),
            CredentialOrigin::Service(service) => {
                // The fetch ends before the connection does, whose error can then name the cause.
                let fetcher = Fetcher::new(service.clone(), connect_timeout / 2);
                Provider::Renewed(Box::new(Renewer::new(fetcher, connect_timeout, services)))
            }
        };
        Some(Self { provider, waiting: Vec::new() })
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

    /// Returns the connection to an endpoint, while there is one.
    pub fn socket(&self) -> Option<&Socket> {
        match &self.provider {
            Provider::Renewed(renewer) => renewer.socket(),
            _ => None,
        }
    }
}
