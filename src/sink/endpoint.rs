//! What `ecs` and `otlp` say of a client's connection, in http and in stream.

use ngx_kafka_render::Value;

use crate::nginx::ClientConnection;

/// A Unix socket has no IP address and no ports.
#[derive(Clone, Copy)]
pub enum Endpoint {
    RemoteIp,
    RemotePort,
    LocalPort,
    #[cfg(ngx_feature = "stream")]
    Transport,
}

impl Endpoint {
    #[inline(always)]
    pub fn of(self, connection: ClientConnection<'_>) -> Value<'_> {
        let number = |port| if port == 0 { Value::Unset } else { Value::Number(u64::from(port)) };
        match self {
            Self::RemoteIp => connection.remote_ip().into(),
            Self::RemotePort => number(connection.remote_port()),
            Self::LocalPort => number(connection.local_port()),
            #[cfg(ngx_feature = "stream")]
            Self::Transport => Value::Plain(connection.transport().as_bytes()),
        }
    }
}
