//! A shard's connections that have counts to add to the node's table of clients.
//!
//! An idle connection is not among them, and so costs nothing.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_host::Instant;
use skidway_shard::{PerShard, ShardEnv};

use crate::client::Client;
use crate::client::table::ClientTable;

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// The connections that are flushed before other tasks get a turn.
const STEP: usize = 64;

pub(crate) struct ActiveClients {
    env: Rc<ShardEnv>,
    pub(crate) table: Arc<ClientTable>,
    queue: RefCell<VecDeque<Weak<Client>>>,
    /// How many have ever left the queue.
    popped: Cell<usize>,
    next_flush: Cell<Instant>,
}

impl PerShard for ActiveClients {
    fn env(&self) -> &ShardEnv {
        &self.env
    }
}

impl ActiveClients {
    pub(crate) fn new(env: Rc<ShardEnv>, table: Arc<ClientTable>) -> Rc<Self> {
        let (queue, popped, next_flush) = Default::default();
        Rc::new(Self { env, table, queue, popped, next_flush })
    }

    #[cold]
    pub(crate) fn push(&self, client: &Rc<Client>) {
        self.queue.borrow_mut().push_back(Rc::downgrade(client));
    }

    /// The regular flush.
    pub(crate) fn inspect(self: &Rc<Self>) {
        let now = self.env.host.now();
        if now < self.next_flush.get() {
            return;
        }
        self.next_flush.set(now + FLUSH_INTERVAL);
        if self.env.index == 0 {
            self.table.expire(now);
        }
        // It goes on without being waited for.
        drop(self.flush());
    }

    /// Flushes those that are active now: a few at once, and the rest in the background. The future
    /// ends when all are in the table.
    pub(crate) fn flush(self: &Rc<Self>) -> impl Future<Output = ()> + use<> {
        let end = self.popped.get() + self.queue.borrow().len();
        let (sender, done) = oneshot::channel::<()>();
        if self.step(end) {
            let this = Rc::clone(self);
            self.env.host.spawn_background(async move {
                while this.step(end) {
                    this.env.host.system.yield_now().await;
                }
                drop(sender);
            });
        }
        async move { done.await.unwrap_or_default() }
    }

    /// Says whether more are left before `end`.
    fn step(&self, end: usize) -> bool {
        let (now, mut queue) = (self.env.host.now(), self.queue.borrow_mut());
        let count = end.saturating_sub(self.popped.get()).min(STEP);
        self.popped.update(|popped| popped + count);
        for _ in 0..count {
            let Some(client) = queue.pop_front().and_then(|it| it.upgrade()) else {
                continue;
            };
            if client.is_introducing_itself(now) {
                queue.push_back(Rc::downgrade(&client));
            } else {
                client.flush(&self.table, now);
            }
        }
        self.popped.get() < end
    }
}
