//! A thread's tasks. Ordinary ones run first come, first served, in rounds between two turns of its reactor.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use async_task::Runnable;
use glommio::TaskQueueHandle;
use skidway_host::LocalFuture;
use slab::Slab;

use crate::backend::Backend;
use crate::background::BackgroundQueue;
use crate::clock::now;

thread_local! {
    /// The portable back end's runnable tasks. glommio has a queue of its own.
    static RUNNABLE: RefCell<VecDeque<Runnable>> = const { RefCell::new(VecDeque::new()) };
}

/// Dropping it cancels its task.
enum TaskHandle {
    Glommio(glommio::Task<()>),
    Portable(async_task::Task<()>),
}

pub(crate) struct Tasks {
    backend: Backend,
    /// A detached task that is still waiting when the thread ends would leak.
    handles: RefCell<Slab<TaskHandle>>,
    yielded: RefCell<Vec<Waker>>,
    rounds: Cell<u64>,
    background: BackgroundQueue,
    /// Whether an ordinary task has run in this round, or a background one.
    ordinary_ran: Cell<bool>,
    background_ran: Cell<bool>,
    stopped: Cell<bool>,
}

impl Tasks {
    pub(crate) fn new(backend: Backend) -> Rc<Self> {
        Rc::new(Self {
            backend,
            handles: RefCell::default(),
            yielded: RefCell::default(),
            rounds: Cell::new(0),
            background: BackgroundQueue::default(),
            ordinary_ran: Cell::new(false),
            background_ran: Cell::new(false),
            stopped: Cell::new(false),
        })
    }

    pub(crate) fn spawn(self: &Rc<Self>, mut task: LocalFuture<()>) {
        self.start(move |tasks, _, cx| {
            tasks.ordinary_ran.set(true);
            task.as_mut().poll(cx)
        });
    }

    pub(crate) fn spawn_background(self: &Rc<Self>, mut task: LocalFuture<()>) {
        let mut is_queued = false;
        self.start(move |tasks, key, cx| {
            if !std::mem::replace(&mut is_queued, true) {
                tasks.background.push(key, cx.waker());
            }
            let began = now();
            if !tasks.background.take_turn(key, tasks.ordinary_ran.get(), began) {
                return Poll::Pending;
            }
            is_queued = false;
            tasks.background_ran.set(true);
            let outcome = task.as_mut().poll(cx);
            tasks.background.on_step(began, now());
            outcome
        });
    }

    /// Starts a task that calls `poll` with its number.
    fn start(
        self: &Rc<Self>,
        mut poll: impl FnMut(&Self, usize, &mut Context<'_>) -> Poll<()> + 'static,
    ) {
        if self.stopped.get() {
            return;
        }
        let (tasks, key) = (Rc::clone(self), self.handles.borrow().vacant_key());
        let counted = poll_fn(move |cx| {
            if tasks.stopped.get() {
                return Poll::Pending;
            }
            std::task::ready!(poll(&tasks, key, cx));
            match tasks.handles.borrow_mut().remove(key) {
                TaskHandle::Glommio(handle) => drop(handle.detach()),
                TaskHandle::Portable(handle) => handle.detach(),
            }
            Poll::Ready(())
        });
        let handle = match self.backend {
            Backend::Uring => {
                // Unlike `spawn_local`, this doesn't poll the task before it returns.
                let handle = glommio::spawn_local_into(counted, TaskQueueHandle::default());
                TaskHandle::Glommio(handle.expect("the default queue exists"))
            }
            Backend::Portable => {
                let (runnable, handle) = async_task::spawn_local(counted, schedule);
                runnable.schedule();
                TaskHandle::Portable(handle)
            }
        };
        self.handles.borrow_mut().insert(handle);
    }

    /// Completes after the tasks that the reactor's next turn wakes have run.
    pub(crate) fn yield_now(self: &Rc<Self>) -> LocalFuture<()> {
        let (tasks, mut first_round) = (Rc::clone(self), None);
        Box::pin(poll_fn(move |cx| {
            let round = tasks.rounds.get();
            if *first_round.get_or_insert(round) != round {
                return Poll::Ready(());
            }
            tasks.yielded.borrow_mut().push(cx.waker().clone());
            Poll::Pending
        }))
    }

    /// Runs each task that is runnable now, and says whether there may be more to do. Those may have woken
    /// others, which wait for the next round.
    pub(crate) async fn run_round(&self) -> bool {
        match self.backend {
            Backend::Uring => glommio::executor().yield_now().await,
            Backend::Portable => {
                for _ in 0..RUNNABLE.with_borrow(VecDeque::len) {
                    let next = RUNNABLE.with_borrow_mut(VecDeque::pop_front);
                    next.expect("it was counted").run();
                }
            }
        }
        self.ordinary_ran.get() || self.background_ran.get() || !self.background.is_empty()
    }

    pub(crate) fn end_round(&self) {
        self.rounds.set(self.rounds.get() + 1);
        self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
        self.background_ran.set(false);
        self.background.offer_turn(self.ordinary_ran.take(), now);
    }

    /// Stops polling tasks, as soon as the calling task returns.
    pub(crate) fn stop(&self) {
        self.stopped.set(true);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.get()
    }

    pub(crate) async fn drop_all(&self) {
        drop(self.handles.take());
        // A cancelled task is dropped when its turn comes.
        self.run_round().await;
    }
}

/// A waker never leaves its thread, so the thread-local queue is the right one.
fn schedule(runnable: Runnable) {
    RUNNABLE.with_borrow_mut(|queue| queue.push_back(runnable));
}
