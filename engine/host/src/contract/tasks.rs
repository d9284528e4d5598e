//! What [`Clock`](crate::Clock), [`System`](crate::System) and a thread's life promise.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::future::join_all;

use super::network::{pair, receive, send};
use super::{A_WHILE, CaseRunner, TestSite, eventually};
use crate::{Host, Instant, OpenMode};

pub async fn a_sleep_never_ends_early(host: Host, _: TestSite) {
    let start = host.now();
    let sleep = async |micros| {
        let deadline = start + Duration::from_micros(micros);
        host.clock.sleep_until(deadline).await;
        assert!(host.now() >= deadline);
    };
    join_all([5000, 0, 1, 20_000, 5000, 700].map(sleep)).await;
    host.clock.sleep_until(Instant::default()).await;
}

pub async fn a_near_deadline_overtakes_far_ones(host: Host, _: TestSite) {
    for far in [host.now() + Duration::from_secs(3600), Instant::NEVER] {
        let sleep = host.clock.sleep_until(far);
        assert_eq!(host.within(A_WHILE, sleep).await, None);
    }
}

pub async fn a_dropped_timer_wakes_nobody(host: Host, _: TestSite) {
    struct Count(AtomicU64);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let wakes = Arc::new(Count(AtomicU64::new(0)));
    let waker = Waker::from(Arc::clone(&wakes));
    let mut sleep = host.sleep(A_WHILE);
    let _ = sleep.as_mut().poll(&mut Context::from_waker(&waker));
    drop((sleep, waker));
    host.sleep(2 * A_WHILE).await;
    assert_eq!((wakes.0.load(SeqCst), Arc::strong_count(&wakes)), (0, 1));
}

pub async fn a_timer_wakes_the_task_that_polled_it_last(host: Host, _: TestSite) {
    let deadline = host.now() + A_WHILE;
    let mut sleep = host.clock.sleep_until(deadline);
    let mut elsewhere = Context::from_waker(Waker::noop());
    if sleep.as_mut().poll(&mut elsewhere).is_pending() {
        sleep.await;
    }
    assert!(host.now() >= deadline);
}

pub async fn the_wall_clock_counts_milliseconds_since_1970(host: Host, _: TestSite) {
    let from_2001_to_2286 = 1_000_000_000_000..10_000_000_000_000;
    assert!(from_2001_to_2286.contains(&host.clock.unix_millis()));
}

pub async fn random_numbers_differ_and_use_every_bit(host: Host, _: TestSite) {
    let numbers: BTreeSet<_> = (0..200).map(|_| host.system.random()).collect();
    assert_eq!(numbers.len(), 200);
    assert_eq!(numbers.iter().fold(0, |all, bits| all | bits), u64::MAX);
}

pub async fn tasks_start_when_their_spawner_yields(host: Host, _: TestSite) {
    let ran = Rc::new(RefCell::new(BTreeSet::new()));
    for index in 0..10 {
        let ran = Rc::clone(&ran);
        host.spawn(async move { assert!(ran.borrow_mut().insert(index)) });
    }
    assert!(ran.borrow().is_empty());
    host.system.yield_now().await;
    assert_eq!(ran.borrow().len(), 10);
}

pub async fn a_task_that_only_yields_starves_nothing(host: Host, site: TestSite) {
    let (system, turns) = (Rc::clone(&host.system), Rc::new(Cell::new(0_u64)));
    let counted = Rc::clone(&turns);
    host.spawn(async move {
        loop {
            system.yield_now().await;
            counted.set(counted.get() + 1);
        }
    });
    host.sleep(Duration::from_millis(1)).await;
    let file = host.disk.open(&site.dir.join("file"), OpenMode::Create);
    file.await.unwrap().flush().await.unwrap();
    let (client, server) = pair(&host, &site).await;
    send(&*client, "x").await.unwrap();
    assert_eq!(receive(&*server, 1).await, "x");
    assert!(turns.get() > 0);
}

pub async fn background_tasks_and_ordinary_ones_do_not_starve_each_other(host: Host, _: TestSite) {
    let steps = Rc::new([const { Cell::new(0) }; 3]);
    for task in 0..3 {
        let (system, steps) = (Rc::clone(&host.system), Rc::clone(&steps));
        let work = async move {
            while steps.iter().any(|it| it.get() < 100) {
                steps[task].update(|count| count + 1);
                system.yield_now().await;
            }
        };
        if task == 0 { host.spawn(work) } else { host.spawn_background(work) }
    }
    eventually(&host, || steps.iter().all(|it| it.get() >= 100)).await;
}

pub async fn a_task_that_wakes_itself_runs_again(_: Host, _: TestSite) {
    let mut polls = 0;
    poll_fn(|cx| {
        polls += 1;
        cx.waker().wake_by_ref();
        if polls == 1000 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    assert_eq!(polls, 1000);
}

pub fn a_thread_drops_its_other_tasks_when_it_ends(runner: &CaseRunner) {
    let held = Arc::new(());
    let watched = Arc::downgrade(&held);
    runner.thread(async move |host, _| {
        for started in [true, false] {
            let (held, sleep) = (Arc::clone(&held), host.sleep(Duration::from_secs(3600)));
            host.spawn(async move {
                futures::future::join(sleep, pending::<()>()).await;
                drop(held);
            });
            if started {
                host.system.yield_now().await;
            }
        }
        assert_eq!(Arc::strong_count(&held), 3);
    });
    runner.thread(async move |host, _| eventually(&host, || watched.strong_count() == 0).await);
}

pub fn threads_agree_on_the_time_and_the_boot(runner: &CaseRunner) {
    let [first, second] = runner.mailboxes::<(Instant, u128, u64), 2>();
    for (mailbox, other) in [(first, 1), (second, 0)] {
        runner.thread(async move |host, _| {
            let (mailbox, mut messages) = (mailbox.open(), Vec::new());
            let random = host.system.random();
            mailbox.send(other, (host.now(), host.system.boot_id(), random));
            mailbox.receive(&mut messages).await;
            let (sent, boot_id, their_random) = messages[0];
            assert!(sent <= host.now());
            assert_eq!(boot_id, host.system.boot_id());
            assert_ne!(random, their_random);
        });
    }
}
