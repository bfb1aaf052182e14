//! A one-node cluster that counts what it is sent. It takes the broker's cost out of a benchmark, and
//! can speak as no Kafka at hand does.
//!
//! A topic's name can ask for trouble: see [`Fate`] and [`answers::metadata`].

mod answers;
mod produce;

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Buf;
use kafka_protocol::messages::{
    ApiKey, InitProducerIdResponse, ResponseHeader, SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::certificates::Certificates;
use crate::server::write_frame;
use crate::{Nginx, Server, Setup, free_port};

pub struct FakeBroker {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Every topic has this many.
    pub partitions: i32,
    pub dialect: Dialect,
    pub keeps_batches: bool,
}

/// Which requests and versions the broker offers.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Old clients understand it too. Batches are counted without being read, which is cheap.
    Old,
    /// It adds the versions that idempotence, lz4 and zstd need, and is as cheap.
    Modern,
    /// It has flexible versions and SASL, but nothing for consumers. Every batch is decoded.
    Checking { max_produce: i16 },
}

/// What has come, for all topics together.
#[derive(Clone, Default)]
pub struct Received {
    pub records: usize,
    /// How many of the records came with a producer id.
    pub idempotent_records: usize,
    /// The size of the batches as they were sent.
    pub bytes: usize,
    /// Only [`Dialect::Checking`] measures the values.
    pub value_bytes: usize,
    /// The last Produce had this client id and these acks.
    pub client_id: String,
    pub acks: i16,
    pub largest_request: usize,
}

#[derive(Default)]
struct State {
    received: Received,
    topics: HashMap<String, Topic>,
    advertised_port: Option<u16>,
}

#[derive(Default)]
struct Topic {
    /// How many records each partition has, up to the last that has any.
    records: Vec<i64>,
    batches: Vec<Vec<u8>>,
    lookups: usize,
    timeout: i32,
}

/// What becomes of a request. For a Produce, it depends on how the topic's name starts.
enum Fate {
    /// `error-CODE-` gets that code, and any other name none.
    Answered(i16),
    /// `slow-` is answered late.
    Delayed,
    /// `mute-` is never answered.
    Ignored,
    /// `cut-` loses its connection.
    Disconnected,
}

impl Options {
    pub fn modern(partitions: i32) -> Self {
        Self { partitions, dialect: Dialect::Modern, keeps_batches: false }
    }
}

impl FakeBroker {
    pub fn start() -> Self {
        Self::with_produce_up_to(12)
    }

    pub fn with_produce_up_to(max_produce: i16) -> Self {
        let dialect = Dialect::Checking { max_produce };
        Self::with(free_port(), Options { partitions: 10, dialect, keeps_batches: false })
    }

    pub fn old() -> Self {
        Self::with(
            free_port(),
            Options { partitions: 4, dialect: Dialect::Old, keeps_batches: false },
        )
    }

    pub fn with(port: u16, options: Options) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self { server: Server::start(port, move |stream| serve(stream, options, &shared)), state }
    }

    /// Puts an nginx in front that speaks TLS with the certificate `server`, and logs the names
    /// that clients ask for to `names.log`.
    pub fn behind_tls(&self, certificates: &Certificates) -> Nginx {
        let stream = format!(
            "stream {{
                 log_format names '[$ssl_server_name]';
                 access_log names.log names;
                 server {{ listen 127.0.0.1:@PORT@ ssl; ssl_protocols TLSv1.2 TLSv1.3; {} proxy_pass {}; }}
             }}",
            certificates.presenting("server"),
            self.server.address()
        );
        let front = Setup::new("").without_module().with_module("ngx_stream").main(&stream).start();
        self.advertise(front.port);
        front
    }

    /// Sends clients to `port` instead of its own.
    pub fn advertise(&self, port: u16) {
        self.state.lock().unwrap().advertised_port = Some(port);
    }

    pub fn received(&self) -> Received {
        self.state.lock().unwrap().received.clone()
    }

    /// Returns them as they were sent, if [`Options::keeps_batches`].
    pub fn batches(&self, topic: &str) -> Vec<Vec<u8>> {
        self.state.lock().unwrap().topics[topic].batches.clone()
    }

    pub fn records(&self, topic: &str) -> usize {
        self.state.lock().unwrap().topics.get(topic).map_or(0, |it| it.total() as usize)
    }

    /// Returns how many Metadata requests have named the topic.
    pub fn lookups(&self, topic: &str) -> usize {
        self.state.lock().unwrap().topics.get(topic).map_or(0, |it| it.lookups)
    }

    /// Returns the timeout of the last Produce for the topic.
    pub fn timeout(&self, topic: &str) -> i32 {
        self.state.lock().unwrap().topics[topic].timeout
    }
}

impl Topic {
    fn total(&self) -> i64 {
        self.records.iter().sum()
    }
}

impl Fate {
    fn of(topic: &str) -> Self {
        let mut words = topic.split('-');
        match words.next() {
            Some("error") => Self::Answered(words.next().unwrap().parse().unwrap()),
            Some("slow") => Self::Delayed,
            Some("mute") => Self::Ignored,
            Some("cut") => Self::Disconnected,
            _ => Self::Answered(0),
        }
    }
}

fn serve(stream: &TcpStream, options: Options, state: &Mutex<State>) -> io::Result<()> {
    let own_port = stream.local_addr()?.port();
    let mut input = BufReader::new(stream);
    let mut frame = Vec::new();
    loop {
        let mut len = [0; 4];
        input.read_exact(&mut len)?;
        frame.resize(u32::from_be_bytes(len) as usize, 0);
        input.read_exact(&mut frame)?;
        let mut out = Vec::new();
        let fate = answer(&frame, own_port, options, &mut state.lock().unwrap(), &mut out);
        match fate {
            Fate::Answered(_) => {}
            Fate::Delayed => thread::sleep(Duration::from_millis(200)),
            // A broker serves a connection in order, so nothing behind it is answered either.
            Fate::Ignored => return io::copy(&mut input, &mut io::sink()).map(drop),
            Fate::Disconnected => return Ok(()),
        }
        if !out.is_empty() {
            write_frame(stream, &out)?;
        }
    }
}

/// Leaves `out` empty if the client waits for no answer.
fn answer(
    frame: &[u8],
    own_port: u16,
    options: Options,
    state: &mut State,
    out: &mut Vec<u8>,
) -> Fate {
    let request = &mut &frame[..];
    let api = ApiKey::try_from(request.get_i16()).unwrap();
    let version = request.get_i16();
    let header = ResponseHeader::default().with_correlation_id(request.get_i32());
    header.encode(out, api.response_header_version(version)).unwrap();
    let client_id = take_string(request);
    if api.request_header_version(version) >= 2 {
        assert_eq!(request.get_u8(), 0, "the header has tagged fields");
    }

    let mut fate = Fate::Answered(0);
    match api {
        ApiKey::ApiVersions => answers::versions(options.dialect).encode(out, version).unwrap(),
        ApiKey::Metadata => {
            let port = state.advertised_port.unwrap_or(own_port);
            answers::metadata(decode(request, version), port, options, state)
                .encode(out, version)
                .unwrap();
        }
        ApiKey::InitProducerId => {
            InitProducerIdResponse::default()
                .with_producer_id(1.into())
                .encode(out, version)
                .unwrap();
        }
        ApiKey::SaslHandshake => SaslHandshakeResponse::default().encode(out, version).unwrap(),
        ApiKey::SaslAuthenticate => {
            answers::pretend(decode(request, version)).encode(out, version).unwrap()
        }
        ApiKey::ListOffsets => {
            answers::count(decode(request, version), state).encode(out, version).unwrap()
        }
        ApiKey::Fetch => match answers::fetch(decode(request, version)) {
            Some(response) => response.encode(out, version).unwrap(),
            None => fate = Fate::Ignored,
        },
        ApiKey::Produce => {
            client_id.clone_into(&mut state.received.client_id);
            state.received.largest_request = state.received.largest_request.max(4 + frame.len());
            fate = produce::answer(request, version, options, state, out);
            if state.received.acks == 0 {
                out.clear();
            }
        }
        _ => panic!("{api:?} was not offered"),
    }
    fate
}

fn decode<T: Decodable>(request: &mut &[u8], version: i16) -> T {
    T::decode(request, version).unwrap()
}

fn take_string<'a>(request: &mut &'a [u8]) -> &'a str {
    let len = request.get_i16().max(0) as usize;
    str::from_utf8(request.split_off(..len).unwrap()).unwrap()
}
