//! Where appends wait while the disk is behind, or after much decompression.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::ready;
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, select};
use skidway_host::Signal;
use skidway_shard::ShardEnv;

use crate::stores::Stores;

/// A few bytes from a client can inflate to this much. The queue then yields to other tasks.
const INFLATED_PER_TURN: u64 = 16 << 20;

/// Lets jobs through in the order of their coming, all that wait at once, so that a bulk producer
/// can starve neither a small one nor a leader. Their bytes are in memory already, and charged.
pub struct AppendQueue {
    env: Rc<ShardEnv>,
    stores: Rc<Stores>,
    waiting: RefCell<VecDeque<Box<dyn FnOnce()>>>,
    arrived: Signal,
    /// How much the shard had inflated when the queue last yielded.
    yielded_at: Cell<u64>,
}

impl AppendQueue {
    pub(super) fn new(env: Rc<ShardEnv>, stores: Rc<Stores>) -> Rc<Self> {
        Rc::new(Self {
            env,
            stores,
            waiting: RefCell::default(),
            arrived: Signal::default(),
            yielded_at: Cell::new(0),
        })
    }

    pub(super) async fn run(self: Rc<Self>) {
        loop {
            let someone_waits = || !self.waiting.borrow().is_empty();
            self.arrived.until(someone_waits).await;
            if self.must_yield() {
                self.env.host.system.yield_now().await;
                self.yielded_at.set(self.env.inflated_bytes());
            }
            let fenced = self.arrived.until(|| self.env.contact.is_fenced());
            select(pin!(self.stores.wait_for_capacity()), fenced).await;
            let next = || self.waiting.borrow_mut().pop_front();
            while !self.must_yield()
                && let Some(job) = next()
            {
                job();
            }
        }
    }

    /// Whether an append may go ahead without queueing.
    pub fn is_open(&self) -> bool {
        self.waiting.borrow().is_empty()
            && (self.stores.have_capacity() || self.env.contact.is_fenced())
            && !self.must_yield()
    }

    /// Lets all that wait through. They are to be refused now, which needs no disk.
    pub(super) fn on_fenced(&self) {
        self.arrived.raise();
    }

    fn must_yield(&self) -> bool {
        self.env.inflated_bytes() - self.yielded_at.get() > INFLATED_PER_TURN
    }

    /// Runs `job` now, or when its turn comes, whether or not its result is awaited.
    pub fn admit<R, J>(&self, job: J) -> impl Future<Output = R> + use<R, J>
    where
        R: 'static,
        J: FnOnce() -> R + 'static,
    {
        if self.is_open() {
            return Either::Left(ready(job()));
        }
        let (sender, receiver) = oneshot::channel();
        let job = Box::new(move || drop(sender.send(job())));
        self.waiting.borrow_mut().push_back(job);
        self.arrived.raise();
        Either::Right(receiver.map(|result| result.expect("the queue drops no job")))
    }
}
