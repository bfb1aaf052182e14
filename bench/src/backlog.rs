//! Varied log lines, handed to nginx faster than requests could make it log them.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use ngx_kafka_tests::fake_broker::FakeBroker;
use ngx_kafka_tests::http::{self, Response};
use ngx_kafka_tests::{Nginx, Setup, wait_until};

use crate::traffic;

const LINES_IN_BODY: usize = 1000;
/// Together they are far longer than any codec's window, so no line is compressed against itself.
const BODIES: usize = 64;
pub const LINES: usize = BODIES * LINES_IN_BODY;

pub struct Feeder {
    stream: BufReader<TcpStream>,
    /// Each request comes with the bytes of its lines.
    requests: Vec<(Vec<u8>, usize)>,
    /// These count what nginx has taken.
    pub records: usize,
    pub bytes: usize,
}

/// Returns an nginx that answers 204, and takes a feeder's lines for `topic`.
pub fn setup(http: &str, topic: &str) -> Setup {
    let server = format!(
        "server {{ listen 127.0.0.1:@PORT@; location / {{ return 204; }}
             location /lines {{ client_body_buffer_size 1m; kafka_topic off;
                                kafka_pass {topic} ack=buffer split=lines; }} }}"
    );
    Setup::new(format!("{http} {server}")).with_status()
}

/// Until lines are refused for `reason`. Returns how many records wait in the buffer and the spool.
pub fn fill(nginx: &Nginx, reason: &str) -> usize {
    let mut feeder = Feeder::new(nginx.port);
    while !feeder.send().is_err_and(|answer| answer.contains(reason)) {}
    let status = nginx.status("default");
    status.get("buffered") + status.get("spooled")
}

/// When the sink has that many records, to a millisecond or two.
pub fn arrival(sink: &FakeBroker, records: usize) -> Instant {
    let has_them = || sink.records("t") >= records;
    (0..10_000).take_while(|_| !has_them()).for_each(|_| thread::sleep(Duration::from_millis(1)));
    wait_until("the backlog to arrive", has_them);
    Instant::now()
}

impl Feeder {
    pub fn new(port: u16) -> Self {
        let mut lines = traffic::log_lines();
        let requests = (0..BODIES).map(|_| {
            let body: String = lines.by_ref().take(LINES_IN_BODY).map(|line| line + "\n").collect();
            (http::encode("POST /lines", "", body.as_bytes()), body.len() - LINES_IN_BODY)
        });
        let requests = requests.collect();
        Self { stream: BufReader::new(http::connect(port)), requests, records: 0, bytes: 0 }
    }

    /// Sends the next body. The error is nginx's refusal.
    pub fn send(&mut self) -> Result<(), String> {
        let (request, bytes) = &self.requests[self.records / LINES_IN_BODY % BODIES];
        self.stream.get_mut().write_all(request).unwrap();
        let response = Response::read(&mut self.stream).unwrap();
        if response.status != 202 {
            return Err(response.text().into());
        }
        self.records += LINES_IN_BODY;
        self.bytes += bytes;
        Ok(())
    }
}
