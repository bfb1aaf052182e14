//! Encodes one Produce request at a time, over as many events as its compression needs.
//!
//! A request may have been given more records than it has room for, in the hope that they compress.
//! If they do not, it is abandoned as soon as that shows.

use ngx_kafka_store::{Backlog, Record, Ring};

use super::batch::Batch;
use super::context::Context;
use super::metadata::Metadata;
use super::purpose::Purpose;
use crate::compression::Compressor;
use crate::network::{NodeId, Unsent};
use crate::wire::batch::Header;
use crate::wire::gaps::{self, Gaps};
use crate::wire::{Buffer, produce};
use crate::{Codec, Compression, Config, ConnectionId, Level};

/// One event may encode this many bytes when nothing is compressed.
const PLAIN_PER_EVENT: usize = 1024 * 1024;
/// A batch costs this much of the budget beyond its bytes.
const BATCH_COST: usize = 256;
/// Buffers up to this size are kept for the next request, since fresh pages cost more than copying
/// into them does. It covers the default `max_request_size`.
const KEPT_BUFFER: usize = 1536 * 1024;
/// A batch that would not fit uncompressed is encoded in parts of a request's size, and at most this.
const PART: usize = 1024 * 1024;
/// One system call takes no more.
const MAX_PIECES: usize = 1024;

pub(crate) struct RequestEncoder {
    compression: Option<Compression>,
    in_place_from: Option<usize>,
    /// It is made on first use.
    compressor: Option<Compressor>,
    job: Option<Job>,
    /// These are the records of the batch being compressed, or of its present part.
    plain: Buffer,
    spare: Buffer,
}

struct Job {
    connection: ConnectionId,
    request: produce::Request,
    /// They are sorted by topic.
    batches: Vec<Batch>,
    done: usize,
    compressing: Option<Progress>,
    /// The request may not grow beyond this. There is none if it would fit uncompressed.
    limit: Option<usize>,
    /// The gaps of the batches that are done stand for this many bytes.
    missing: usize,
    is_too_large: bool,
}

/// What has become of a request.
pub(crate) enum Encoding {
    Unfinished,
    Done(ConnectionId, Buffer, Vec<Batch>),
    TooLarge(Vec<Batch>),
}

struct Progress {
    header: Header,
    /// The batch's records start here in the request.
    start: usize,
    /// So many records and bytes were in the parts before the present one.
    earlier: Backlog,
    /// Their places are in [`RequestEncoder::plain`].
    gaps: Gaps,
    /// So much of the part has been compressed.
    consumed: usize,
}

impl RequestEncoder {
    pub fn new(&Config { compression, in_place_from, .. }: &Config) -> Self {
        let (plain, spare) = Default::default();
        Self { compression, in_place_from, compressor: None, job: None, plain, spare }
    }

    pub fn codec(&self) -> Option<Codec> {
        self.compression.map(|compression| compression.codec)
    }

    /// Records matter more than their compression, which this broker does not take.
    pub fn stop_compressing(&mut self, node: NodeId, cx: &mut Context) {
        if let Some(Compression { codec, .. }) = self.compression.take() {
            let (broker, codec) = (cx.network.describe(node), format!("{codec:?}").to_lowercase());
            let text = format!("{broker} does not take {codec}: sending without compression");
            cx.notices.push(Level::Warning, text);
        }
    }

    pub fn bytes_per_event(&self) -> usize {
        self.compression.map_or(PLAIN_PER_EVENT, Compression::bytes_per_event)
    }

    /// Says whom the unfinished request is for.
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
        let copied = batches.iter().filter(|batch| !self.stays_in_place(batch));
        let bytes: usize = copied.map(|batch| batch.bytes).sum();
        let limit = size_limit(&batches, config);
        let bytes = bytes + batches.len() * produce::PARTITION_OVERHEAD;
        request.out().reserve(limit.map_or(bytes, |limit| limit.min(bytes)));
        let is_too_large = limit.is_some() && self.compression.is_none();
        let (done, compressing, missing) = (0, None, 0);
        self.job = Some(Job {
            connection,
            request,
            batches,
            done,
            compressing,
            limit,
            missing,
            is_too_large,
        });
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

    /// Goes on with the request until it ends or the budget is spent.
    pub fn work(&mut self, ring: &Ring, metadata: &Metadata, budget: &mut usize) -> Encoding {
        let Some(mut job) = self.job.take() else { return Encoding::Unfinished };
        while job.done < job.batches.len() && !job.is_too_large {
            if *budget == 0 {
                self.job = Some(job);
                return Encoding::Unfinished;
            }
            let spent = match job.compressing.take() {
                None => self.begin_batch(&mut job, ring, metadata),
                Some(progress) => self.compress(&mut job, progress, *budget, ring),
            };
            *budget = budget.saturating_sub(spent);
            let len = job.request.out().len() + job.missing + produce::REQUEST_OVERHEAD;
            job.is_too_large |= job.limit.is_some_and(|limit| len > limit);
        }
        if self.plain.capacity() > KEPT_BUFFER {
            self.plain = Buffer::default();
        }
        if job.is_too_large {
            self.recycle(job.request.finish());
            return Encoding::TooLarge(job.batches);
        }
        Encoding::Done(job.connection, job.request.finish(), job.batches)
    }

    fn stays_in_place(&self, batch: &Batch) -> bool {
        self.in_place_from.is_some_and(|size| batch.bytes >= size * batch.range.len())
    }

    fn begin_batch(&mut self, job: &mut Job, ring: &Ring, metadata: &Metadata) -> usize {
        let Batch { partition, topic_id, range, bytes, .. } = job.batches[job.done];
        let is_same_topic = |other: &Batch| other.partition.topic == partition.topic;
        if !job.batches[..job.done].last().is_some_and(is_same_topic) {
            let count = job.batches[job.done..].iter().take_while(|it| is_same_topic(it)).count();
            job.request.begin_topic(metadata[partition.topic].name().as_bytes(), topic_id, count);
        }
        job.request.begin_partition(partition.index, job.limit.map_or(bytes, |it| it.min(bytes)));
        if let Some(next) = job.batches.get(job.done + 1) {
            next.range.will_stream(ring);
        }
        let start = job.request.out().len();
        let mut header = Header::EMPTY;
        let Some(compression) = self.compression else {
            let mut gaps = Gaps::default();
            let for_values =
                Some(&mut gaps).filter(|_| self.stays_in_place(&job.batches[job.done]));
            header.encode(range.stream(ring), for_values, job.request.out());
            job.batches[job.done].encoded.gaps = gaps;
            job.end_batch(header, None, start, ring);
            return BATCH_COST + bytes;
        };
        header.codec = Some(compression.codec);
        let (earlier, gaps) = Default::default();
        let mut progress = Progress { header, start, earlier, gaps, consumed: 0 };
        self.encode_part(job, &mut progress, ring);
        self.compressor = self.compressor.take().or_else(|| Compressor::new(compression));
        let is_whole = progress.header.records() == range.len();
        let len = is_whole.then(|| self.plain.len() + progress.gaps.len());
        match self.compressor.as_mut().and_then(|it| it.start(len, job.request.out())) {
            Some(()) => job.compressing = Some(progress),
            None if is_whole => self.end_uncompressed(job, progress, ring),
            None => job.is_too_large = true,
        }
        BATCH_COST
    }

    /// Puts the batch's next records into `plain`.
    fn encode_part(&mut self, job: &Job, progress: &mut Progress, ring: &Ring) {
        let batch = &job.batches[job.done];
        let is_in_place = self.stays_in_place(batch);
        let is_whole = job.limit.is_none_or(|limit| batch.bytes <= limit);
        let mut room = job.limit.filter(|_| !is_whole).map_or(batch.bytes, |limit| limit.min(PART));
        (progress.gaps, progress.consumed) = Default::default();
        self.plain.truncate(0);
        self.plain.reserve(if is_in_place { 0 } else { room });
        let gaps = is_in_place.then_some(&mut progress.gaps);
        if is_whole {
            return progress.header.encode(batch.range.stream(ring), gaps, &mut self.plain);
        }
        let has_room = |record: &Record| {
            let left = room.saturating_sub(record.size());
            std::mem::replace(&mut room, left) > 0
        };
        let records = batch.range.stream(ring).skip(progress.earlier.records).take_while(has_room);
        progress.header.encode(records, gaps, &mut self.plain);
    }

    fn compress(
        &mut self,
        job: &mut Job,
        mut progress: Progress,
        budget: usize,
        ring: &Ring,
    ) -> usize {
        let range = job.batches[job.done].range;
        let (from, total) = (progress.consumed, self.plain.len() + progress.gaps.len());
        // A sliver would compress badly, so the budget may be overdrawn by half.
        let to = total.min(from + budget.max(self.bytes_per_event() / 2));
        let is_last_part = progress.header.records() == range.len();
        let is_last = is_last_part && to == total;
        let values = progress.gaps.values(range.records(ring).skip(progress.earlier.records));
        let (pieces, out) = (gaps::fill(&self.plain, values, from..to), job.request.out());
        let written = self.compressor.as_mut().and_then(|it| it.write(pieces, is_last, out));
        progress.consumed = to;
        let is_whole = is_last_part && progress.earlier.records == 0;
        if is_whole && (written.is_none() || out.len() - progress.start >= total) {
            self.end_uncompressed(job, progress, ring);
        } else if written.is_none() {
            job.is_too_large = true;
        } else if is_last {
            job.end_batch(
                progress.header,
                Some(progress.earlier.bytes + total),
                progress.start,
                ring,
            );
        } else {
            if to == total {
                progress.earlier.records = progress.header.records();
                progress.earlier.bytes += total;
                self.encode_part(job, &mut progress, ring);
            }
            job.compressing = Some(progress);
        }
        to - from
    }

    /// This also keeps a request within `max_request_size` when its records do not compress.
    fn end_uncompressed(&self, job: &mut Job, progress: Progress, ring: &Ring) {
        let Progress { mut header, start, mut gaps, .. } = progress;
        job.request.out().truncate(start);
        job.request.out().put(&self.plain);
        gaps.shift(start as isize);
        (job.batches[job.done].encoded.gaps, header.codec) = (gaps, None);
        job.end_batch(header, None, start, ring);
    }
}

impl Job {
    /// Its records are in the request from `start` on. If compressed, they took `plain` bytes.
    fn end_batch(&mut self, mut header: Header, plain: Option<usize>, start: usize, ring: &Ring) {
        let Batch { partition, range, sequence, ref mut encoded, .. } = self.batches[self.done];
        encoded.sent_bytes = self.request.out().len() - start + encoded.gaps.len();
        encoded.plain_bytes = plain.unwrap_or(encoded.sent_bytes);
        (header.sequence, encoded.is_compressed) = (sequence, header.codec.is_some());
        self.request.end_partition(&header, &mut encoded.gaps, range.records(ring));
        self.missing += encoded.gaps.len();
        self.done += 1;
        if self.batches.get(self.done).is_none_or(|next| next.partition.topic != partition.topic) {
            self.request.end_topic();
        }
    }
}

/// Returns what a request has room for, beside its own fields.
pub(crate) fn request_room(config: &Config) -> usize {
    config.max_request_size - produce::REQUEST_OVERHEAD - config.client_id.len()
}

/// Returns the most that one batch's records may take in the ring.
pub(crate) fn max_batch(config: &Config) -> usize {
    request_room(config) - produce::PARTITION_OVERHEAD
}

/// Returns how large the request may become, unless it would fit uncompressed.
fn size_limit(batches: &[Batch], config: &Config) -> Option<usize> {
    let plain: usize = batches.iter().map(|batch| batch.bytes + produce::PARTITION_OVERHEAD).sum();
    let is_lone_record = matches!(batches, [batch] if batch.range.len() == 1);
    // A repeat may compress a little worse than its first attempt, so that leaves it some room.
    let is_repeat = matches!(batches, [batch] if batch.is_repeat);
    let spare = if is_repeat { 0 } else { config.max_request_size / 64 };
    (plain > request_room(config) && !is_lone_record).then_some(config.max_request_size - spare)
}

/// Returns what is left to write of a request, with its gaps filled from the ring.
pub(crate) fn pieces<'a>(unsent: Unsent<'a, Purpose>, ring: &'a Ring) -> Vec<&'a [u8]> {
    let batches = unsent.context.map_or(&[][..], Purpose::batches);
    let with_gaps = batches.iter().filter(|batch| batch.encoded.gaps.len() > 0);
    let values = with_gaps.flat_map(|batch| batch.encoded.gaps.values(batch.range.records(ring)));
    gaps::fill(unsent.bytes, values, unsent.written..usize::MAX).take(MAX_PIECES).collect()
}

#[cfg(test)]
mod tests;
