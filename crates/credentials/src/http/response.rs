//! Reads one answer from bytes that arrive in any pieces.

use httparse::Status;

pub const MAX_BODY: usize = 64 * 1024;
const MAX_HEAD: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
/// A chunk's size is on a line of at most this length.
const MAX_CHUNK_LINE: usize = 256;
/// This ends an endless row of interim answers, or of tiny chunks.
const MAX_TOTAL: usize = 256 * 1024;

const TOO_LARGE: &str = "its answer is over 64 kB";
const BAD_CHUNK: &str = "its answer has a malformed chunk";

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct ResponseReader {
    /// What has arrived and has not been understood yet.
    input: Vec<u8>,
    total: usize,
    expected: Expected,
    status: u16,
    body: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Expected {
    #[default]
    Head,
    Body(usize),
    BodyUntilClose,
    ChunkSize,
    /// So many bytes, and then a line end.
    Chunk(usize),
    Nothing,
}

impl ResponseReader {
    /// Returns the answer as soon as it is whole.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Response>, String> {
        self.total += bytes.len();
        if self.total > MAX_TOTAL {
            return Err(self.with_status(TOO_LARGE));
        }
        self.input.extend_from_slice(bytes);
        let mut input = std::mem::take(&mut self.input);
        let mut used = 0;
        while let Some(len) = self.take(&input[used..]).map_err(|why| self.with_status(why))? {
            used += len;
        }
        input.drain(..used);
        self.input = input;
        Ok(matches!(self.expected, Expected::Nothing).then(|| self.response()))
    }

    /// The endpoint has closed the connection.
    pub fn finish(&mut self) -> Result<Response, String> {
        match self.expected {
            Expected::BodyUntilClose => Ok(self.response()),
            _ if self.total == 0 => Err("it closed the connection without an answer".into()),
            _ => Err(self.with_status("it closed the connection in the middle of its answer")),
        }
    }

    fn response(&mut self) -> Response {
        Response { status: self.status, body: std::mem::take(&mut self.body) }
    }

    fn with_status(&self, why: &str) -> String {
        match self.status {
            0 => why.into(),
            status => format!("status {status}, {why}"),
        }
    }

    /// Takes the next part from the start of `input` and returns its length, if it is all there.
    fn take(&mut self, input: &[u8]) -> Result<Option<usize>, &'static str> {
        match self.expected {
            Expected::Nothing => Ok(None),
            Expected::Head => self.take_head(input),
            Expected::ChunkSize => self.take_chunk_size(input),
            Expected::BodyUntilClose if input.is_empty() => Ok(None),
            Expected::BodyUntilClose => self.keep(input).map(|()| Some(input.len())),
            Expected::Body(len) => {
                let Some(body) = input.get(..len) else { return Ok(None) };
                self.expected = Expected::Nothing;
                self.keep(body).map(|()| Some(len))
            }
            Expected::Chunk(len) => {
                let Some(line) = input.get(..len + 2) else { return Ok(None) };
                self.expected = Expected::ChunkSize;
                self.keep(line.strip_suffix(b"\r\n").ok_or(BAD_CHUNK)?).map(|()| Some(line.len()))
            }
        }
    }

    fn take_head(&mut self, input: &[u8]) -> Result<Option<usize>, &'static str> {
        const TOO_LONG: &str = "its answer has over 100 headers, or over 16 kB of them";
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let len = match head.parse(&input[..input.len().min(MAX_HEAD)]) {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) if input.len() < MAX_HEAD => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(TOO_LONG),
            Err(_) => return Err("its answer is not HTTP/1: check the port, and http or https"),
        };
        self.status = head.code.unwrap_or_default();
        self.expected = match self.status {
            100..200 => Expected::Head,
            204 => Expected::Nothing,
            300..400 => return Err("a redirect, which is not followed: name the final address"),
            _ => framing(head.headers)?,
        };
        Ok(Some(len))
    }

    fn take_chunk_size(&mut self, input: &[u8]) -> Result<Option<usize>, &'static str> {
        if input.first().is_some_and(|byte| !byte.is_ascii_hexdigit()) {
            return Err(BAD_CHUNK);
        }
        let (len, size) =
            match httparse::parse_chunk_size(&input[..input.len().min(MAX_CHUNK_LINE)]) {
                Ok(Status::Complete(line)) => line,
                Ok(Status::Partial) if input.len() < MAX_CHUNK_LINE => return Ok(None),
                _ => return Err(BAD_CHUNK),
            };
        self.expected = match size {
            // The connection is not used again, so trailers need not be read.
            0 => Expected::Nothing,
            _ if size > MAX_BODY as u64 => return Err(TOO_LARGE),
            _ => Expected::Chunk(size as usize),
        };
        Ok(Some(len))
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), &'static str> {
        if self.body.len() + bytes.len() > MAX_BODY {
            return Err(TOO_LARGE);
        }
        self.body.extend_from_slice(bytes);
        Ok(())
    }
}

/// Returns how the body's end will be known.
fn framing(headers: &[httparse::Header]) -> Result<Expected, &'static str> {
    let values = |name: &'static str| {
        let named = headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
        named.map(|it| it.value.trim_ascii()).collect::<Vec<_>>()
    };
    match (&values("Transfer-Encoding")[..], &values("Content-Length")[..]) {
        ([coding], _) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Expected::ChunkSize),
        ([_, ..], _) => Err("its answer has a Transfer-Encoding other than chunked"),
        ([], []) => Ok(Expected::BodyUntilClose),
        ([], [first, others @ ..]) => {
            let text = str::from_utf8(first).ok().filter(|_| others.iter().all(|it| it == first));
            match text.and_then(|text| text.parse().ok()) {
                Some(len @ ..=MAX_BODY) => Ok(Expected::Body(len)),
                Some(_) => Err(TOO_LARGE),
                None => Err("its answer has a malformed Content-Length"),
            }
        }
    }
}

impl Response {
    /// Returns the body of a success. `cause` finds in that of a failure what may be logged.
    pub(crate) fn success(&self, cause: fn(&[u8]) -> Option<String>) -> Result<&[u8], String> {
        let usual = match self.status {
            200..300 => return Ok(&self.body),
            400 => "it does not accept the request",
            401 | 403 => "it does not accept the credentials",
            404 | 405 => "it has no such endpoint or identity",
            429 => "it is asked too often",
            500.. => "it is out of order",
            _ => "it refuses the request",
        };
        Err(format!("status {}, {}", self.status, cause(&self.body).as_deref().unwrap_or(usual)))
    }
}
