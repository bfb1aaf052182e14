//! Kerberos for SASL (RFC 4752), through MIT's library.
//!
//! The library is loaded when it is first asked for, so nothing links against it. Its calls read
//! files and wait for the KDC: they belong on a thread of their own. Threads share only the name of
//! a cache in the process's memory.
#![allow(unsafe_code)]

mod error;
mod handshake;
mod library;
mod ticket;

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use handshake::{Handshake, Message};
use library::Library;

/// Who logs in, and to which service.
#[derive(Clone)]
pub struct Kerberos {
    library: &'static Library,
    principal: CString,
    keytab: CString,
    /// The tickets are kept under this name, which no other program can see.
    cache: CString,
    service: String,
}

impl Kerberos {
    /// Loads the library. It neither reads the keytab nor asks a KDC.
    pub fn new(principal: &str, keytab: &Path, service: &str) -> Result<Self, String> {
        let keytab = keytab.as_os_str().as_bytes();
        Ok(Self {
            library: Library::get()?,
            principal: c_string(&[principal.as_bytes()])?,
            keytab: c_string(&[b"FILE:", keytab])?,
            cache: c_string(&[b"MEMORY:ngx_kafka:", principal.as_bytes(), b":", keytab])?,
            service: service.into(),
        })
    }
}

fn c_string(parts: &[&[u8]]) -> Result<CString, String> {
    CString::new(parts.concat()).map_err(|_| "a name for Kerberos has a NUL in it".into())
}
