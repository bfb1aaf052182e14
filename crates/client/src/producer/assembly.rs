//! Encodes one Produce request at a time, over as many events as its compression needs.

use ngx_kafka_store::{Backlog, Record, Ring};

use super::dispatch::Batch;
use super::topics::Topics;
use crate::compression::Compressor;
use crate::wire::batch::Header;
use crate::wire::gaps::{self, Gaps};
use crate::wire::{Buffer, produce};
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
    in_place_from: Option<usize>,
    /// Made on first use.
    compressor: Option<Compressor>,
    job: Option<Job>,
    /// The records of the batch being compressed.
    plain: Buffer,
    spare: Buffer,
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
    /// In [`Assembler::plain`].
    gaps: Gaps,
    /// How much of the records has been compressed.
    consumed: usize,
}

impl Assembler {
    pub fn new(&Config { compression, in_place_from, .. }: &Config) -> Self {
        let (plain, spare) = Default::default();
        Self { compression, in_place_from, compressor: None, job: None, plain, spare }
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
        let copied = batches.iter().filter(|batch| !self.stays_in_place(batch.size));
        let bytes: usize = copied.map(|batch| batch.size.bytes).sum();
        request.out().reserve(bytes + batches.len() * produce::PARTITION_OVERHEAD);
        self.job = Some(Job { connection, request, batches, done: 0, compressing: None });
    }

    /// Gives up the request for `connection`, if that is the one under way.
    pub fn cancel(&mut self, connection: ConnectionId) -> Vec<Batch> {
        self.job.take_if(|job| job.connection == connection).map_or(Vec::new(), |job| job.batches)
    }

    pub fn recycle(&mut self, buffer: Buffer) {
        if (self.spare.capacity()..=KEPT_BUFFER).contains(&buffer.capacity()) {
            self.spare = buffer;
        }
    }

    pub fn drop_spare_buffers(&mut self) {
        if self.job.is_none() {
            (self.plain, self.spare, self.compressor) = Default::default();
        }
    }

    /// Returns the request once it is complete, or `None` when the budget is spent.
    pub fn work(
        &mut self,
        ring: &Ring,
        topics: &Topics,
        budget: &mut usize,
    ) -> Option<(ConnectionId, Buffer, Vec<Batch>)> {
        let mut job = self.job.take()?;
        while job.done < job.batches.len() {
            if *budget == 0 {
                self.job = Some(job);
                return None;
            }
            let spent = match job.compressing.take() {
                None => self.begin_batch(&mut job, ring, topics),
                Some(progress) => self.compress(&mut job, progress, *budget, ring, topics),
            };
            *budget = budget.saturating_sub(spent);
        }
        if self.plain.capacity() > KEPT_BUFFER {
            self.plain = Buffer::default();
        }
        Some((job.connection, job.request.finish(), job.batches))
    }

    fn stays_in_place(&self, batch: Backlog) -> bool {
        self.in_place_from.is_some_and(|size| batch.bytes >= size * batch.records)
    }

    fn begin_batch(&mut self, job: &mut Job, ring: &Ring, topics: &Topics) -> usize {
        let Batch { partition, topic_id, size, .. } = job.batches[job.done];
        let is_same_topic = |other: &Batch| other.partition.topic == partition.topic;
        if !job.batches[..job.done].last().is_some_and(is_same_topic) {
            let count = job.batches[job.done..].iter().take_while(|it| is_same_topic(it)).count();
            job.request.begin_topic(topics[partition.topic].name.as_bytes(), topic_id, count);
        }
        job.request.begin_partition(partition.index, size.bytes);
        if let Some(next) = job.batches.get(job.done + 1) {
            ring.prefetch(topics[next.partition].queue);
        }
        let records = ring.stream(topics[partition].queue).take(size.records);
        let mut gaps = Gaps::default();
        let for_values = Some(&mut gaps).filter(|_| self.stays_in_place(size));

        let start = job.request.out().len();
        let Some(compression) = self.compression else {
            let header = Header::encode(records, for_values, job.request.out());
            job.batches[job.done].gaps = gaps;
            job.end_batch(header, None, start, ring, topics);
            return BATCH_COST + size.bytes;
        };
        self.plain.truncate(0);
        self.plain.reserve(if for_values.is_some() { 0 } else { size.bytes });
        let mut header = Header::encode(records, for_values, &mut self.plain);
        header.codec = Some(compression.codec);
        self.compressor = self.compressor.take().or_else(|| Compressor::new(compression));
        let len = self.plain.len() + gaps.len();
        let progress = Progress { header, start, gaps, consumed: 0 };
        match self.compressor.as_mut().and_then(|it| it.start(len, job.request.out())) {
            Some(()) => job.compressing = Some(progress),
            None => self.end_uncompressed(job, progress, ring, topics),
        }
        BATCH_COST
    }

    fn compress(
        &mut self,
        job: &mut Job,
        mut progress: Progress,
        budget: usize,
        ring: &Ring,
        topics: &Topics,
    ) -> usize {
        let (from, total) = (progress.consumed, self.plain.len() + progress.gaps.len());
        // A sliver would compress badly, so the budget may be overdrawn by half.
        let to = total.min(from + budget.max(self.bytes_per_event() / 2));
        let values = progress.gaps.values(job.records(ring, topics));
        let (pieces, out) = (gaps::fill(&self.plain, values, from..to), job.request.out());
        let written = self.compressor.as_mut().and_then(|it| it.write(pieces, to == total, out));
        progress.consumed = to;
        if written.is_none() || out.len() - progress.start >= total {
            self.end_uncompressed(job, progress, ring, topics);
        } else if to == total {
            job.end_batch(progress.header, Some(total), progress.start, ring, topics);
        } else {
            job.compressing = Some(progress);
        }
        to - from
    }

    /// Also what keeps a request within `max_request_size` when its records do not compress.
    fn end_uncompressed(&self, job: &mut Job, progress: Progress, ring: &Ring, topics: &Topics) {
        let Progress { mut header, start, mut gaps, .. } = progress;
        job.request.out().truncate(start);
        job.request.out().put(&self.plain);
        gaps.shift(start as isize);
        (job.batches[job.done].gaps, header.codec) = (gaps, None);
        job.end_batch(header, None, start, ring, topics);
    }
}

impl Job {
    /// From the first of the batch under way.
    fn records<'a>(
        &self,
        ring: &'a Ring,
        topics: &Topics,
    ) -> impl Iterator<Item = Record<'a>> + use<'a> {
        ring.records(topics[self.batches[self.done].partition].queue)
    }

    /// Its records are in the request from `start` on. If compressed, they took `plain` bytes.
    fn end_batch(
        &mut self,
        mut header: Header,
        plain: Option<usize>,
        start: usize,
        ring: &Ring,
        topics: &Topics,
    ) {
        let (records, batch) = (self.records(ring, topics), &mut self.batches[self.done]);
        let sent = self.request.out().len() - start + batch.gaps.len();
        batch.encoded = (plain.unwrap_or(sent), sent);
        (header.sequence, batch.is_compressed) = (batch.sequence, header.codec.is_some());
        let topic = batch.partition.topic;
        self.request.end_partition(&header, &mut batch.gaps, records);
        self.done += 1;
        if self.batches.get(self.done).is_none_or(|next| next.partition.topic != topic) {
            self.request.end_topic();
        }
    }
}
