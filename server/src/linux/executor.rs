//! A thread's tasks, and the loop that feeds them.
//!
//! glommio runs the tasks, first come first served, but is never let to sleep. Its reactor parks
//! with runnable tasks when it is preempted at the wrong moment, and parking costs it several system
//! calls and a barrier on every core. So [`drive`] is a task that is always runnable: each time it
//! comes round it turns our own ring, and it sleeps there if no other task ran in between.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder, TaskQueueHandle};
use skidway_host::{Host, LocalFuture, ThreadMain};
use slab::Slab;

use super::blocking::Pool;
use super::clock::LinuxClock;
use super::disk::LinuxDisk;
use super::disk_calls::DiskCalls;
use super::network::LinuxNetwork;
use super::placement::CpuList;
use super::ring::Ring;
use super::system::LinuxSystem;
use super::usage::ThreadLoad;
use super::zero_copy::ZeroCopy;

/// Preemption is the only way into glommio's reactor while a task is runnable.
const NEVER_PREEMPT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

thread_local! {
    static RING: OnceCell<Rc<Ring>> = const { OnceCell::new() };
}

/// The ring of the calling thread, which an [`Executor`] must be running.
pub(super) fn current_ring() -> Rc<Ring> {
    RING.with(|ring| Rc::clone(ring.get().expect("this thread has a host")))
}

/// All that a thread needs which the kernel could refuse it.
pub(super) struct Executor {
    glommio: LocalExecutor,
    ring: Rc<Ring>,
    disk_calls: Rc<DiskCalls>,
    lookups: Rc<Pool>,
}

impl Executor {
    /// Prepares the calling thread. What would block it runs elsewhere on `cpus`.
    pub(super) fn new(cpus: &CpuList, data_dirs: &[PathBuf]) -> io::Result<Self> {
        let ring = Rc::new(Ring::new(cpus)?);
        // Its rings and buffers go unused, but count as locked memory.
        let glommio = LocalExecutorBuilder::new(glommio::Placement::Unbound)
            .preempt_timer(NEVER_PREEMPT)
            .io_memory(0)
            .ring_depth(8)
            .make()?;
        Ok(Self {
            glommio,
            ring,
            disk_calls: Rc::new(DiskCalls::new(cpus, data_dirs)?),
            // Apart, so that a dead name server can't hold up the disk.
            lookups: Rc::new(Pool::new("name-lookup", cpus)?),
        })
    }

    /// Runs `main` to its end, drops the other tasks, and waits for the disk operations they left.
    pub(super) fn run(
        self,
        boot_id: u128,
        zero_copy_from: usize,
        load: &Arc<ThreadLoad>,
        main: ThreadMain,
    ) {
        RING.with(|ring| drop(ring.set(Rc::clone(&self.ring))));
        let (tasks, clock) = (Rc::<Tasks>::default(), Rc::<LinuxClock>::default());
        let (ring, disk_calls, lookups) = (&self.ring, &self.disk_calls, &self.lookups);
        let zero_copy = Rc::new(ZeroCopy::new(zero_copy_from, load));
        let host = Host {
            clock: Rc::clone(&clock) as _,
            disk: Rc::new(LinuxDisk::new(ring, disk_calls)),
            network: Rc::new(LinuxNetwork::new(ring, &clock, lookups, zero_copy)),
            system: Rc::new(LinuxSystem::new(&tasks, boot_id)),
        };
        self.glommio.run(async {
            for pool in disk_calls.pools().chain([lookups]) {
                host.spawn(pool.deliver_results());
            }
            let (main, ending) = (main(host.clone()), Rc::clone(&tasks));
            host.spawn(async move {
                main.await;
                ending.stopped.set(true);
            });
            drive(&tasks, ring, &clock, load).await;
            tasks.drop_all().await;
            drop(host);
            disk_calls.pools().for_each(|pool| pool.finish());
            ring.settle();
        });
    }
}

async fn drive(tasks: &Tasks, ring: &Ring, clock: &LinuxClock, load: &ThreadLoad) {
    let mut round_began = clock.wake_due();
    loop {
        glommio::executor().yield_now().await;
        if tasks.stopped.get() {
            return;
        }
        // A task that ran may have woken others, which are queued behind this one.
        let busy = tasks.any_ran.replace(false);
        ring.turn(match busy {
            true => Some(Duration::ZERO),
            false => clock.time_to_next_deadline(),
        });
        let now = clock.wake_due();
        if busy {
            load.add_round(now - round_began);
        }
        round_began = now;
        tasks.end_round();
    }
}

/// The tasks of one thread.
#[derive(Default)]
pub(super) struct Tasks {
    /// glommio would leak a detached task that is still waiting when the thread ends.
    handles: RefCell<Slab<glommio::Task<()>>>,
    yielded: RefCell<Vec<Waker>>,
    rounds: Cell<u64>,
    any_ran: Cell<bool>,
    stopped: Cell<bool>,
}

impl Tasks {
    pub(super) fn spawn(self: &Rc<Self>, mut task: LocalFuture<()>) {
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
            drop(tasks.handles.borrow_mut().remove(key).detach());
            Poll::Ready(())
        });
        // Unlike `spawn_local`, this doesn't poll the task before it returns.
        let handle = glommio::spawn_local_into(counted, TaskQueueHandle::default());
        let handle = handle.expect("the default queue exists");
        self.handles.borrow_mut().insert(handle);
    }

    /// Completes behind the tasks that the ring's next turn wakes.
    pub(super) fn yield_now(self: &Rc<Self>) -> LocalFuture<()> {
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

    fn end_round(&self) {
        self.rounds.set(self.rounds.get() + 1);
        self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
    }

    async fn drop_all(&self) {
        drop(self.handles.take());
        // A cancelled task is dropped when its turn comes.
        glommio::executor().yield_now().await;
    }
}
