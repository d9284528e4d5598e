//! TLS on top of any runtime's socket.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use rustls::{AlertDescription, ClientConnection};
use skidway_tls::{IdleBuffer, TlsPump, describe_certificate_error};

use super::Socket;
use crate::ErrorKind;

/// The most that is read or encrypted at once: few enough bytes to stay in the CPU's cache.
const CHUNK_SIZE: usize = 64 << 10;

pub(super) struct TlsSocket<S> {
    plain: S,
    pump: TlsPump,
    /// Encrypted, and not yet taken by the socket.
    outgoing: BytesMut,
    has_received: bool,
    /// A send has failed. The receiving side reports the error, since an alert may explain it.
    send_failed: bool,
}

impl<S: Socket> TlsSocket<S> {
    pub(super) fn new(plain: S, connection: ClientConnection) -> Self {
        Self {
            plain,
            pump: TlsPump::new(connection.into(), IdleBuffer::Keep),
            outgoing: BytesMut::new(),
            has_received: false,
            send_failed: false,
        }
    }

    /// Whether the server has sent anything at all.
    pub(super) fn has_received(&self) -> bool {
        self.has_received
    }

    /// Ready once the socket has taken all that is encrypted.
    fn poll_send_records(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let written = self.pump.write_records(&mut (&mut self.outgoing).writer());
        written.expect("writing to memory cannot fail");
        while !self.outgoing.is_empty() {
            if self.send_failed {
                return Poll::Pending;
            }
            match ready!(self.plain.poll_send(cx, &self.outgoing)) {
                Ok(0) | Err(_) => self.send_failed = true,
                Ok(size) => self.outgoing.advance(size),
            }
        }
        Poll::Ready(())
    }

    /// Sends `close_notify`, or the alert that explains a failure, if the socket takes it at once.
    pub(super) fn close(&mut self, cx: &mut Context<'_>) {
        self.pump.close();
        let _ = self.poll_flush(cx);
    }
}

impl<S: Socket> Socket for TlsSocket<S> {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let limit = into.capacity() - into.len();
        self.pump.poll_read(into, limit, |buffer| {
            buffer.reserve(CHUNK_SIZE);
            let size = ready!(self.plain.poll_recv(cx, buffer))?;
            self.has_received |= size > 0;
            Poll::Ready(Ok(size))
        })
    }

    /// After `Pending`, the next call's `bytes` must start as this one's did.
    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // The server's next handshake message wakes the driver.
        if self.pump.connection().is_handshaking() {
            return Poll::Pending;
        }
        if !self.pump.has_unsent() {
            let chunk = &bytes[..bytes.len().min(CHUNK_SIZE)];
            self.pump.encrypt(&[IoSlice::new(chunk)])?;
        }
        ready!(self.poll_send_records(cx));
        Poll::Ready(Ok(self.pump.confirm_sent()))
    }

    /// This also sends TLS's own messages, such as the handshake.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Only `poll_send` may finish sending a request, because it must report the bytes as sent.
        if !self.pump.has_unsent() {
            ready!(self.poll_send_records(cx));
        }
        self.send_failed |= ready!(self.plain.poll_flush(cx)).is_err();
        Poll::Ready(Ok(()))
    }
}

/// Explains a TLS error at the start of a connection. `None` if a retry may succeed.
pub(super) fn fatal_handshake_error(cause: &io::Error) -> Option<(ErrorKind, String)> {
    use AlertDescription::*;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let cause = cause.get_ref()?.downcast_ref::<rustls::Error>()?;
    Some(match cause {
        InvalidCertificate(fault) => {
            let reason =
                format!("has an untrusted certificate: {}", describe_certificate_error(fault));
            (ErrorKind::Untrusted, reason)
        }
        AlertReceived(CertificateRequired) => {
            let reason = "wants a certificate, and the client has none";
            (ErrorKind::Unauthorized, reason.into())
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
            let reason = format!("wants a certificate that the client does not have ({alert:?})");
            (ErrorKind::Unauthorized, reason)
        }
        AlertReceived(InternalError | UserCanceled | CloseNotify) => return None,
        InvalidMessage(_) => (ErrorKind::Protocol, "does not speak TLS".into()),
        _ => (ErrorKind::Protocol, format!("failed the TLS handshake: {cause}")),
    })
}
