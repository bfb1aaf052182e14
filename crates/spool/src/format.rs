//! The bytes of the spool's files, as `docs/spool-format.md` describes them. This writes version 2,
//! and reads versions 1 and 2.
//!
//! Released files must open for ever: a change needs a new version, and these readers must stay.

use std::io;
use std::ops::Range;

use ngx_kafka_store::{BatchId, Destination, History, Run, take};

use super::File;

const VERSION: u32 = 2;
const FILE_MAGIC: &[u8; 8] = b"NGXKSPL\n";
/// Each block says its version, so a file whose header is damaged can still be read.
const MAGIC_1: &[u8; 4] = b"\xffRUN";
const MAGIC_2: &[u8; 4] = b"\xffBLK";

pub const FILE_HEADER: u64 = 32;
/// A block's header is at most this long, without its topic.
const BLOCK_HEADER: usize = 56 + BatchId::LEN;
pub const MAX_BLOCK_HEADER: usize = BLOCK_HEADER + 255;
pub const TRAILER: usize = 8;
const _: () = assert!(FILE_HEADER as usize + BLOCK_HEADER + TRAILER == Run::FRAMING);
const NO_PARTITION: u32 = u32::MAX;
/// A body may be somewhat larger than the largest record.
const MAX_BODY: usize = 128 * 1024 * 1024;
/// A note takes this much for each range of records.
const NOTE_RANGE: usize = 8;
/// No byte of lz4 stands for more.
const MAX_RATIO: usize = 255;

pub enum Version {
    Known(u32),
    Newer(u32),
    /// The file is foreign, or its header is damaged.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Run = 0,
    /// A note that some of the file's records are about to be sent as one batch.
    Sending = 1,
    /// A note that some of the file's records are done with.
    Settled = 2,
}

/// What is written over a run's header where no note can be added to its file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// Any of its records may have been sent.
    Used,
    Done,
}

/// The write that a run was part of, by which an adopter finds out whether that has happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct WritePart {
    pub id: u64,
    pub is_last: bool,
}

/// A run or a note, as its header describes it.
#[derive(Clone)]
pub struct Block {
    /// This is its offset in the file.
    pub at: u64,
    pub kind: Kind,
    pub mark: Option<Mark>,
    /// These are the places of its records among all of the file's. A note has none of its own.
    pub ordinals: Range<u32>,
    pub destination: Destination,
    pub history: History,
    pub oldest: i64,
    pub write: WritePart,
    pub plain_len: usize,
    body_at: u64,
    body_len: usize,
    body_checksum: u32,
}

/// Bytes that will be added to a file.
pub struct Appendix {
    id: u128,
    start: u64,
    /// This counts the file's records, with those that are added here.
    pub total: u32,
    pub bytes: Vec<u8>,
}

impl Appendix {
    /// The file has `len` bytes and `total` records. One that has no bytes gets its header.
    pub fn new(id: u128, len: u64, total: u32) -> Self {
        let bytes = if len == 0 { file_header(id) } else { Vec::new() };
        Self { id, start: len, total, bytes }
    }

    pub fn add_run(&mut self, run: &Run, write: WritePart) {
        self.add(Kind::Run, run, write);
    }

    /// `ordinals` are sorted, and do not overlap.
    pub fn add_note<'a>(
        &mut self,
        kind: Kind,
        partition: Option<u32>,
        history: History,
        ordinals: impl Iterator<Item = &'a Range<u32>>,
    ) {
        let mut note = Run::new(Destination { topic: Vec::new(), partition });
        let mut end = 0;
        for range in ordinals {
            let numbers = [range.start - end, range.end - range.start].map(u32::to_le_bytes);
            note.body.extend_from_slice(numbers.as_flattened());
            end = range.end;
        }
        self.add(kind, &Run { history, oldest: 0, ..note }, WritePart::default());
    }

    fn add(&mut self, kind: Kind, run: &Run, write: WritePart) {
        let compressed = lz4::block::compress(&run.body, None, false).ok();
        let body = compressed.as_ref().filter(|it| it.len() < run.body.len()).unwrap_or(&run.body);
        let Destination { topic, partition } = &run.destination;
        let numbers = [
            crc32fast::hash(body),
            body.len() as u32,
            run.records as u32,
            self.total,
            partition.unwrap_or(NO_PARTITION),
        ];
        let mut fields = numbers.map(u32::to_le_bytes).concat();
        fields.extend(run.oldest.to_le_bytes());
        fields.extend((run.body.len() as u32).to_le_bytes());
        fields.extend(write.id.to_le_bytes());
        fields.extend([u8::from(write.is_last), kind as u8]);
        match run.history {
            History::Unsent => fields.push(0),
            History::MaybeWritten => fields.push(1),
            History::Numbered(id) => fields.extend([2].into_iter().chain(id.to_bytes())),
        }
        fields.push(topic.len() as u8);
        fields.extend(topic);

        let sum = self.checksum_here(&fields);
        for part in [&MAGIC_2[..], &[0; 4], &sum, &fields, body] {
            self.bytes.extend_from_slice(part);
        }
        self.total += run.records as u32;
        let total = self.total.to_le_bytes();
        let sum = self.checksum_here(&total);
        self.bytes.extend([total, sum].as_flattened());
    }

    fn checksum_here(&self, fields: &[u8]) -> [u8; 4] {
        checksum(self.id, self.start + self.bytes.len() as u64, fields)
    }
}

impl Block {
    /// `bytes` are those of the file `id` from `at` on.
    pub fn parse(id: u128, at: u64, bytes: &[u8]) -> Option<Self> {
        let input = &mut &bytes[..];
        let magic = take(input).filter(|magic| magic == MAGIC_1 || magic == MAGIC_2)?;
        let mark = take(input)?;
        let sum: [u8; 4] = take(input)?;
        let fields = *input;
        let mut number = || take(input).map(u32::from_le_bytes);
        let body_checksum = number()?;
        let body_len = number()? as usize;
        let records = number()?;
        let before = number()?;
        let partition = Some(number()?).filter(|&index| index != NO_PARTITION);
        let mut block = Self {
            at,
            kind: Kind::Run,
            mark: [Mark::Used, Mark::Done].into_iter().find(|it| *it.bytes() == mark),
            ordinals: before..before.checked_add(records)?,
            destination: Destination { topic: Vec::new(), partition },
            history: History::Unsent,
            oldest: i64::from_le_bytes(take(input)?),
            write: WritePart::default(),
            plain_len: body_len,
            body_at: 0,
            body_len,
            body_checksum,
        };
        if magic == *MAGIC_2 {
            block.parse_version_2(input)?;
        }
        let [topic_len] = take(input)?;
        block.destination.topic = input.split_off(..topic_len.into())?.into();
        block.body_at = at + (bytes.len() - input.len()) as u64;
        let is_sound = sum == checksum(id, at, &fields[..fields.len() - input.len()])
            && (body_len..=MAX_BODY.min(MAX_RATIO * body_len)).contains(&block.plain_len)
            && (block.kind == Kind::Run) == (records > 0)
            && records as usize <= block.plain_len
            && (records > 0 || block.plain_len <= NOTE_RANGE * before as usize);
        is_sound.then_some(block)
    }

    /// Returns the offset of what follows it.
    pub fn end(&self) -> u64 {
        self.body_at + (self.body_len + TRAILER) as u64
    }

    /// Returns `None` if the body is damaged.
    pub fn read_body(&self, file: &impl File) -> io::Result<Option<Vec<u8>>> {
        let body = file.read(self.body_at, self.body_len)?;
        let body = Some(body).filter(|body| crc32fast::hash(body) == self.body_checksum);
        if self.plain_len == self.body_len {
            return Ok(body);
        }
        let decompress = |body: Vec<u8>| lz4::block::decompress(&body, Some(self.plain_len as i32));
        Ok(body.and_then(|body| decompress(body).ok()))
    }

    /// Returns the records that a note is about, or `None` if it is damaged.
    pub fn read_note(&self, file: &impl File) -> io::Result<Option<Vec<Range<u32>>>> {
        let Some(body) = self.read_body(file)? else { return Ok(None) };
        let mut end = 0_u32;
        let ranges = body.as_chunks().0.as_chunks().0.iter().map(|pair| {
            let [gap, len] = pair.map(u32::from_le_bytes);
            let start = end.checked_add(gap)?;
            end = start.checked_add(len)?;
            (len > 0).then_some(start..end)
        });
        Ok(ranges.collect())
    }

    pub fn write_mark(&self, file: &impl File, mark: Mark) -> io::Result<()> {
        file.write(self.at + MAGIC_2.len() as u64, mark.bytes())
    }

    fn parse_version_2(&mut self, input: &mut &[u8]) -> Option<()> {
        self.plain_len = u32::from_le_bytes(take(input)?) as usize;
        let id = u64::from_le_bytes(take(input)?);
        let [is_last, kind, history] = take(input)?;
        self.write = WritePart { id, is_last: is_last != 0 };
        self.kind = *[Kind::Run, Kind::Sending, Kind::Settled].get(usize::from(kind))?;
        self.history = match history {
            0 => History::Unsent,
            1 => History::MaybeWritten,
            2 => History::Numbered(BatchId::read(input)?),
            _ => return None,
        };
        Some(())
    }
}

impl Mark {
    fn bytes(self) -> &'static [u8; 4] {
        match self {
            Self::Used => b"USED",
            Self::Done => b"DONE",
        }
    }
}

impl Version {
    /// Every version starts with the magic and its number, and has their checksum in the same place.
    pub fn of(file: &impl File) -> io::Result<Self> {
        let header = file.read(0, FILE_HEADER as usize)?;
        let fields = header
            .split_last_chunk()
            .filter(|(fields, sum)| crc32fast::hash(fields).to_le_bytes() == **sum);
        let version = fields.and_then(|(fields, _)| take(&mut fields.strip_prefix(FILE_MAGIC)?));
        Ok(match version.map(u32::from_le_bytes) {
            Some(version @ 1..=VERSION) => Self::Known(version),
            Some(version) if version > VERSION => Self::Newer(version),
            _ => Self::Unknown,
        })
    }

    pub fn is_current(&self) -> bool {
        matches!(self, Self::Known(VERSION))
    }
}

pub fn file_header(id: u128) -> Vec<u8> {
    let fields = [&FILE_MAGIC[..], &VERSION.to_le_bytes(), &id.to_le_bytes()].concat();
    [&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat()
}

/// Returns what the last trailer says, which counts the records of a run whose header is damaged.
pub fn final_total(file: &impl File, id: u128, len: u64) -> io::Result<Option<u32>> {
    let at = len - TRAILER as u64;
    let trailer = file.read(at, TRAILER)?;
    let total =
        trailer.split_first_chunk().filter(|(total, sum)| checksum(id, at, *total) == **sum);
    Ok(total.map(|(total, _)| u32::from_le_bytes(*total)))
}

fn checksum(id: u128, at: u64, fields: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.to_le_bytes());
    hasher.update(&at.to_le_bytes());
    hasher.update(fields);
    hasher.finalize().to_le_bytes()
}
