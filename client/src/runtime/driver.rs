//! The one task that does a client's I/O, on whatever runtime it is given.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use skidway_dial::Connector;

use super::transport::Transport;
use crate::client::Client;
use crate::sync::lock;
use crate::time::Instant;

/// The most iterations of any of the driver's loops before it yields to other tasks.
pub(super) const ROUNDS: usize = 16;

/// Lookups, sockets and one timer. The driver itself puts TLS on top.
pub trait Runtime: Connector<Socket: Socket> {
    /// Ready once the clock has reached `deadline`, which replaces any earlier one. It may be
    /// ready early.
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()>;
}

/// A connection, with Nagle's algorithm off.
pub trait Socket {
    /// Appends to `into`, which has room. 0 means that the other side closed.
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>>;

    /// Takes some of `bytes`, and says how many.
    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// Sends what [`poll_send`](Self::poll_send) has only buffered.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// A client that waits to be driven. Dropping it stops the client.
#[derive(Debug)]
pub struct Core(pub(crate) Client);

impl Core {
    /// Runs the client until it stops. The future is `Send` if the runtime and its types are.
    pub async fn drive<R: Runtime>(self, runtime: R) {
        let mut driver = Driver {
            notifier: self.0.0.scheduler.notifier.clone().into(),
            core: self,
            runtime,
            tasks: FuturesUnordered::new(),
            transports: Vec::new(),
            armed: Instant::NEVER,
        };
        poll_fn(|cx| driver.poll(cx)).await;
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.0.stop();
        drop(self.0.0.scheduler.take_spawned());
    }
}

struct Driver<R: Runtime> {
    core: Core,
    runtime: R,
    notifier: Waker,
    tasks: FuturesUnordered<BoxFuture<'static, ()>>,
    transports: Vec<Transport<R>>,
    /// The timer's deadline. Deadlines mostly move later; the timer is then left to fire early.
    armed: Instant,
}

impl<R: Runtime> Driver<R> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..ROUNDS {
            let busy = self.turn(cx);
            let scheduler = &self.core.0.0.scheduler;
            if scheduler.is_stopped() {
                return Poll::Ready(());
            }
            if !busy && scheduler.notifier.park(cx.waker()) {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Reads, runs the tasks, and writes what they queued. Returns whether there is more to do.
    fn turn(&mut self, cx: &mut Context<'_>) -> bool {
        let shared = &self.core.0.0;
        let scheduler = &shared.scheduler;
        scheduler.notifier.take();
        // The time is taken before reading, so that a reply which came while the process was
        // paused does not count as late.
        let now = scheduler.now();
        let mut busy = false;
        for transport in &mut self.transports {
            transport.connect(cx, &mut self.runtime, &self.core.0);
            busy |= transport.receive(cx, &self.core.0);
        }
        scheduler.fire(now);

        let mut notified = true;
        for _ in 0..ROUNDS {
            self.tasks.extend(scheduler.take_spawned());
            let mut inner = Context::from_waker(&self.notifier);
            while let Poll::Ready(Some(())) = self.tasks.poll_next_unpin(&mut inner) {}
            notified = scheduler.notifier.take();
            if !notified {
                break;
            }
        }
        busy |= notified;

        let to_dial = lock(&shared.pool).take_undialled();
        for connection in to_dial {
            self.transports.push(Transport::dial(&mut self.runtime, &self.core.0, connection));
            busy = true;
        }
        let mut deadline = scheduler.earliest();
        self.transports.retain_mut(|transport| {
            transport.send(cx, &self.core.0);
            deadline = deadline.min(transport.expire(now));
            !transport.connection.is_closed()
        });

        self.armed = self.armed.min(deadline);
        if self.armed != Instant::NEVER && self.runtime.poll_timer(cx, self.armed.0).is_ready() {
            self.armed = Instant::NEVER;
            busy = true;
        }
        busy
    }
}
