//! Moving bytes through a rustls connection. The caller owns the socket.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::task::{Poll, ready};

use bytes::{Buf, BytesMut};
use rustls::Connection;

/// What a [`TlsPump`] does with its receive buffer once all of it is decrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleBuffer {
    /// Keep it, so that a read allocates nothing.
    Keep,
    /// Free it, so that an idle connection holds no buffer.
    Free,
}

/// One end of a TLS connection, tied to no socket and no thread.
///
/// To receive, call [`poll_read`](Self::poll_read). To send, call [`encrypt`](Self::encrypt) and
/// [`write_records`](Self::write_records), and then [`confirm_sent`](Self::confirm_sent) once the
/// socket has taken all of the records.
#[derive(Debug)]
pub struct TlsPump {
    connection: Connection,
    /// Received, and not yet given to `connection`.
    incoming: BytesMut,
    idle_buffer: IdleBuffer,
    /// How many bytes of plaintext are encrypted but not yet sent.
    unsent: usize,
}

impl TlsPump {
    /// Removes rustls's own buffer limit. The caller limits what it gives to `encrypt` instead.
    pub fn new(mut connection: Connection, idle_buffer: IdleBuffer) -> Self {
        connection.set_buffer_limit(None);
        Self { connection, incoming: BytesMut::new(), idle_buffer, unsent: 0 }
    }

    /// The state of the handshake, and the other side's certificates.
    #[inline]
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Appends at most `limit` (above 0) bytes of plaintext to `into`, and returns how many. They
    /// come from one TLS record, so data is delivered before an error that follows it. `receive`
    /// is as in [`poll_decrypt`](Self::poll_decrypt).
    ///
    /// 0 means that the other side closed, with or without `close_notify`. Many clients send none,
    /// and Kafka's frames state their lengths, so a cut frame is never mistaken for a whole one.
    #[inline]
    pub fn poll_read(
        &mut self,
        into: &mut BytesMut,
        limit: usize,
        mut receive: impl FnMut(&mut BytesMut) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok(chunk) => {
                    let size = chunk.len().min(limit);
                    into.extend_from_slice(&chunk[..size]);
                    reader.consume(size);
                    return Poll::Ready(Ok(size));
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error)?,
                Err(_) => {}
            }
            if !ready!(self.poll_decrypt(&mut receive))? {
                return Poll::Ready(Ok(0));
            }
        }
    }

    /// Gives rustls more received bytes, or returns false if the socket has closed. If none are
    /// buffered, `receive` reads from the socket into the empty buffer and returns the count.
    /// An error of TLS itself wraps a [`rustls::Error`].
    #[inline]
    pub fn poll_decrypt(
        &mut self,
        receive: impl FnOnce(&mut BytesMut) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<bool>> {
        if self.incoming.is_empty() && ready!(receive(&mut self.incoming))? == 0 {
            return Poll::Ready(Ok(false));
        }
        Poll::Ready(self.decrypt().map(|()| true))
    }

    #[inline]
    fn decrypt(&mut self) -> io::Result<()> {
        match self.connection.read_tls(&mut &self.incoming[..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            taken if taken == self.incoming.len() && self.idle_buffer == IdleBuffer::Free => {
                self.incoming = BytesMut::new();
            }
            taken => self.incoming.advance(taken),
        }
        let state = self.connection.process_new_packets().map(drop);
        state.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    /// Encrypts `plaintext`, which must not be empty. Call it only if nothing is unsent.
    #[inline]
    pub fn encrypt(&mut self, plaintext: &[IoSlice<'_>]) -> io::Result<()> {
        self.unsent = self.connection.writer().write_vectored(plaintext)?;
        if self.unsent == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        Ok(())
    }

    /// Whether some plaintext is encrypted, and not yet confirmed as sent.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    /// Appends the records that are ready to `buffer`, handshake messages and alerts included.
    #[inline]
    pub fn write_records(&mut self, buffer: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(buffer)?;
        }
        Ok(())
    }

    /// Notes that the socket has taken every record, and returns their size as plaintext. Report
    /// plaintext as sent only now, or its owner may stop polling, or close, before it has left.
    #[inline]
    pub fn confirm_sent(&mut self) -> usize {
        std::mem::take(&mut self.unsent)
    }

    /// Queues `close_notify`, unless an alert that explains a failure was queued before.
    pub fn close(&mut self) {
        self.connection.send_close_notify();
    }
}
