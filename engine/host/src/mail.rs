//! Mail between the threads of a node.
//!
//! Each ordered pair of threads that has exchanged mail has a bounded, lock-free ring, so mail from
//! one thread to another keeps its order. A sender marks its ring in the receiver's [`Inbox`], so
//! the cost of a message does not grow with the number of threads.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use crate::{Machine, Notifier, NotifierListener};

/// How many messages the rings to one thread hold together. More wait at their senders, whose
/// admission control limits them.
const SLOTS: usize = 4096;
const SMALLEST_RING: usize = 32;
const LARGEST_RING: usize = 512;

/// Connects `threads` threads to each other and to themselves. Each gets the mailbox at its index.
pub fn connect<T>(machine: &dyn Machine, threads: usize) -> io::Result<Vec<UnopenedMailbox<T>>> {
    let inbox = |_| {
        Ok(Inbox {
            notifier: machine.notifier()?,
            marks: (0..threads.div_ceil(64)).map(|_| Marks::default()).collect(),
            new_rings: Mutex::default(),
        })
    };
    let inboxes: Arc<[Inbox<T>]> = (0..threads).map(inbox).collect::<io::Result<_>>()?;
    Ok((0..threads).map(|index| UnopenedMailbox { index, inboxes: Arc::clone(&inboxes) }).collect())
}

/// A bit for each of 64 threads, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Marks(AtomicU64);

/// What other threads write to reach one thread.
struct Inbox<T> {
    notifier: Arc<dyn Notifier>,
    /// The threads that have sent it mail, or have made room for its own.
    marks: Box<[Marks]>,
    /// The receiving end of each ring that it has not seen yet, with the sender's index.
    new_rings: Mutex<Vec<(usize, rtrb::Consumer<T>)>>,
}

impl<T> Inbox<T> {
    fn mark(&self, from: usize) {
        let (marks, bit) = (&self.marks[from / 64].0, 1 << (from % 64));
        // Pairs with the fence in `exchange`: it sees our change, or we see that it took the mark.
        fence(SeqCst);
        if marks.load(Relaxed) & bit == 0 && marks.fetch_or(bit, SeqCst) == 0 {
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
    /// It leaves a backlog only after seeing a full ring, because the receiver marks the sender
    /// only then. After a single pass, a fast receiver could have kept the ring from ever filling.
    fn advance(&mut self) -> bool {
        let waiting = self.backlog.len();
        while !self.backlog.is_empty() {
            // Pairs with the fence in `take_from`: we see the room that it made, or it sees a full ring.
            fence(SeqCst);
            let count = self.backlog.len().min(self.ring.slots());
            if count == 0 {
                return self.backlog.len() < waiting;
            }
            for message in self.backlog.drain(..count) {
                assert!(self.ring.push(message).is_ok(), "the slot was free");
            }
        }
        self.backlog.shrink_to(0);
        waiting > 0
    }
}

/// A mailbox that can be moved to the thread that will use it.
pub struct UnopenedMailbox<T> {
    index: usize,
    inboxes: Arc<[Inbox<T>]>,
}

impl<T> UnopenedMailbox<T> {
    /// Opens it on the thread that will use it.
    pub fn open(self) -> Mailbox<T> {
        Mailbox {
            index: self.index,
            listener: Arc::clone(&self.inboxes[self.index].notifier).listen(),
            outgoing: RefCell::new(self.inboxes.iter().map(|_| None).collect()),
            incoming: RefCell::new(self.inboxes.iter().map(|_| None).collect()),
            inboxes: self.inboxes,
        }
    }
}

/// One thread's end of the mail. Any task may send; one task must keep calling [`Mailbox::receive`].
pub struct Mailbox<T> {
    index: usize,
    inboxes: Arc<[Inbox<T>]>,
    listener: Box<dyn NotifierListener>,
    outgoing: RefCell<Vec<Option<Outgoing<T>>>>,
    incoming: RefCell<Vec<Option<rtrb::Consumer<T>>>>,
}

impl<T> Mailbox<T> {
    /// This thread's index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Sends a message to the thread at index `to`.
    pub fn send(&self, to: usize, message: T) {
        let outgoing = &mut self.outgoing.borrow_mut()[to];
        let outgoing = outgoing.get_or_insert_with(|| self.open_ring(to));
        if outgoing.backlog.is_empty() && !outgoing.ring.is_full() {
            assert!(outgoing.ring.push(message).is_ok(), "the slot was free");
        } else {
            outgoing.backlog.push_back(message);
            outgoing.advance();
        }
        self.inboxes[to].mark(self.index);
    }

    #[cold]
    fn open_ring(&self, to: usize) -> Outgoing<T> {
        let slots = (SLOTS / self.inboxes.len()).clamp(SMALLEST_RING, LARGEST_RING);
        let (ring, consumer) = rtrb::RingBuffer::new(slots);
        let mut new_rings = self.inboxes[to].new_rings.lock().expect("a panic ends the process");
        new_rings.push((self.index, consumer));
        Outgoing { ring, backlog: VecDeque::new() }
    }

    /// Waits for mail, and appends all that has come to `messages`.
    pub async fn receive(&self, messages: &mut Vec<T>) {
        poll_fn(|cx| self.poll_receive(cx, messages)).await;
    }

    fn poll_receive(&self, cx: &mut Context<'_>, messages: &mut Vec<T>) -> Poll<()> {
        // Each first mark comes with a notification, and no mark is taken without taking that first.
        let before = messages.len();
        while messages.len() == before {
            std::task::ready!(self.listener.poll_notified(cx));
            self.exchange(messages);
        }
        Poll::Ready(())
    }

    /// For each thread that has left its mark, sends our backlog and takes what it has sent.
    fn exchange(&self, messages: &mut Vec<T>) {
        for (word, marks) in self.inboxes[self.index].marks.iter().enumerate() {
            let mut marked = marks.0.swap(0, SeqCst);
            fence(SeqCst);
            while marked != 0 {
                let thread = 64 * word + marked.trailing_zeros() as usize;
                marked &= marked - 1;
                if self.outgoing.borrow_mut()[thread].as_mut().is_some_and(Outgoing::advance) {
                    self.inboxes[thread].mark(self.index);
                }
                self.take_from(thread, messages);
            }
        }
    }

    fn take_from(&self, thread: usize, messages: &mut Vec<T>) {
        let mut incoming = self.incoming.borrow_mut();
        if incoming[thread].is_none() {
            let new_rings = self.inboxes[self.index].new_rings.lock();
            for (from, ring) in new_rings.expect("a panic ends the process").drain(..) {
                incoming[from] = Some(ring);
            }
        }
        let Some(ring) = &mut incoming[thread] else { return };
        let count = ring.slots();
        messages.extend(ring.read_chunk(count).expect("the slots were counted"));
        // If the ring filled at any time, its sender may have a backlog and wait for this room.
        fence(SeqCst);
        if count + ring.slots() >= ring.buffer().capacity() {
            self.inboxes[thread].mark(self.index);
        }
    }
}
