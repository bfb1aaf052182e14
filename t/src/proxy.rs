//! Stands in front of a real broker, and loses, delays or replaces its replies on demand. Clients are
//! told that the broker is at the proxy's port, so one without a proxy there is an outage.

mod imitation;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

pub use imitation::Rules;
use imitation::{INIT_PRODUCER_ID, METADATA, PRODUCE};

use crate::server::{read_frame, write_frame};
use crate::{Server, free_port};

pub struct Proxy {
    pub server: Server,
    /// They stand for more brokers, under [`Self::spread_load`].
    others: Vec<Server>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    broker_port: u16,
    cuts: AtomicUsize,
    rules: Mutex<Rules>,
}

/// A request that the broker has not yet answered.
struct Pending {
    api: i16,
    version: i16,
    sent_at: Instant,
    /// Unless it is to carry the request out, the broker has been asked something harmless instead,
    /// to keep the replies in order.
    replacement: Option<Vec<u8>>,
}

impl Proxy {
    pub fn start(port: u16, broker_port: u16) -> Self {
        Self::start_with(port, broker_port, Rules::default())
    }

    pub fn start_with(port: u16, broker_port: u16, rules: Rules) -> Self {
        let state = Arc::new(State { broker_port, rules: rules.into(), ..State::default() });
        Self { server: listen(port, &state), others: Vec::new(), state }
    }

    pub fn rules(&self) -> MutexGuard<'_, Rules> {
        self.state.rules.lock().unwrap()
    }

    /// Poses as three brokers, of which each Metadata answer names another as every leader.
    pub fn spread_load(&mut self) {
        self.others = (0..2).map(|_| listen(free_port(), &self.state)).collect();
        let servers = self.others.iter().chain([&self.server]);
        self.rules().leaders = servers.map(|server| server.port).collect();
    }

    /// Closes the connection in place of the next reply to a Produce, which the broker has by
    /// then carried out.
    pub fn cut_a_reply(&self) {
        self.state.cuts.fetch_add(1, SeqCst);
    }

    pub fn has_cut(&self) -> bool {
        self.state.cuts.load(SeqCst) == 0
    }
}

/// Makes a slow link to a broker: after the handshake, replies come a byte at a time.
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

fn listen(port: u16, state: &Arc<State>) -> Server {
    let state = state.clone();
    Server::start(port, move |client| relay(client, &state))
}

fn relay(client: &TcpStream, State { broker_port, cuts, rules }: &State) -> io::Result<()> {
    let broker = &TcpStream::connect(("127.0.0.1", *broker_port))?;
    broker.set_nodelay(true)?;
    let pending = &Mutex::new(HashMap::new());
    let is_closed = &AtomicBool::new(false);
    let requests = || -> io::Result<()> {
        loop {
            let mut frame = read_frame(client)?;
            let [api, version] = [0, 2].map(|at| i16::from_be_bytes([frame[at], frame[at + 1]]));
            let mut rules = rules.lock().unwrap();
            rules.produce_sizes.extend((api == PRODUCE).then_some(4 + frame.len()));
            let replacement = rules.answer(&frame);
            let is_carried_out = rules.hides_success;
            drop(rules);
            if replacement.is_some() && !is_carried_out {
                frame = imitation::harmless_request(&frame[4..8]);
            }
            let request = Pending { api, version, sent_at: Instant::now(), replacement };
            pending.lock().unwrap().insert(frame[4..8].to_vec(), request);
            write_frame(broker, &frame)?;
        }
    };
    let replies = || -> io::Result<()> {
        loop {
            let frame = read_frame(broker)?;
            let Pending { api, version, sent_at, replacement } =
                pending.lock().unwrap().remove(&frame[..4]).unwrap();
            let mut frame = replacement.unwrap_or(frame);
            if api == PRODUCE {
                if cuts.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                    return Ok(());
                }
                while rules.lock().unwrap().is_frozen && !is_closed.load(SeqCst) {
                    thread::sleep(Duration::from_millis(5));
                }
                let delay = rules.lock().unwrap().produce_delay;
                thread::sleep(delay.saturating_sub(sent_at.elapsed()));
            } else if api == INIT_PRODUCER_ID {
                rules.lock().unwrap().note_producer_id(&frame, version);
            } else if api == METADATA {
                rules.lock().unwrap().rotate_leaders(&mut frame, version);
            }
            let address = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
            let theirs = address(*broker_port);
            let ours = address(client.local_addr()?.port());
            if let Some(at) = frame.windows(theirs.len()).take(200).position(|it| it == theirs) {
                frame[at..at + ours.len()].copy_from_slice(&ours);
            }
            write_frame(client, &frame)?;
        }
    };
    thread::scope(|scope| {
        scope
            .spawn(|| (requests(), is_closed.store(true, SeqCst), broker.shutdown(Shutdown::Both)));
        let _ = replies();
        client.shutdown(Shutdown::Both)
    })
}
