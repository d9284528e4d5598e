//! Resolving an address and listening on it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::socket::ip_address;

/// The addresses of `host:port`. It blocks for a name, and for an IPv6 address with a zone.
pub fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let parts = address.rsplit_once(':');
    let parts = parts
        .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse::<u16>().ok()?)));
    Ok(parts.ok_or(ErrorKind::InvalidInput)?.to_socket_addrs()?.collect())
}

/// Listens on each of a name's `addresses` that belongs to this machine, since a client may connect
/// to any of them. All get the same port. Loopback addresses come last, and IPv4 before IPv6.
pub fn bind_all(addresses: &[SocketAddr]) -> io::Result<Vec<Socket>> {
    let mut addresses = addresses.to_vec();
    addresses.sort_by_key(|it| (it.ip().is_loopback(), it.is_ipv6(), *it));
    addresses.dedup();
    let mut failure = io::Error::new(ErrorKind::NotFound, "the name has no address");
    let mut bound: Vec<Socket> = Vec::new();
    for mut address in addresses {
        if let Some(first) = bound.first() {
            address.set_port(ip_address(&first.local_addr()?).port());
        }
        match bind(address) {
            Ok(socket) => bound.push(socket),
            // Skipping this address would let two brokers share one name and port.
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            Err(error) => failure = error,
        }
    }
    if bound.is_empty() { Err(failure) } else { Ok(bound) }
}

pub(crate) fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
}

/// `[::]` listens on both IPv4 and IPv6, whatever the machine's default is. On a machine without
/// IPv6 it listens on IPv4.
fn bind(address: SocketAddr) -> io::Result<Socket> {
    let is_for_both = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match new_socket(address) {
        Err(error) if is_for_both && error.raw_os_error() == Some(libc::EAFNOSUPPORT) => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_for_both {
        socket.set_only_v6(false)?;
    }
    // For a quick restart. Never `SO_REUSEPORT`: a second broker would silently share the port.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    // The kernel cuts it to `net.core.somaxconn`.
    socket.listen(i32::MAX)?;
    Ok(socket)
}
