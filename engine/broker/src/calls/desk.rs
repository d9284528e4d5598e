//! The end of a line that serves its requests.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;

use futures::FutureExt;
use skidway_host::Signal;
use skidway_protocol::Request;
use skidway_records::NodeId;

use super::SERVICES;
use crate::shard::Shard;
use crate::wire::{ConnectionError, Wire, until_broken};

/// With this many requests under way, the line is not read.
const MAX_SERVING: usize = 16 << 10;

struct RpcServer {
    wire: Wire,
    serving: Cell<usize>,
    /// Raised when a request has been served, and when there is something to send.
    work: Signal,
}

/// Serves a line that a shard of `node` has opened.
pub(crate) fn accept(shard: &Rc<Shard>, node: NodeId, wire: Wire) {
    let desk = Rc::new(RpcServer {
        wire,
        serving: Cell::new(0),
        work: Signal::default(),
    });
    let owner = Rc::clone(shard);
    shard.host.spawn(async move {
        let parts = vec![
            desk.take_requests(&owner).boxed_local(),
            desk.wire.keep_alive(&desk.work, Vec::new()).boxed_local(),
            (desk.wire.send_until_broken(&desk.work, || ())).boxed_local(),
        ];
        let cause = until_broken(parts).await;
        tracing::debug!(%node, %cause, "lost the line from a broker");
    });
}

impl RpcServer {
    async fn take_requests(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            self.work.until(|| self.serving.get() < MAX_SERVING).await;
            let frame = self.wire.receive().await?.payload;
            if frame.is_empty() {
                continue;
            }
            let request = Request::parse(frame)?;
            let asked = (request.header().api as i16, request.header().version);
            let entry = (SERVICES.iter().find(|it| (it.key, it.version) == asked))
                .ok_or(ConnectionError::Unserved)?;
            let serving = (entry.start)(Rc::clone(shard), request)?;
            self.serving.update(|count| count + 1);
            // Weak, so that a long wait doesn't keep a broken connection open.
            let desk = Rc::downgrade(self);
            shard.host.spawn(async move {
                let answer = serving.await;
                if let Some(desk) = desk.upgrade() {
                    desk.serving.update(|count| count - 1);
                    desk.wire.queue(&[], answer);
                    desk.work.raise();
                }
            });
        }
    }
}
