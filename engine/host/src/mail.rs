//! Mail between the threads of a node.
//!
//! Each ordered pair of threads has a bounded, lock-free ring, so mail from one thread to another
//! keeps its order. A parked thread is woken through its [`Notifier`]; a busy one costs no system call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::task::{Context, Poll};

use crate::{Machine, Notifier, NotifierListener};

/// How many messages a ring holds. More wait at the sender, whose admission control limits them.
const RING: usize = 256;

/// Connects `threads` threads to each other and to themselves. Each gets the mailbox at its index.
pub fn connect<T>(machine: &dyn Machine, threads: usize) -> io::Result<Vec<UnopenedMailbox<T>>> {
    let flag = |_| Ok(WakeFlag { notifier: machine.notifier()?, parked: AtomicBool::new(false) });
    let flags: Arc<[WakeFlag]> = (0..threads).map(flag).collect::<io::Result<_>>()?;
    let mut boxes: Vec<_> = (0..threads)
        .map(|index| UnopenedMailbox {
            index,
            flags: Arc::clone(&flags),
            outgoing: Vec::new(),
            incoming: Vec::new(),
        })
        .collect();
    for from in 0..threads {
        for to in 0..threads {
            let (ring, consumer) = rtrb::RingBuffer::new(RING);
            boxes[from].outgoing.push(Outgoing { ring, backlog: VecDeque::new() });
            boxes[to].incoming.push(consumer);
        }
    }
    Ok(boxes)
}

/// Whether a thread is parked, and how to wake it. Aligned to have a cache line of its own.
#[repr(align(128))]
struct WakeFlag {
    notifier: Arc<dyn Notifier>,
    parked: AtomicBool,
}

impl WakeFlag {
    fn wake(&self) {
        // Pairs with the fence in `poll_receive`: it sees our change, or we see that it parked.
        fence(SeqCst);
        if self.parked.load(Relaxed) && self.parked.swap(false, Relaxed) {
            self.notifier.notify();
        }
    }
}

struct Outgoing<T> {
    ring: rtrb::Producer<T>,
    backlog: VecDeque<T>,
}

impl<T> Outgoing<T> {
    /// Moves what fits from the backlog to the ring. Returns whether anything moved.
    ///
    /// It leaves a backlog only after seeing a full ring, because the receiver wakes the sender
    /// only then. After a single pass, a fast receiver could have kept the ring from ever filling.
    fn advance(&mut self) -> bool {
        let waiting = self.backlog.len();
        while !self.backlog.is_empty() {
            // Pairs with the fence in `exchange`: we see the room that it made, or it sees a full ring.
            fence(SeqCst);
            let count = self.backlog.len().min(self.ring.slots());
            if count == 0 {
                break;
            }
            for message in self.backlog.drain(..count) {
                assert!(self.ring.push(message).is_ok(), "the slot was free");
            }
        }
        self.backlog.len() < waiting
    }
}

/// A mailbox that can be moved to the thread that will use it.
pub struct UnopenedMailbox<T> {
    index: usize,
    flags: Arc<[WakeFlag]>,
    outgoing: Vec<Outgoing<T>>,
    incoming: Vec<rtrb::Consumer<T>>,
}

impl<T> UnopenedMailbox<T> {
    /// Opens it on the thread that will use it.
    pub fn open(self) -> Mailbox<T> {
        Mailbox {
            index: self.index,
            listener: Arc::clone(&self.flags[self.index].notifier).listen(),
            flags: self.flags,
            outgoing: RefCell::new(self.outgoing),
            incoming: RefCell::new(self.incoming),
        }
    }
}

/// One thread's end of the mail. Any task may send; one task must keep calling [`Mailbox::receive`].
pub struct Mailbox<T> {
    index: usize,
    flags: Arc<[WakeFlag]>,
    listener: Box<dyn NotifierListener>,
    outgoing: RefCell<Vec<Outgoing<T>>>,
    incoming: RefCell<Vec<rtrb::Consumer<T>>>,
}

impl<T> Mailbox<T> {
    /// This thread's index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Sends a message to the thread at index `to`.
    pub fn send(&self, to: usize, message: T) {
        let outgoing = &mut self.outgoing.borrow_mut()[to];
        outgoing.backlog.push_back(message);
        if outgoing.advance() {
            self.flags[to].wake();
        }
        if !outgoing.backlog.is_empty() {
            self.flags[self.index].wake();
        }
    }

    /// Waits for mail, and appends all that has come to `messages`.
    pub async fn receive(&self, messages: &mut Vec<T>) {
        poll_fn(|cx| self.poll_receive(cx, messages)).await;
    }

    fn poll_receive(&self, cx: &mut Context<'_>, messages: &mut Vec<T>) -> Poll<()> {
        let parked = &self.flags[self.index].parked;
        loop {
            parked.store(true, Relaxed);
            fence(SeqCst);
            if self.exchange(messages) {
                parked.store(false, Relaxed);
                return Poll::Ready(());
            }
            std::task::ready!(self.listener.poll_notified(cx));
        }
    }

    /// Sends backlogs, and appends the messages that have arrived. Returns whether any had.
    fn exchange(&self, messages: &mut Vec<T>) -> bool {
        for (outgoing, flag) in self.outgoing.borrow_mut().iter_mut().zip(&*self.flags) {
            if outgoing.advance() {
                flag.wake();
            }
        }
        let before = messages.len();
        for (ring, flag) in self.incoming.borrow_mut().iter_mut().zip(&*self.flags) {
            let count = ring.slots();
            if count == 0 {
                continue;
            }
            messages.extend(ring.read_chunk(count).expect("the slots were counted"));
            // If the ring filled at any time, its sender may have a backlog and wait for this room.
            fence(SeqCst);
            if count + ring.slots() >= RING {
                flag.wake();
            }
        }
        messages.len() > before
    }
}
