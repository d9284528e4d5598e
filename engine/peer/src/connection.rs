//! A framed connection between two nodes, and the keep-alives that detect a silent peer.

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use skidway_host::{Host, Signal, Socket};
use skidway_metadata::{DecodeError, FormatVersion};
use skidway_settings::PeerSecret;

use crate::{DialError, Dialed, Frame, FrameReader, Limits, PeerShard, push_frame};

/// Each side sends at least this often, if only an empty frame.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

/// TCP would take minutes to give up, and as long to recover once a partition of the network heals.
const SILENCE: Duration = Duration::from_secs(5);

/// Why a connection is of no more use.
#[allow(missing_docs, reason = "the messages describe the variants")]
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Undecodable(#[from] skidway_protocol::DecodeError),
    #[error("it sent a request that brokers don't serve")]
    Unserved,
    #[error("the other side is silent")]
    Silent,
    #[error("the other broker is gone, or has started again")]
    Replaced,
    #[error("there is nothing left to send")]
    Unused,
    #[error("the cluster's version has risen")]
    Outdated,
    #[error("the peer secret that opened it is no longer accepted")]
    SecretRetired,
}

/// A connection to another node, after the handshake. Several tasks of one thread may share it.
pub struct PeerConnection {
    /// The version of the peer protocol that was agreed. It decides what frames hold.
    pub version: FormatVersion,
    /// The shard that dialled it, if that was another node's and said so.
    pub peer_shard: Option<PeerShard>,
    host: Host,
    socket: Box<dyn Socket>,
    secret: Option<PeerSecret>,
    reader: RefCell<FrameReader>,
    queue: RefCell<VecDeque<Bytes>>,
    /// Whether anything was queued since the last keep-alive was due.
    used: Cell<bool>,
    /// Whether it waits for bytes from the other side.
    receiving: Cell<bool>,
    /// Raised when the queue has emptied.
    drained: Signal,
}

impl PeerConnection {
    /// Takes over a socket whose handshake is complete. A frame over `limits` ends the connection.
    pub fn new(host: &Host, dialed: Dialed, limits: Limits) -> Self {
        Self {
            version: dialed.version,
            peer_shard: None,
            host: host.clone(),
            socket: dialed.socket,
            secret: dialed.secret,
            reader: RefCell::new(FrameReader::new(limits, dialed.unread)),
            queue: RefCell::default(),
            used: Cell::new(false),
            receiving: Cell::new(false),
            drained: Signal::default(),
        }
    }

    /// Fails once the secret that opened it is retired. Whoever has only that must not stay connected.
    pub fn check_secret(&self) -> Result<(), ConnectionError> {
        let is_retired = self.secret.as_ref().is_some_and(PeerSecret::is_retired);
        if is_retired { Err(ConnectionError::SecretRetired) } else { Ok(()) }
    }

    /// Queues a frame, and gives its size. The task that sends must then be woken.
    pub fn queue(&self, header: &[u8], payload: impl IntoIterator<Item = Bytes>) -> usize {
        self.used.set(true);
        push_frame(&mut self.queue.borrow_mut(), header, payload)
    }

    /// What the socket has yet to take.
    pub fn queued(&self) -> Ref<'_, VecDeque<Bytes>> {
        self.queue.borrow()
    }

    /// What reads the frames.
    pub fn reader(&self) -> Ref<'_, FrameReader> {
        self.reader.borrow()
    }

    /// Ready when the socket has taken all that was queued.
    pub fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_send(cx, &mut self.queue.borrow_mut())
    }

    /// The next frame, however long it takes.
    pub fn poll_receive(&self, cx: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        self.reader.borrow_mut().poll_next(cx, &*self.socket)
    }

    /// Sends all that was queued.
    pub async fn flush(&self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.drained.raise();
        Ok(())
    }

    /// Completes when the socket has taken all that was queued.
    pub async fn drained(&self) {
        self.drained.until(|| self.queue.borrow().is_empty()).await;
    }

    /// Whenever the socket is free and `work` was raised, lets `fill` queue more.
    pub async fn send_until_broken(
        &self,
        work: &Signal,
        mut fill: impl FnMut(),
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let more = work.next();
            fill();
            if self.queue.borrow().is_empty() {
                more.await;
            } else {
                self.flush().await?;
                self.host.system.yield_now().await;
            }
        }
    }

    /// Queues `empty` whenever nothing else has been for a while.
    pub async fn keep_alive(
        &self,
        work: &Signal,
        empty: Vec<u8>,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            self.host.sleep(KEEP_ALIVE).await;
            self.check_secret()?;
            if !self.used.take() && self.queue.borrow().is_empty() {
                self.queue(&empty, []);
                self.used.set(false);
                work.raise();
            }
        }
    }

    /// Queues `empty` regularly, whatever else is sent, but only while the other side is heard.
    /// So that side can tell that its frames are lost, even if ours arrive.
    pub async fn answer_keep_alive(
        &self,
        work: &Signal,
        empty: Vec<u8>,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let before = self.reader.borrow().received();
            self.host.sleep(KEEP_ALIVE).await;
            self.check_secret()?;
            if self.reader.borrow().received() != before || !self.receiving.get() {
                self.queue(&empty, []);
                work.raise();
            }
        }
    }

    /// The next frame. It fails if no byte arrives for a few seconds.
    pub async fn receive(&self) -> Result<Frame, ConnectionError> {
        loop {
            let before = self.reader.borrow().received();
            let frame = poll_fn(|cx| self.poll_receive(cx));
            self.receiving.set(true);
            let frame = self.host.within(SILENCE, frame).await;
            self.receiving.set(false);
            match frame {
                Some(frame) => return Ok(frame?),
                None if self.reader.borrow().received() == before => {
                    return Err(ConnectionError::Silent);
                }
                None => {}
            }
        }
    }
}

/// Runs the parts of a connection together until one of them fails.
pub async fn until_broken(
    parts: Vec<futures::future::LocalBoxFuture<'_, Result<Infallible, ConnectionError>>>,
) -> ConnectionError {
    let Err(broken) = futures::future::select_all(parts).await.0;
    broken
}
