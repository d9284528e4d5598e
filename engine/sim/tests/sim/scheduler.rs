//! Replay, pauses, and the mistakes that fail a run instead of hanging it.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_host::Host;
use skidway_sim::Sim;

const SECOND: Duration = Duration::from_secs(1);

/// Counts disk operations for as long as the process lives.
fn keep_busy(host: Host) -> Rc<Cell<u32>> {
    let count = Rc::new(Cell::new(0));
    let counter = Rc::clone(&count);
    host.clone().spawn(async move {
        while host.disk.list(Path::new("/")).await.is_ok() {
            counter.update(|count| count + 1);
        }
    });
    count
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let digest = |seed| {
        let sim = Sim::new(seed);
        keep_busy(sim.machine("one").host());
        keep_busy(sim.machine("other").host());
        sim.run_for(SECOND / 10);
        sim.digest()
    };
    assert_eq!(digest(1), digest(1));
    assert_ne!(digest(1), digest(2));
}

#[test]
fn a_pause_holds_tasks_and_a_crash_drops_them() {
    let sim = Sim::new(0);
    let machine = sim.machine("node");
    let count = keep_busy(machine.host());
    machine.pause();
    sim.run_for(SECOND);
    assert_eq!(count.get(), 0);
    machine.resume();
    assert!(sim.run_until(SECOND, || count.get() > 0));
    machine.crash();
    assert_eq!(Rc::strong_count(&count), 1);
}

#[test]
fn a_halt_ends_another_thread_that_waits_for_the_disk() {
    let sim = Sim::new(0);
    let machine = sim.machine("node");
    let (count, host) = (keep_busy(machine.host()), machine.host());
    sim.run_for(SECOND / 100);
    host.clone().spawn(async move { host.system.halt("no reason") });
    sim.run_for(SECOND);
    assert_eq!(Rc::strong_count(&count), 1);
}

#[test]
fn the_wall_clock_jumps_alone() {
    let sim = Sim::new(0);
    let machine = sim.machine("node");
    let clock = machine.host().clock;
    let (now, wall) = (clock.now(), clock.unix_millis());
    machine.jump_clock(-5000);
    assert_eq!((clock.now(), clock.unix_millis()), (now, wall - 5000));
}

#[test]
#[should_panic(expected = "deadlock")]
fn waiting_for_nothing_fails() {
    Sim::new(0).block_on(pending::<()>());
}

#[test]
#[should_panic(expected = "node spins")]
fn a_task_that_only_wakes_itself_fails() {
    let sim = Sim::new(0);
    sim.machine("node").host().spawn(poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::Pending
    }));
    sim.run_for(100 * SECOND);
}

#[test]
#[should_panic(expected = "spins on the clock")]
fn sleeping_for_ever_on_a_past_deadline_fails() {
    let sim = Sim::new(0);
    let host = sim.machine("node").host();
    let deadline = host.now();
    sim.block_on(async {
        loop {
            host.clock.sleep_until(deadline).await;
        }
    })
}

#[test]
#[should_panic(expected = "a waker crossed")]
fn waking_another_thread_without_a_notifier_fails() {
    let sim = Sim::new(0);
    let machine = sim.machine("node");
    let (wake, wait) = oneshot::channel();
    machine.host().spawn(async { wait.await.unwrap() });
    sim.run_for(SECOND);
    machine.host().spawn(async { wake.send(()).unwrap() });
    sim.run_for(SECOND);
}
