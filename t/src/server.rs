//! A TCP server with a thread per connection, for proxies and impostors.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::listener::Listener;

pub struct Server {
    pub port: u16,
    streams: Arc<Mutex<Vec<TcpStream>>>,
    open: Arc<AtomicUsize>,
    is_stopping: Arc<AtomicBool>,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    /// A connection closes when `serve` returns.
    pub fn start(
        port: u16,
        serve: impl Fn(&TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = Listener::bind(port).unwrap();
        let mut server = Self {
            port,
            streams: Arc::default(),
            open: Arc::default(),
            is_stopping: Arc::default(),
            acceptor: None,
        };
        let streams = server.streams.clone();
        let is_stopping = server.is_stopping.clone();
        let serve = Arc::new(serve);
        let open = server.open.clone();
        server.acceptor = Some(thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_stopping.load(Ordering::SeqCst)) {
                streams.lock().unwrap().push(stream.try_clone().unwrap());
                open.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                let open = open.clone();
                thread::spawn(move || {
                    let _ = stream.set_nodelay(true).and_then(|()| serve(&stream));
                    let _ = stream.shutdown(Shutdown::Both);
                    open.fetch_sub(1, Ordering::SeqCst);
                });
            }
        }));
        server
    }

    /// Accepts and reads, and never answers.
    pub fn silent() -> Self {
        Self::start(crate::free_port(), |mut stream| {
            io::copy(&mut stream, &mut io::sink()).map(drop)
        })
    }

    /// Passes bytes on, both ways.
    pub fn tunnel(port: u16, target: u16) -> Self {
        Self::balancer(port, move || target)
    }

    /// Starts a tunnel whose target is chosen for each connection.
    pub fn balancer(port: u16, target: impl Fn() -> u16 + Send + Sync + 'static) -> Self {
        Self::start(port, move |near| {
            let far = &TcpStream::connect(("127.0.0.1", target()))?;
            let pass = |mut from: &TcpStream, mut to: &TcpStream| {
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            };
            thread::scope(|scope| {
                scope.spawn(|| pass(near, far));
                pass(far, near)
            })
        })
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Returns how many connections are being served.
    pub fn open_connections(&self) -> usize {
        self.open.load(Ordering::SeqCst)
    }

    /// Returns how many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.streams.lock().unwrap().len()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address());
        let _ = self.acceptor.take().map(JoinHandle::join);
        self.streams
            .lock()
            .unwrap()
            .iter()
            .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

/// Reads one of Kafka's frames, without its length.
pub(crate) fn read_frame(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

pub(crate) fn write_frame(mut stream: &TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}
