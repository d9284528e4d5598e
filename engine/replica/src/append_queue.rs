//! Where appends wait while the disk is behind, or after much decompression.
//!
//! With several data directories, [`AppendQueue::admit`] waits only while all their disks are behind.
//! A batch whose own disk [is behind](AppendQueue::is_behind) then waits again, for that one.

mod directory;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::ready;
use std::pin::pin;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, join, join_all, select};
use skidway_host::{Budget, Instant, Signal};
use skidway_shard::ShardEnv;

use self::directory::{DirectoryQueue, TimedOut, WaitingJob};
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
    /// One for each data directory, or none if there is only one.
    directories: Box<[DirectoryQueue]>,
    request_memory: Budget,
}

impl AppendQueue {
    pub(super) fn new(env: Rc<ShardEnv>, stores: Rc<Stores>) -> Rc<Self> {
        let count = Some(stores.iter().count()).filter(|&count| count > 1).unwrap_or(0);
        Rc::new(Self {
            directories: (0..count).map(|_| DirectoryQueue::default()).collect(),
            request_memory: env.node.memory.requests.for_thread(),
            env,
            stores,
            waiting: RefCell::default(),
            arrived: Signal::default(),
            yielded_at: Cell::new(0),
        })
    }

    pub(super) async fn run(self: Rc<Self>) {
        let each = self.directories.iter().zip(self.stores.iter());
        join(self.let_through(), join_all(each.map(|(it, store)| it.run(&self.env, store)))).await;
    }

    async fn let_through(&self) {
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
    #[inline(always)]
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

    /// Whether a producer's batch that was admitted must yet be [deferred](Self::defer), because it is
    /// for this `directory`.
    #[inline]
    pub fn is_behind(&self, directory: usize) -> bool {
        let is_behind = |queue: &DirectoryQueue| {
            !queue.is_empty() || !self.stores.get(directory).has_capacity()
        };
        self.directories.get(directory).is_some_and(is_behind)
    }

    /// Runs `job`, which holds `bytes` of a request, after those that wait for a `directory` that
    /// [is behind](Self::is_behind). If `deadline` comes first, the job must append nothing.
    pub fn defer(
        &self,
        directory: usize,
        bytes: usize,
        deadline: Instant,
        job: impl FnOnce(Result<(), TimedOut>) + 'static,
    ) {
        let _charge = self.request_memory.charge(bytes);
        self.directories[directory].push(WaitingJob { run: Box::new(job), deadline, _charge });
    }

    /// As [`Self::defer`], for a caller that keeps its batches in order by itself.
    pub async fn wait_for_directory(
        &self,
        directory: usize,
        deadline: Instant,
    ) -> Result<(), TimedOut> {
        if !self.is_behind(directory) {
            return Ok(());
        }
        let (sender, turn) = oneshot::channel();
        self.defer(directory, 0, deadline, move |result| _ = sender.send(result));
        turn.await.expect("the queue drops no job")
    }

    /// Whether a follower must refuse what was admitted for this `directory`. Waiting for one of
    /// several disks would hold up the leader's batches for the others. And a fenced node admits
    /// everything, though its disk may take nothing.
    #[inline]
    pub fn must_refuse(&self, directory: usize) -> bool {
        (!self.directories.is_empty() || self.env.contact.is_fenced())
            && !self.stores.get(directory).has_capacity()
    }
}
