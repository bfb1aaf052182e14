//! Kafka's four codecs, in the framings that Java reads, a slice at a time.

use std::ops::RangeInclusive;

use flate2::{FlushCompress, Status};
use lz4::block::CompressionMode;
use zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

const KB: usize = 1024;

/// With the numbers that go in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub fn levels(self) -> Option<RangeInclusive<u32>> {
        match self {
            Self::Gzip => Some(1..=9),
            Self::Snappy => None,
            Self::Lz4 => Some(1..=12),
            Self::Zstd => Some(1..=22),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compression {
    pub codec: Codec,
    /// One of [`Codec::levels`], or the codec's default.
    pub level: Option<u32>,
}

impl Compression {
    /// How many bytes one event may compress: a millisecond's worth of log lines, or a few.
    pub fn bytes_per_event(self) -> usize {
        match (self.codec, self.level()) {
            (Codec::Snappy, _) | (Codec::Lz4, ..=2) | (Codec::Zstd, ..=4) => 256 * KB,
            (Codec::Gzip, ..=6) | (Codec::Lz4 | Codec::Zstd, ..=9) => 64 * KB,
            (Codec::Gzip | Codec::Lz4, _) | (Codec::Zstd, ..=12) => 16 * KB,
            (Codec::Zstd, _) => 4 * KB,
        }
    }

    fn level(self) -> u32 {
        self.level.unwrap_or(match self.codec {
            Codec::Gzip => 6,
            Codec::Snappy | Codec::Lz4 => 1,
            Codec::Zstd => 3,
        })
    }
}

/// Compresses one batch at a time. A method returns `None` when the library fails, and the batch
/// then travels uncompressed.
pub(crate) enum Compressor {
    Gzip(flate2::Compress),
    Snappy(Box<snap::raw::Encoder>, Block),
    Lz4(u32, Block),
    Zstd(CCtx<'static>),
}

/// Room for one compressed block. Their libraries want it initialised, which is then done once.
#[derive(Default)]
pub(crate) struct Block(Vec<u8>);

impl Block {
    fn room(&mut self, len: usize) -> &mut [u8] {
        self.0.resize(len.max(self.0.len()), 0);
        &mut self.0
    }
}

/// The xerial library's magic and its two version numbers.
const SNAPPY_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
/// The magic; version 1 with independent blocks; blocks of 64 kB; the checksum of those two.
const LZ4_HEADER: &[u8] = b"\x04\x22\x4d\x18\x60\x40\x82";
const LZ4_STORED: u32 = 1 << 31;

impl Compressor {
    pub fn new(compression: Compression) -> Option<Self> {
        let level = compression.level();
        Some(match compression.codec {
            Codec::Gzip => {
                Self::Gzip(flate2::Compress::new_gzip(flate2::Compression::new(level), 15))
            }
            Codec::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new()), Block::default()),
            Codec::Lz4 => Self::Lz4(level, Block::default()),
            Codec::Zstd => {
                let mut context = CCtx::try_create()?;
                context.set_parameter(CParameter::CompressionLevel(level as i32)).ok()?;
                if level > 4 {
                    // The tables of high levels take tens of megabytes, cleared in one call.
                    context.set_parameter(CParameter::HashLog(17)).ok()?;
                    context.set_parameter(CParameter::ChainLog(17)).ok()?;
                }
                Self::Zstd(context)
            }
        })
    }

    /// Begins a stream of `len` bytes, abandoning any that is unfinished.
    pub fn start(&mut self, len: usize, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Gzip(stream) => stream.reset(),
            Self::Snappy(..) => out.extend_from_slice(SNAPPY_HEADER),
            Self::Lz4(..) => out.extend_from_slice(LZ4_HEADER),
            Self::Zstd(context) => {
                context.reset(ResetDirective::SessionOnly).ok()?;
                context.set_pledged_src_size(Some(len as u64)).ok()?;
            }
        }
        Some(())
    }

    /// Does all the work for `input` now, so that no later call inherits it.
    pub fn write(&mut self, input: &[u8], is_last: bool, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Gzip(stream) => write_gzip(stream, input, is_last, out),
            Self::Snappy(encoder, block) => input.chunks(32 * KB).try_for_each(|plain| {
                let room = block.room(snap::raw::max_compress_len(plain.len()));
                let len = encoder.compress(plain, room).ok()?;
                out.extend_from_slice(&(len as u32).to_be_bytes());
                out.extend_from_slice(&room[..len]);
                Some(())
            }),
            Self::Lz4(level, block) => {
                input.chunks(64 * KB).try_for_each(|plain| write_lz4(*level, plain, block, out))?;
                out.extend_from_slice(if is_last { &[0; 4] } else { &[] });
                Some(())
            }
            Self::Zstd(context) => write_zstd(context, input, is_last, out),
        }
    }
}

fn write_gzip(
    stream: &mut flate2::Compress,
    mut input: &[u8],
    is_last: bool,
    out: &mut Vec<u8>,
) -> Option<()> {
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::None };
    let mut room = [0; 16 * KB];
    loop {
        let (read, written) = (stream.total_in(), stream.total_out());
        let status = stream.compress(input, &mut room, flush).ok()?;
        input = &input[(stream.total_in() - read) as usize..];
        out.extend_from_slice(&room[..(stream.total_out() - written) as usize]);
        match status {
            Status::StreamEnd => return Some(()),
            _ if input.is_empty() && !is_last => return Some(()),
            Status::BufError => return None,
            Status::Ok => {}
        }
    }
}

fn write_lz4(level: u32, plain: &[u8], block: &mut Block, out: &mut Vec<u8>) -> Option<()> {
    let mode = (level > 2).then_some(CompressionMode::HIGHCOMPRESSION(level as i32));
    let room = block.room(lz4::block::compress_bound(plain.len()).ok()?);
    let len = lz4::block::compress_to_buffer(plain, mode, false, room).ok()?;
    let (bytes, flag) = if len < plain.len() { (&room[..len], 0) } else { (plain, LZ4_STORED) };
    out.extend_from_slice(&(bytes.len() as u32 | flag).to_le_bytes());
    out.extend_from_slice(bytes);
    Some(())
}

fn write_zstd(context: &mut CCtx, input: &[u8], is_last: bool, out: &mut Vec<u8>) -> Option<()> {
    use ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush};
    let directive = if is_last { ZSTD_e_end } else { ZSTD_e_flush };
    let room = zstd_safe::compress_bound(input.len());
    let mut input = InBuffer::around(input);
    loop {
        out.reserve(room);
        let start = out.len();
        let mut output = OutBuffer::around_pos(out, start);
        if context.compress_stream2(&mut output, &mut input, directive).ok()? == 0 {
            return Some(());
        }
    }
}
