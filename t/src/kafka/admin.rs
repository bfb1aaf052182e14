//! Asks and changes a running cluster, with the `kafka-protocol` crate.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_partition_reassignments_request::*;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::Ports;
use crate::kcat::{self, Record};
use crate::server::{read_frame, write_frame};
use crate::{unique, wait_for, wait_until};

const TOPIC_ALREADY_EXISTS: i16 = 36;

#[derive(Clone)]
pub struct Admin {
    pub ports: Vec<Ports>,
    /// A node that is not asked, because it would not answer.
    pub avoided: Option<usize>,
    pub(super) data: PathBuf,
}

impl Admin {
    pub fn brokers(&self) -> String {
        let addresses = self.ports.iter().map(|ports| format!("127.0.0.1:{}", ports.plain));
        addresses.collect::<Vec<_>>().join(",")
    }

    pub fn read(&self, topic: &str) -> Vec<Record> {
        kcat::read(&self.brokers(), topic)
    }

    #[track_caller]
    pub fn wait_for_records(&self, topic: &str, count: usize) -> Vec<Record> {
        kcat::wait_for_records(&self.brokers(), topic, count)
    }

    /// Returns each partition's next offset, if all have a leader that answers.
    pub fn ends(&self, name: &str) -> Option<Vec<usize>> {
        let end = |partition: MetadataResponsePartition| {
            let latest =
                ListOffsetsPartition::default().with_partition_index(partition.partition_index);
            let topic = ListOffsetsTopic::default().with_name(text(name).into());
            let topics = vec![topic.with_partitions(vec![latest.with_timestamp(-1)])];
            let request =
                ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics);
            let response = self.ask(partition.leader_id.0.try_into().ok()?, &request, 1)?;
            response.topics[0].partitions[0].offset.try_into().ok()
        };
        self.partitions(name).into_iter().map(end).collect()
    }

    /// Returns zero while that cannot be told.
    pub fn count_records(&self, name: &str) -> usize {
        self.ends(name).map_or(0, |ends| ends.iter().sum())
    }

    /// Returns the size of the first partition's log on the first node.
    pub fn stored_bytes(&self, name: &str) -> u64 {
        fs::metadata(self.data.join(format!("0/{name}-0/{:020}.log", 0))).unwrap().len()
    }

    /// Returns its name.
    pub fn new_topic(&self, partitions: usize) -> String {
        let name = unique("topic");
        self.create_topic(&name, partitions, &[]);
        name
    }

    /// The topic has a replica on every node.
    pub fn create_topic(&self, name: &str, partitions: usize, settings: &[(&str, &str)]) {
        let setting = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions as i32)
            .with_replication_factor(self.ports.len() as i16)
            .with_configs(settings.iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        wait_until("the topic to be created", || {
            let code = self.ask_controller(&request, 2).map(|it| it.topics[0].error_code);
            matches!(code, Some(0 | TOPIC_ALREADY_EXISTS))
                && self.partitions(name).len() == partitions
        });
        self.wait_until_in_sync(name);
        // A broker names itself the leader a little before it takes requests.
        wait_until("the leaders to serve", || self.ends(name).is_some());
    }

    pub fn delete_topic(&self, name: &str) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name).into()]);
        self.ask_controller(&request.with_timeout_ms(10_000), 1).unwrap();
        wait_until("the topic to go", || self.partitions(name).is_empty());
    }

    /// It works from Kafka 1.0 on.
    pub fn grow_topic(&self, name: &str, partitions: usize) {
        let topic =
            CreatePartitionsTopic::default().with_name(text(name).into()).with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_timeout_ms(10_000)
            .with_topics(vec![topic.with_count(partitions as i32)]);
        wait_until("more partitions", || {
            self.ask_controller(&request, 0);
            self.partitions(name).len() == partitions
        });
    }

    /// It works from Kafka 2.4 on.
    pub fn reassign(&self, name: &str, partition: usize, nodes: &[usize]) {
        let replicas: Vec<BrokerId> = nodes.iter().map(|&node| (node as i32).into()).collect();
        let moved = ReassignablePartition::default().with_partition_index(partition as i32);
        let moved = vec![moved.with_replicas(Some(replicas.clone()))];
        let topic =
            ReassignableTopic::default().with_name(text(name).into()).with_partitions(moved);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        wait_until("the reassignment", || {
            self.ask_controller(&request, 0);
            self.partitions(name).get(partition).is_some_and(|it| it.replica_nodes == replicas)
        });
    }

    /// Sets it for both hashes. Returns once the broker knows it.
    pub fn set_scram_password(&self, user: &str, password: &str) {
        let password = password.as_bytes();
        let salt = unique("salt");
        let keys = [
            pbkdf2::pbkdf2_hmac_array::<sha2::Sha256, 32>(password, salt.as_bytes(), 4096).to_vec(),
            pbkdf2::pbkdf2_hmac_array::<sha2::Sha512, 64>(password, salt.as_bytes(), 4096).to_vec(),
        ];
        for (mechanism, key) in (1..).zip(keys) {
            let credential = ScramCredentialUpsertion::default()
                .with_name(text(user))
                .with_mechanism(mechanism)
                .with_iterations(4096)
                .with_salt(salt.clone().into())
                .with_salted_password(key.into());
            let request =
                AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
            assert_eq!(self.ask_controller(&request, 0).unwrap().results[0].error_code, 0);
        }
        self.catch_up();
    }

    /// Lets `user` write to a topic, or only see it.
    pub fn allow(&self, user: &str, topic: &str, may_write: bool) {
        let rule = AclCreation::default()
            .with_resource_type(2)
            .with_resource_name(text(topic))
            .with_principal(text(&format!("User:{user}")))
            .with_host(text("*"))
            .with_operation(if may_write { 4 } else { 8 })
            .with_permission_type(3);
        let request = CreateAclsRequest::default().with_creations(vec![rule]);
        assert_eq!(self.ask_controller(&request, 1).unwrap().results[0].error_code, 0);
        self.catch_up();
    }

    /// It works from Kafka 2.6 on.
    pub fn set_quota(&self, client_id: &str, bytes_per_second: usize) {
        let client = EntityData::default()
            .with_entity_type(text("client-id"))
            .with_entity_name(Some(text(client_id)));
        let rate = OpData::default()
            .with_key(text("producer_byte_rate"))
            .with_value(bytes_per_second as f64);
        let entry = EntryData::default().with_entity(vec![client]).with_ops(vec![rate]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        assert_eq!(self.ask_controller(&request, 0).unwrap().entries[0].error_code, 0);
        self.catch_up();
    }

    /// Brokers apply changes in order, so one that has a new topic has everything before it.
    fn catch_up(&self) {
        self.new_topic(1);
    }

    /// Returns them by index, or none if the topic does not exist. Asking does not create it.
    pub fn partitions(&self, name: &str) -> Vec<MetadataResponsePartition> {
        let cluster =
            wait_for("metadata", || (0..self.ports.len()).find_map(|node| self.describe(node)));
        partitions_in(cluster, name)
    }

    pub fn leader(&self, name: &str, partition: usize) -> usize {
        wait_for("a leader", || self.partitions(name).get(partition)?.leader_id.0.try_into().ok())
    }

    /// Waits until every node says that all of the topic's replicas are in sync.
    pub fn wait_until_in_sync(&self, name: &str) {
        let is_in_sync = |it: &MetadataResponsePartition| {
            it.leader_id.0 >= 0 && it.isr_nodes.len() == it.replica_nodes.len()
        };
        for node in 0..self.ports.len() {
            wait_until("replicas to catch up", || {
                let partitions =
                    self.describe(node).map_or(Vec::new(), |it| partitions_in(it, name));
                !partitions.is_empty() && partitions.iter().all(is_in_sync)
            });
        }
    }

    /// A new broker refuses the first request for one, which a test would see as an error.
    pub(super) fn wait_for_producer_ids(&self) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        for node in 0..self.ports.len() {
            wait_until("a producer id", || {
                self.ask(node, &request, 0).is_some_and(|it| it.error_code == 0)
            });
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        let nodes = self.ports.len();
        (0..nodes).all(|node| self.describe(node).is_some_and(|it| it.brokers.len() == nodes))
    }

    pub fn describe(&self, node: usize) -> Option<MetadataResponse> {
        self.ask(node, &MetadataRequest::default().with_topics(None), 4)
    }

    pub fn ask_controller<R: Request>(&self, request: &R, version: i16) -> Option<R::Response> {
        let controller = (0..self.ports.len()).find_map(|node| self.describe(node))?.controller_id;
        self.ask(controller.0.try_into().ok()?, request, version)
    }

    pub fn ask<R: Request>(&self, node: usize, request: &R, version: i16) -> Option<R::Response> {
        let ports = self.ports.get(node).filter(|_| self.avoided != Some(node))?;
        let stream = TcpStream::connect(("127.0.0.1", ports.plain)).ok()?;
        exchange(&stream, request, version)
    }
}

pub(super) fn exchange<R: Request>(
    stream: &TcpStream,
    request: &R,
    version: i16,
) -> Option<R::Response> {
    stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut out = Vec::new();
    header
        .with_client_id(Some(text("admin")))
        .encode(&mut out, R::header_version(version))
        .unwrap();
    request.encode(&mut out, version).unwrap();
    write_frame(stream, &out).ok()?;
    let mut frame = Bytes::from(read_frame(stream).ok()?);
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(&mut frame, version).unwrap())
}

fn partitions_in(cluster: MetadataResponse, name: &str) -> Vec<MetadataResponsePartition> {
    let topic = cluster.topics.into_iter().find(|topic| topic.name == Some(text(name).into()));
    let mut partitions = topic.map_or(Vec::new(), |topic| topic.partitions);
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}
