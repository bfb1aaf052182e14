//! The values of `Content-Encoding`, and their decoders.

mod input;
mod snappy;

use std::io::{self, BufRead, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer};

use crate::Error;
use input::Input;
use snappy::Snappy;

/// RFC 9659 allows no more in HTTP. The decoder allocates a window on the word of a frame's header.
pub(crate) const MAX_ZSTD_WINDOW: usize = 8 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Gzip,
    /// As in HTTP, this is zlib's format.
    Deflate,
    Zstd,
    /// This is one block without framing, as Vector, Fluent Bit and Prometheus send it.
    Snappy,
}

impl Encoding {
    pub const ALL: [Self; 4] = [Self::Gzip, Self::Deflate, Self::Zstd, Self::Snappy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Snappy => "snappy",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case(b"x-gzip") { b"gzip" } else { name };
        Self::ALL.into_iter().find(|it| name.eq_ignore_ascii_case(it.name().as_bytes()))
    }

    /// Each adds a little to what it cannot compress.
    pub const fn largest(self, decoded: usize) -> usize {
        let share = if matches!(self, Self::Snappy) { 6 } else { 100 };
        decoded + decoded / share + 1024
    }
}

pub(crate) enum Decoder {
    /// So many bytes are still to be read.
    Plain(usize),
    Gzip(Box<MultiGzDecoder<Input>>),
    Deflate(Box<ZlibDecoder<Input>>),
    Zstd(DCtx<'static>, Input),
    Snappy(Snappy, Input),
}

impl Decoder {
    pub fn new(encoding: Option<Encoding>, sent: usize, limit: usize) -> Result<Self, Error> {
        let input = Input::new(sent);
        Ok(match encoding {
            None => Self::Plain(sent),
            Some(Encoding::Gzip) => Self::Gzip(MultiGzDecoder::new(input).into()),
            Some(Encoding::Deflate) => Self::Deflate(ZlibDecoder::new(input).into()),
            Some(Encoding::Zstd) => {
                let mut context = DCtx::try_create().ok_or(Error::Unreadable)?;
                let window = DParameter::WindowLogMax(MAX_ZSTD_WINDOW.ilog2());
                context.set_parameter(window).map_err(|_| Error::Unreadable)?;
                Self::Zstd(context, input)
            }
            Some(Encoding::Snappy) => Self::Snappy(Snappy::new(limit), input),
        })
    }

    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    /// Reads and appends up to about `step` bytes. Returns whether the body has ended.
    pub fn step(
        &mut self,
        source: &mut impl Read,
        step: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, Error> {
        match self {
            Self::Plain(left) => {
                out.reserve_exact(*left);
                // A copy is so much quicker than the other stages, and each read may be a system call.
                let len = (*left).min(8 * step);
                input::append(source, len, out)?;
                *left -= len;
                Ok(*left == 0)
            }
            Self::Gzip(decoder) => {
                decoder.get_mut().refill(source, step)?;
                inflate(decoder, step, out).ok_or(Error::Damaged(Encoding::Gzip))
            }
            Self::Deflate(decoder) => {
                decoder.get_mut().refill(source, step)?;
                let is_done = inflate(decoder, step, out);
                let is_done = is_done.filter(|&is_done| !is_done || decoder.get_ref().is_at_end());
                is_done.ok_or(Error::Damaged(Encoding::Deflate))
            }
            Self::Zstd(context, input) => {
                input.refill(source, step)?;
                zstd(context, input, step, out)
            }
            Self::Snappy(decoder, input) => {
                input.refill(source, step)?;
                decoder.step(input, step, out)
            }
        }
    }
}

/// Has `write` fill the start of `room` more bytes, and keeps as many as it returns.
fn extend<E>(
    out: &mut Vec<u8>,
    room: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Result<usize, E> {
    let start = out.len();
    out.resize(start + room, 0);
    let result = write(&mut out[start..]);
    out.truncate(start + result.as_ref().map_or(0, |&len| len));
    result
}

/// Returns whether the stream has ended, or `None` if it is damaged.
fn inflate(decoder: &mut impl Read, step: usize, out: &mut Vec<u8>) -> Option<bool> {
    match extend(out, step, |room| decoder.read(room)) {
        Ok(len) => Some(len == 0),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(false),
    }
}

fn zstd(
    context: &mut DCtx,
    input: &mut Input,
    step: usize,
    out: &mut Vec<u8>,
) -> Result<bool, Error> {
    const WINDOW_TOO_LARGE: usize =
        (ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge as usize).wrapping_neg();

    let mut from = InBuffer::around(input.unread());
    let mut is_between_frames = false;
    let written = extend(out, step, |room| {
        let mut to = OutBuffer::around(room);
        is_between_frames = context.decompress_stream(&mut to, &mut from)? == 0;
        Ok(to.pos())
    });
    let read = from.pos;
    input.consume(read);
    match written {
        Err(WINDOW_TOO_LARGE) => Err(Error::WindowTooLarge),
        Ok(_) if is_between_frames => Ok(input.is_at_end()),
        Ok(written) if written + read > 0 => Ok(false),
        _ => Err(Error::Damaged(Encoding::Zstd)),
    }
}
