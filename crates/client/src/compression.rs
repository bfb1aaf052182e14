//! Kafka's four codecs, in the framings that Java reads, a slice at a time.

use std::ops::RangeInclusive;

use flate2::{FlushCompress, Status};
use lz4::block::CompressionMode;
use zstd_safe::zstd_sys::ZSTD_EndDirective;
use zstd_safe::{CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use crate::wire::Buffer;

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
    Snappy(Box<snap::raw::Encoder>, Blocks),
    Lz4(u32, Blocks),
    Zstd(CCtx<'static>),
}

/// Cuts pieces of any size into blocks of one size, since shorter ones compress worse. Holds a block
/// that spans several.
#[derive(Default)]
pub(crate) struct Blocks(Buffer);

impl Blocks {
    fn cut<'a>(
        &mut self,
        pieces: impl Iterator<Item = &'a [u8]>,
        size: usize,
        mut take: impl FnMut(&[u8]) -> Option<()>,
    ) -> Option<()> {
        let (joined, mut pieces) = (&mut self.0, pieces.peekable());
        joined.truncate(0);
        while let Some(mut piece) = pieces.next() {
            while let Some(part @ [_, ..]) = piece.split_off(..piece.len().min(size - joined.len()))
            {
                let is_last = piece.is_empty() && pieces.peek().is_none();
                let ends_block = is_last || joined.len() + part.len() == size;
                if ends_block && joined.is_empty() {
                    take(part)?;
                    continue;
                }
                joined.put(part);
                if ends_block {
                    take(joined)?;
                    joined.truncate(0);
                }
            }
        }
        Some(())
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
            Codec::Snappy => Self::Snappy(Box::new(snap::raw::Encoder::new()), Blocks::default()),
            Codec::Lz4 => Self::Lz4(level, Blocks::default()),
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

    /// Begins a stream, of `len` bytes if that is known, abandoning any that is unfinished.
    pub fn start(&mut self, len: Option<usize>, out: &mut Buffer) -> Option<()> {
        match self {
            Self::Gzip(stream) => stream.reset(),
            Self::Snappy(..) => out.put(SNAPPY_HEADER),
            Self::Lz4(..) => out.put(LZ4_HEADER),
            Self::Zstd(context) => {
                context.reset(ResetDirective::SessionOnly).ok()?;
                context.set_pledged_src_size(len.map(|len| len as u64)).ok()?;
            }
        }
        Some(())
    }

    /// Does all the work for `pieces` now, so that no later call inherits it. None is empty.
    pub fn write<'a>(
        &mut self,
        mut pieces: impl Iterator<Item = &'a [u8]>,
        is_last: bool,
        out: &mut Buffer,
    ) -> Option<()> {
        match self {
            Self::Gzip(stream) => {
                pieces.try_for_each(|piece| write_gzip(stream, piece, false, out))?;
                if is_last { write_gzip(stream, &[], true, out) } else { Some(()) }
            }
            Self::Snappy(encoder, blocks) => blocks.cut(pieces, 32 * KB, |plain| {
                let room = out.room(4 + snap::raw::max_compress_len(plain.len()));
                let len = encoder.compress(plain, &mut room[4..]).ok()?;
                room[..4].copy_from_slice(&(len as u32).to_be_bytes());
                out.advance(4 + len);
                Some(())
            }),
            Self::Lz4(level, blocks) => {
                blocks.cut(pieces, 64 * KB, |plain| write_lz4(*level, plain, out))?;
                out.put(if is_last { &[0; 4] } else { &[] });
                Some(())
            }
            Self::Zstd(context) => {
                use ZSTD_EndDirective::{ZSTD_e_continue, ZSTD_e_end, ZSTD_e_flush};
                let mut pieces = pieces.peekable();
                let at_end = if is_last { ZSTD_e_end } else { ZSTD_e_flush };
                while let Some(piece) = pieces.next() {
                    let directive = if pieces.peek().is_some() { ZSTD_e_continue } else { at_end };
                    write_zstd(context, piece, directive, out)?;
                }
                Some(())
            }
        }
    }
}

fn write_gzip(
    stream: &mut flate2::Compress,
    mut input: &[u8],
    is_last: bool,
    out: &mut Buffer,
) -> Option<()> {
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::None };
    loop {
        let (read, written) = (stream.total_in(), stream.total_out());
        let status = stream.compress(input, out.room(16 * KB), flush).ok()?;
        input = &input[(stream.total_in() - read) as usize..];
        out.advance((stream.total_out() - written) as usize);
        match status {
            Status::StreamEnd => return Some(()),
            _ if input.is_empty() && !is_last => return Some(()),
            Status::BufError => return None,
            Status::Ok => {}
        }
    }
}

fn write_lz4(level: u32, plain: &[u8], out: &mut Buffer) -> Option<()> {
    let mode = (level > 2).then_some(CompressionMode::HIGHCOMPRESSION(level as i32));
    let bound = lz4::block::compress_bound(plain.len()).ok()?;
    let (prefix, room) = out.room(4 + bound).split_first_chunk_mut()?;
    let mut len = lz4::block::compress_to_buffer(plain, mode, false, &mut room[..bound]).ok()?;
    *prefix = (len as u32).to_le_bytes();
    if len >= plain.len() {
        len = plain.len();
        room[..len].copy_from_slice(plain);
        *prefix = (len as u32 | LZ4_STORED).to_le_bytes();
    }
    out.advance(4 + len);
    Some(())
}

fn write_zstd(
    context: &mut CCtx,
    piece: &[u8],
    directive: ZSTD_EndDirective,
    out: &mut Buffer,
) -> Option<()> {
    let mut input = InBuffer::around(piece);
    loop {
        let mut output = OutBuffer::around(out.room(zstd_safe::compress_bound(piece.len())));
        let unwritten = context.compress_stream2(&mut output, &mut input, directive).ok()?;
        let written = output.pos();
        out.advance(written);
        let may_keep_some = directive == ZSTD_EndDirective::ZSTD_e_continue;
        if input.pos() == piece.len() && (unwritten == 0 || may_keep_some) {
            return Some(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_those_of_the_pieces_joined() {
        const SIZE: usize = 16;
        let (mut rng, mut cutter) = (ngx_kafka_testkit::seeded(), Blocks::default());
        for _ in 0..10_000 {
            let longest = rng.usize(1..3 * SIZE);
            let pieces: Vec<Vec<u8>> = (0..rng.usize(..8))
                .map(|_| (0..rng.usize(1..=longest)).map(|_| rng.u8(..)).collect())
                .collect();
            let mut blocks = Vec::new();
            let take = |block: &[u8]| {
                blocks.push(block.to_vec());
                Some(())
            };
            cutter.cut(pieces.iter().map(Vec::as_slice), SIZE, take).unwrap();
            assert!(blocks.iter().eq(pieces.concat().chunks(SIZE)));
        }
    }
}
