//! The connection of a request or a session, and its two ends.

use std::marker::PhantomData;
use std::ptr;

use ngx::ffi::{self, ngx_connection_t};

use super::OK;

#[derive(Clone, Copy)]
pub struct ClientConnection<'a>(*mut ngx_connection_t, PhantomData<&'a ngx_connection_t>);

impl<'a> ClientConnection<'a> {
    /// # Safety
    ///
    /// nginx has accepted `connection`, which lives for `'a`.
    pub(super) unsafe fn from_raw(connection: *mut ngx_connection_t) -> Self {
        Self(connection, PhantomData)
    }

    /// It is the address that `real_ip_header` has set, if it has.
    pub fn remote_ip(self) -> Option<&'a [u8]> {
        // SAFETY: an accepted connection has its peer's address, and the text of it in its pool.
        unsafe {
            let is_ip = i32::from((*(*self.0).sockaddr).sa_family) != libc::AF_UNIX;
            is_ip.then(|| (*self.0).addr_text.as_bytes())
        }
    }

    /// Returns 0 when there is none.
    pub fn remote_port(self) -> u16 {
        // SAFETY: as in `remote_ip`.
        unsafe { ffi::ngx_inet_get_port((*self.0).sockaddr) }
    }

    /// Returns 0 when there is none.
    pub fn local_port(self) -> u16 {
        // SAFETY: the first call sees to it that the connection has its own address.
        unsafe {
            if ffi::ngx_connection_local_sockaddr(self.0, ptr::null_mut(), 0) != OK {
                return 0;
            }
            ffi::ngx_inet_get_port((*self.0).local_sockaddr)
        }
    }

    #[cfg(ngx_feature = "stream")]
    pub fn transport(self) -> &'static str {
        // SAFETY: the connection is live, and has the address that it was accepted on.
        let (family, kind) = unsafe { ((*(*self.0).local_sockaddr).sa_family, (*self.0).type_) };
        match (i32::from(family), kind) {
            (libc::AF_UNIX, _) => "unix",
            (_, libc::SOCK_DGRAM) => "udp",
            _ => "tcp",
        }
    }
}
