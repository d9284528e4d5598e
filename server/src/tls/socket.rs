//! A connection under TLS.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use rustls::Connection;
use skidway_host::{DetachedSocket, Network, Secured, Socket};
use skidway_linux::consume;
use skidway_tls::{IdleBuffer, TlsPump};

/// The most bytes that are encrypted ahead of the socket, and so held for a client that does not
/// read. It is under the default size for zero-copy sends, each of which waits for io_uring.
const MAX_ENCRYPTED_AHEAD: usize = 63 << 10;

/// The smallest read: enough for one step of a handshake, or a few small requests.
const MIN_READ: usize = 4 << 10;
/// The largest read: small enough to be still in the CPU's cache when it is decrypted.
const MAX_READ: usize = 128 << 10;

/// It is empty only once detached.
pub(super) struct TlsSocket(Option<(Box<dyn Socket>, RefCell<Session>)>);

/// All of the encryption's state. It is tied to no thread.
struct Session {
    pump: TlsPump,
    /// Whether a read may find buffered input, even if the socket is not readable.
    may_have_input: bool,
    /// Encrypted, and not yet taken by the socket.
    outgoing: VecDeque<Bytes>,
}

struct Detached(DetachedSocket, Session);

impl TlsSocket {
    pub(super) async fn handshake(plain: Box<dyn Socket>, tls: Connection) -> io::Result<Secured> {
        let pump = TlsPump::new(tls, IdleBuffer::Free);
        let session = Session { pump, may_have_input: true, outgoing: VecDeque::new() };
        // Created first, so that dropping it sends the alert that explains a failed handshake.
        let socket = Self(Some((plain, RefCell::new(session))));
        let (plain, session) = socket.parts();
        let handshake = poll_fn(|cx| session.borrow_mut().poll_handshake(cx, plain));
        handshake.await.map_err(explain_bad_certificate)?;
        let leaf = |tls: &Connection| Some(tls.peer_certificates()?.first()?.to_vec());
        let certificate = leaf(session.borrow().pump.connection());
        Ok(Secured { socket: Box::new(socket), certificate })
    }

    /// Attaches a detached socket, with or without TLS, to this thread.
    pub(super) fn attach(
        network: &dyn Network,
        socket: DetachedSocket,
    ) -> io::Result<Box<dyn Socket>> {
        match socket.0.downcast::<Detached>() {
            Ok(detached) => {
                let Detached(plain, session) = *detached;
                let parts = (network.attach(plain)?, RefCell::new(session));
                Ok(Box::new(Self(Some(parts))))
            }
            Err(plain) => network.attach(DetachedSocket(plain)),
        }
    }

    fn parts(&self) -> (&dyn Socket, &RefCell<Session>) {
        let (plain, session) = self.0.as_ref().expect("detaching consumes a socket");
        (&**plain, session)
    }
}

impl Session {
    fn poll_handshake(&mut self, cx: &mut Context<'_>, plain: &dyn Socket) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(cx, plain))?;
            if !self.pump.connection().is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            let receive = |buffer: &mut _| poll_fill(cx, plain, buffer, MIN_READ);
            if !ready!(self.pump.poll_decrypt(receive))? {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    fn poll_recv(
        &mut self,
        cx: &mut Context<'_>,
        plain: &dyn Socket,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let mut count = 0;
        self.may_have_input = true;
        while count < limit {
            let wanted = limit - count;
            let receive = |buffer: &mut _| poll_fill(cx, plain, buffer, wanted);
            match self.pump.poll_read(into, wanted, receive)? {
                Poll::Ready(0) => break,
                Poll::Ready(size) => count += size,
                Poll::Pending => {
                    self.may_have_input = false;
                    if count == 0 {
                        return Poll::Pending;
                    }
                    break;
                }
            }
        }
        Poll::Ready(Ok(count))
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        plain: &dyn Socket,
        queue: &mut VecDeque<Bytes>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(cx, plain))?;
            consume(queue, self.pump.confirm_sent());
            if queue.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let mut room = MAX_ENCRYPTED_AHEAD;
            let slices = queue.iter().map_while(|piece| {
                let size = (room > 0).then_some(piece.len().min(room))?;
                room -= size;
                Some(IoSlice::new(&piece[..size]))
            });
            self.pump.encrypt(&Vec::from_iter(slices))?;
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, plain: &dyn Socket) -> Poll<io::Result<()>> {
        if self.pump.connection().wants_write() {
            let mut records = Vec::new();
            self.pump.write_records(&mut records)?;
            self.outgoing.push_back(records.into());
        }
        plain.poll_send(cx, &mut self.outgoing)
    }
}

/// Replaces `incoming` with about `wanted` bytes. It allocates only once the socket is readable.
fn poll_fill(
    cx: &mut Context<'_>,
    plain: &dyn Socket,
    incoming: &mut BytesMut,
    wanted: usize,
) -> Poll<io::Result<usize>> {
    ready!(plain.poll_readable(cx));
    let size = wanted.clamp(MIN_READ, MAX_READ);
    let mut buffer = BytesMut::with_capacity(size);
    let count = ready!(plain.poll_recv(cx, &mut buffer, size))?;
    *incoming = buffer;
    Poll::Ready(Ok(count))
}

fn explain_bad_certificate(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(fault)) = cause else {
        return error;
    };
    let reason =
        format!("its certificate is refused: {}", skidway_tls::describe_certificate_error(fault));
    io::Error::new(ErrorKind::InvalidData, reason)
}

impl Socket for TlsSocket {
    fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (plain, session) = self.parts();
        if session.borrow().may_have_input { Poll::Ready(()) } else { plain.poll_readable(cx) }
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let (plain, session) = self.parts();
        session.borrow_mut().poll_recv(cx, plain, into, limit)
    }

    fn poll_send(&self, cx: &mut Context<'_>, queue: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        let (plain, session) = self.parts();
        session.borrow_mut().poll_send(cx, plain, queue)
    }

    fn local_address(&self) -> SocketAddr {
        self.parts().0.local_address()
    }

    fn peer_address(&self) -> SocketAddr {
        self.parts().0.peer_address()
    }

    fn detach(mut self: Box<Self>) -> DetachedSocket {
        let (plain, session) = self.0.take().expect("detaching consumes a socket");
        DetachedSocket(Box::new(Detached(plain.detach(), session.into_inner())))
    }
}

impl Drop for TlsSocket {
    fn drop(&mut self) {
        if let Some((plain, session)) = &mut self.0 {
            let session = session.get_mut();
            session.pump.close();
            // Sends only what the socket, and its I/O budget, accept at once.
            drop(session.poll_flush(&mut Context::from_waker(Waker::noop()), &**plain));
        }
    }
}
