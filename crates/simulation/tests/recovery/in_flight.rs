//! What `docs/delivery.md` calls in flight, observed from outside a worker: one batch for each
//! partition and producer id, and one write to the spool.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use kafka_protocol::protocol::{Decodable, decode_request_header_from_buffer};
use kafka_protocol::records::RecordBatchDecoder;
use ngx_kafka_client::ConnectionId;
use ngx_kafka_spool::{History, Run, SpoolRequest};

pub struct InFlight {
    pub records: Vec<u64>,
    /// The worker has put so many records on disk as copies.
    pub copies: usize,
}

#[derive(Default)]
pub struct DiskTraffic {
    /// The records of the write that is under way.
    writing: Vec<u64>,
    /// Those of the last write, while the worker acts on its result.
    written: Vec<u64>,
    copies: usize,
}

/// The bytes that a worker has sent to brokers.
#[derive(Default)]
pub struct WireTraffic {
    partial: BTreeMap<ConnectionId, Vec<u8>>,
    requests: Vec<Bytes>,
}

impl DiskTraffic {
    pub fn note_request(&mut self, request: &SpoolRequest) {
        let numbers_of = |run: &Run| run.stored().map(|it| number_of(it.value)).collect::<Vec<_>>();
        self.writing = request.write.iter().flat_map(numbers_of).collect();
        let copies = request.write.iter().filter(|run| run.history != History::Unsent);
        self.copies += copies.map(|run| run.records).sum::<usize>();
    }

    pub fn note_response(&mut self) {
        self.written = std::mem::take(&mut self.writing);
    }

    pub fn writing(&self) -> &[u64] {
        &self.writing
    }

    pub fn end_turn(&mut self) {
        self.written.clear();
    }

    pub fn in_flight(&self) -> InFlight {
        InFlight { records: [&self.writing[..], &self.written].concat(), copies: self.copies }
    }
}

impl WireTraffic {
    pub fn note_sent(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let partial = self.partial.entry(connection).or_default();
        partial.extend_from_slice(bytes);
        while let Some(end) = partial.first_chunk().map(|len| 4 + u32::from_be_bytes(*len) as usize)
            && partial.len() >= end
        {
            let rest = partial.split_off(end);
            self.requests.push(Bytes::from(std::mem::replace(partial, rest)).slice(4..));
        }
    }

    /// Returns the records of the last batch to each partition under each id, and starts anew.
    pub fn take_in_flight(&mut self) -> Vec<u64> {
        let mut last = BTreeMap::new();
        let is_produce = |it: &Bytes| it.starts_with(&(ApiKey::Produce as i16).to_be_bytes());
        for mut request in self.requests.drain(..).filter(is_produce) {
            let header = decode_request_header_from_buffer(&mut request).unwrap();
            let request = ProduceRequest::decode(&mut request, header.request_api_version).unwrap();
            for topic in request.topic_data {
                for partition in topic.partition_data {
                    let batch = partition.records.unwrap();
                    let producer_id = batch.slice(43..51);
                    last.insert(
                        (topic.name.clone(), topic.topic_id, partition.index, producer_id),
                        batch,
                    );
                }
            }
        }
        let records =
            last.values_mut().flat_map(|it| RecordBatchDecoder::decode(it).unwrap().records);
        records.map(|record| number_of(record.value.as_deref())).collect()
    }
}

fn number_of(value: Option<&[u8]>) -> u64 {
    u64::from_be_bytes(*value.unwrap().first_chunk().unwrap())
}
