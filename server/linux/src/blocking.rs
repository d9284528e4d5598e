//! Calls that would block a shard, run on helper threads.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, iter};

use futures::channel::oneshot;
use skidway_host::{IoFuture, Notifier};

use crate::notifier::EventFdNotifier;
use crate::placement::CpuList;

/// Hands a result to the task that waits for it. This wakes the task, so it must run on the task's
/// thread.
type Delivery = Box<dyn FnOnce() + Send>;

type Job = Box<dyn FnOnce() -> Delivery + Send>;

/// A pool may always have this many helpers. Any more are extra helpers, which end when idle.
pub(crate) const OWN_HELPERS: usize = 4;
/// For all pools together, so that one busy shard of many can keep a disk's queue as full as one
/// shard alone can.
const MAX_EXTRA_HELPERS: usize = 256;
const EXTRA_HELPER_IDLE: Duration = Duration::from_secs(2);

static EXTRA_HELPERS: AtomicUsize = AtomicUsize::new(0);

/// Counts one extra helper until it is dropped.
struct ExtraHelper;

impl ExtraHelper {
    fn take() -> Option<Self> {
        let one_more = |count| (count < MAX_EXTRA_HELPERS).then_some(count + 1);
        EXTRA_HELPERS.try_update(Relaxed, Relaxed, one_more).ok().map(|_| Self)
    }
}

impl Drop for ExtraHelper {
    fn drop(&mut self) {
        EXTRA_HELPERS.fetch_sub(1, Relaxed);
    }
}

/// One thread's helpers, which are started as they are needed.
pub(crate) struct BlockingPool {
    name: &'static str,
    shared: Arc<PoolState>,
    max_workers: usize,
    deliveries: mpsc::Receiver<Delivery>,
    workers: RefCell<Vec<JoinHandle<()>>>,
    outstanding: Cell<usize>,
}

struct PoolState {
    cpus: CpuList,
    queue: Mutex<JobQueue>,
    changed: Condvar,
    deliveries: mpsc::Sender<Delivery>,
    notifier: Arc<EventFdNotifier>,
}

#[derive(Default)]
struct JobQueue {
    jobs: VecDeque<Job>,
    is_closed: bool,
}

impl BlockingPool {
    pub(crate) fn new(name: &'static str, cpus: &CpuList, max_workers: usize) -> io::Result<Self> {
        let (sender, deliveries) = mpsc::channel();
        let shared = Arc::new(PoolState {
            cpus: cpus.clone(),
            queue: Mutex::default(),
            changed: Condvar::new(),
            deliveries: sender,
            notifier: Arc::new(EventFdNotifier::new()?),
        });
        Ok(Self {
            name,
            shared,
            max_workers,
            deliveries,
            workers: RefCell::default(),
            outstanding: Cell::new(0),
        })
    }

    /// Runs `call` on a helper thread, even if the future is dropped.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> IoFuture<T> {
        submit(call, |job| self.queue(job))
    }

    /// Runs `call` on a new thread. Neither other calls nor [`BlockingPool::finish`] wait for it.
    pub(crate) fn run_alone<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> IoFuture<T> {
        submit(call, |job| {
            let (builder, shared) = (thread::Builder::new(), Arc::clone(&self.shared));
            builder.name(self.name.into()).spawn(move || shared.work([job]))?;
            self.outstanding.set(self.outstanding.get() + 1);
            Ok(())
        })
    }

    /// The task that brings results back. It never ends.
    pub(crate) fn deliver_results(self: &Rc<Self>) -> impl Future<Output = ()> + use<> {
        let (pool, listener) = (Rc::clone(self), Arc::clone(&self.shared.notifier).listen());
        async move {
            loop {
                poll_fn(|cx| listener.poll_notified(cx)).await;
                for deliver in pool.deliveries.try_iter() {
                    pool.outstanding.set(pool.outstanding.get() - 1);
                    deliver();
                }
            }
        }
    }

    /// Refuses further calls, and waits for those that are queued or running.
    pub(crate) fn finish(&self) {
        self.shared.close();
        for worker in self.workers.take() {
            worker.join().expect("a system call doesn't panic");
        }
        self.deliveries.try_iter().for_each(drop);
    }

    fn queue(&self, job: Job) -> io::Result<()> {
        if self.shared.queue().is_closed {
            return Err(io::Error::other("the thread is ending"));
        }
        let mut workers = self.workers.borrow_mut();
        workers.retain(|worker| !worker.is_finished());
        let is_short = workers.len() <= self.outstanding.get() && workers.len() < self.max_workers;
        let extra = (is_short && workers.len() >= OWN_HELPERS).then(ExtraHelper::take).flatten();
        if is_short && (workers.len() < OWN_HELPERS || extra.is_some()) {
            let (builder, shared) = (thread::Builder::new(), Arc::clone(&self.shared));
            let work = move || shared.work(iter::from_fn(|| shared.next_job(extra.is_some())));
            match builder.name(self.name.into()).spawn(work) {
                Ok(worker) => workers.push(worker),
                Err(error) if workers.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        self.shared.queue().jobs.push_back(job);
        self.shared.changed.notify_one();
        self.outstanding.set(self.outstanding.get() + 1);
        Ok(())
    }
}

impl Drop for BlockingPool {
    fn drop(&mut self) {
        self.shared.close();
    }
}

fn submit<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
    start: impl FnOnce(Job) -> io::Result<()>,
) -> IoFuture<T> {
    let (reply, output) = oneshot::channel();
    let started = start(Box::new(move || {
        let result = call();
        Box::new(move || drop(reply.send(result)))
    }));
    Box::pin(async {
        started?;
        output.await.map_err(io::Error::other)?
    })
}

impl PoolState {
    fn work(&self, jobs: impl IntoIterator<Item = Job>) {
        // A new thread inherits its shard's single CPU. If widening that fails, it is only slower.
        drop(self.cpus.confine_this_thread());
        for job in jobs {
            drop(self.deliveries.send(job()));
            self.notifier.notify();
        }
    }

    fn next_job(&self, is_extra: bool) -> Option<Job> {
        let is_idle = |queue: &mut JobQueue| queue.jobs.is_empty() && !queue.is_closed;
        let mut queue = if is_extra {
            self.changed.wait_timeout_while(self.queue(), EXTRA_HELPER_IDLE, is_idle).ok()?.0
        } else {
            self.changed.wait_while(self.queue(), is_idle).ok()?
        };
        queue.jobs.pop_front()
    }

    fn close(&self) {
        self.queue().is_closed = true;
        self.changed.notify_all();
    }

    fn queue(&self) -> MutexGuard<'_, JobQueue> {
        self.queue.lock().expect("nothing panics with the lock")
    }
}
