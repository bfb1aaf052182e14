//! Requests on many connections, each of which sends its next when it has read an answer.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use ngx_kafka_tests::http::{self, Response};

pub struct Connections(Vec<BufReader<TcpStream>>);

impl Connections {
    pub fn open(port: u16, count: usize) -> Self {
        Self((0..count).map(|_| BufReader::new(http::connect(port))).collect())
    }

    /// Returns the seconds until the last answer.
    pub fn send(&mut self, requests: &[impl AsRef<[u8]>]) -> f64 {
        let (start, connections) = (Instant::now(), self.0.len());
        for turn in 0..requests.len() + connections {
            let stream = &mut self.0[turn % connections];
            if turn >= connections {
                assert!(matches!(Response::read(stream).unwrap().status, 200 | 202 | 204));
            }
            if let Some(request) = requests.get(turn) {
                stream.get_mut().write_all(request.as_ref()).unwrap();
            }
        }
        start.elapsed().as_secs_f64()
    }
}
