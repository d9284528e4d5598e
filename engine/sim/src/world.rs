//! Virtual time, the queue of events and the only source of randomness.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use futures::channel::oneshot;
use rustc_hash::FxHasher;

use crate::thread::{Scheduler, Thread};

/// Nanoseconds of virtual time.
pub(crate) type Nanos = u64;

pub(crate) const MICROSECOND: Nanos = 1_000;
pub(crate) const MILLISECOND: Nanos = 1_000_000;

/// How often the clock may be consulted at one instant before the run counts as spinning.
const SPIN_LIMIT: u32 = 5_000_000;

/// A shorter queue of events is not searched for dropped timers.
const SHORT_QUEUE: usize = 1024;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    u64::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

/// The value that is sent. If the sender is dropped instead, this never completes.
pub(crate) async fn or_hang<T>(receiver: oneshot::Receiver<T>) -> T {
    let Ok(value) = receiver.await else {
        return std::future::pending().await;
    };
    value
}

/// Holds a sleeping task's waker. The sleep and its event share it.
pub(crate) type Timer = Rc<Cell<Option<Waker>>>;

pub(crate) enum Event {
    TimeSlice(Rc<Thread>),
    Timer(Timer),
    Call(Box<dyn FnOnce()>),
}

impl Event {
    fn is_dropped_timer(&self) -> bool {
        matches!(self, Self::Timer(timer) if Rc::strong_count(timer) == 1)
    }
}

struct Scheduled {
    at: Nanos,
    order: u64,
    event: Event,
}

/// Reversed, so that the heap gives the earliest first.
impl Ord for Scheduled {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.at, other.order).cmp(&(self.at, self.order))
    }
}

impl PartialOrd for Scheduled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Scheduled {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Scheduled {}

pub(crate) struct World {
    pub(crate) scheduler: Scheduler,
    /// Atomic only so that the log formatter, which must be `Send`, can read it.
    pub(crate) now: Arc<AtomicU64>,
    events: RefCell<BinaryHeap<Scheduled>>,
    /// The length of `events` at which dropped timers are next removed.
    prune_at: Cell<usize>,
    scheduled: Cell<u64>,
    looks_at_clock: Cell<u32>,
    rng: RefCell<Rng>,
    digest: RefCell<FxHasher>,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            scheduler: Scheduler::default(),
            now: Arc::default(),
            events: RefCell::default(),
            prune_at: Cell::new(SHORT_QUEUE),
            scheduled: Cell::new(0),
            looks_at_clock: Cell::new(0),
            rng: RefCell::new(Rng::with_seed(seed).fork()),
            digest: RefCell::default(),
        }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now.load(Relaxed)
    }

    /// The time, for simulated code. A loop that never yields can be caught only here.
    pub(crate) fn look_at_clock(&self) -> Nanos {
        self.looks_at_clock.update(|looks| looks + 1);
        assert!(
            self.looks_at_clock.get() < SPIN_LIMIT,
            "a task spins on the clock while time stands still"
        );
        self.now()
    }

    pub(crate) fn schedule(&self, at: Nanos, event: Event) {
        let order = self.scheduled.replace(self.scheduled.get() + 1);
        let mut events = self.events.borrow_mut();
        // Nearly every timeout is dropped long before it is due, so they would fill the queue.
        if events.len() >= self.prune_at.get() {
            events.retain(|it| !it.event.is_dropped_timer());
            self.prune_at.set(SHORT_QUEUE.max(2 * events.len()));
        }
        events.push(Scheduled { at: at.max(self.now()), order, event });
    }

    pub(crate) fn start_timer(&self, at: Nanos) -> Timer {
        let timer = Timer::default();
        self.schedule(at, Event::Timer(Rc::clone(&timer)));
        timer
    }

    pub(crate) fn call_at(&self, at: Nanos, call: impl FnOnce() + 'static) {
        self.schedule(at, Event::Call(Box::new(call)));
    }

    /// Runs the next event if it is due by `limit`, and says whether there was one.
    pub(crate) fn step(&self, limit: Nanos) -> bool {
        self.scheduler.dispatch(self);
        let Some(Scheduled { at, order, event }) = self.next_event(limit) else {
            return false;
        };
        self.advance_to(at);
        self.record((at, order));
        match event {
            Event::TimeSlice(thread) => thread.run_time_slice(self),
            Event::Timer(timer) => timer.take().into_iter().for_each(Waker::wake),
            Event::Call(call) => call(),
        }
        true
    }

    fn next_event(&self, limit: Nanos) -> Option<Scheduled> {
        let mut events = self.events.borrow_mut();
        loop {
            events.peek().filter(|next| next.at <= limit)?;
            let next = events.pop()?;
            // A dropped sleep must not move time.
            if !next.event.is_dropped_timer() {
                return Some(next);
            }
        }
    }

    pub(crate) fn advance_to(&self, time: Nanos) {
        if time > self.now() {
            self.now.store(time, Relaxed);
            self.looks_at_clock.set(0);
        }
    }

    /// Drops every event. They hold the world, which could otherwise never be freed.
    pub(crate) fn clear(&self) {
        while !self.events.take().is_empty() {}
    }

    pub(crate) fn record(&self, fact: impl Hash) {
        fact.hash(&mut *self.digest.borrow_mut());
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest.borrow().finish()
    }

    pub(crate) fn random(&self) -> u64 {
        self.rng.borrow_mut().u64(..)
    }

    pub(crate) fn fork_rng(&self) -> Rng {
        self.rng.borrow_mut().fork()
    }

    /// A number in `range`, or its start if it is empty.
    pub(crate) fn pick(&self, range: Range<u64>) -> u64 {
        if range.is_empty() {
            return range.start;
        }
        self.rng.borrow_mut().u64(range)
    }

    pub(crate) fn one_in(&self, odds: u64) -> bool {
        self.pick(0..odds) == 0
    }

    /// A latency that is mostly in `usual`, with a tail up to ten times as long.
    pub(crate) fn latency(&self, usual: Range<Nanos>) -> Nanos {
        let stretch = if self.one_in(64) { self.pick(2..11) } else { 1 };
        self.pick(usual).saturating_mul(stretch)
    }
}
