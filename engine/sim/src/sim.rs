//! The handle by which a test makes machines and moves time.

use std::cell::RefCell;
use std::fmt;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use tracing::Level;
use tracing::subscriber::{DefaultGuard, set_default};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::thread::WakeQueue;
use crate::world::{Nanos, World, nanos};
use crate::{SimMachine, SimNetwork};

/// How many events [`Sim::block_on`] runs before it decides that its future is stuck.
const MAX_EVENTS: u64 = 10_000_000;

/// One simulation. Nothing happens in it except inside [`Sim::block_on`] and the `run` methods.
///
/// With `SKIDWAY_SIM_LOG` set to a level, it prints logs. Dropped in a panic, it prints its seed.
pub struct Sim {
    seed: u64,
    world: Rc<World>,
    network: SimNetwork,
    machines: RefCell<Vec<SimMachine>>,
    logs: RefCell<Option<DefaultGuard>>,
}

impl Sim {
    /// An empty world. The same seed and the same calls give the same run.
    pub fn new(seed: u64) -> Self {
        let world = Rc::new(World::new(seed));
        let sim = Self {
            seed,
            network: SimNetwork::new(&world),
            world,
            machines: RefCell::default(),
            logs: RefCell::default(),
        };
        if let Ok(level) = std::env::var("SKIDWAY_SIM_LOG") {
            sim.show_logs(level.parse().expect("SKIDWAY_SIM_LOG is a level"));
        }
        sim
    }

    /// Prints logs down to `level`, stamped with the virtual time and the simulated thread.
    pub fn show_logs(&self, level: Level) {
        let wake_queue = Arc::clone(&self.world.scheduler.wake_queue);
        let stamp = Stamp { now: Arc::clone(&self.world.now), wake_queue };
        let builder = tracing_subscriber::fmt().with_max_level(level).with_timer(stamp);
        self.logs.take();
        self.logs.replace(Some(set_default(builder.with_test_writer().finish())));
    }

    /// The machine of this name, made with an empty disk when first asked for.
    pub fn machine(&self, name: &str) -> SimMachine {
        let mut machines = self.machines.borrow_mut();
        if let Some(known) = machines.iter().find(|machine| machine.name() == name) {
            return known.clone();
        }
        let machine = SimMachine::new(&self.world, &self.network, name);
        machines.push(machine.clone());
        machine
    }

    /// The network between the machines.
    pub fn network(&self) -> &SimNetwork {
        &self.network
    }

    /// A new generator drawn from the seed, for a test's own choices.
    pub fn rng(&self) -> Rng {
        self.world.fork_rng()
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.world.now())
    }

    /// A hash of the time of every event so far, and of every byte sent or written.
    pub fn digest(&self) -> u64 {
        self.world.digest()
    }

    /// Runs the world until `future` completes. The future may use any machine's host, but belongs
    /// to no process: a crash does not drop it, and a pause does not stop it.
    ///
    /// # Panics
    /// If the future is stuck.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let woken = Arc::new(Flag(AtomicBool::new(true)));
        let waker = Waker::from(Arc::clone(&woken));
        let mut future = pin!(future);
        for _ in 0..MAX_EVENTS {
            if woken.0.swap(false, Relaxed)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return output;
            }
            assert!(
                self.world.step(Nanos::MAX) || woken.0.load(Relaxed),
                "deadlock: the future waits, and nothing else will ever happen"
            );
        }
        panic!("the future still waits after {MAX_EVENTS} events");
    }

    /// Runs the world for `duration` of virtual time.
    pub fn run_for(&self, duration: Duration) {
        self.run_until(duration, || false);
    }

    /// Runs the world until `condition` holds, for `limit` at most, and says whether it held. It is
    /// checked after every event.
    pub fn run_until(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let deadline = self.world.now().saturating_add(nanos(limit));
        while !condition() {
            if !self.world.step(deadline) {
                self.world.advance_to(deadline);
                return condition();
            }
        }
        true
    }

    /// Runs one event, and says whether there was any. A test can crash after every step in turn.
    pub fn step(&self) -> bool {
        self.world.step(Nanos::MAX)
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Dropping tasks in the state that a panic left could panic again, and hide the first.
            return eprintln!("simulation of seed {} at {:?}", self.seed, self.elapsed());
        }
        self.machines.take().iter().for_each(SimMachine::tear_down);
        self.world.clear();
        self.network.clear();
    }
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Stamps logs with the virtual time and the simulated thread.
struct Stamp {
    now: Arc<AtomicU64>,
    wake_queue: Arc<WakeQueue>,
}

impl FormatTime for Stamp {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let seconds = Duration::from_nanos(self.now.load(Relaxed)).as_secs_f64();
        let thread = self.wake_queue.running_name();
        let thread = thread.as_deref().unwrap_or("-");
        write!(out, "{seconds:11.6} {thread:<17}")
    }
}
