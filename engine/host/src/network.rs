//! TCP for clients and peers alike. Addresses to dial or bind are `host:port`.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};

use crate::IoFuture;

/// Makes sockets.
pub trait Network {
    /// Binds an address, or fails with `AddrInUse` if anyone else listens on it.
    fn listen(&self, address: &str) -> IoFuture<Box<dyn Listener>>;

    /// The addresses of a host name, the preferred first. Ignore their ports. It may take minutes,
    /// but delays no other lookup, no disk operation, and not the end of the thread.
    fn look_up(&self, name: &str) -> IoFuture<Vec<SocketAddr>>;

    /// Dials an IP address and port. It may never complete: put a deadline on it.
    fn connect(&self, address: &str) -> IoFuture<Box<dyn Socket>>;

    /// Attaches a socket that any thread of this node detached.
    fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>>;

    /// Does the TLS handshake on a new connection. It may never complete: put a deadline on it. An
    /// invalid certificate fails with `InvalidData`.
    fn secure(&self, _socket: Box<dyn Socket>, _end: TlsEnd<'_>) -> IoFuture<Secured> {
        Box::pin(std::future::ready(Err(io::ErrorKind::Unsupported.into())))
    }
}

/// Which end of a TLS connection this is. The host has the certificates for each.
#[derive(Clone, Copy, Debug)]
pub enum TlsEnd<'a> {
    /// The clients' listener with this name.
    Listener(&'a str),
    /// The peer port.
    PeerPort,
    /// The side that dials the peer port of this host name, which the certificate must have.
    CallerOf(&'a str),
}

/// A connection past its TLS handshake.
pub struct Secured {
    /// It encrypts, and goes on doing so if it moves to another thread.
    pub socket: Box<dyn Socket>,
    /// The other side's certificate in DER, if it showed one. It has been verified.
    pub certificate: Option<Vec<u8>>,
}

/// A bound port. Dropping it stops listening.
pub trait Listener {
    /// The address in use, with the real port if 0 was asked for.
    fn local_address(&self) -> SocketAddr;

    /// The next connection.
    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Box<dyn Socket>>>;
}

/// A connection, with Nagle's algorithm off. Dropping it closes it after what was sent.
///
/// One task may read while another sends; each direction remembers only its latest waker.
pub trait Socket {
    /// Ready when [`Socket::poll_recv`] is probably ready. It makes no system call, so an idle
    /// connection can wait without holding a buffer.
    fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// Appends at most `limit` (above 0) bytes to `into`, which has room for them already.
    /// 0 means that the other side closed.
    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>>;

    /// Sends from the front of `queue` without copying, removing what the kernel took. Ready once
    /// `queue` is empty; until then, pass the same queue, and only add to its back.
    fn poll_send(&self, cx: &mut Context<'_>, queue: &mut VecDeque<Bytes>) -> Poll<io::Result<()>>;

    /// This side's address.
    fn local_address(&self) -> SocketAddr;

    /// The other side's address.
    fn peer_address(&self) -> SocketAddr;

    /// Frees the connection from this thread, losing no unread byte.
    fn detach(self: Box<Self>) -> DetachedSocket;
}

/// A connection on its way to another thread. Only the host that made it knows what is inside.
pub struct DetachedSocket(pub Box<dyn std::any::Any + Send>);
