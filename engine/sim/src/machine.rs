//! A machine: a disk, an address, clocks, and one process at a time.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::channel::oneshot;
use skidway_host::{Host, LocalFuture, Machine, Notifier, System, ThreadMain, ThreadRole};

use crate::clock::SimClock;
use crate::network::Interface;
use crate::notifier::SimNotifier;
use crate::process::Process;
use crate::tap::{Tap, Tapped};
use crate::thread::Thread;
use crate::world::{MILLISECOND, Nanos, World};
use crate::{PowerLoss, SimDisk, SimNetwork};

/// A simulated machine. Clones are handles to the same one.
///
/// It runs one process at a time. [`SimMachine::host`] and [`Machine::spawn`] add a thread to that
/// process, first turning the machine on and starting a process if need be.
#[derive(Clone)]
pub struct SimMachine(Rc<State>);

struct State {
    world: Rc<World>,
    disk: SimDisk,
    network: SimNetwork,
    interface: Rc<Interface>,
    tap: Rc<Tap>,
    boot: Cell<Boot>,
    skew_millis: Rc<Cell<i64>>,
    process: RefCell<Option<Rc<Process>>>,
    /// Those of the process that were spawned with a role.
    threads: RefCell<Vec<(ThreadRole, Rc<Thread>)>>,
    halted: RefCell<Option<String>>,
}

#[derive(Clone, Copy)]
struct Boot {
    id: u128,
    clock_origin: Nanos,
}

impl Boot {
    fn new(world: &World) -> Self {
        Self {
            id: u128::from(world.random()) << 64 | u128::from(world.random()),
            clock_origin: world.pick(0..1_000_000 * MILLISECOND),
        }
    }
}

impl SimMachine {
    pub(crate) fn new(world: &Rc<World>, network: &SimNetwork, name: &str) -> Self {
        let tap = Rc::<Tap>::default();
        Self(Rc::new(State {
            world: Rc::clone(world),
            disk: SimDisk::new(world, &tap),
            network: network.clone(),
            interface: network.add_interface(name, &tap),
            tap,
            boot: Cell::new(Boot::new(world)),
            skew_millis: Rc::default(),
            process: RefCell::default(),
            threads: RefCell::default(),
            halted: RefCell::default(),
        }))
    }

    /// Its name, by which other machines can dial it.
    pub fn name(&self) -> &str {
        &self.0.interface.name
    }

    /// Its address.
    pub fn ip(&self) -> IpAddr {
        self.0.interface.ip
    }

    /// Its disk, to look into or to break.
    pub fn disk(&self) -> &SimDisk {
        &self.0.disk
    }

    pub(crate) fn interface(&self) -> &Rc<Interface> {
        &self.0.interface
    }

    /// Starts a thread that lasts as long as the process, and gives its host. Spawn tasks on it, or
    /// use it in [`Sim::block_on`](crate::Sim::block_on). After a crash, ask for a new one.
    pub fn host(&self) -> Host {
        self.start_thread(self.name().into()).0
    }

    fn start_thread(&self, name: String) -> (Host, Rc<Thread>) {
        let (state, process) = (&self.0, self.process());
        let thread = process.start_thread(name, &state.world);
        let host = Host {
            clock: Rc::new(SimClock {
                world: Rc::clone(&state.world),
                origin: state.boot.get().clock_origin,
                skew_millis: Rc::clone(&state.skew_millis),
            }),
            disk: state.disk.mount(&process),
            network: state.network.plug_in(&state.interface, &process),
            system: Rc::new(SimSystem {
                machine: self.clone(),
                boot_id: state.boot.get().id,
                process,
                thread: Rc::clone(&thread),
            }),
        };
        (host, thread)
    }

    fn process(&self) -> Rc<Process> {
        let mut process = self.0.process.borrow_mut();
        Rc::clone(process.get_or_insert_with(|| {
            self.0.halted.take();
            self.0.network.power_on(&self.0.interface);
            Rc::new(Process::new(&self.0.world))
        }))
    }

    /// How many threads have started and not ended.
    pub fn running_threads(&self) -> usize {
        let process = self.0.process.borrow();
        process.as_ref().map_or(0, |it| it.running_threads())
    }

    /// The reason that the last process gave, if it ended by [`System::halt`].
    pub fn halted(&self) -> Option<String> {
        self.0.halted.borrow().clone()
    }

    /// Kills the process. Its tasks are dropped, its connections are closed or reset, and each disk
    /// operation in flight happens, happens in part or doesn't. What was written stays.
    pub fn crash(&self) {
        self.0.network.close_all(&self.0.interface);
        self.kill_process();
    }

    /// Cuts the power. Peers are not told, a seeded part of the unflushed data is lost, and the
    /// boot id changes.
    pub fn lose_power(&self) {
        self.lose_power_with(PowerLoss::random(&self.0.world));
    }

    /// Cuts the power, with `loss` deciding what happens to unflushed data.
    pub fn lose_power_with(&self, loss: PowerLoss) {
        self.0.network.power_off(&self.0.interface);
        self.kill_process();
        self.0.disk.lose_power(loss);
        self.0.boot.set(Boot::new(&self.0.world));
    }

    fn kill_process(&self) {
        if let Some(process) = self.0.process.take() {
            self.0.threads.take();
            process.kill(&self.0.world);
            let wake_queue = &self.0.world.scheduler.wake_queue;
            wake_queue.as_kernel(|| self.0.disk.interrupt());
        }
    }

    /// Stops the process's threads, as SIGSTOP does. Its disk and its sockets go on.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Lets a paused process go on.
    pub fn resume(&self) {
        self.set_paused(false);
    }

    /// Stops one thread, as a long computation on it would, or lets it go on.
    pub fn set_thread_paused(&self, role: ThreadRole, paused: bool) {
        let threads = self.0.threads.borrow();
        let (_, thread) = threads.iter().rfind(|it| it.0 == role).expect("it has such a thread");
        thread.set_paused(paused, &self.0.world);
    }

    fn set_paused(&self, paused: bool) {
        if let Some(process) = &*self.0.process.borrow() {
            process.set_paused(paused, &self.0.world);
        }
    }

    /// Moves the wall clock forward or back. The monotonic clock does not notice.
    pub fn jump_clock(&self, millis: i64) {
        self.0.skew_millis.update(|skew| skew + millis);
    }

    /// Shows `observer` every buffer that this machine sends or writes from now on.
    pub fn tap(&self, observer: impl FnMut(Tapped<'_>) + 'static) {
        self.0.tap.set(Some(Box::new(observer)));
    }

    /// Drops every reference that could keep the machine from being freed.
    pub(crate) fn tear_down(&self) {
        self.0.tap.set(None);
        self.crash();
    }
}

impl Machine for SimMachine {
    fn notifier(&self) -> io::Result<Arc<dyn Notifier>> {
        let wake_queue = Arc::clone(&self.0.world.scheduler.wake_queue);
        Ok(Arc::new(SimNotifier::new(wake_queue)))
    }

    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()> {
        let (host, thread) = self.start_thread(match role {
            ThreadRole::Shard(index) => format!("{}/shard{index}", self.name()),
            ThreadRole::Controller => format!("{}/controller", self.name()),
            ThreadRole::Lifecycle => format!("{}/lifecycle", self.name()),
        });
        self.0.threads.borrow_mut().push((role, Rc::clone(&thread)));
        let world = Rc::clone(&self.0.world);
        host.clone().spawn(async move {
            main(host).await;
            world.scheduler.end_thread(&thread);
        });
        Ok(())
    }
}

struct SimSystem {
    machine: SimMachine,
    boot_id: u128,
    process: Rc<Process>,
    thread: Rc<Thread>,
}

impl System for SimSystem {
    fn spawn(&self, task: LocalFuture<()>) {
        self.thread.spawn(task, &self.machine.0.world);
    }

    fn yield_now(&self) -> LocalFuture<()> {
        // First to the back of the thread's queue, then through the queue of events.
        let (done, wait) = oneshot::channel();
        let world = Rc::clone(&self.machine.0.world);
        self.spawn(Box::pin(async move {
            world.call_at(world.now(), move || done.send(()).unwrap_or(()));
        }));
        Box::pin(wait.map(drop))
    }

    fn random(&self) -> u64 {
        self.machine.0.world.random()
    }

    fn boot_id(&self) -> u128 {
        self.boot_id
    }

    fn halt(&self, reason: &str) {
        if self.process.is_alive() {
            tracing::error!("halted: {reason}");
            self.machine.crash();
            self.machine.0.halted.replace(Some(reason.into()));
        }
    }
}
