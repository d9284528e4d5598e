//! Where appends wait while the disk is behind.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::ready;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Either;
use skidway_host::Signal;

use super::Shard;

/// Lets jobs through in the order of their coming, all that wait at once, so that a bulk producer
/// can starve neither a small one nor a leader. Their bytes are in memory already, and charged.
#[derive(Default)]
pub(crate) struct Gate {
    waiting: RefCell<VecDeque<Box<dyn FnOnce()>>>,
    arrived: Signal,
}

impl Gate {
    /// Whether an append may go ahead without queueing.
    pub(crate) fn is_open(&self, shard: &Shard) -> bool {
        self.waiting.borrow().is_empty() && shard.store.has_room()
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
        let gate = &shard.gate;
        loop {
            let someone_waits = || !gate.waiting.borrow().is_empty();
            gate.arrived.until(someone_waits).await;
            shard.store.room().await;
            gate.waiting.take().into_iter().for_each(|job| job());
        }
    }
}
