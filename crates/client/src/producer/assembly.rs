//! Encodes one Produce request at a time, over as many events as its compression needs.

use ngx_kafka_store::Ring;

use super::dispatch::Batch;
use super::topics::Topics;
use crate::compression::Compressor;
use crate::wire::batch::Header;
use crate::wire::produce;
use crate::{Codec, Compression, Config, ConnectionId};

/// Bytes that one event may encode when nothing is compressed.
const PLAIN_PER_EVENT: usize = 1024 * 1024;
/// What a batch costs of the budget beyond its bytes.
const BATCH_COST: usize = 256;
/// Buffers up to this size are kept for the next request, since fresh pages cost more than copying
/// into them does. It covers the default `max_request_size`.
const KEPT_BUFFER: usize = 1536 * 1024;

pub(super) struct Assembler {
    compression: Option<Compression>,
    /// Made on first use.
    compressor: Option<Compressor>,
    job: Option<Job>,
    /// The records of the batch being compressed.
    plain: Vec<u8>,
    spare: Vec<u8>,
}

struct Job {
    connection: ConnectionId,
    request: produce::Request,
    /// Sorted by topic.
    batches: Vec<Batch>,
    done: usize,
    compressing: Option<Progress>,
}

struct Progress {
    header: Header,
    /// Where the batch's records start in the request.
    start: usize,
    /// How much of [`Assembler::plain`] has been compressed.
    consumed: usize,
}

impl Assembler {
    pub fn new(compression: Option<Compression>) -> Self {
        Self { compression, compressor: None, job: None, plain: Vec::new(), spare: Vec::new() }
    }

    pub fn codec(&self) -> Option<Codec> {
        self.compression.map(|compression| compression.codec)
    }

    pub fn stop_compressing(&mut self) {
        self.compression = None;
    }

    pub fn bytes_per_event(&self) -> usize {
        self.compression.map_or(PLAIN_PER_EVENT, Compression::bytes_per_event)
    }

    /// Whom the unfinished request is for.
    pub fn connection(&self) -> Option<ConnectionId> {
        self.job.as_ref().map(|job| job.connection)
    }

    pub fn start(
        &mut self,
        connection: ConnectionId,
        version: i16,
        batches: Vec<Batch>,
        config: &Config,
    ) {
        let topics = batches.chunk_by(|a, b| a.partition.topic == b.partition.topic).count();
        let mut request =
            produce::Request::new(std::mem::take(&mut self.spare), version, config, topics);
        let bound = batches.iter().map(|batch| batch.size.bytes + produce::PARTITION_OVERHEAD);
        request.out().reserve_exact(bound.sum());
        self.job = Some(Job { connection, request, batches, done: 0, compressing: None });
    }

    /// Gives up the request for `connection`, if that is the one under way.
    pub fn cancel(&mut self, connection: ConnectionId) -> Vec<Batch> {
        self.job.take_if(|job| job.connection == connection).map_or(Vec::new(), |job| job.batches)
    }

    pub fn recycle(&mut self, buffer: Vec<u8>) {
        if (self.spare.capacity()..=KEPT_BUFFER).contains(&buffer.capacity()) {
            self.spare = buffer;
        }
    }

    pub fn drop_spare_buffers(&mut self) {
        if self.job.is_none() {
            (self.plain, self.spare, self.compressor) = (Vec::new(), Vec::new(), None);
        }
    }

    /// Returns the request once it is complete, or `None` when the budget is spent.
    pub fn work(
        &mut self,
        ring: &Ring,
        topics: &Topics,
        budget: &mut usize,
    ) -> Option<(ConnectionId, Vec<u8>, Vec<Batch>)> {
        let mut job = self.job.take()?;
        while job.done < job.batches.len() {
            if *budget == 0 {
                self.job = Some(job);
                return None;
            }
            let spent = match job.compressing.take() {
                None => self.begin_batch(&mut job, ring, topics),
                Some(progress) => self.compress(&mut job, progress, *budget),
            };
            *budget = budget.saturating_sub(spent);
        }
        self.plain.clear();
        self.plain.shrink_to(KEPT_BUFFER);
        Some((job.connection, job.request.finish(), job.batches))
    }

    fn begin_batch(&mut self, job: &mut Job, ring: &Ring, topics: &Topics) -> usize {
        let Batch { partition, topic_id, size, .. } = job.batches[job.done];
        let is_same_topic = |other: &Batch| other.partition.topic == partition.topic;
        if !job.batches[..job.done].last().is_some_and(is_same_topic) {
            let count = job.batches[job.done..].iter().take_while(|it| is_same_topic(it)).count();
            job.request.begin_topic(topics[partition.topic].name.as_bytes(), topic_id, count);
        }
        job.request.begin_partition(partition.index, size.bytes);
        let records = ring.stream(topics[partition].queue).take(size.records);

        let Some(compression) = self.compression else {
            let start = job.request.out().len();
            let header = Header::encode(records, job.request.out());
            job.end_batch(header, None, start);
            return BATCH_COST + size.bytes;
        };
        self.plain.clear();
        let mut header = Header::encode(records, &mut self.plain);
        header.codec = Some(compression.codec);
        self.compressor = self.compressor.take().or_else(|| Compressor::new(compression));
        let out = job.request.out();
        let progress = Progress { header, start: out.len(), consumed: 0 };
        match self.compressor.as_mut().and_then(|it| it.start(self.plain.len(), out)) {
            Some(()) => job.compressing = Some(progress),
            None => self.end_uncompressed(job, progress),
        }
        BATCH_COST
    }

    fn compress(&mut self, job: &mut Job, mut progress: Progress, budget: usize) -> usize {
        let rest = &self.plain[progress.consumed..];
        // A sliver would compress badly, so the budget may be overdrawn by half.
        let len = rest.len().min(budget.max(self.bytes_per_event() / 2));
        let (out, is_last) = (job.request.out(), len == rest.len());
        let written = self.compressor.as_mut().and_then(|it| it.write(&rest[..len], is_last, out));
        progress.consumed += len;
        if written.is_none() || out.len() - progress.start >= self.plain.len() {
            self.end_uncompressed(job, progress);
        } else if is_last {
            job.end_batch(progress.header, Some(self.plain.len()), progress.start);
        } else {
            job.compressing = Some(progress);
        }
        len
    }

    /// Also what keeps a request within `max_request_size` when its records do not compress.
    fn end_uncompressed(&self, job: &mut Job, mut progress: Progress) {
        job.request.out().truncate(progress.start);
        job.request.out().extend_from_slice(&self.plain);
        progress.header.codec = None;
        job.end_batch(progress.header, None, progress.start);
    }
}

impl Job {
    /// Its records are in the request from `start` on. If compressed, they took `plain` bytes.
    fn end_batch(&mut self, mut header: Header, plain: Option<usize>, start: usize) {
        let (batch, sent) = (&mut self.batches[self.done], self.request.out().len() - start);
        batch.encoded = (plain.unwrap_or(sent), sent);
        (header.sequence, batch.is_compressed) = (batch.sequence, header.codec.is_some());
        let topic = batch.partition.topic;
        self.request.end_partition(&header);
        self.done += 1;
        if self.batches.get(self.done).is_none_or(|next| next.partition.topic != topic) {
            self.request.end_topic();
        }
    }
}
