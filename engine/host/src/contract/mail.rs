//! What a [`Bell`](crate::Bell) and the mail built on it promise.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::{A_WHILE, Trial, eventually};

/// Many times what the ring between two threads holds.
const FLOOD: usize = 5000;

pub fn rings_that_were_not_heard_yet_merge(trial: &Trial) {
    let bell = trial.machine.bell().unwrap();
    bell.ring();
    trial.thread(async move |host, _| {
        let listener = Arc::clone(&bell).listen();
        let rung = || poll_fn(|cx| listener.poll_rung(cx));
        for _ in 0..2 {
            rung().await;
            assert_eq!(host.within(A_WHILE, rung()).await, None);
            bell.ring();
            bell.ring();
        }
    });
}

pub fn a_bell_wakes_a_sleeping_thread(trial: &Trial) {
    let bell = trial.machine.bell().unwrap();
    let rang = Arc::new(AtomicBool::new(false));
    let (their_bell, they_rang) = (Arc::clone(&bell), Arc::clone(&rang));
    trial.thread(async move |_, _| {
        let listener = their_bell.listen();
        poll_fn(|cx| listener.poll_rung(cx)).await;
        assert!(they_rang.load(SeqCst));
    });
    trial.thread(async move |host, _| {
        host.sleep(A_WHILE).await;
        rang.store(true, SeqCst);
        bell.ring();
    });
}

pub fn no_wake_up_is_lost_in_a_rally(trial: &Trial) {
    for mailbox in trial.mailboxes::<usize, 2>() {
        trial.thread(async move |_, _| {
            let (mailbox, mut letters) = (mailbox.open(), Vec::new());
            for stroke in 0..1000 {
                if stroke % 2 == mailbox.index() {
                    mailbox.send(1 - mailbox.index(), stroke);
                } else {
                    mailbox.receive(&mut letters).await;
                    assert_eq!(std::mem::take(&mut letters), [stroke]);
                }
            }
        });
    }
}

pub fn a_backlog_arrives_in_order_from_every_thread(trial: &Trial) {
    let finished = Arc::new([const { AtomicBool::new(false) }; 3]);
    for mailbox in trial.mailboxes::<(usize, usize), 3>() {
        let finished = Arc::clone(&finished);
        trial.thread(async move |host, _| {
            let (mailbox, mut letters) = (mailbox.open(), Vec::new());
            for number in 0..FLOOD {
                (0..3).for_each(|to| mailbox.send(to, (mailbox.index(), number)));
            }
            let mut next = [0; 3];
            while next != [FLOOD; 3] {
                mailbox.receive(&mut letters).await;
                for (from, number) in letters.drain(..) {
                    assert_eq!(number, next[from]);
                    next[from] += 1;
                }
            }
            finished[mailbox.index()].store(true, SeqCst);
            // What is left of this thread's backlog moves on only while it receives.
            host.spawn(async move {
                mailbox.receive(&mut letters).await;
                panic!("nobody sent {letters:?}");
            });
            eventually(&host, || finished.iter().all(|done| done.load(SeqCst))).await;
        });
    }
}

pub fn a_backlog_moves_while_another_task_waits_for_mail(trial: &Trial) {
    let [sender, receiver] = trial.mailboxes::<usize, 2>();
    trial.thread(async move |host, _| {
        let (mailbox, mut letters) = (Rc::new(sender.open()), Vec::new());
        let shared = Rc::clone(&mailbox);
        host.spawn(async move { (0..FLOOD).for_each(|number| shared.send(1, number)) });
        mailbox.receive(&mut letters).await;
        assert_eq!(letters, [FLOOD]);
    });
    trial.thread(async move |host, _| {
        let (mailbox, mut letters) = (receiver.open(), Vec::new());
        host.sleep(A_WHILE).await;
        while letters.len() < FLOOD {
            mailbox.receive(&mut letters).await;
        }
        assert!(letters.into_iter().eq(0..FLOOD));
        mailbox.send(0, FLOOD);
    });
}
