//! A model broker's answers, decoded and encoded by the `kafka-protocol` crate.

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes, decode_request_header_from_buffer};
use kafka_protocol::records::{Compression, Record, RecordBatchDecoder};
use ngx_kafka_client::Millis;
use ngx_kafka_testkit::{Rng, pick};

use crate::cluster::{BROKERS, Cluster, View};
use crate::log::{Appended, number};
use crate::sasl::SaslSession;

/// The byte after a record's number, if the broker is to reject it.
pub const POISON: u8 = b'!';

/// Errors that Kafka raises only before it appends. With any other, it may have.
const BEFORE_APPEND: [i16; 15] = [2, 10, 17, 18, 19, 21, 29, 31, 32, 42, 43, 44, 76, 87, 89];
/// Errors that come from its memory of the producer.
const ABOUT_PRODUCER: [i16; 5] = [45, 47, 49, 59, 90];

const APIS: [ApiKey; 4] =
    [ApiKey::Produce, ApiKey::Metadata, ApiKey::ApiVersions, ApiKey::InitProducerId];

pub(crate) enum Reply {
    Frame {
        bytes: Vec<u8>,
        /// The broker will not read for this long.
        throttle: i32,
        latency: Millis,
    },
    Nothing,
    Close,
}

fn decode<T: Decodable>(mut body: Bytes, version: i16) -> T {
    let request = T::decode(&mut body, version).unwrap();
    assert!(body.is_empty(), "bytes after the request");
    request
}

impl Cluster {
    pub(crate) fn answer(
        &mut self,
        broker: usize,
        mut frame: Bytes,
        session: &mut SaslSession,
        rng: &mut Rng,
        now: Millis,
    ) -> Reply {
        let header = decode_request_header_from_buffer(&mut frame).unwrap();
        let api = ApiKey::try_from(header.request_api_key).unwrap();
        let version = header.request_api_version;
        let max = self.offered().find(|&(offered, _)| offered == api).map_or(-1, |(_, max)| max);
        assert!(version <= max || api == ApiKey::ApiVersions, "{api:?} {version} was not offered");
        if self.rules.sasl.is_some() && !session.admits(api, &mut self.sasl_counts, now) {
            return Reply::Close;
        }
        self.seen.insert((api as i16, version));
        *self.requests.entry(api as i16).or_default() += 1;

        let mut out = vec![0; 4];
        let mut throttle = 0;
        let reply = ResponseHeader::default().with_correlation_id(header.correlation_id);
        reply.encode(&mut out, api.response_header_version(version)).unwrap();
        match api {
            ApiKey::ApiVersions => {
                decode::<ApiVersionsRequest>(frame, version);
                let (code, version) = if version > max { (35, 0) } else { (0, version) };
                self.versions().with_error_code(code).encode(&mut out, version)
            }
            ApiKey::Metadata => {
                throttle = if version >= 6 { self.rules.throttle_ms } else { 0 };
                let response = self.metadata(broker, decode(frame, version), version);
                response.with_throttle_time_ms(throttle).encode(&mut out, version)
            }
            ApiKey::InitProducerId => {
                assert_eq!(decode::<InitProducerIdRequest>(frame, version).transactional_id, None);
                self.next_producer_id += 1;
                let response = InitProducerIdResponse::default()
                    .with_producer_id(self.next_producer_id.into());
                // Some ids are about to run out of epochs.
                let epoch = pick(rng, &[0, 0, i16::MAX - 1]);
                response
                    .with_producer_epoch(epoch)
                    .with_error_code(self.rules.producer_id_error)
                    .encode(&mut out, version)
            }
            ApiKey::SaslHandshake => {
                session.handshake(decode(frame, version), now).encode(&mut out, version)
            }
            ApiKey::SaslAuthenticate => {
                let rules = self.rules.sasl.as_ref().unwrap();
                let request = decode(frame, version);
                let response = match &mut self.login_script {
                    Some(script) => script.hear(request),
                    None => session.authenticate(request, rules, &mut self.sasl_counts, now),
                };
                response.encode(&mut out, version)
            }
            _ => {
                let request: ProduceRequest = decode(frame, version);
                let acks = request.acks;
                let response = self.produce(broker, request, version, rng);
                let mut partitions =
                    response.responses.iter().flat_map(|it| &it.partition_responses);
                if acks == 0 {
                    return if partitions.any(|it| it.error_code != 0) {
                        Reply::Close
                    } else {
                        Reply::Nothing
                    };
                }
                throttle = if version >= 6 { self.rules.throttle_ms } else { 0 };
                response.with_throttle_time_ms(throttle).encode(&mut out, version)
            }
        }
        .unwrap();
        let len = out.len() as u32 - 4;
        out[..4].copy_from_slice(&len.to_be_bytes());
        let extra = if api == ApiKey::Produce { self.rules.produce_latency } else { 0 };
        Reply::Frame { bytes: out, throttle, latency: self.rules.latency + extra }
    }

    /// Returns each kind of request that the brokers take, with its highest version.
    fn offered(&self) -> impl Iterator<Item = (ApiKey, i16)> {
        let sasl = self.rules.sasl.iter().flat_map(|rules| {
            [(ApiKey::SaslHandshake, 1), (ApiKey::SaslAuthenticate, rules.version)]
        });
        APIS.into_iter().zip(self.rules.versions).filter(|(_, max)| *max >= 0).chain(sasl)
    }

    fn versions(&self) -> ApiVersionsResponse {
        let apis = self
            .offered()
            .map(|(api, max)| ApiVersion::default().with_api_key(api as i16).with_max_version(max));
        ApiVersionsResponse::default().with_api_keys(apis.collect())
    }

    fn metadata(
        &mut self,
        broker: usize,
        request: MetadataRequest,
        version: i16,
    ) -> MetadataResponse {
        let names: Vec<String> = match request.topics {
            Some(topics) => {
                topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
            }
            None => self.view.topics.keys().cloned().collect(),
        };
        self.lookups += names.len();
        if self.rules.spreads_load {
            self.partitions().for_each(|it| it.elect(it.leader.map(|now| (now + 1) % BROKERS)));
        }
        let view = self.brokers[broker].stale.as_ref().unwrap_or(&self.view);
        for name in &names {
            let count = |view: &View| view.topics.get(name).map(|topic| topic.partitions.len());
            if count(view).is_some_and(|told| Some(told) < count(&self.view)) {
                *self.undercounts.entry(name.clone()).or_default() += 1;
            }
        }
        let topics = names.iter().map(|name| {
            let described = MetadataResponseTopic::default().with_name(Some(text(name).into()));
            let Some(topic) = view.topics.get(name) else { return described.with_error_code(3) };
            if topic.is_forbidden {
                return described.with_error_code(29);
            }
            let partitions = topic.partitions.iter().zip(0..).map(|(partition, index)| {
                let leader = partition.leader.map_or(-1, |leader| leader as i32);
                let described = MetadataResponsePartition::default().with_partition_index(index);
                described.with_leader_id(leader.into()).with_leader_epoch(partition.epoch)
            });
            described
                .with_topic_id(uuid::Uuid::from_u128(topic.id))
                .with_partitions(partitions.collect())
        });
        let brokers = view.brokers.iter().map(|(&id, address)| {
            let described = MetadataResponseBroker::default().with_node_id((id as i32).into());
            described.with_host(text(&address.ip().to_string())).with_port(address.port().into())
        });
        let response = MetadataResponse::default()
            .with_cluster_id(Some(text(&self.id.to_string())))
            .with_error_code(if version >= 13 { self.rules.metadata_error } else { 0 })
            .with_brokers(brokers.collect())
            .with_topics(topics.collect());
        for name in names.iter().filter(|_| request.allow_auto_topic_creation) {
            if !self.view.topics.contains_key(name) {
                self.create_topic(name, 2);
            }
        }
        response
    }

    fn produce(
        &mut self,
        broker: usize,
        request: ProduceRequest,
        version: i16,
        rng: &mut Rng,
    ) -> ProduceResponse {
        let mut response = ProduceResponse::default();
        for data in request.topic_data {
            let mut topics = self.view.topics.iter();
            let name =
                topics.find(|(name, it)| **name == **data.name || it.id == data.topic_id.as_u128());
            let name = name.map(|(name, _)| name.clone());
            let mut answers =
                TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
            for partition in data.partition_data {
                let index = partition.index;
                let bytes = partition.records.unwrap();
                let mut answer = match &name {
                    Some(name) => self.write(broker, name, index as usize, bytes, version, rng),
                    None => refusal(if version >= 13 { 100 } else { 3 }),
                };
                let leader = answer.current_leader.leader_id;
                if let Some(address) = self.view.brokers.get(&(leader.0 as usize)) {
                    let endpoint = NodeEndpoint::default()
                        .with_node_id(leader)
                        .with_port(address.port().into());
                    response
                        .node_endpoints
                        .push(endpoint.with_host(text(&address.ip().to_string())));
                }
                answer.index = index;
                answers.partition_responses.push(answer);
            }
            rng.shuffle(&mut answers.partition_responses);
            response.responses.push(answers);
        }
        rng.shuffle(&mut response.responses);
        response
    }

    fn write(
        &mut self,
        broker: usize,
        name: &str,
        index: usize,
        mut bytes: Bytes,
        version: i16,
        rng: &mut Rng,
    ) -> PartitionProduceResponse {
        let size = bytes.len();
        let batch = RecordBatchDecoder::decode(&mut bytes).unwrap();
        assert!(bytes.is_empty() && !batch.records.is_empty(), "not exactly one batch");
        assert!(version >= 7 || batch.compression != Compression::Zstd);
        let rules = &self.rules;
        let topic = &self.view.topics[name];
        let records = &batch.records[..];
        if let Some(arrivals) = &mut self.arrivals {
            for record in records {
                *arrivals.entry(number(record)).or_default() += 1;
            }
        }
        let Some(partition) = topic.partitions.get(index) else { return refusal(3) };
        if partition.leader != Some(broker) && !rules.spreads_load {
            let mut answer = refusal(6);
            if let (Some(leader), 10.., true) = (partition.leader, version, rules.gives_hints) {
                answer.current_leader.leader_id = (leader as i32).into();
                answer.current_leader.leader_epoch = partition.epoch;
            }
            return answer;
        }

        // All of these precede the search for a duplicate.
        let error = (rng.u8(..100) < rules.error_rate).then(|| pick(rng, &rules.errors));
        let poisoned = poisoned(records, version);
        match error {
            _ if topic.is_forbidden => return refusal(29),
            _ if rules.codec_error != 0 && batch.compression != Compression::None => {
                return refusal(rules.codec_error);
            }
            _ if partition.lacks_replicas => return refusal(19),
            _ if size > rules.max_batch => return refusal(10),
            _ if poisoned.is_some() => {
                return refusal(87).with_record_errors(poisoned.unwrap_or_default());
            }
            Some(code) if BEFORE_APPEND.contains(&code) => return refusal(code),
            _ => {}
        }

        let log = self.logs.entry((topic.id, index)).or_default();
        let about_producer = error.filter(|code| ABOUT_PRODUCER.contains(code));
        let late_error = error.filter(|_| about_producer.is_none());
        if let Some(code) = about_producer {
            log.spoil(records, code);
        }
        if let Some(code) = late_error.filter(|_| rng.bool()) {
            return refusal(code);
        }
        match (log.append(records), late_error) {
            (Err(code), _) | (_, Some(code)) => refusal(code),
            (Ok(Appended::Duplicate(_)), _) if rules.names_duplicates => refusal(46),
            (Ok(Appended::At(offset) | Appended::Duplicate(offset)), _) => {
                refusal(0).with_base_offset(offset)
            }
        }
    }
}

/// Returns `None` when the batch is clean. Old versions cannot say which records are not.
fn poisoned(records: &[Record], version: i16) -> Option<Vec<BatchIndexAndErrorMessage>> {
    let bad =
        records.iter().zip(0..).filter(|(record, _)| record.value.as_ref().unwrap()[8] == POISON);
    let bad: Vec<_> =
        bad.map(|(_, at)| BatchIndexAndErrorMessage::default().with_batch_index(at)).collect();
    (!bad.is_empty()).then(|| if version >= 8 { bad } else { Vec::new() })
}

fn refusal(code: i16) -> PartitionProduceResponse {
    PartitionProduceResponse::default().with_error_code(code).with_base_offset(-1)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}
