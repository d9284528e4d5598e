//! The loop that runs a thread's tasks and turns its reactor.
//!
//! With io_uring, glommio schedules the tasks but is never allowed to sleep. Its reactor can park
//! although tasks are runnable, if it is preempted at the wrong moment, and parking costs several
//! system calls and a barrier on every core. So [`drive`] is a task that is always runnable. Each
//! time it runs it turns our own reactor, and it sleeps there if no other task has run since.
//!
//! glommio can't start without io_uring, so on the portable back end [`drive`] runs the tasks itself.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use glommio::{LocalExecutor, LocalExecutorBuilder};
use skidway_host::{Host, ThreadMain};

use crate::allocator::return_freed_memory;
use crate::backend::Backend;
use crate::blocking::BlockingPool;
use crate::clock::LinuxClock;
use crate::disk::{DiskCalls, LinuxDisk};
use crate::epoll::Epoll;
use crate::network::LinuxNetwork;
use crate::placement::CpuList;
use crate::reactor::{Poller, Reactor};
use crate::ring::Ring;
use crate::system::LinuxSystem;
use crate::tasks::Tasks;
use crate::usage::ThreadLoad;
use crate::zero_copy::ZeroCopy;

/// Preemption is the only way into glommio's reactor while a task is runnable.
const NEVER_PREEMPT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A thread's back end, made on that thread.
pub(crate) struct Executor {
    glommio: Option<LocalExecutor>,
    reactor: Rc<Reactor>,
}

/// What a thread's host is made of, whatever its back end.
pub(crate) struct HostParts {
    pub(crate) disk_calls: Rc<DiskCalls>,
    /// A separate pool, so that a dead name server cannot delay disk calls.
    pub(crate) lookups: Rc<BlockingPool>,
    pub(crate) boot_id: u128,
    pub(crate) zero_copy_from: usize,
    pub(crate) load: Arc<ThreadLoad>,
}

impl Executor {
    /// The kernel's workers for its ring run on `cpus`.
    pub(crate) fn uring(cpus: &CpuList) -> io::Result<Self> {
        let reactor = Reactor::new(Poller::Ring(Rc::new(Ring::new(cpus)?)));
        // Its rings and buffers go unused, but count as locked memory.
        let glommio = LocalExecutorBuilder::new(glommio::Placement::Unbound)
            .preempt_timer(NEVER_PREEMPT)
            .io_memory(0)
            .ring_depth(8)
            .make()?;
        Ok(Self { glommio: Some(glommio), reactor })
    }

    pub(crate) fn portable() -> io::Result<Self> {
        Ok(Self { glommio: None, reactor: Reactor::new(Poller::Epoll(Epoll::new()?)) })
    }

    pub(crate) fn backend(&self) -> Backend {
        self.glommio.as_ref().map_or(Backend::Portable, |_| Backend::Uring)
    }

    /// Runs `main` to its end, drops the other tasks, and waits for the disk operations they left.
    pub(crate) fn run(self, parts: HostParts, main: ThreadMain) {
        let HostParts { disk_calls, lookups, load, .. } = &parts;
        let reactor = &self.reactor;
        reactor.make_current();
        let (tasks, clock) = (Tasks::new(self.backend()), Rc::<LinuxClock>::default());
        let zero_copy =
            reactor.ring().map(|ring| Rc::new(ZeroCopy::new(ring, parts.zero_copy_from, load)));
        let host = Host {
            clock: Rc::clone(&clock) as _,
            disk: Rc::new(LinuxDisk { reactor: Rc::clone(reactor), calls: Rc::clone(disk_calls) }),
            network: Rc::new(LinuxNetwork {
                reactor: Rc::clone(reactor),
                clock: Rc::clone(&clock),
                lookups: Rc::clone(lookups),
                zero_copy,
            }),
            system: Rc::new(LinuxSystem::new(&tasks, parts.boot_id)),
        };
        let life = async {
            for pool in disk_calls.pools().chain([lookups]) {
                host.spawn(pool.deliver_results());
            }
            host.spawn(return_freed_memory(host.clone()));
            let (main, ending) = (main(host.clone()), Rc::clone(&tasks));
            host.spawn(async move {
                main.await;
                ending.stop();
            });
            reactor.notifications.defer(true);
            drive(&tasks, reactor, &clock, load).await;
            reactor.notifications.defer(false);
            tasks.drop_all().await;
            drop(host);
            disk_calls.pools().for_each(|pool| pool.finish());
            reactor.ring().inspect(|ring| ring.drain());
        };
        match &self.glommio {
            Some(glommio) => glommio.run(life),
            None => life.now_or_never().expect("only glommio's rounds wait"),
        }
    }
}

async fn drive(tasks: &Tasks, reactor: &Reactor, clock: &LinuxClock, load: &ThreadLoad) {
    let mut round_began = clock.wake_due();
    loop {
        let busy = tasks.run_round().await;
        if tasks.is_stopped() {
            return;
        }
        reactor.turn(if busy { Some(Duration::ZERO) } else { clock.time_to_next_deadline() });
        let now = clock.wake_due();
        if busy {
            load.add_round(now - round_began);
        }
        round_began = now;
        tasks.end_round();
    }
}
