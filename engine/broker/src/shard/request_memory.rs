//! The node's budget for requests, and the queue for it.
//!
//! When the budget is spent, one frame of each order of size may overdraw it, and the others of that
//! order wait their turn, on whichever shard they are. So frames that are all half read cannot wait
//! for each other for ever, and large ones whose senders have stalled don't hold up smaller ones.
//!
//! A connection that has sent a large frame whole is *proven*. Those have queues of their own and a
//! part of the budget that others can't take, so a crowd of new ones that stall doesn't hold them up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use skidway_host::{Budget, Charge};
use skidway_shard::ShardEnv;

/// A buffer that any connection may have, whatever the budget says.
pub(crate) const SMALL: usize = 4 << 10;

/// An order of size, and a number that is lower for a frame that began to wait earlier.
type QueueKey = (u32, u64);

/// The frames of all shards that wait for memory. Nothing here is written while memory lasts.
pub(crate) struct RequestQueue {
    /// The shard of each.
    waiting: Mutex<BTreeMap<QueueKey, usize>>,
    length: AtomicUsize,
    last_number: AtomicU64,
    /// The classes of size in which a frame overdraws the budget, a bit for each.
    overdrawn: AtomicU32,
    /// For each shard, whether mail that wakes its frames is on its way.
    is_told: Box<[AtomicBool]>,
}

impl RequestQueue {
    pub(crate) fn new(shards: usize) -> Arc<Self> {
        Arc::new(Self {
            waiting: Mutex::default(),
            length: AtomicUsize::new(0),
            last_number: AtomicU64::new(0),
            overdrawn: AtomicU32::new(0),
            is_told: (0..shards).map(|_| AtomicBool::new(false)).collect(),
        })
    }

    fn waiting(&self) -> MutexGuard<'_, BTreeMap<QueueKey, usize>> {
        self.waiting.lock().expect("a panic ends the process")
    }
}

/// A shard's part in the memory for requests that are being read, or whose batches aren't in a log
/// yet.
pub(crate) struct RequestMemory {
    pub(crate) budget: Budget,
    env: Rc<ShardEnv>,
    queue: Arc<RequestQueue>,
    /// Those of this shard's frames in the queue.
    wakers: RefCell<BTreeMap<QueueKey, Waker>>,
}

impl RequestMemory {
    pub(crate) fn new(env: &Rc<ShardEnv>, queue: Arc<RequestQueue>) -> Rc<Self> {
        let budget = env.node.memory.requests.for_thread();
        Rc::new(Self { budget, env: Rc::clone(env), queue, wakers: RefCell::default() })
    }

    /// The class in which a frame queues and overdraws, and how much of the budget it may take.
    pub(crate) fn terms(&self, frame: usize, is_proven: bool) -> (u32, usize) {
        let (limit, available) = (self.budget.limit(), self.budget.available());
        // One bit for each power of four, so a queue's overdrafts are under 2⅓ times its largest.
        let class = 1 << (frame.ilog2() / 2);
        match is_proven {
            true if frame <= limit / 8 => (class << 16, available),
            true => (class, available),
            false => (class, available.saturating_sub(limit / 8)),
        }
    }

    /// Whether frames have to wait for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.queue.overdrawn.load(SeqCst) != 0 || self.budget.available() == 0 || self.has_queue()
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.queue.length.load(SeqCst) > 0
    }

    /// The right to overdraw in `class`, unless another frame has it.
    pub(crate) fn overdraw(self: &Rc<Self>, class: u32) -> Option<Rc<Overdraft>> {
        let was_free = self.queue.overdrawn.fetch_or(class, SeqCst) & class == 0;
        was_free.then(|| Rc::new(Overdraft { memory: Rc::clone(self), class }))
    }

    /// Whether no frame of its class waits ahead of the one with `number`, or of one that has none.
    pub(crate) fn is_next(&self, class: u32, number: Option<u64>) -> bool {
        let ahead = (class, 0)..(class, number.unwrap_or(u64::MAX));
        !self.has_queue() || self.queue.waiting().range(ahead).next().is_none()
    }

    pub(crate) fn take_number(&self) -> u64 {
        self.queue.last_number.fetch_add(1, SeqCst)
    }

    /// Has `waker` woken whenever memory is released while it is the next of its class.
    pub(crate) fn enqueue(self: &Rc<Self>, turn: QueueKey, waker: &Waker) -> QueueEntry {
        self.wakers.borrow_mut().insert(turn, waker.clone());
        self.queue.waiting().insert(turn, self.env.index);
        self.queue.length.fetch_add(1, SeqCst);
        // Another shard may just have released what it waits for.
        waker.wake_by_ref();
        QueueEntry { memory: Rc::clone(self), turn }
    }

    pub(crate) fn lease(
        self: &Rc<Self>,
        bytes: usize,
        overdraft: Option<Rc<Overdraft>>,
    ) -> Rc<Lease> {
        let charge = Some(self.budget.charge(bytes));
        Rc::new(Lease { charge, bytes, memory: Rc::clone(self), overdraft })
    }

    /// Wakes only the first of each class, since waking the whole queue would take all our time.
    fn wake_next(&self) {
        if !self.has_queue() {
            return;
        }
        let (waiting, mut from) = (self.queue.waiting(), 0);
        while let Some((turn, &shard)) = waiting.range((from, 0)..).next() {
            if shard == self.env.index {
                self.wakers.borrow()[turn].wake_by_ref();
            } else if !self.queue.is_told[shard].swap(true, SeqCst) {
                self.env.mail.tell(shard, |it: &Rc<Self>| it.wake_first_here());
            }
            from = turn.0 + 1;
        }
    }

    fn wake_first_here(&self) {
        self.queue.is_told[self.env.index].store(false, SeqCst);
        let (wakers, mut from) = (self.wakers.borrow(), 0);
        while let Some((&(class, _), waker)) = wakers.range((from, 0)..).next() {
            waker.wake_by_ref();
            from = class + 1;
        }
    }
}

/// Keeps a buffer charged for as long as a frame in it is in use.
pub(crate) struct Lease {
    charge: Option<Charge>,
    pub(crate) bytes: usize,
    memory: Rc<RequestMemory>,
    pub(crate) overdraft: Option<Rc<Overdraft>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.charge = None;
        // Small requests go on while memory is short, and must not all take the queue's lock.
        if self.bytes > SMALL {
            self.memory.wake_next();
        }
    }
}

/// One frame's right to overdraw the budget.
pub(crate) struct Overdraft {
    memory: Rc<RequestMemory>,
    class: u32,
}

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.memory.queue.overdrawn.fetch_and(!self.class, SeqCst);
        self.memory.wake_next();
    }
}

/// A frame's place in the queue, which it leaves by dropping this.
pub(crate) struct QueueEntry {
    memory: Rc<RequestMemory>,
    turn: QueueKey,
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        let RequestMemory { queue, wakers, .. } = &*self.memory;
        queue.waiting().remove(&self.turn);
        queue.length.fetch_sub(1, SeqCst);
        wakers.borrow_mut().remove(&self.turn);
        self.memory.wake_next();
    }
}
