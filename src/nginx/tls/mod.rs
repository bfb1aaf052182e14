//! TLS for outgoing connections, through nginx's `ngx_ssl_*` and its OpenSSL.

#[cfg(not(ngx_feature = "ssl"))]
mod absent;
#[cfg(ngx_feature = "ssl")]
mod connection;
#[cfg(ngx_feature = "ssl")]
mod context;
#[cfg(ngx_feature = "ssl")]
mod dialect;
#[cfg(ngx_feature = "ssl")]
mod system_store;

#[cfg(not(ngx_feature = "ssl"))]
pub use absent::{Context, TlsConnection};
#[cfg(ngx_feature = "ssl")]
pub use {connection::TlsConnection, context::Context};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    V1_0,
    V1_1,
    V1_2,
    V1_3,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub protocols: Vec<Protocol>,
    pub verifies_chain: bool,
    /// It counts only together with `verifies_chain`.
    pub verifies_name: bool,
    /// It stands in for each server's own name.
    pub name: Option<String>,
    /// Without it, the system's store is trusted.
    pub trusted: Option<Pem>,
    pub revoked: Option<Pem>,
    /// A certificate, followed by its intermediates, and its key.
    pub identity: Option<(Pem, Pem)>,
    /// They are tried in turn on an encrypted key.
    pub passwords: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Pem {
    /// What error messages call it.
    pub origin: String,
    pub text: Vec<u8>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            protocols: vec![Protocol::V1_2, Protocol::V1_3],
            verifies_chain: true,
            verifies_name: true,
            name: None,
            trusted: None,
            revoked: None,
            identity: None,
            passwords: Vec::new(),
        }
    }
}
