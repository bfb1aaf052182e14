//! An HTTP server that stands in for an issuer of tokens or a cloud's metadata service.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use percent_encoding::percent_decode_str;

use crate::{Server, free_port};

pub struct Endpoint {
    pub server: Server,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// A request that an endpoint has received.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub time: Instant,
}

pub enum Answer {
    Status(u16, String),
    /// These bytes, and then the end of the connection.
    Raw(Vec<u8>),
    /// The first text, and then the second over and over until the client leaves.
    Endless(&'static str, &'static str),
    Silence,
}

impl Endpoint {
    pub fn start(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_on(free_port(), answer)
    }

    pub fn start_on(port: u16, answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let received = calls.clone();
        let server = Server::start(port, move |stream| {
            let call = Call::read(stream)?;
            received.lock().unwrap().push(call.clone());
            answer(&call).write(stream)
        });
        Self { server, calls }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.address())
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

impl Call {
    /// Returns nothing for a header that is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Returns the fields of the query and of the form, decoded.
    pub fn fields(&self) -> BTreeMap<String, String> {
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " ")).decode_utf8().unwrap().into_owned()
        };
        let pairs = self.query.split('&').chain(self.body.split('&'));
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (decode(name), decode(value))).collect()
    }

    fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let first: Vec<_> = head.first().map_or(Vec::new(), |line| line.split(' ').collect());
        let [method, target, _] = first[..] else { return Err(io::ErrorKind::InvalidData.into()) };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = head[1..].iter().filter_map(|line| line.split_once(": "));
        let mut call = Self {
            method: method.into(),
            path: path.into(),
            query: query.into(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body: String::new(),
            time: Instant::now(),
        };
        let len = call.header("content-length").parse().unwrap_or(0);
        reader.take(len).read_to_string(&mut call.body)?;
        Ok(call)
    }
}

impl Answer {
    pub fn ok(body: impl ToString) -> Self {
        Self::Status(200, body.to_string())
    }

    fn write(self, mut stream: &TcpStream) -> io::Result<()> {
        match self {
            Self::Status(status, body) => write!(
                stream,
                "HTTP/1.1 {status} Mock\r\nContent-Type: application/json\r\n\
                 Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            ),
            Self::Raw(bytes) => stream.write_all(&bytes),
            Self::Endless(start, rest) => {
                stream.write_all(start.as_bytes())?;
                loop {
                    stream.write_all(rest.repeat(100).as_bytes())?;
                }
            }
            Self::Silence => io::copy(&mut stream, &mut io::sink()).map(drop),
        }
    }
}
