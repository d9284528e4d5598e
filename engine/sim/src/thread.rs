//! Simulated threads. Each runs its tasks in the order they woke, in time slices with a seeded
//! delay and length, so the threads of a node interleave in many ways.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

use skidway_host::LocalFuture;
use slab::Slab;

use crate::world::{Event, MICROSECOND, MILLISECOND, World};

/// How many polls a thread may make without ever being idle before it counts as spinning.
const SPIN_LIMIT: u32 = 1_000_000;

/// The part of the scheduler that wakers and notifiers hold, which must be `Send`.
#[derive(Default)]
pub(crate) struct WakeQueue {
    woken: Mutex<Vec<TaskId>>,
    any_woken: AtomicBool,
    /// The index of the running thread plus one, or 0 between time slices.
    running: AtomicUsize,
    threads: Mutex<Vec<ThreadLabel>>,
}

struct ThreadLabel {
    name: String,
    process: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl WakeQueue {
    fn running(&self) -> Option<usize> {
        self.running.load(Relaxed).checked_sub(1)
    }

    /// The name of the running thread.
    pub(crate) fn running_name(&self) -> Option<String> {
        Some(lock(&self.threads)[self.running()?].name.clone())
    }

    /// Runs `action` as the kernel, which unlike a thread may wake a task on any thread.
    pub(crate) fn as_kernel(&self, action: impl FnOnce()) {
        let running = self.running.load(Relaxed);
        self.running.store(0, Relaxed);
        action();
        self.running.store(running, Relaxed);
    }

    pub(crate) fn wake(&self, waker: Option<Waker>) {
        if let Some(waker) = waker {
            self.as_kernel(|| waker.wake());
        }
    }

    fn forbid_crossing(&self, to: usize) {
        let Some(from) = self.running().filter(|&from| from != to) else {
            return;
        };
        let threads = lock(&self.threads);
        let (from, to) = (&threads[from], &threads[to]);
        assert!(
            from.process != to.process,
            "a waker crossed from {} to {}: use a notifier instead",
            to.name,
            from.name
        );
    }
}

#[derive(Clone, Copy)]
struct TaskId {
    thread: usize,
    key: usize,
}

struct TaskWaker {
    task: TaskId,
    queued: AtomicBool,
    wake_queue: Arc<WakeQueue>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.wake_queue.forbid_crossing(self.task.thread);
        if !self.queued.load(Relaxed) {
            self.queued.store(true, Relaxed);
            lock(&self.wake_queue.woken).push(self.task);
            self.wake_queue.any_woken.store(true, Relaxed);
        }
    }
}

struct Task {
    future: LocalFuture<()>,
    state: Arc<TaskWaker>,
    waker: Waker,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    pub(crate) wake_queue: Arc<WakeQueue>,
    threads: RefCell<Vec<Rc<Thread>>>,
    /// Threads that have ended but still hold tasks.
    ended: RefCell<Vec<Rc<Thread>>>,
}

impl Scheduler {
    pub(crate) fn start_thread(&self, name: String, process: u64) -> Rc<Thread> {
        lock(&self.wake_queue.threads).push(ThreadLabel { name, process });
        let mut threads = self.threads.borrow_mut();
        let thread = Rc::new(Thread { index: threads.len(), ..Thread::default() });
        threads.push(Rc::clone(&thread));
        thread
    }

    /// Ends a thread. Its tasks are dropped between time slices, when none is on the stack.
    pub(crate) fn end_thread(&self, thread: &Rc<Thread>) {
        if !thread.ended.replace(true) {
            self.ended.borrow_mut().push(Rc::clone(thread));
        }
    }

    pub(crate) fn drop_ended_tasks(&self) {
        while self.wake_queue.running().is_none() {
            let Some(thread) = self.ended.borrow_mut().pop() else {
                return;
            };
            drop(thread.tasks.take());
        }
    }

    /// Queues the woken tasks on their threads, and schedules those threads.
    pub(crate) fn dispatch(&self, world: &World) {
        if !self.wake_queue.any_woken.load(Relaxed) {
            return;
        }
        self.wake_queue.any_woken.store(false, Relaxed);
        let threads = self.threads.borrow();
        for task in lock(&self.wake_queue.woken).drain(..) {
            let thread = &threads[task.thread];
            thread.queue.borrow_mut().push_back(task.key);
            thread.schedule(world);
        }
    }
}

#[derive(Default)]
pub(crate) struct Thread {
    index: usize,
    /// A task is taken out of its slot while it is polled.
    tasks: RefCell<Slab<Option<Task>>>,
    queue: RefCell<VecDeque<usize>>,
    is_scheduled: Cell<bool>,
    paused: Cell<bool>,
    ended: Cell<bool>,
    polls_since_idle: Cell<u32>,
}

impl Thread {
    pub(crate) fn has_ended(&self) -> bool {
        self.ended.get()
    }

    pub(crate) fn set_paused(self: &Rc<Self>, paused: bool, world: &World) {
        self.paused.set(paused);
        self.schedule(world);
    }

    pub(crate) fn spawn(&self, future: LocalFuture<()>, world: &World) {
        if self.has_ended() {
            // The caller goes on after a halt, and may hold what the task's destructor needs.
            return world.call_at(world.now(), move || drop(future));
        }
        let mut tasks = self.tasks.borrow_mut();
        let (thread, key) = (self.index, tasks.vacant_key());
        let state = Arc::new(TaskWaker {
            task: TaskId { thread, key },
            queued: AtomicBool::new(false),
            wake_queue: Arc::clone(&world.scheduler.wake_queue),
        });
        let waker = Waker::from(Arc::clone(&state));
        waker.wake_by_ref();
        tasks.insert(Some(Task { future, state, waker }));
    }

    fn can_run(&self) -> bool {
        !self.paused.get() && !self.has_ended() && !self.queue.borrow().is_empty()
    }

    fn schedule(self: &Rc<Self>, world: &World) {
        if self.is_scheduled.get() || !self.can_run() {
            return;
        }
        self.is_scheduled.set(true);
        // Now and then the kernel gives the CPU to someone else for a while.
        let longest = if world.one_in(512) { 3 * MILLISECOND } else { 30 * MICROSECOND };
        let at = world.now() + world.pick(MICROSECOND..longest);
        world.schedule(at, Event::TimeSlice(Rc::clone(self)));
    }

    pub(crate) fn run_time_slice(self: &Rc<Self>, world: &World) {
        let scheduler = &world.scheduler;
        scheduler.wake_queue.running.store(self.index + 1, Relaxed);
        for _ in 0..world.pick(1..32) {
            if !self.can_run() {
                break;
            }
            self.poll_next();
            scheduler.dispatch(world);
        }
        if self.queue.borrow().is_empty() {
            self.polls_since_idle.set(0);
        }
        assert!(
            self.polls_since_idle.get() < SPIN_LIMIT,
            "{} spins: its tasks wake each other and never wait",
            scheduler.wake_queue.running_name().unwrap_or_default()
        );
        scheduler.wake_queue.running.store(0, Relaxed);
        self.is_scheduled.set(false);
        self.schedule(world);
        scheduler.drop_ended_tasks();
    }

    fn poll_next(&self) {
        let Some(key) = self.queue.borrow_mut().pop_front() else {
            return;
        };
        let Some(mut task) = self.tasks.borrow_mut().get_mut(key).and_then(mem::take) else {
            return;
        };
        self.polls_since_idle.update(|polls| polls + 1);
        task.state.queued.store(false, Relaxed);
        let mut context = Context::from_waker(&task.waker);
        if task.future.as_mut().poll(&mut context).is_pending() {
            self.tasks.borrow_mut()[key] = Some(task);
        } else {
            // Wakers that outlive the task must not wake the next one in its slot.
            task.state.queued.store(true, Relaxed);
            self.tasks.borrow_mut().remove(key);
        }
    }
}
