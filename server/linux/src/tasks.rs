//! A thread's tasks. They run first come, first served, in rounds between two turns of its reactor.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use async_task::Runnable;
use glommio::TaskQueueHandle;
use skidway_host::LocalFuture;
use slab::Slab;

use crate::backend::Backend;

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
    any_ran: Cell<bool>,
    stopped: Cell<bool>,
}

impl Tasks {
    pub(crate) fn new(backend: Backend) -> Rc<Self> {
        Rc::new(Self {
            backend,
            handles: RefCell::default(),
            yielded: RefCell::default(),
            rounds: Cell::new(0),
            any_ran: Cell::new(false),
            stopped: Cell::new(false),
        })
    }

    pub(crate) fn spawn(self: &Rc<Self>, mut task: LocalFuture<()>) {
        if self.stopped.get() {
            return;
        }
        let (tasks, key) = (Rc::clone(self), self.handles.borrow().vacant_key());
        let counted = poll_fn(move |cx| {
            if tasks.stopped.get() {
                return Poll::Pending;
            }
            tasks.any_ran.set(true);
            std::task::ready!(task.as_mut().poll(cx));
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

    /// Runs each task that is runnable now, and says whether there was any. Those may have woken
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
        self.any_ran.replace(false)
    }

    pub(crate) fn end_round(&self) {
        self.rounds.set(self.rounds.get() + 1);
        self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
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
