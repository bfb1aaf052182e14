//! Reading from a cluster: one question to one broker, and its answer.
//!
//! The caller says whom to ask and decides about retries. The connections are not a producer's,
//! since a broker serves each connection in order and a large fetch would hold up a Produce.

pub mod check;
mod decompress;
mod records;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

pub use records::{Fetched, Record, Unreadable};

use crate::network::{Connection, Network, News, NodeId};
use crate::report::Notices;
use crate::wake::Wake;
use crate::wire::api_versions::Supported;
use crate::wire::fetch::Source;
use crate::wire::{Api, Buffer, fetch, list_offsets, metadata};
use crate::{
    Action, Address, Breakdown, Client, Config, ConnectionId, Event, Fault, Millis, Notice,
};

/// Requests on one connection. The others wait, and can still be cancelled.
const MAX_IN_FLIGHT: usize = 16;

pub enum Question {
    /// About valid names, which the broker may create.
    Metadata {
        topics: Vec<Vec<u8>>,
        may_create: bool,
    },
    Offset {
        source: Source,
        timestamp: i64,
    },
    Fetch {
        source: Source,
        offset: i64,
        rack: Vec<u8>,
    },
}

pub struct Reply {
    pub version: i16,
    /// For [`wire::decode`](crate::wire::decode).
    pub body: Vec<u8>,
    pub supported: Vec<Supported>,
}

/// Driven as a [`Client`]. Questions go by ids of the caller's choosing.
pub struct Consumer {
    config: Config,
    network: Network<(u32, Question)>,
    waiting: BTreeMap<NodeId, VecDeque<(u32, Question)>>,
    replies: VecDeque<(u32, Result<Reply, Rc<Breakdown>>)>,
    wake: Wake,
}

impl Consumer {
    /// `seed` is as for a producer. Of `config`, only what concerns connections counts.
    pub fn new(mut config: Config, seed: u128) -> Self {
        (config.brokers, config.acks) = (Vec::new(), crate::Acks::All);
        config.retry_backoff = crate::Backoff { first: 1, max: 1 };
        let network = Network::new(&config, seed);
        Self {
            config,
            network,
            waiting: BTreeMap::new(),
            replies: VecDeque::new(),
            wake: Wake::NEVER,
        }
    }

    pub fn ask(&mut self, id: u32, broker: Address, question: Question) {
        self.waiting.entry(self.network.add_seed(broker)).or_default().push_back((id, question));
        self.wake.at_once();
    }

    /// One that has been sent is still answered.
    pub fn cancel(&mut self, id: u32) {
        self.waiting.values_mut().for_each(|questions| questions.retain(|(other, _)| *other != id));
    }

    pub fn poll_reply(&mut self) -> Option<(u32, Result<Reply, Rc<Breakdown>>)> {
        self.replies.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
            && self.network.connections().all(|open| open.contexts().count() == 0)
    }

    fn send_questions(&mut self, now: Millis) {
        self.waiting.retain(|&id, questions| {
            let Some(node) = self.network.node_mut(id).filter(|_| !questions.is_empty()) else {
                return false;
            };
            node.want();
            let Some(open) = node.connection.as_mut().filter(|open| open.versions().is_some())
            else {
                return true;
            };
            while open.contexts().count() < MAX_IN_FLIGHT
                && let Some((id, question)) = questions.pop_front()
            {
                match question.encode(open.supported(), &self.config.client_id) {
                    Ok(bytes) => open.send(bytes, (id, question), true, now),
                    Err(fault) => {
                        let address = node.address.clone();
                        self.replies.push_back((id, Err(Rc::new(Breakdown { address, fault }))));
                    }
                }
            }
            !questions.is_empty()
        });
    }

    fn fail(&mut self, id: ConnectionId, fault: Fault, now: Millis) {
        // Whoever asked is told, so nothing is logged here.
        let connection = self.network.fail(id, &fault, &self.config, &mut Notices::default(), now);
        let (Some(connection), Some(node)) = (connection, self.network.node(id.node)) else {
            return;
        };
        if connection.is_renewal_refused() {
            // Its questions were held back, and the connection that replaces it can ask them.
            let waiting = self.waiting.entry(id.node).or_default();
            let held = connection.into_unanswered().map(|(question, _)| question);
            *waiting = held.chain(waiting.drain(..)).collect();
            return;
        }
        let breakdown = Rc::new(Breakdown { address: node.address.clone(), fault });
        let unsent = if node.connection.is_none() { self.waiting.remove(&id.node) } else { None };
        let sent = connection.into_unanswered().map(|((id, _), _)| id);
        let failed = sent.chain(unsent.into_iter().flatten().map(|(id, _)| id));
        self.replies.extend(failed.map(|id| (id, Err(breakdown.clone()))));
    }
}

impl Client for Consumer {
    fn deadline(&self) -> Millis {
        self.wake.time()
    }

    fn advance(&mut self, now: Millis) {
        self.wake = Wake::NEVER;
        while let Some((id, fault)) = self.network.overdue(&self.config, now) {
            self.fail(id, fault, now);
        }
        for id in self.network.connections().map(|open| open.id).collect::<Vec<_>>() {
            self.network.connection_mut(id).map(|open| open.take_reminder(now));
        }
        self.send_questions(now);
        self.network.maintain(
            |_| false,
            &self.config,
            &mut Notices::default(),
            &mut self.wake,
            now,
        );
        self.network.forget_unused();
    }

    fn handle(&mut self, id: ConnectionId, event: Event, now: Millis) {
        self.wake.at_once();
        match self.network.handle(id, event, &self.config, now) {
            Some(News::Failed(fault)) => self.fail(id, fault, now),
            Some(News::Received) => {
                // A large answer on a slow link is no timeout.
                self.network.connection_mut(id).into_iter().for_each(|it| it.note_progress(now));
                while let Some(answer) = self.network.next_answer(id, &self.config, now).transpose()
                {
                    let answer = match answer {
                        Ok(answer) => answer,
                        Err(fault) => return self.fail(id, fault, now),
                    };
                    let supported =
                        self.network.connection(id).map_or(&[][..], Connection::supported);
                    let version = answer.version;
                    let ((id, _), body) = answer.into_parts();
                    self.replies
                        .push_back((id, Ok(Reply { version, body, supported: supported.into() })));
                }
            }
            _ => {}
        }
    }

    fn poll_action(&mut self) -> Option<Action> {
        self.network.poll_action()
    }

    fn poll_notice(&mut self) -> Option<Notice> {
        None
    }

    fn unsent(&self, connection: ConnectionId) -> Vec<&[u8]> {
        let unsent = self.network.connection(connection).and_then(Connection::unsent);
        unsent.map_or(Vec::new(), |it| vec![&it.bytes[it.written..]])
    }
}

impl Question {
    fn encode(&self, supported: &[Supported], client_id: &str) -> Result<Buffer, Fault> {
        let version = |api| {
            let shared = supported.iter().find_map(|theirs| theirs.shared(api));
            shared.ok_or(Fault::NoSharedVersion { api, too_old: false })
        };
        Ok(match self {
            Self::Metadata { topics, may_create } => {
                let names: Vec<_> = topics.iter().map(Vec::as_slice).collect();
                metadata::request(version(Api::Metadata)?, client_id, &names, *may_create)
            }
            Self::Offset { source, timestamp } => {
                list_offsets::request(version(Api::ListOffsets)?, client_id, source, *timestamp)
            }
            Self::Fetch { source, offset, rack } => {
                fetch::request(version(Api::Fetch)?, client_id, source, *offset, rack)
            }
        })
    }
}
