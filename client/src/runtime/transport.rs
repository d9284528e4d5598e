//! The socket of a [`Connection`], from connecting until it is closed.

use std::io;
use std::task::{Context, Poll};

use skidway_dial::{Dial, Unconfirmed};

use super::driver::ROUNDS;
use super::receive_buffer::ReceiveBuffer;
#[cfg(feature = "tls")]
use super::tls::TlsSocket;
use super::{Runtime, Socket};
use crate::client::Client;
use crate::network::Connection;
use crate::time::Instant;

pub(super) struct Transport<R: Runtime> {
    pub(super) connection: Connection,
    stage: Stage<R>,
    /// The IP address that accepted the connection. It is confirmed after the handshake.
    address: Option<Unconfirmed>,
    receive_buffer: ReceiveBuffer,
}

enum Stage<R: Runtime> {
    Dialling(Box<Dial<R::Attempt>>),
    Plain(R::Socket),
    #[cfg(feature = "tls")]
    Encrypted(Box<TlsSocket<R::Socket>>),
    /// The socket has failed. The connection may still be diagnosing why.
    Failed,
}

impl<R: Runtime> Transport<R> {
    pub(super) fn dial(runtime: &mut R, client: &Client, connection: Connection) -> Self {
        let (now, limit) = (client.now().0, client.settings().request_timeout);
        let dial = Dial::start(runtime, &client.0.names, connection.address(), now, limit);
        let stage = Stage::Dialling(Box::new(dial));
        Self { connection, stage, address: None, receive_buffer: ReceiveBuffer::default() }
    }

    /// Continues to connect, if the socket is not yet connected.
    pub(super) fn connect(&mut self, cx: &mut Context<'_>, runtime: &mut R, client: &Client) {
        let Stage::Dialling(dial) = &mut self.stage else {
            return;
        };
        match dial.poll(cx, runtime, client.now().0) {
            _ if self.connection.is_closed() => {}
            Poll::Ready(Ok((socket, address))) => {
                (self.stage, self.address) = (self.connected(socket), Some(address));
            }
            Poll::Ready(Err(cause)) => self.on_io_error(cx, client, cause),
            Poll::Pending => {}
        }
    }

    /// Closes the connection if a reply is late. Returns when to poll again.
    pub(super) fn expire(&mut self, now: Instant) -> Instant {
        let Stage::Dialling(dial) = &self.stage else {
            if let Some(address) = self.address.take_if(|_| self.connection.was_opened()) {
                address.confirm();
            }
            return self.connection.expire(now);
        };
        // The first request's timeout starts here, so `connect_timeout` leaves out the lookup.
        let late = dial.last_attempt().map(|_| self.connection.expire(now));
        let next = dial.wake_at(now.0).map(Instant);
        late.into_iter().chain(next).min().unwrap_or(Instant::NEVER)
    }

    /// Returns whether there may be more to read.
    pub(super) fn receive(&mut self, cx: &mut Context<'_>, client: &Client) -> bool {
        for _ in 0..ROUNDS {
            if self.connection.is_closed() {
                return false;
            }
            let received = match &mut self.stage {
                Stage::Plain(socket) => socket.poll_recv(cx, self.receive_buffer.room()),
                #[cfg(feature = "tls")]
                Stage::Encrypted(socket) => socket.poll_recv(cx, self.receive_buffer.room()),
                Stage::Dialling(_) | Stage::Failed => Poll::Pending,
            };
            match received {
                Poll::Ready(Ok(0)) => {
                    self.on_io_error(cx, client, io::ErrorKind::UnexpectedEof.into())
                }
                Poll::Ready(Ok(_)) => {
                    // A broker disconnects after it refuses a login, so handle its reply first.
                    if self.deliver(client) {
                        return true;
                    }
                }
                Poll::Ready(Err(cause)) => self.on_io_error(cx, client, cause),
                Poll::Pending => return false,
            }
        }
        true
    }

    pub(super) fn send(&mut self, cx: &mut Context<'_>, client: &Client) {
        let sent = match &mut self.stage {
            Stage::Plain(socket) => drain(&self.connection, socket, cx),
            #[cfg(feature = "tls")]
            Stage::Encrypted(socket) if self.connection.is_closed() => return socket.close(cx),
            #[cfg(feature = "tls")]
            Stage::Encrypted(socket) => drain(&self.connection, &mut **socket, cx),
            Stage::Dialling(_) | Stage::Failed => return,
        };
        if let Err(cause) = sent {
            self.on_io_error(cx, client, cause);
        }
    }

    fn connected(&self, socket: R::Socket) -> Stage<R> {
        self.connection.connected();
        #[cfg(feature = "tls")]
        if let Some(tls) = self.connection.tls() {
            return match tls.begin(self.connection.address()) {
                Ok(session) => Stage::Encrypted(Box::new(TlsSocket::new(socket, session))),
                Err(cause) => {
                    self.connection.close(cause);
                    Stage::Failed
                }
            };
        }
        Stage::Plain(socket)
    }

    /// Returns whether a frame came that may be a step of a login.
    fn deliver(&mut self, client: &Client) -> bool {
        let mut is_logging_in = false;
        loop {
            match self.receive_buffer.next_frame(self.connection.frame_limit()) {
                Ok(Some(frame)) => is_logging_in |= self.connection.deliver(frame, client),
                Ok(None) => return is_logging_in,
                Err(cause) => {
                    self.connection.on_bad_frame(cause, self.receive_buffer.partial());
                    return false;
                }
            }
        }
    }

    #[cold]
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn on_io_error(&mut self, cx: &mut Context<'_>, client: &Client, cause: io::Error) {
        match std::mem::replace(&mut self.stage, Stage::Failed) {
            #[cfg(feature = "tls")]
            Stage::Encrypted(mut socket) => {
                socket.close(cx);
                let fatal_handshake_error = super::tls::fatal_handshake_error(&cause)
                    .filter(|_| !self.connection.was_opened());
                match fatal_handshake_error {
                    Some((kind, reason)) => {
                        let message = format!("{} {reason}", self.connection);
                        self.connection.close(crate::Error::new(kind, message));
                    }
                    None => self.connection.on_disconnect(client, cause, !socket.has_received()),
                }
            }
            _ => self.connection.on_disconnect(client, cause, false),
        }
    }
}

fn drain(
    connection: &Connection,
    socket: &mut impl Socket,
    cx: &mut Context<'_>,
) -> io::Result<()> {
    connection.drain(|bytes| socket.poll_send(cx, bytes))?;
    match socket.poll_flush(cx) {
        Poll::Ready(flushed) => flushed,
        Poll::Pending => Ok(()),
    }
}
