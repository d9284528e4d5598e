//! TLS on top of any runtime's socket.

use std::io::{self, BufRead, Write};
use std::mem;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use rustls::{AlertDescription, ClientConnection};
use skidway_tls::in_words;

use super::Socket;
use crate::ErrorKind;

/// The most that is read or encrypted at once: few enough bytes to stay in the CPU's cache.
const PIECE: usize = 64 << 10;

pub(super) struct TlsSocket<S> {
    plain: S,
    session: ClientConnection,
    /// Received, and not yet given to `session`.
    incoming: BytesMut,
    /// Encrypted, and not yet taken by the socket.
    outgoing: BytesMut,
    /// The caller's bytes that `outgoing` stands for. They count as taken only once the socket has
    /// them, or a producer with `acks=0` could close on records that never left.
    sealed: usize,
    has_heard: bool,
    /// A send has failed. It is left to the reading side to say why, since an alert may be waiting.
    is_mute: bool,
}

impl<S: Socket> TlsSocket<S> {
    pub(super) fn new(plain: S, mut session: ClientConnection) -> Self {
        session.set_buffer_limit(None);
        Self {
            plain,
            session,
            incoming: BytesMut::new(),
            outgoing: BytesMut::new(),
            sealed: 0,
            has_heard: false,
            is_mute: false,
        }
    }

    /// Whether the server has sent anything at all.
    pub(super) fn has_heard(&self) -> bool {
        self.has_heard
    }

    /// Ready once the socket has taken all that is encrypted.
    fn poll_pass_on(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.session.wants_write() {
            let written = self.session.write_tls(&mut (&mut self.outgoing).writer());
            written.expect("memory takes every write");
        }
        while !self.outgoing.is_empty() {
            if self.is_mute {
                return Poll::Pending;
            }
            match ready!(self.plain.poll_send(cx, &self.outgoing)) {
                Ok(0) | Err(_) => self.is_mute = true,
                Ok(size) => self.outgoing.advance(size),
            }
        }
        Poll::Ready(())
    }

    /// Sends TLS's farewell, or the alert that says what was wrong, if the socket takes it at once.
    pub(super) fn part(&mut self, cx: &mut Context<'_>) {
        self.session.send_close_notify();
        let _ = self.poll_flush(cx);
    }

    fn decrypt(&mut self) -> io::Result<()> {
        match self.session.read_tls(&mut &self.incoming[..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            taken => self.incoming.advance(taken),
        }
        let state = self.session.process_new_packets();
        state.map(drop).map_err(io::Error::other)
    }
}

impl<S: Socket> Socket for TlsSocket<S> {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        loop {
            let mut reader = self.session.reader();
            match reader.fill_buf() {
                // One record at a time, so that a reply is delivered before a failure behind it.
                Ok(chunk) => {
                    let size = chunk.len().min(into.capacity() - into.len());
                    into.extend_from_slice(&chunk[..size]);
                    reader.consume(size);
                    return Poll::Ready(Ok(size));
                }
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => Err(cause)?,
                Err(_) if !self.incoming.is_empty() => self.decrypt()?,
                Err(_) => {
                    self.incoming.reserve(PIECE);
                    // An end without TLS's farewell is just an end: frames carry their lengths, so
                    // one that was cut short can't pass for whole.
                    if ready!(self.plain.poll_recv(cx, &mut self.incoming))? == 0 {
                        return Poll::Ready(Ok(0));
                    }
                    self.has_heard = true;
                }
            }
        }
    }

    /// After `Pending`, the next call's `bytes` must start as this one's did.
    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // The server's next flight wakes the driver.
        if self.session.is_handshaking() {
            return Poll::Pending;
        }
        if self.sealed == 0 {
            self.sealed = self
                .session
                .writer()
                .write(&bytes[..bytes.len().min(PIECE)])?;
        }
        ready!(self.poll_pass_on(cx));
        Poll::Ready(Ok(mem::take(&mut self.sealed)))
    }

    /// This also sends what TLS has to say of its own, such as the handshake.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Requests go on only in `poll_send`, which must be the one to report them taken.
        if self.sealed == 0 {
            ready!(self.poll_pass_on(cx));
        }
        self.is_mute |= ready!(self.plain.poll_flush(cx)).is_err();
        Poll::Ready(Ok(()))
    }
}

/// What a failure at the start of a connection says about the server, if trying again won't help.
pub(super) fn verdict(cause: &io::Error) -> Option<(ErrorKind, String)> {
    use AlertDescription::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let cause = cause.get_ref()?.downcast_ref::<rustls::Error>()?;
    Some(match cause {
        InvalidCertificate(fault) => {
            let complaint = format!("has an untrusted certificate: {}", in_words(fault));
            (ErrorKind::Untrusted, complaint)
        }
        AlertReceived(CertificateRequired) => {
            let complaint = "wants a certificate, and the client has none";
            (ErrorKind::Unauthorized, complaint.into())
        }
        AlertReceived(
            alert @ (BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | UnknownCA
            | AccessDenied
            | DecryptError),
        ) => {
            let complaint =
                format!("wants a certificate that the client does not have ({alert:?})");
            (ErrorKind::Unauthorized, complaint)
        }
        AlertReceived(InternalError | UserCanceled | CloseNotify) => return None,
        InvalidMessage(_) => (ErrorKind::Protocol, "does not speak TLS".into()),
        _ => (
            ErrorKind::Protocol,
            format!("failed the TLS handshake: {cause}"),
        ),
    })
}
