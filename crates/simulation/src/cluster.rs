//! The model cluster's state. `broker.rs` answers requests from it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ngx_kafka_client::Millis;

use crate::log::Log;
use crate::sasl::{LoginScript, SaslCounts, SaslRules};

pub const BROKERS: usize = 3;

pub struct Cluster {
    pub id: u32,
    pub brokers: Vec<Broker>,
    /// What the controller knows.
    pub view: View,
    /// The key is a topic id and a partition. The logs of deleted topics stay, for the audit.
    pub logs: BTreeMap<(u128, usize), Log>,
    pub rules: Rules,
    pub next_producer_id: i64,
    /// Every API key and version that has been decoded.
    pub seen: BTreeSet<(i16, i16)>,
    /// How many requests came, by API key.
    pub requests: BTreeMap<i16, usize>,
    /// How many topics Metadata requests have named.
    pub lookups: usize,
    /// How often a lagging broker has given a topic fewer partitions than it has, by its name.
    pub undercounts: BTreeMap<String, usize>,
    /// The name of every topic that there has been, by its id.
    pub names: BTreeMap<u128, String>,
    pub sasl_counts: SaslCounts,
    pub login_script: Option<LoginScript>,
    /// Once it is `Some`, it counts the requests that each record has come in, by its number.
    pub arrivals: Option<BTreeMap<u64, u32>>,
}

pub struct Broker {
    pub address: SocketAddr,
    pub is_up: bool,
    pub is_frozen: bool,
    /// What it tells clients while it lags behind the controller.
    pub stale: Option<View>,
}

#[derive(Clone, Default)]
pub struct View {
    pub brokers: BTreeMap<usize, SocketAddr>,
    pub topics: BTreeMap<String, Topic>,
}

#[derive(Clone)]
pub struct Topic {
    pub id: u128,
    pub partitions: Vec<Partition>,
    pub is_forbidden: bool,
}

#[derive(Clone)]
pub struct Partition {
    pub leader: Option<usize>,
    pub epoch: i32,
    pub lacks_replicas: bool,
}

#[derive(Clone)]
pub struct Rules {
    /// The highest versions of Produce, Metadata, ApiVersions and InitProducerId.
    pub versions: [i16; 4],
    pub max_batch: usize,
    pub throttle_ms: i32,
    pub gives_hints: bool,
    /// Whether a duplicate gets error 46 rather than its offset.
    pub names_duplicates: bool,
    pub producer_id_error: i16,
    pub metadata_error: i16,
    /// How long any answer takes to arrive, and how much longer one to a Produce does.
    pub latency: Millis,
    pub produce_latency: Millis,
    /// Any broker takes any partition, and each Metadata answer names other leaders.
    pub spreads_load: bool,
    /// What every compressed batch gets, unless it is zero.
    pub codec_error: i16,
    /// A batch gets one of `errors` with this chance in a hundred.
    pub error_rate: u8,
    pub errors: Vec<i16>,
    /// With this, every connection must log in.
    pub sasl: Option<SaslRules>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

impl Cluster {
    pub fn new() -> Self {
        let broker = |index| Broker {
            address: SocketAddr::new(IpAddr::from([127, 0, 0, 1 + index as u8]), 9092),
            is_up: true,
            is_frozen: false,
            stale: None,
        };
        let brokers: Vec<_> = (0..BROKERS).map(broker).collect();
        let view = View {
            brokers: brokers.iter().map(|it| it.address).enumerate().collect(),
            ..View::default()
        };
        let rules = Rules {
            versions: [13, 13, 4, 5],
            max_batch: usize::MAX,
            throttle_ms: 0,
            gives_hints: true,
            names_duplicates: false,
            producer_id_error: 0,
            metadata_error: 0,
            latency: 0,
            produce_latency: 0,
            spreads_load: false,
            codec_error: 0,
            error_rate: 0,
            errors: Vec::new(),
            sasl: None,
        };
        Self {
            id: 1,
            brokers,
            view,
            logs: BTreeMap::new(),
            rules,
            next_producer_id: 0,
            lookups: 0,
            undercounts: BTreeMap::new(),
            seen: BTreeSet::new(),
            requests: BTreeMap::new(),
            names: BTreeMap::new(),
            sasl_counts: SaslCounts::default(),
            login_script: None,
            arrivals: None,
        }
    }

    /// Replaces any topic of that name. Partition `n` starts on broker `n`, modulo their number.
    pub fn create_topic(&mut self, name: &str, partitions: usize) {
        let topic =
            Topic { id: self.names.len() as u128 + 1, partitions: Vec::new(), is_forbidden: false };
        self.names.insert(topic.id, name.into());
        self.view.topics.insert(name.into(), topic);
        (0..partitions).for_each(|_| self.add_partition(name));
    }

    pub fn add_partition(&mut self, name: &str) {
        let partitions = &mut self.topic(name).partitions;
        partitions.push(Partition {
            leader: Some(partitions.len() % BROKERS),
            epoch: 0,
            lacks_replicas: false,
        });
    }

    pub fn topic(&mut self, name: &str) -> &mut Topic {
        self.view.topics.get_mut(name).unwrap()
    }

    pub fn partitions(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.view.topics.values_mut().flat_map(|topic| &mut topic.partitions)
    }

    /// The controller notices that a broker is gone, and gives its partitions to the next.
    pub fn fence(&mut self, broker: usize) {
        self.view.brokers.remove(&broker);
        let heir = self.view.brokers.keys().next().copied();
        self.partitions().filter(|it| it.leader == Some(broker)).for_each(|it| it.elect(heir));
    }

    pub fn revive(&mut self, index: usize) {
        let broker = &mut self.brokers[index];
        broker.is_up = true;
        broker.is_frozen = false;
        broker.stale = None;
        self.view.brokers.insert(index, broker.address);
        self.partitions().filter(|it| it.leader.is_none()).for_each(|it| it.elect(Some(index)));
    }

    /// Returns how many records each of a topic's partitions has.
    pub fn counts(&self, name: &str) -> Vec<usize> {
        let topic = &self.view.topics[name];
        let count = |index| self.logs.get(&(topic.id, index)).map_or(0, |log| log.records.len());
        (0..topic.partitions.len()).map(count).collect()
    }
}

impl Partition {
    pub fn elect(&mut self, leader: Option<usize>) {
        self.leader = leader;
        self.epoch += 1;
    }
}
