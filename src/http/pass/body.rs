//! From a body as nginx has it to the values of its records.

use ngx_kafka_body::{Encoding, Error, MAX_BODY, Reader, Values};

use super::Pass;
use super::answer::Refusal;
use super::spare;
use crate::nginx::SteppedSlice;
use crate::nginx::http::Request;

/// No body that is longer than this as it was sent is taken.
pub const MAX_SENT: usize = Encoding::Snappy.largest(MAX_BODY);
pub const ENCODINGS: &str = "gzip, deflate, zstd or snappy";

/// A body that is being decoded and split.
pub struct Reading {
    reader: Reader,
    /// So many of its bytes have been read.
    position: usize,
}

impl Reading {
    pub fn start(
        request: &Request,
        pass: &Pass,
        encoding: Option<Encoding>,
        limit: usize,
    ) -> Result<Self, Refusal> {
        let sent = request.body_len();
        let reader = Reader::new(pass.shape.clone(), encoding, sent, limit)?;
        let reader = reader.with_buffer(spare::take(sent));
        Ok(Self { reader, position: 0 })
    }

    /// Works for one slice. Returns whether the values are ready.
    pub fn work(&mut self, request: &Request) -> Result<bool, Refusal> {
        let mut source = request.body_from(self.position).ok_or(Error::Unreadable)?;
        let mut slice = SteppedSlice::default();
        while !self.reader.step(&mut source)? {
            if !slice.has_time(1) {
                self.position = source.position();
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn into_values(self) -> Values {
        self.reader.into_values()
    }
}

pub fn encoding(request: &Request, pass: &Pass) -> Result<Option<Encoding>, Refusal> {
    // It is longer than any valid value, so one that was cut is seen to be invalid.
    let mut buffer = [0; 64];
    match pass.encoding.as_ref().map(|it| it.prefix(request, &mut buffer)) {
        None | Some([]) => parse_encoding(request.headers(b"Content-Encoding")),
        Some(name) => parse_encoding([name]),
    }
}

pub fn parse_encoding<'a>(
    headers: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Option<Encoding>, Refusal> {
    let names = headers.into_iter().flat_map(|it| it.split(|&byte| byte == b','));
    let mut encodings = names
        .map(<[u8]>::trim_ascii)
        .filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case(b"identity"))
        .map(Encoding::named);
    match encodings.next() {
        None => Ok(None),
        Some(Some(encoding)) if encodings.next().is_none() => Ok(Some(encoding)),
        Some(_) => {
            let message = format!("the Content-Encoding must be one of {ENCODINGS}");
            Err(Refusal::new(415, "unsupported_encoding", message))
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, name) = match error {
            Error::Unreadable => {
                return Self::new(500, "internal_error", "nginx no longer has the body");
            }
            Error::TooLarge(_)
            | Error::WindowTooLarge
            | Error::TooManyLines
            | Error::TooManyValues => (413, "too_large"),
            Error::Damaged(Encoding::Gzip) => (400, "invalid_gzip"),
            Error::Damaged(Encoding::Deflate) => (400, "invalid_deflate"),
            Error::Damaged(Encoding::Zstd) => (400, "invalid_zstd"),
            Error::Damaged(Encoding::Snappy) => (400, "invalid_snappy"),
            Error::NotText { .. } => (415, "unsupported_encoding"),
            Error::InvalidJson { .. } => (400, "invalid_json"),
            Error::NoArray { .. } => (400, "missing_array"),
        };
        Self::new(status, name, error.to_string())
    }
}
