//! What a [`Notifier`](crate::Notifier) and the mail built on it promise.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::{A_WHILE, CaseRunner, eventually};

/// Many times what the ring between two threads holds.
const FLOOD: usize = 5000;

pub fn notifications_that_were_not_received_yet_merge(runner: &CaseRunner) {
    let notifier = runner.machine.notifier().unwrap();
    notifier.notify();
    runner.thread(async move |host, _| {
        let listener = Arc::clone(&notifier).listen();
        let wait = || poll_fn(|cx| listener.poll_notified(cx));
        for _ in 0..2 {
            wait().await;
            assert_eq!(host.within(A_WHILE, wait()).await, None);
            notifier.notify();
            notifier.notify();
        }
    });
}

pub fn a_notifier_wakes_a_sleeping_thread(runner: &CaseRunner) {
    let notifier = runner.machine.notifier().unwrap();
    let notified = Arc::new(AtomicBool::new(false));
    let (their_notifier, seen_by_them) = (Arc::clone(&notifier), Arc::clone(&notified));
    runner.thread(async move |_, _| {
        let listener = their_notifier.listen();
        poll_fn(|cx| listener.poll_notified(cx)).await;
        assert!(seen_by_them.load(SeqCst));
    });
    runner.thread(async move |host, _| {
        host.sleep(A_WHILE).await;
        notified.store(true, SeqCst);
        notifier.notify();
    });
}

pub fn no_wake_up_is_lost_in_a_ping_pong(runner: &CaseRunner) {
    for mailbox in runner.mailboxes::<usize, 2>() {
        runner.thread(async move |_, _| {
            let (mailbox, mut messages) = (mailbox.open(), Vec::new());
            for number in 0..1000 {
                if number % 2 == mailbox.index() {
                    mailbox.send(1 - mailbox.index(), number);
                } else {
                    mailbox.receive(&mut messages).await;
                    assert_eq!(std::mem::take(&mut messages), [number]);
                }
            }
        });
    }
}

pub fn a_backlog_arrives_in_order_from_every_thread(runner: &CaseRunner) {
    let finished = Arc::new([const { AtomicBool::new(false) }; 3]);
    for mailbox in runner.mailboxes::<(usize, usize), 3>() {
        let finished = Arc::clone(&finished);
        runner.thread(async move |host, _| {
            let (mailbox, mut messages) = (mailbox.open(), Vec::new());
            for number in 0..FLOOD {
                (0..3).for_each(|to| mailbox.send(to, (mailbox.index(), number)));
            }
            let mut next = [0; 3];
            while next != [FLOOD; 3] {
                mailbox.receive(&mut messages).await;
                for (from, number) in messages.drain(..) {
                    assert_eq!(number, next[from]);
                    next[from] += 1;
                }
            }
            finished[mailbox.index()].store(true, SeqCst);
            // The rest of this thread's backlog is sent only while it calls `receive`.
            host.spawn(async move {
                mailbox.receive(&mut messages).await;
                panic!("nobody sent {messages:?}");
            });
            eventually(&host, || finished.iter().all(|done| done.load(SeqCst))).await;
        });
    }
}

pub fn a_backlog_moves_while_another_task_waits_for_mail(runner: &CaseRunner) {
    let [sender, receiver] = runner.mailboxes::<usize, 2>();
    runner.thread(async move |host, _| {
        let (mailbox, mut messages) = (Rc::new(sender.open()), Vec::new());
        let shared = Rc::clone(&mailbox);
        host.spawn(async move { (0..FLOOD).for_each(|number| shared.send(1, number)) });
        mailbox.receive(&mut messages).await;
        assert_eq!(messages, [FLOOD]);
    });
    runner.thread(async move |host, _| {
        let (mailbox, mut messages) = (receiver.open(), Vec::new());
        host.sleep(A_WHILE).await;
        while messages.len() < FLOOD {
            mailbox.receive(&mut messages).await;
        }
        assert!(messages.into_iter().eq(0..FLOOD));
        mailbox.send(0, FLOOD);
    });
}
