//! An HTTP server for nginx to proxy to, which keeps what it was sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::free_port;
use crate::http::Response;
use crate::listener::Listener;

#[derive(Debug, PartialEq)]
pub struct Received {
    pub head: String,
    pub body: Vec<u8>,
}

pub struct Origin {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
    is_stopping: Arc<AtomicBool>,
}

impl Origin {
    /// Answers 200 with `body`: in chunks if the request's line has `chunked`.
    pub fn start(body: Vec<u8>) -> Self {
        let origin =
            Self { port: free_port(), received: Arc::default(), is_stopping: Arc::default() };
        let listener = Listener::bind(origin.port).unwrap();
        let received = origin.received.clone();
        let is_stopping = origin.is_stopping.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_stopping.load(SeqCst)) {
                let Ok(request) = read(&stream) else { continue };
                let is_chunked = request.head.lines().take(1).any(|it| it.contains("chunked"));
                received.lock().unwrap().push(request);
                let _ = (&stream).write_all(&answer(&body, is_chunked));
            }
        });
        origin
    }

    /// Returns the requests since the last call.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock().unwrap())
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn read(stream: &TcpStream) -> io::Result<Received> {
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    stream.read_line(&mut line)?;
    // After its first line a request reads like a response, and a GET like one without a body.
    let status: &[u8] = if line.starts_with("GET") { b"HTTP/1.1 204\n" } else { b"HTTP/1.1 200\n" };
    let rest = Response::read(&mut status.chain(stream))?;
    Ok(Received { head: line + &rest.head[status.len()..], body: rest.body })
}

fn answer(body: &[u8], is_chunked: bool) -> Vec<u8> {
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n";
    if !is_chunked {
        return [format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
    }
    let mut answer = format!("{head}Transfer-Encoding: chunked\r\n\r\n").into_bytes();
    for chunk in body.chunks(777).chain([&[][..]]) {
        answer.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    answer
}
