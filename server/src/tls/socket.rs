//! A connection under TLS.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use rustls::Connection;
use skidway_host::{DetachedSocket, Network, Secured, Socket};

use crate::linux::consume;

/// The most that is encrypted ahead of the socket, and so held for a client that doesn't read. It is under
/// the default size for a send without a copy, each of which waits for a turn of the ring.
const MOST_SEALED: usize = 63 << 10;

/// The least that is read at once: a handshake's flight, or a few small requests.
const LEAST_READ: usize = 4 << 10;
/// The most: few enough bytes to be still in the CPU's cache when they are decrypted.
const MOST_READ: usize = 128 << 10;

/// It is empty only once detached.
pub(super) struct TlsSocket(Option<(Box<dyn Socket>, RefCell<Session>)>);

/// All of the encryption's state. It is tied to no thread.
struct Session {
    tls: Connection,
    /// Received, and not yet given to `tls`. Empty, it holds no buffer.
    incoming: BytesMut,
    /// Whether a read may find something without the socket's help.
    has_news: bool,
    /// Encrypted, and not yet taken by the socket.
    outgoing: VecDeque<Bytes>,
    /// The bytes of the caller's queue that `outgoing` stands for. They stay in that queue until
    /// it is sent, or the caller would think that there is nothing left to poll for.
    sealed: usize,
}

struct Detached(DetachedSocket, Session);

impl TlsSocket {
    pub(super) async fn shake_hands(
        plain: Box<dyn Socket>,
        mut tls: Connection,
    ) -> io::Result<Secured> {
        tls.set_buffer_limit(None);
        let session = Session {
            tls,
            incoming: BytesMut::new(),
            has_news: true,
            outgoing: VecDeque::new(),
            sealed: 0,
        };
        // Made first, so that dropping it sends the alert that tells why a handshake failed.
        let socket = Self(Some((plain, RefCell::new(session))));
        let (plain, session) = socket.parts();
        poll_fn(|cx| session.borrow_mut().poll_handshake(cx, plain)).await?;
        let certificate = (session.borrow().tls.peer_certificates())
            .and_then(|chain| Some(chain.first()?.to_vec()));
        Ok(Secured {
            socket: Box::new(socket),
            certificate,
        })
    }

    /// Takes in a socket of either kind.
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
            if !self.tls.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.incoming.is_empty() && ready!(self.poll_fill(cx, plain, LEAST_READ))? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            self.decrypt()?;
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
        self.has_news = true;
        while count < limit {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(chunk) => {
                    let taken = chunk.len().min(limit - count);
                    into.extend_from_slice(&chunk[..taken]);
                    reader.consume(taken);
                    count += taken;
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error)?,
                Err(_) if !self.incoming.is_empty() => self.decrypt()?,
                Err(_) => match self.poll_fill(cx, plain, limit - count)? {
                    // Many clients close without TLS's farewell. Frames carry their lengths, so
                    // one that was cut short can't pass for whole.
                    Poll::Ready(0) => break,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        self.has_news = false;
                        match count {
                            0 => return Poll::Pending,
                            _ => break,
                        }
                    }
                },
            }
        }
        Poll::Ready(Ok(count))
    }

    /// Reads about `wanted` bytes into `incoming`, which is empty.
    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        plain: &dyn Socket,
        wanted: usize,
    ) -> Poll<io::Result<usize>> {
        ready!(plain.poll_readable(cx));
        let size = wanted.clamp(LEAST_READ, MOST_READ);
        let mut buffer = BytesMut::with_capacity(size);
        let count = ready!(plain.poll_recv(cx, &mut buffer, size))?;
        self.incoming = buffer;
        Poll::Ready(Ok(count))
    }

    fn decrypt(&mut self) -> io::Result<()> {
        match self.tls.read_tls(&mut &self.incoming[..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            taken if taken == self.incoming.len() => self.incoming = BytesMut::new(),
            taken => self.incoming.advance(taken),
        }
        let state = self.tls.process_new_packets();
        state.map_err(|error| match error {
            rustls::Error::InvalidCertificate(fault) => {
                let reason = format!(
                    "its certificate is refused: {}",
                    skidway_tls::in_words(&fault)
                );
                io::Error::new(ErrorKind::InvalidData, reason)
            }
            error => io::Error::new(ErrorKind::InvalidData, error),
        })?;
        Ok(())
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        plain: &dyn Socket,
        queue: &mut VecDeque<Bytes>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(cx, plain))?;
            consume(queue, std::mem::take(&mut self.sealed));
            if queue.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let mut room = MOST_SEALED;
            let slices = queue.iter().map_while(|piece| {
                let size = (room > 0).then_some(piece.len().min(room))?;
                room -= size;
                Some(IoSlice::new(&piece[..size]))
            });
            self.sealed = self.tls.writer().write_vectored(&Vec::from_iter(slices))?;
            if self.sealed == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, plain: &dyn Socket) -> Poll<io::Result<()>> {
        while self.tls.wants_write() {
            let mut records = Vec::new();
            self.tls.write_tls(&mut records)?;
            self.outgoing.push_back(records.into());
        }
        plain.poll_send(cx, &mut self.outgoing)
    }
}

impl Socket for TlsSocket {
    fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (plain, session) = self.parts();
        match session.borrow().has_news {
            true => Poll::Ready(()),
            false => plain.poll_readable(cx),
        }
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
            session.tls.send_close_notify();
            // Only as much as the socket, and its ration, take at once.
            drop(session.poll_flush(&mut Context::from_waker(Waker::noop()), &**plain));
        }
    }
}
