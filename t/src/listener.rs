//! A listening socket whose port is free as soon as it is dropped.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

/// A child that another test is starting has copies of all descriptors until its `exec`. So closing
/// ours would not be enough to stop the listening.
pub(crate) struct Listener(TcpListener);

impl Listener {
    pub fn bind(port: u16) -> io::Result<Self> {
        TcpListener::bind(("127.0.0.1", port)).map(Self)
    }

    pub fn incoming(&self) -> impl Iterator<Item = TcpStream> {
        self.0.incoming().flatten()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Only a stream has the call, which Linux takes for a listener too.
        let socket = self.0.try_clone().map(|copy| TcpStream::from(OwnedFd::from(copy)));
        let _ = socket.and_then(|socket| socket.shutdown(Shutdown::Both));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_its_descriptor_does_not_keep_the_port() {
        let port = crate::free_port();
        let listener = Listener::bind(port).unwrap();
        let _copy = listener.0.try_clone().unwrap();
        drop(listener);
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        Listener::bind(port).unwrap();
    }
}
