//! Where appends wait while the disk is behind, or while other tasks are owed a turn.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::ready;
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, select};
use skidway_host::Signal;

use super::Shard;

/// A few bytes from a client can inflate to this much. It is then the turn of everything else.
const INFLATED_PER_TURN: u64 = 16 << 20;

/// Lets jobs through in the order of their coming, all that wait at once, so that a bulk producer
/// can starve neither a small one nor a leader. Their bytes are in memory already, and charged.
#[derive(Default)]
pub(crate) struct AppendQueue {
    waiting: RefCell<VecDeque<Box<dyn FnOnce()>>>,
    arrived: Signal,
    /// How much the shard had inflated when the gate last gave way.
    rested_at: Cell<u64>,
}

impl AppendQueue {
    /// Whether an append may go ahead without queueing.
    pub(crate) fn is_open(&self, shard: &Shard) -> bool {
        self.waiting.borrow().is_empty()
            && (shard.stores.have_room() || shard.contact.is_fenced())
            && !self.must_rest(shard)
    }

    /// Lets all that wait through. They are to be refused now, which needs no disk.
    pub(super) fn on_fenced(&self) {
        self.arrived.raise();
    }

    fn must_rest(&self, shard: &Shard) -> bool {
        shard.inflated_bytes() - self.rested_at.get() > INFLATED_PER_TURN
    }

    /// Runs `job` now, or when its turn comes, whether or not its result is awaited.
    pub(crate) fn admit<R, J>(&self, shard: &Shard, job: J) -> impl Future<Output = R> + use<R, J>
    where
        R: 'static,
        J: FnOnce() -> R + 'static,
    {
        if self.is_open(shard) {
            return Either::Left(ready(job()));
        }
        let (sender, receiver) = oneshot::channel();
        let job = Box::new(move || drop(sender.send(job())));
        self.waiting.borrow_mut().push_back(job);
        self.arrived.raise();
        Either::Right(receiver.map(|result| result.expect("the gate drops no job")))
    }

    pub(super) async fn run(shard: Rc<Shard>) {
        let append_queue = &shard.append_queue;
        loop {
            let someone_waits = || !append_queue.waiting.borrow().is_empty();
            append_queue.arrived.until(someone_waits).await;
            if append_queue.must_rest(&shard) {
                shard.host.system.yield_now().await;
                append_queue.rested_at.set(shard.inflated_bytes());
            }
            let fenced = append_queue.arrived.until(|| shard.contact.is_fenced());
            select(pin!(shard.stores.room()), fenced).await;
            let next = || append_queue.waiting.borrow_mut().pop_front();
            while !append_queue.must_rest(&shard)
                && let Some(job) = next()
            {
                job();
            }
        }
    }
}
