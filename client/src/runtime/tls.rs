//! TLS on top of any runtime's socket.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use rustls::{AlertDescription, ClientConnection};
use skidway_tls::{IdleBuffer, TlsPump, in_words};

use super::Socket;
use crate::ErrorKind;

/// The most that is read or encrypted at once: few enough bytes to stay in the CPU's cache.
const PIECE: usize = 64 << 10;

pub(super) struct TlsSocket<S> {
    plain: S,
    pump: TlsPump,
    /// Encrypted, and not yet taken by the socket.
    outgoing: BytesMut,
    has_heard: bool,
    /// A send has failed. It is left to the reading side to say why, since an alert may be waiting.
    is_mute: bool,
}

impl<S: Socket> TlsSocket<S> {
    pub(super) fn new(plain: S, connection: ClientConnection) -> Self {
        Self {
            plain,
            pump: TlsPump::new(connection.into(), IdleBuffer::Keep),
            outgoing: BytesMut::new(),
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
        let written = self.pump.write_records(&mut (&mut self.outgoing).writer());
        written.expect("writing to memory cannot fail");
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
        self.pump.close();
        let _ = self.poll_flush(cx);
    }
}

impl<S: Socket> Socket for TlsSocket<S> {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let limit = into.capacity() - into.len();
        self.pump.poll_read(into, limit, |buffer| {
            buffer.reserve(PIECE);
            let size = ready!(self.plain.poll_recv(cx, buffer))?;
            self.has_heard |= size > 0;
            Poll::Ready(Ok(size))
        })
    }

    /// After `Pending`, the next call's `bytes` must start as this one's did.
    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // The server's next flight wakes the driver.
        if self.pump.connection().is_handshaking() {
            return Poll::Pending;
        }
        if !self.pump.has_unsent() {
            let piece = &bytes[..bytes.len().min(PIECE)];
            self.pump.encrypt(&[IoSlice::new(piece)])?;
        }
        ready!(self.poll_pass_on(cx));
        Poll::Ready(Ok(self.pump.confirm_sent()))
    }

    /// This also sends what TLS has to say of its own, such as the handshake.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Requests go on only in `poll_send`, which must be the one to report them taken.
        if !self.pump.has_unsent() {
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
