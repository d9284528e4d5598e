//! Threads and their loop.

use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use skidway_host::{Host, LocalFuture, Machine, Notifier, ThreadRole};
use skidway_settings::IoChoice;

use super::on_a_shard;
use crate::notifier::EventFdNotifier;
use crate::reactor::current_reactor;
use crate::{CpuList, DataDir, LinuxMachine, Placement, usable_memory};

#[test]
fn threads_are_named_and_pinned() {
    let placement = Placement::detect(None, Some(2)).unwrap();
    let scratch = super::scratch_dir();
    let dirs = vec![DataDir::existing(scratch.path()).unwrap()];
    let machine = LinuxMachine::new(placement.clone(), IoChoice::Auto, dirs).unwrap();
    let shard = CpuList::from_iter([placement.shards[1]]);
    for (role, name, cpus) in [
        (ThreadRole::Shard(1), "shard-1", shard),
        (ThreadRole::Controller, "controller", placement.controller),
    ] {
        let main = move |_: Host| -> LocalFuture<()> {
            assert_eq!(std::thread::current().name(), Some(name));
            assert_eq!(CpuList::of_this_thread().unwrap(), cpus);
            Box::pin(async {})
        };
        machine.spawn(role, Box::new(main)).unwrap();
    }
    machine.join();
}

/// glommio can park with runnable tasks, but only once it has left its run queue for its reactor.
#[test]
fn glommio_never_gets_to_its_reactor() {
    on_a_shard!(async |host, site| {
        if current_reactor().ring().is_none() {
            return;
        }
        let runs = || glommio::executor().executor_stats().scheduler_runs();
        runs();
        // Well past the 100 ms after which glommio preempts by default.
        let end = host.now() + Duration::from_millis(250);
        while host.now() < end {
            host.sleep(Duration::from_micros(20)).await;
            host.disk.space(&site.dir).await.unwrap();
            host.system.yield_now().await;
            assert!(!glommio::executor().need_preempt());
        }
        assert_eq!(runs(), 0);
    });
}

#[test]
fn an_idle_thread_sleeps_until_its_deadline() {
    on_a_shard!(async |host, _| {
        let before = current_reactor().turns();
        host.sleep(Duration::from_millis(100)).await;
        assert!(current_reactor().turns() - before < 10);
    });
}

#[test]
fn a_task_that_keeps_waking_itself_starves_nothing() {
    on_a_shard!(async |host, site| {
        host.spawn(poll_fn(|cx| {
            cx.waker().wake_by_ref();
            Poll::Pending
        }));
        host.sleep(Duration::from_millis(1)).await;
        assert_eq!(host.disk.list(&site.dir).await.unwrap(), []);
    });
}

#[test]
fn yielding_comes_after_all_that_has_completed() {
    on_a_shard!(async |host, _| {
        let notifiers = Vec::from_iter((0..100).map(|_| Arc::new(EventFdNotifier::new().unwrap())));
        let heard = Arc::new(());
        for notifier in &notifiers {
            let (listener, share) = (Arc::clone(notifier).listen(), Arc::clone(&heard));
            host.spawn(async move {
                poll_fn(|cx| listener.poll_notified(cx)).await;
                drop(share);
            });
        }
        host.system.yield_now().await;
        notifiers.iter().for_each(|notifier| notifier.notify());
        host.system.yield_now().await;
        assert_eq!(Arc::strong_count(&heard), 1);
    });
}

#[test]
fn usable_memory_is_at_most_what_the_machine_has() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((1 << 20..=kib * 1024).contains(&usable_memory()));
}

#[test]
fn calls_that_hang_in_one_data_directory_hold_up_no_other_and_no_exit() {
    super::backends().for_each(hang_one_directory);
}

fn hang_one_directory(io: IoChoice) {
    let dirs = [super::scratch_dir(), super::scratch_dir()];
    let [working, hung] = [0, 1].map(|index| dirs[index].path().to_owned());
    // Opening a pipe blocks until somebody opens its other end.
    let pipe = hung.join("pipe");
    let made = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(made.unwrap().success());
    let machine = super::machine(io, &[&working, &hung]);
    let ((report, listed), path) = (mpsc::channel(), pipe.clone());
    let main = move |host: Host| -> LocalFuture<()> {
        Box::pin(async move {
            (0..50).for_each(|_| drop(host.disk.lock(&path)));
            report.send(host.disk.list(&working).await.is_ok()).unwrap();
        })
    };
    machine.spawn(ThreadRole::Shard(0), Box::new(main)).unwrap();
    assert_eq!(listed.recv_timeout(Duration::from_secs(60)), Ok(true));
    assert!(!machine.join_within(Duration::from_millis(10)));
    // It stays open, so that all of them get through.
    std::mem::forget(std::fs::File::open(pipe).unwrap());
}
