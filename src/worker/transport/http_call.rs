//! One HTTP request, on a connection of its own.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::task::Poll;

use ngx_kafka_credentials::http::{Request, Response, ResponseReader, Url};

use super::dns::Lookup;
use super::services::Services;
use crate::nginx::{Socket, TlsFailure, tls};

/// Addresses of one name beyond these are ignored.
const MAX_ADDRESSES: usize = 8;

pub struct HttpCall {
    url: Url,
    tls: Option<Rc<tls::Context>>,
    phase: Phase,
    /// The last is tried next.
    untried: Vec<IpAddr>,
    /// This many of a name's addresses go to the back, so that a silent one is not always first.
    rotation: usize,
    request: Vec<u8>,
    written: usize,
    reader: ResponseReader,
}

enum Phase {
    Resolving(Lookup),
    /// The last address failed for this reason.
    Unconnected(String),
    Connecting(Socket),
    Securing(Socket),
    Open(Socket),
}

impl HttpCall {
    /// `tls` is there if the request's address has HTTPS.
    pub fn start(
        request: &Request,
        tls: Option<Rc<tls::Context>>,
        rotation: usize,
        services: &Services,
    ) -> Result<Self, String> {
        let url = request.url().clone();
        let request = request.encode().map_err(|why| url.blame(why))?;
        let host = url.address().host();
        let untried: Vec<_> = host.parse().into_iter().collect();
        let phase = if untried.is_empty() {
            Phase::Resolving(services.dns.look_up(host.into()))
        } else {
            Phase::Unconnected(String::new())
        };
        let reader = ResponseReader::default();
        Ok(Self { url, tls, phase, untried, rotation, request, written: 0, reader })
    }

    pub fn socket(&self) -> Option<&Socket> {
        match &self.phase {
            Phase::Resolving(_) | Phase::Unconnected(_) => None,
            Phase::Connecting(socket) | Phase::Securing(socket) | Phase::Open(socket) => {
                Some(socket)
            }
        }
    }

    /// Connecting can run a log phase, as [`Socket::connect`] says.
    pub fn poll(&mut self, services: &Services) -> Poll<Result<Response, String>> {
        let result = self.advance(services).map_err(|why| self.url.blame(why));
        result.transpose().map_or(Poll::Pending, Poll::Ready)
    }

    /// Returns how far it has come, for when its time is up.
    pub fn explain_delay(&self) -> String {
        self.url.blame(match self.phase {
            Phase::Resolving(_) => "its name does not resolve",
            Phase::Unconnected(_) | Phase::Connecting(_) => "cannot connect",
            Phase::Securing(_) => "no end to the TLS handshake",
            Phase::Open(_) => "no whole answer",
        })
    }

    fn advance(&mut self, services: &Services) -> Result<Option<Response>, String> {
        loop {
            let phase = std::mem::replace(&mut self.phase, Phase::Unconnected(String::new()));
            let kind = std::mem::discriminant(&phase);
            self.phase = self.next_phase(phase, services)?;
            match self.phase {
                Phase::Open(_) => return self.exchange(),
                Phase::Unconnected(_) => {}
                _ if std::mem::discriminant(&self.phase) == kind => return Ok(None),
                _ => {}
            }
        }
    }

    fn next_phase(&mut self, phase: Phase, services: &Services) -> Result<Phase, String> {
        let address = self.url.address();
        Ok(match phase {
            Phase::Resolving(lookup) => {
                let Some(answer) = lookup.answer() else { return Ok(Phase::Resolving(lookup)) };
                self.untried = answer.map_err(|why| format!("its name does not resolve: {why}"))?;
                self.untried.truncate(MAX_ADDRESSES);
                let first = self.rotation % self.untried.len().max(1);
                self.untried.rotate_left(first);
                self.untried.reverse();
                Phase::Unconnected("its name has no addresses".into())
            }
            Phase::Unconnected(why) => {
                let ip = self.untried.pop().ok_or_else(|| format!("cannot connect: {why}"))?;
                let peer = SocketAddr::new(ip, address.port());
                match Socket::connect(peer, services.on_event.clone()) {
                    Ok(socket) => Phase::Connecting(socket),
                    Err(error) => Phase::Unconnected(error.to_string()),
                }
            }
            Phase::Connecting(mut socket) => match socket.is_connected() {
                Ok(false) => Phase::Connecting(socket),
                Ok(true) => {
                    if let Some(context) = &self.tls {
                        socket.start_tls(context, address.host()).map_err(explain)?;
                    }
                    Phase::Securing(socket)
                }
                Err(error) => Phase::Unconnected(error.to_string()),
            },
            Phase::Securing(mut socket) => match socket.shake_hands().map_err(explain)? {
                true => Phase::Open(socket),
                false => Phase::Securing(socket),
            },
            open @ Phase::Open(_) => open,
        })
    }

    /// The reader's limit on an answer's size bounds the work of one event.
    fn exchange(&mut self) -> Result<Option<Response>, String> {
        let Phase::Open(socket) = &mut self.phase else { return Ok(None) };
        while self.written < self.request.len() && socket.is_writable() {
            match socket.write(&self.request[self.written..]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(explain(error)),
            }
        }
        let mut buffer = [0; 4096];
        while socket.is_readable() {
            match socket.read(&mut buffer) {
                Ok(len) => {
                    if let Some(response) = self.reader.receive(&buffer[..len])? {
                        return Ok(Some(response));
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return self.reader.finish().map(Some);
                }
                Err(error) => return Err(explain(error)),
            }
        }
        socket.rearm().map_err(explain)?;
        Ok(None)
    }
}

fn explain(error: io::Error) -> String {
    match error.downcast() {
        // What follows the cause is advice about a broker's settings, which do not apply here.
        Ok(TlsFailure(why)) => {
            let cause = why.split_once(": ").map_or(&*why, |(cause, _)| cause);
            format!("TLS failed: {cause}: check the address and \"sasl_token_trusted_certificate\"")
        }
        Err(error) => format!("the connection was lost: {error}"),
    }
}
