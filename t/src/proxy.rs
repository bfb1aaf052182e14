//! Stands in front of a real broker, and loses its replies on demand. Clients are told that the
//! broker is at the proxy's port, so one without a proxy there is an outage.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::server::{read_frame, write_frame};
use crate::{Server, free_port};

const PRODUCE: [u8; 2] = [0, 0];

pub struct Proxy {
    pub server: Server,
    cuts: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn start(port: u16, broker_port: u16) -> Self {
        let cuts = Arc::<AtomicUsize>::default();
        let wanted = cuts.clone();
        Self {
            server: Server::start(port, move |client| relay(client, broker_port, &wanted)),
            cuts,
        }
    }

    /// Closes the connection in place of the next reply to a Produce, which the broker has by
    /// then carried out.
    pub fn cut_a_reply(&self) {
        self.cuts.fetch_add(1, SeqCst);
    }

    pub fn has_cut(&self) -> bool {
        self.cuts.load(SeqCst) == 0
    }
}

/// A slow link to a broker: after the handshake, replies come a byte at a time.
pub fn trickle(broker_port: u16, pause: Duration) -> Server {
    Server::start(free_port(), move |mut client| {
        let broker = &TcpStream::connect(("127.0.0.1", broker_port))?;
        let exchange = |client| {
            write_frame(broker, &read_frame(client)?)?;
            read_frame(broker)
        };
        write_frame(client, &exchange(client)?)?;
        loop {
            let reply = exchange(client)?;
            for byte in (reply.len() as u32).to_be_bytes().into_iter().chain(reply) {
                thread::sleep(pause);
                client.write_all(&[byte])?;
            }
        }
    })
}

fn relay(client: &TcpStream, broker_port: u16, cuts: &AtomicUsize) -> io::Result<()> {
    let broker = &TcpStream::connect(("127.0.0.1", broker_port))?;
    broker.set_nodelay(true)?;
    let produces = &Mutex::new(Vec::new());
    let requests = || -> io::Result<()> {
        loop {
            let frame = read_frame(client)?;
            if frame[..2] == PRODUCE {
                produces.lock().unwrap().push(frame[4..8].to_vec());
            }
            write_frame(broker, &frame)?;
        }
    };
    let replies = || -> io::Result<()> {
        loop {
            let mut frame = read_frame(broker)?;
            let is_produce =
                produces.lock().unwrap().extract_if(.., |id| *id == frame[..4]).count() > 0;
            if is_produce && cuts.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                return Ok(());
            }
            let address = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
            let (theirs, ours) = (address(broker_port), address(client.local_addr()?.port()));
            if let Some(at) = frame.windows(theirs.len()).take(200).position(|it| it == theirs) {
                frame[at..at + ours.len()].copy_from_slice(&ours);
            }
            write_frame(client, &frame)?;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| (requests(), broker.shutdown(Shutdown::Both)));
        let _ = replies();
        client.shutdown(Shutdown::Both)
    })
}
