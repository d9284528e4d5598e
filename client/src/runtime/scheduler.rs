//! The tasks and timers that a driver runs, as the rest of the client sees them.

use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use futures::future::BoxFuture;
use slab::Slab;

use crate::sync::lock;
use crate::time::{Clock, Instant};

pub(crate) struct Scheduler {
    pub(crate) clock: Arc<dyn Clock>,
    pub(super) notifier: Arc<Notifier>,
    stopped: AtomicBool,
    random: Mutex<fastrand::Rng>,
    spawned: Mutex<Vec<BoxFuture<'static, ()>>>,
    timers: Mutex<Timers>,
}

/// A client has few timers, so a linear search is enough. It runs only when the earliest is due.
struct Timers {
    sleepers: Slab<(Instant, Option<Waker>)>,
    /// No later than any deadline that has a waker.
    earliest: Instant,
}

impl Scheduler {
    pub(crate) fn new(clock: Arc<dyn Clock>, seed: u64) -> Self {
        Self {
            clock,
            notifier: Arc::default(),
            stopped: AtomicBool::new(false),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            spawned: Mutex::default(),
            timers: Mutex::new(Timers { sleepers: Slab::new(), earliest: Instant::NEVER }),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        Instant(self.clock.now())
    }

    pub(crate) fn random(&self) -> u64 {
        lock(&self.random).u64(..)
    }

    /// Makes the driver run another turn.
    pub(crate) fn notify(&self) {
        self.notifier.wake_by_ref();
    }

    pub(crate) fn spawn(&self, task: BoxFuture<'static, ()>) {
        lock(&self.spawned).push(task);
        // A task holds its client, so one left here would never be freed.
        if self.is_stopped() {
            drop(self.take_spawned());
        }
        self.notify();
    }

    pub(super) fn take_spawned(&self) -> Vec<BoxFuture<'static, ()>> {
        mem::take(&mut lock(&self.spawned))
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.fire(Instant::NEVER);
        self.notify();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Wakes the sleepers that are due.
    pub(super) fn fire(&self, now: Instant) {
        let timers = &mut *lock(&self.timers);
        if now < timers.earliest {
            return;
        }
        timers.earliest = Instant::NEVER;
        for (_, (deadline, waker)) in &mut timers.sleepers {
            if now < *deadline {
                timers.earliest = timers.earliest.min(*deadline);
            } else if let Some(waker) = waker.take() {
                waker.wake();
            }
        }
    }

    pub(super) fn earliest(&self) -> Instant {
        lock(&self.timers).earliest
    }
}

/// Ends at its deadline, or as soon as the client stops.
pub(crate) struct Sleep {
    scheduler: Arc<Scheduler>,
    deadline: Instant,
    key: Option<usize>,
}

impl Sleep {
    pub(crate) fn new(scheduler: Arc<Scheduler>, deadline: Instant) -> Self {
        Self { scheduler, deadline, key: None }
    }

    /// Takes effect at the next poll, even if it has ended before.
    pub(crate) fn reset(&mut self, deadline: Instant) {
        self.deadline = deadline;
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let mut timers = lock(&this.scheduler.timers);
        if this.scheduler.is_stopped() || this.scheduler.now() >= this.deadline {
            return Poll::Ready(());
        }
        let vacant = || timers.sleepers.insert((Instant::NEVER, None));
        let key = *this.key.get_or_insert_with(vacant);
        timers.sleepers[key] = (this.deadline, Some(cx.waker().clone()));
        if this.deadline < timers.earliest {
            timers.earliest = this.deadline;
            this.scheduler.notify();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            lock(&self.scheduler.timers).sleepers.remove(key);
        }
    }
}

/// Wakes the driver. If the driver is running, it runs one more turn before it parks, which is
/// cheaper than a wake-up through its executor.
#[derive(Default)]
pub(super) struct Notifier(Mutex<NotifierState>);

#[derive(Default)]
struct NotifierState {
    notified: bool,
    parked: Option<Waker>,
}

impl Notifier {
    /// Whether it was notified since the last call. The driver counts as running from here on.
    pub(super) fn take(&self) -> bool {
        mem::take(&mut *lock(&self.0)).notified
    }

    /// Makes the next notification wake `waker`. Returns false if one is already pending.
    pub(super) fn park(&self, waker: &Waker) -> bool {
        let mut state = lock(&self.0);
        state.parked = (!state.notified).then(|| waker.clone());
        !state.notified
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let parked = {
            let mut state = lock(&self.0);
            state.notified = true;
            state.parked.take()
        };
        if let Some(driver) = parked {
            driver.wake();
        }
    }
}
