//! Finds out whether records could be written, without writing one or creating a topic.
//!
//! A round asks a configured broker about the topics, and then logs in to each of their leaders.
//! The connections are not a producer's, so a check holds up no record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::network::{Connection, Network, News};
use crate::report::Notices;
use crate::wake::Wake;
use crate::wire::{self, Api, ErrorCode, metadata};
use crate::{
    Acks, Action, Address, AutoCreate, Backoff, Client, Config, ConnectionId, Event, Fault, Millis,
    Notice,
};

/// A configured address has this long to itself, before the next is tried as well.
const HEAD_START: Millis = 300;
/// After a silence this long, what is known so far is reported. The round goes on.
const SILENCE: Millis = 4_000;
/// No more connections than this are being opened at a time.
const AT_ONCE: usize = 8;
/// Leaders beyond this many are not tried.
const MAX_LEADERS: usize = 128;

/// What a round has shown. Text from brokers in it is escaped.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    /// Each topic has a partition that would take a record.
    pub is_ready: bool,
    /// A broker can be down while the others are enough.
    pub problems: Vec<String>,
    /// Each comes with whether it is up.
    pub brokers: Vec<(Address, bool)>,
}

/// It is driven as a [`Client`].
pub struct Checker {
    config: Config,
    topics: Vec<String>,
    network: Network<()>,
    round: Option<Round>,
    reports: VecDeque<Report>,
    wake: Wake,
}

struct Round {
    /// These are the configured addresses until one has answered, and then the leaders.
    visits: Vec<Visit>,
    /// For each topic, its leaders or what is wrong with it. It is `None` until an answer.
    topics: Option<Vec<Result<Vec<Address>, String>>>,
    next_seed_at: Millis,
    next_report_at: Millis,
}

struct Visit {
    address: Address,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Waiting,
    Connecting,
    Asked,
    Up,
    Down(String),
}

impl Checker {
    /// `seed` is as for a producer, and `topics` are valid names that differ.
    pub fn new(mut config: Config, topics: Vec<String>, seed: u128) -> Self {
        fastrand::Rng::with_seed(seed as u64).shuffle(&mut config.brokers);
        config.acks = Acks::All;
        config.retry_backoff = Backoff { first: 1, max: 1 };
        let network = Network::new(&config, seed);
        Self { config, topics, network, round: None, reports: VecDeque::new(), wake: Wake::NEVER }
    }

    /// Begins a round, unless one is under way.
    pub fn start(&mut self, now: Millis) {
        self.round.get_or_insert_with(|| Round {
            visits: self.config.brokers.iter().cloned().map(Visit::new).collect(),
            topics: None,
            next_seed_at: now,
            next_report_at: now + SILENCE,
        });
        self.wake.at_once();
    }

    pub fn is_running(&self) -> bool {
        self.round.is_some()
    }

    pub fn poll_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    fn send_questions(&mut self, now: Millis) {
        let Some(round) = &mut self.round else { return };
        round.begin_visits(&mut self.wake, now);
        for visit in round.visits.iter_mut().filter(|it| it.state == State::Connecting) {
            let id = self.network.add_seed(visit.address.clone());
            let Some(node) = self.network.node_mut(id) else { continue };
            node.want();
            let Some(connection) = &mut node.connection else { continue };
            let Some(versions) = connection.versions() else { continue };
            let client_id = &self.config.client_id;
            let request = if round.topics.is_none() && !self.topics.is_empty() {
                let names: Vec<_> = self.topics.iter().map(String::as_bytes).collect();
                metadata::request_with_rights(versions.metadata, client_id, &names)
            } else {
                // Only a request shows whether the listener wants a login. This one names no topic.
                metadata::request(versions.metadata, client_id, &[], true)
            };
            connection.send(request, (), true, now);
            visit.state = State::Asked;
        }
    }

    fn receive(&mut self, id: ConnectionId, now: Millis) -> Result<(), Fault> {
        let Some(answer) = self.network.next_answer(id, &self.config, now)? else { return Ok(()) };
        let response: metadata::Response =
            wire::decode(Api::Metadata, answer.version, answer.body())
                .map_err(|_| Fault::Malformed(Api::Metadata))?;
        if response.error != ErrorCode::NONE {
            return Err(Fault::Refused(Api::Metadata, response.error));
        }
        self.conclude_visit(id, State::Up);
        if self.round.as_ref().is_some_and(|round| round.topics.is_none()) {
            self.visit_leaders(id, &response);
        }
        Ok(())
    }

    /// `answered` is the connection that has brought the response.
    fn visit_leaders(&mut self, answered: ConnectionId, response: &metadata::Response) {
        let others = self.network.connections().filter(|it| it.idle_since().is_none());
        for id in others.map(|it| it.id).filter(|&id| id != answered).collect::<Vec<_>>() {
            self.network.close(id.node);
        }
        let Some(round) = &mut self.round else { return };
        let may_create = self.config.auto_create_topics != AutoCreate::Off;
        let mut described: BTreeMap<_, _> =
            response.topics.clone().map(|it| (it.name, it)).collect();
        let judge =
            |name: &String| leaders_of(described.remove(name.as_bytes()), response, may_create);
        let topics: Vec<_> = self.topics.iter().map(judge).collect();
        let leaders = || topics.iter().flatten().flatten();
        // A configured address is of no more interest, unless it is all that there is to report.
        round.visits.retain(|visit| {
            visit.state == State::Up
                && (leaders().next().is_none() || leaders().any(|it| *it == visit.address))
        });
        // Each topic's first leader comes before any second one.
        let firsts = topics.iter().flatten().filter_map(|leaders| leaders.first());
        for address in firsts.chain(leaders()) {
            if round.visits.len() < MAX_LEADERS && round.state_of(address).is_none() {
                round.visits.push(Visit::new(address.clone()));
            }
        }
        round.topics = Some(topics);
    }

    fn fail(&mut self, id: ConnectionId, fault: Fault, now: Millis) {
        self.network.fail(id, &fault, &self.config, &mut Notices::default(), now);
        // Another connection may have replaced it, as to the name's next address.
        let is_replaced = self.network.node(id.node).is_some_and(|node| node.connection.is_some());
        let state = if is_replaced { State::Connecting } else { State::Down(fault.to_string()) };
        self.conclude_visit(id, state);
    }

    fn conclude_visit(&mut self, id: ConnectionId, state: State) {
        let (Some(round), Some(node)) = (&mut self.round, self.network.node(id.node)) else {
            return;
        };
        if let Some(visit) = round.visits.iter_mut().find(|it| it.address == node.address) {
            visit.state = state;
        }
    }

    fn report_if_due(&mut self, now: Millis) {
        let Some(round) = &mut self.round else { return };
        let is_over = round.visits.iter().all(|it| matches!(it.state, State::Up | State::Down(_)));
        if is_over || self.wake.reached(round.next_report_at, now) {
            self.reports.push_back(round.report(&self.topics));
            round.next_report_at = now + SILENCE;
            self.wake.at(round.next_report_at);
        }
        self.round.take_if(|_| is_over);
    }
}

impl Round {
    fn begin_visits(&mut self, wake: &mut Wake, now: Millis) {
        let is_under_way = |it: &&Visit| matches!(it.state, State::Connecting | State::Asked);
        let begun = self.visits.iter().filter(is_under_way).count();
        let waiting = self.visits.iter_mut().filter(|it| it.state == State::Waiting);
        for (under_way, visit) in (begun..AT_ONCE).zip(waiting) {
            let is_held_back =
                self.topics.is_none() && under_way > 0 && !wake.reached(self.next_seed_at, now);
            if is_held_back {
                return;
            }
            visit.state = State::Connecting;
            self.next_seed_at = now + HEAD_START;
        }
    }

    fn state_of(&self, address: &Address) -> Option<&State> {
        self.visits.iter().find(|visit| visit.address == *address).map(|visit| &visit.state)
    }

    fn report(&self, names: &[String]) -> Report {
        let mut report = Report { is_ready: self.topics.is_some(), ..Report::default() };
        for (name, leaders) in names.iter().zip(self.topics.iter().flatten()) {
            let is_up = |leader| self.state_of(leader) == Some(&State::Up);
            let problem = match leaders {
                Ok(leaders) if leaders.iter().any(is_up) => continue,
                Ok(_) => "no broker that leads it can be used",
                Err(problem) => problem,
            };
            report.is_ready = false;
            report.problems.push(format!("topic \"{name}\": {problem}"));
        }
        for Visit { address, state } in &self.visits {
            let problem = match state {
                State::Waiting => continue,
                State::Up => None,
                State::Down(fault) => Some(fault.clone()),
                State::Connecting | State::Asked => {
                    Some(format!("no answer for {} seconds", SILENCE / 1000))
                }
            };
            report.brokers.push((address.clone(), problem.is_none()));
            report.problems.extend(problem.map(|text| format!("broker {address}: {text}")));
        }
        report
    }
}

impl Visit {
    fn new(address: Address) -> Self {
        Self { address, state: State::Waiting }
    }
}

impl Client for Checker {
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
        self.report_if_due(now);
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
        if let (Some(round), Event::Received(_)) = (&mut self.round, &event) {
            round.next_report_at = now + SILENCE;
        }
        let result = match self.network.handle(id, event, &self.config, now) {
            Some(News::Failed(fault)) => Err(fault),
            Some(News::Received) => self.receive(id, now),
            _ => Ok(()),
        };
        if let Err(fault) = result {
            self.fail(id, fault, now);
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

/// Returns the brokers that lead a topic's partitions, or why it cannot be written.
fn leaders_of(
    topic: Option<metadata::Topic>,
    response: &metadata::Response,
    may_create: bool,
) -> Result<Vec<Address>, String> {
    let topic = match topic.filter(|it| it.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) {
        None if may_create => {
            Err("it does not exist (if the brokers create topics, its first record will)".into())
        }
        None => Err("it does not exist".into()),
        Some(topic) if topic.error == ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
            Err(format!("access is denied: {}", topic.error))
        }
        Some(topic) if topic.error != ErrorCode::NONE => {
            Err(format!("it is not available: {}", topic.error))
        }
        Some(topic) if topic.forbids_writing() => Err(format!(
            "writing to it is not allowed: a record would get {}",
            ErrorCode::TOPIC_AUTHORIZATION_FAILED
        )),
        Some(topic) => Ok::<_, String>(topic),
    }?;
    let ids: BTreeSet<_> = topic.partitions.map(|partition| partition.leader.id).collect();
    let brokers = response.brokers.clone().filter(|broker| ids.contains(&broker.id));
    let addresses = brokers.filter_map(|broker| Address::new(broker.host, broker.port).ok());
    let leaders: Vec<_> = addresses.take(MAX_LEADERS).collect();
    if leaders.is_empty() { Err("none of its partitions has a leader".into()) } else { Ok(leaders) }
}
