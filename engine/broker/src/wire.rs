//! A connection between brokers, which notices when the other side has gone silent.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_host::{Host, Signal, Socket};
use skidway_metadata::{BrokerEpoch, DecodeError, FormatVersion};
use skidway_peer::{DialError, Frame, FrameReader, Limits, Purpose};
use skidway_records::NodeId;

use crate::shard::Shard;

/// Each side sends at least this often, if only an empty frame.
const KEEP_ALIVE: Duration = Duration::from_millis(500);

/// TCP would take minutes to give up, and as long to recover once a partition of the network heals.
const SILENCE: Duration = Duration::from_secs(5);

/// The most entries in one frame.
pub(crate) const MAX_ENTRIES: usize = 4096;

/// A frame's payload stops growing here, so that a partition waits for at most this much of others.
pub(crate) const FULL_PAYLOAD: usize = 1 << 20;

const LIMITS: Limits = Limits {
    header: 1 << 20,
    // One batch may be as large as a topic allows.
    payload: i32::MAX as usize,
};

/// Why a connection is of no more use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionError {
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
}

pub(crate) struct Wire {
    /// The version of the peer protocol that was agreed. It decides what frames hold.
    pub(crate) version: FormatVersion,
    host: Host,
    socket: Box<dyn Socket>,
    reader: RefCell<FrameReader>,
    queue: RefCell<VecDeque<Bytes>>,
    /// Whether anything was queued since the last keep-alive was due.
    used: Cell<bool>,
    /// Whether it waits for bytes from the other side.
    receiving: Cell<bool>,
    /// Raised when the queue has emptied.
    drained: Signal,
}

impl Wire {
    pub(crate) fn new(
        host: &Host,
        socket: Box<dyn Socket>,
        unread: BytesMut,
        version: FormatVersion,
    ) -> Self {
        Self {
            version,
            host: host.clone(),
            socket,
            reader: RefCell::new(FrameReader::new(LIMITS, unread)),
            queue: RefCell::default(),
            used: Cell::new(false),
            receiving: Cell::new(false),
            drained: Signal::default(),
        }
    }

    /// Connects to the run of `node` that is registered, and says which that is.
    pub(crate) async fn dial(
        shard: &Shard,
        purpose: Purpose,
        node: NodeId,
    ) -> Result<(Self, BrokerEpoch), ConnectionError> {
        let view = shard.view();
        let (broker, me) = (view.image.broker(node).zip(view.identity.as_ref()))
            .ok_or(ConnectionError::Replaced)?;
        let me = me.at(view.image.format());
        let dialed =
            skidway_peer::dial(&shard.host, &me, purpose, node, &broker.profile.peer).await?;
        let wire = Self::new(&shard.host, dialed.socket, dialed.unread, dialed.version);
        Ok((wire, broker.epoch))
    }

    /// Fails once the cluster's version passes this connection's, so that it is dialled again.
    pub(crate) async fn until_outdated(
        &self,
        shard: &Shard,
    ) -> Result<Infallible, ConnectionError> {
        let is_outdated = || shard.view().image.format() > self.version;
        shard.view_changed.until(is_outdated).await;
        Err(ConnectionError::Outdated)
    }

    /// Queues a frame. Whoever is in [`Wire::send_until_broken`] must then be woken.
    pub(crate) fn queue(&self, header: &[u8], payload: impl IntoIterator<Item = Bytes>) {
        skidway_peer::push_frame(&mut self.queue.borrow_mut(), header, payload);
        self.used.set(true);
    }

    /// Completes when the socket has taken all that was queued.
    pub(crate) async fn drained(&self) {
        self.drained.until(|| self.queue.borrow().is_empty()).await;
    }

    pub(crate) async fn flush(&self) -> io::Result<()> {
        poll_fn(|cx| self.socket.poll_send(cx, &mut self.queue.borrow_mut())).await?;
        self.drained.raise();
        Ok(())
    }

    /// Whenever the socket is free and `work` was raised, lets `fill` queue more.
    pub(crate) async fn send_until_broken(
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
    pub(crate) async fn keep_alive(
        &self,
        work: &Signal,
        empty: Vec<u8>,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            self.host.sleep(KEEP_ALIVE).await;
            if !self.used.take() && self.queue.borrow().is_empty() {
                self.queue(&empty, []);
                self.used.set(false);
                work.raise();
            }
        }
    }

    /// Queues `empty` regularly, whatever else is sent, but only while the other side is heard.
    /// So that side can tell that its frames are lost, even if ours arrive.
    pub(crate) async fn answer_keep_alive(
        &self,
        work: &Signal,
        empty: Vec<u8>,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let before = self.reader.borrow().received();
            self.host.sleep(KEEP_ALIVE).await;
            if self.reader.borrow().received() != before || !self.receiving.get() {
                self.queue(&empty, []);
                work.raise();
            }
        }
    }

    pub(crate) async fn receive(&self) -> Result<Frame, ConnectionError> {
        loop {
            let before = self.reader.borrow().received();
            let frame = poll_fn(|cx| self.reader.borrow_mut().poll_next(cx, &*self.socket));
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
pub(crate) async fn until_broken(
    parts: Vec<futures::future::LocalBoxFuture<'_, Result<Infallible, ConnectionError>>>,
) -> ConnectionError {
    let Err(broken) = futures::future::select_all(parts).await.0;
    broken
}
