//! The socket of a [`Link`], from its dialling to its end.

use std::io;
use std::task::{Context, Poll};

use skidway_dial::{Dial, Unconfirmed};

use super::driver::ROUNDS;
use super::inbox::Inbox;
#[cfg(feature = "tls")]
use super::tls::TlsSocket;
use super::{Runtime, Socket};
use crate::client::Client;
use crate::network::Link;
use crate::time::Instant;

pub(super) struct Line<R: Runtime> {
    pub(super) link: Link,
    stage: Stage<R>,
    /// Which of its name's addresses has accepted, until the handshake is through.
    address: Option<Unconfirmed>,
    inbox: Inbox,
}

enum Stage<R: Runtime> {
    Dialling(Box<Dial<R::Attempt>>),
    Plain(R::Socket),
    #[cfg(feature = "tls")]
    Encrypted(Box<TlsSocket<R::Socket>>),
    /// The socket has failed. The link may still be finding out why.
    Gone,
}

impl<R: Runtime> Line<R> {
    pub(super) fn dial(runtime: &mut R, client: &Client, link: Link) -> Self {
        let (now, limit) = (client.now().0, client.settings().request_timeout);
        let dial = Dial::start(runtime, &client.0.names, link.address(), now, limit);
        Self {
            stage: Stage::Dialling(Box::new(dial)),
            address: None,
            inbox: Inbox::default(),
            link,
        }
    }

    /// Takes the dialling further, if it is still going on.
    pub(super) fn connect(&mut self, cx: &mut Context<'_>, runtime: &mut R, client: &Client) {
        let Stage::Dialling(dial) = &mut self.stage else {
            return;
        };
        match dial.poll(cx, runtime, client.now().0) {
            _ if self.link.is_closed() => {}
            Poll::Ready(Ok((socket, address))) => {
                (self.stage, self.address) = (self.connected(socket), Some(address));
            }
            Poll::Ready(Err(cause)) => self.broke(cx, client, cause),
            Poll::Pending => {}
        }
    }

    /// Closes the link if a reply is late. Returns when to poll again.
    pub(super) fn expire(&mut self, now: Instant) -> Instant {
        let Stage::Dialling(dial) = &self.stage else {
            if let Some(address) = self.address.take_if(|_| self.link.was_opened()) {
                address.confirm();
            }
            return self.link.expire(now);
        };
        // The link's first call starts its clock, so `connect_timeout` leaves out the lookup.
        let late = dial.last_attempt().map(|_| self.link.expire(now));
        let next = dial.wake_at(now.0).map(Instant);
        late.into_iter().chain(next).min().unwrap_or(Instant::NEVER)
    }

    /// Returns whether there may be more to read.
    pub(super) fn receive(&mut self, cx: &mut Context<'_>, client: &Client) -> bool {
        for _ in 0..ROUNDS {
            if self.link.is_closed() {
                return false;
            }
            let received = match &mut self.stage {
                Stage::Plain(socket) => socket.poll_recv(cx, self.inbox.room()),
                #[cfg(feature = "tls")]
                Stage::Encrypted(socket) => socket.poll_recv(cx, self.inbox.room()),
                Stage::Dialling(_) | Stage::Gone => Poll::Pending,
            };
            match received {
                Poll::Ready(Ok(0)) => self.broke(cx, client, io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(Ok(_)) => {
                    // A broker hangs up on a login that it refuses. Its reason must be read first.
                    if self.deliver(client) {
                        return true;
                    }
                }
                Poll::Ready(Err(cause)) => self.broke(cx, client, cause),
                Poll::Pending => return false,
            }
        }
        true
    }

    pub(super) fn send(&mut self, cx: &mut Context<'_>, client: &Client) {
        let sent = match &mut self.stage {
            Stage::Plain(socket) => drain(&self.link, socket, cx),
            #[cfg(feature = "tls")]
            Stage::Encrypted(socket) if self.link.is_closed() => return socket.part(cx),
            #[cfg(feature = "tls")]
            Stage::Encrypted(socket) => drain(&self.link, &mut **socket, cx),
            Stage::Dialling(_) | Stage::Gone => return,
        };
        if let Err(cause) = sent {
            self.broke(cx, client, cause);
        }
    }

    fn connected(&self, socket: R::Socket) -> Stage<R> {
        self.link.connected();
        #[cfg(feature = "tls")]
        if let Some(tls) = self.link.tls() {
            return match tls.begin(self.link.address()) {
                Ok(session) => Stage::Encrypted(Box::new(TlsSocket::new(socket, session))),
                Err(cause) => {
                    self.link.close(cause);
                    Stage::Gone
                }
            };
        }
        Stage::Plain(socket)
    }

    /// Returns whether a frame came that may be a step of a login.
    fn deliver(&mut self, client: &Client) -> bool {
        let mut is_logging_in = false;
        loop {
            match self.inbox.next_frame(self.link.frame_limit()) {
                Ok(Some(frame)) => is_logging_in |= self.link.deliver(frame, client),
                Ok(None) => return is_logging_in,
                Err(cause) => {
                    self.link.unframed(cause, self.inbox.partial());
                    return false;
                }
            }
        }
    }

    #[cold]
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn broke(&mut self, cx: &mut Context<'_>, client: &Client, cause: io::Error) {
        match std::mem::replace(&mut self.stage, Stage::Gone) {
            #[cfg(feature = "tls")]
            Stage::Encrypted(mut socket) => {
                socket.part(cx);
                let verdict = super::tls::verdict(&cause).filter(|_| !self.link.was_opened());
                match verdict {
                    Some((kind, complaint)) => {
                        let message = format!("{} {complaint}", self.link);
                        self.link.close(crate::Error::new(kind, message));
                    }
                    None => self.link.hung_up(client, cause, !socket.has_heard()),
                }
            }
            _ => self.link.hung_up(client, cause, false),
        }
    }
}

fn drain(link: &Link, socket: &mut impl Socket, cx: &mut Context<'_>) -> io::Result<()> {
    link.drain(|bytes| socket.poll_send(cx, bytes))?;
    match socket.poll_flush(cx) {
        Poll::Ready(flushed) => flushed,
        Poll::Pending => Ok(()),
    }
}
