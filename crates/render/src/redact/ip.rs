//! Addresses, reduced to their networks.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::Draft;
use crate::Value;

/// How many bits of an address stay: up to 32, and up to 128.
#[derive(Clone, Copy)]
pub struct Prefixes {
    pub v4: u32,
    pub v6: u32,
}

impl Prefixes {
    pub(super) fn mask_list(self, list: &[u8], out: &mut Draft) -> Option<()> {
        for (index, element) in list.split(|&byte| byte == b',').enumerate() {
            if index > 0 {
                out.put(b", ");
            }
            match parse(str::from_utf8(element.trim_ascii()).ok()?)?.to_canonical() {
                IpAddr::V4(address) => {
                    let host = u32::MAX.checked_shr(self.v4).unwrap_or(0);
                    put_v4(Ipv4Addr::from_bits(address.to_bits() & !host), out)?;
                }
                IpAddr::V6(address) => {
                    let host = u128::MAX.checked_shr(self.v6).unwrap_or(0);
                    write!(out, "{}", Ipv6Addr::from_bits(address.to_bits() & !host)).ok()?;
                }
            }
        }
        Some(())
    }
}

/// Some proxies add a port or brackets, which are dropped.
fn parse(text: &str) -> Option<IpAddr> {
    let with_port = || text.parse().ok().map(|address: SocketAddr| address.ip());
    let in_brackets = || text.strip_prefix('[')?.strip_suffix(']')?.parse().ok().map(IpAddr::V6);
    text.parse().ok().or_else(with_port).or_else(in_brackets)
}

/// The standard library's formatting would cost more than all the rest.
fn put_v4(address: Ipv4Addr, out: &mut Draft) -> Option<()> {
    for (index, octet) in address.octets().into_iter().enumerate() {
        if index > 0 {
            out.put(b".");
        }
        out.put(Value::Number(octet.into()).text(&mut [0; _])?);
    }
    Some(())
}
