//! A shard's budget for requests, and the queue for it.
//!
//! When the budget is spent, one frame of each order of size may overdraw it, and the others of that
//! order wait their turn. So frames that are all half read cannot wait for each other for ever, and
//! large ones whose senders have stalled don't hold up smaller ones.
//!
//! A connection that has sent a large frame whole is *proven*. Those have queues of their own and a
//! part of the budget that others can't take, so a crowd of new ones that stall doesn't hold them up.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;

use skidway_host::{Budget, Charge};

/// An order of size, and a number that is lower for a frame that began to wait earlier.
type QueueKey = (u32, u64);

/// A shard's memory for requests that are being read, or whose batches aren't in a log yet.
pub(crate) struct RequestMemory {
    pub(crate) budget: Budget,
    /// The classes of size in which a frame overdraws the budget, a bit for each.
    overdrawn: Cell<u32>,
    queue: RefCell<BTreeMap<QueueKey, Waker>>,
    last_number: Cell<u64>,
}

impl RequestMemory {
    pub(crate) fn new(budget: Budget) -> Rc<Self> {
        Rc::new(Self {
            budget,
            overdrawn: Cell::new(0),
            queue: RefCell::default(),
            last_number: Cell::new(0),
        })
    }

    pub(crate) fn used(&self) -> usize {
        self.budget.used_here()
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
        self.overdrawn.get() != 0 || self.budget.available() == 0 || self.has_queue()
    }

    pub(crate) fn has_queue(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    pub(crate) fn is_overdrawn(&self, class: u32) -> bool {
        self.overdrawn.get() & class != 0
    }

    /// Whether no frame of its class waits ahead of the one with `number`, or of one that has none.
    pub(crate) fn is_next(&self, class: u32, number: Option<u64>) -> bool {
        let ahead = (class, 0)..(class, number.unwrap_or(u64::MAX));
        self.queue.borrow().range(ahead).next().is_none()
    }

    pub(crate) fn take_number(&self) -> u64 {
        self.last_number.update(|number| number + 1);
        self.last_number.get()
    }

    /// Has `waker` woken whenever memory is released while it is the next of its class.
    pub(crate) fn enqueue(self: &Rc<Self>, turn: QueueKey, waker: &Waker) -> QueueEntry {
        self.queue.borrow_mut().insert(turn, waker.clone());
        let memory = Rc::clone(self);
        QueueEntry { memory, turn }
    }

    pub(crate) fn lease(self: &Rc<Self>, bytes: usize, overdraft: u32) -> Rc<Lease> {
        self.overdrawn.set(self.overdrawn.get() | overdraft);
        Rc::new(Lease {
            _charge: self.budget.charge(bytes),
            bytes,
            memory: Rc::clone(self),
            overdraft,
        })
    }

    /// Every small request releases memory, so waking the whole queue would take all our time.
    fn wake_next(&self) {
        let (queue, mut from) = (self.queue.borrow(), 0);
        while let Some((&(class, _), waker)) = queue.range((from, 0)..).next() {
            waker.wake_by_ref();
            from = class + 1;
        }
    }
}

/// Keeps a buffer charged for as long as a frame in it is in use.
pub(crate) struct Lease {
    _charge: Charge,
    pub(crate) bytes: usize,
    memory: Rc<RequestMemory>,
    /// The class of size that it overdraws in, or 0.
    pub(crate) overdraft: u32,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.memory.overdrawn.update(|classes| classes & !self.overdraft);
        if self.memory.has_queue() {
            self.memory.wake_next();
        }
    }
}

/// A frame's place in the queue, which it leaves by dropping this.
pub(crate) struct QueueEntry {
    memory: Rc<RequestMemory>,
    turn: QueueKey,
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.memory.queue.borrow_mut().remove(&self.turn);
        self.memory.wake_next();
    }
}
