//! Answers of hosted services that Apache Kafka cannot be made to give.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};

pub(super) const PRODUCE: i16 = ApiKey::Produce as i16;
pub(super) const INIT_PRODUCER_ID: i16 = ApiKey::InitProducerId as i16;
pub(super) const METADATA: i16 = ApiKey::Metadata as i16;

/// Where a batch has the byte with its codec.
const CODEC_BYTE: usize = 22;
const PRODUCER_ID: usize = 43;
const REQUEST_TIMED_OUT: i16 = 7;

#[derive(Default)]
pub struct Rules {
    /// What every Produce gets, without reaching the broker.
    pub produce_error: Option<i16>,
    /// What those with a compressed batch get.
    pub codec_error: Option<i16>,
    pub producer_id_error: Option<i16>,
    /// How long after a Produce its reply comes, at the least.
    pub produce_delay: Duration,
    /// While this is set, replies to a Produce are held back.
    pub is_frozen: bool,
    /// The broker carries out each Produce, and the client is told that it has timed out.
    pub hides_success: bool,
    /// What a batch gets whose producer id this proxy has not seen given out.
    pub disowned_error: Option<i16>,
    pub producer_ids: Vec<i64>,
    /// These are the sizes of the Produce requests so far.
    pub produce_sizes: Vec<usize>,
    /// How many requests have been answered with one of the errors.
    pub refusals: usize,
    /// The ports of the brokers to pose as, and how many answers have named them.
    pub leaders: Vec<u16>,
    pub rotations: usize,
}

impl Rules {
    pub fn delaying(millis: u64) -> Self {
        Self { produce_delay: Duration::from_millis(millis), ..Self::default() }
    }

    /// Returns the reply to give in the broker's place, if any.
    pub(super) fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let errors =
            [self.produce_error, self.codec_error, self.producer_id_error, self.disowned_error];
        if errors == [None; 4] && !self.hides_success {
            return None;
        }
        let mut body = Bytes::copy_from_slice(request);
        let header = decode_request_header_from_buffer(&mut body).unwrap();
        let api = ApiKey::try_from(header.request_api_key).unwrap();
        let version = header.request_api_version;
        let mut out = Vec::new();
        let reply = ResponseHeader::default().with_correlation_id(header.correlation_id);
        reply.encode(&mut out, api.response_header_version(version)).unwrap();
        match api {
            ApiKey::InitProducerId => InitProducerIdResponse::default()
                .with_error_code(self.producer_id_error?)
                .encode(&mut out, version),
            ApiKey::Produce => self
                .refuse(ProduceRequest::decode(&mut body, version).unwrap())?
                .encode(&mut out, version),
            _ => return None,
        }
        .unwrap();
        self.refusals += 1;
        Some(out)
    }

    pub(super) fn note_producer_id(&mut self, frame: &[u8], version: i16) {
        let mut body = Bytes::copy_from_slice(frame);
        let header_version = ApiKey::InitProducerId.response_header_version(version);
        ResponseHeader::decode(&mut body, header_version).unwrap();
        let response = InitProducerIdResponse::decode(&mut body, version).unwrap();
        self.producer_ids.push(response.producer_id.0);
    }

    pub(super) fn rotate_leaders(&mut self, frame: &mut Vec<u8>, version: i16) {
        if self.leaders.is_empty() {
            return;
        }
        let mut body = Bytes::from(std::mem::take(frame));
        let header_version = ApiKey::Metadata.response_header_version(version);
        let header = ResponseHeader::decode(&mut body, header_version).unwrap();
        let mut response = MetadataResponse::decode(&mut body, version).unwrap();
        let real = response.brokers[0].clone();
        let pose =
            |(id, &port): (i32, &u16)| real.clone().with_node_id(id.into()).with_port(port.into());
        response.brokers = (0..).zip(&self.leaders).map(pose).collect();
        self.rotations += 1;
        for partition in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.leader_id = ((self.rotations % self.leaders.len()) as i32).into();
        }
        header.encode(frame, header_version).unwrap();
        response.encode(frame, version).unwrap();
    }

    fn refuse(&self, request: ProduceRequest) -> Option<ProduceResponse> {
        let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
        let batches: Vec<_> = partitions.map(|it| it.records.as_ref().unwrap()).collect();
        let is_compressed = batches.iter().any(|batch| batch[CODEC_BYTE] & 7 != 0);
        let is_disowned = batches.iter().any(|batch| {
            let id = i64::from_be_bytes(*batch[PRODUCER_ID..].first_chunk().unwrap());
            !self.producer_ids.contains(&id)
        });
        let code = (self.produce_error.or(self.codec_error.filter(|_| is_compressed)))
            .or(self.disowned_error.filter(|_| is_disowned))
            .or(self.hides_success.then_some(REQUEST_TIMED_OUT))?;
        let refusal = PartitionProduceResponse::default().with_error_code(code);
        let topics = request.topic_data.into_iter().map(|topic| {
            let partitions =
                topic.partition_data.iter().map(|it| refusal.clone().with_index(it.index));
            TopicProduceResponse::default()
                .with_partition_responses(partitions.collect())
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
        });
        Some(ProduceResponse::default().with_responses(topics.collect()))
    }
}

/// Returns an apiVersions 0, without a client id.
pub(super) fn harmless_request(correlation_id: &[u8]) -> Vec<u8> {
    [&[0, 18, 0, 0], correlation_id, &[0xff, 0xff]].concat()
}
