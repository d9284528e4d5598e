//! Calls from one thread of the node to another, on top of the host's mail.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use skidway_host::Host;
use skidway_host::mail::{Mailbox, SealedMailbox};
use skidway_storage::DataDirs;
use slab::Slab;

type Job = Box<dyn FnOnce(&dyn Any) + Send>;

/// What travels between threads.
pub(crate) enum Letter {
    /// The first letter to a shard: the recovered data directories, unless the node failed to start.
    Start(Option<Arc<DataDirs>>),
    /// Work for the receiving thread, which passes in its own state.
    Job(Job),
    /// The result of a call.
    Answer {
        ticket: usize,
        value: Box<dyn Any + Send>,
    },
}

/// The state of a thread that takes calls.
pub(crate) trait Addressee: 'static {
    fn post(&self) -> &Rc<Post>;
}

/// Names a thread, and the kind of state that it has.
pub(crate) struct Address<T> {
    index: usize,
    state: PhantomData<fn(T)>,
}

impl<T> Address<T> {
    pub(crate) fn new(index: usize) -> Self {
        let state = PhantomData;
        Self { index, state }
    }
}

enum Ticket {
    Awaited(Option<Waker>),
    Answered(Box<dyn Any + Send>),
    /// Kept until its answer comes, so that its number isn't given to another call before then.
    Abandoned,
}

/// One thread's post office. Jobs sent to one thread start in the order of sending.
pub(crate) struct Post {
    host: Host,
    mailbox: Mailbox<Letter>,
    tickets: RefCell<Slab<Ticket>>,
}

impl Post {
    pub(crate) fn open(host: Host, mailbox: SealedMailbox<Letter>) -> Rc<Self> {
        Rc::new(Self {
            host,
            mailbox: mailbox.open(),
            tickets: RefCell::default(),
        })
    }

    /// Runs `job` on another thread.
    pub(crate) fn tell<T: Addressee>(
        &self,
        to: Address<T>,
        job: impl FnOnce(&Rc<T>) + Send + 'static,
    ) {
        let job = move |state: &dyn Any| job(state.downcast_ref().expect("addresses are typed"));
        self.mailbox.send(to.index, Letter::Job(Box::new(job)));
    }

    /// Runs `job` on another thread and brings back its result. Dropping the answer cancels nothing.
    pub(crate) fn call<T, F>(
        self: &Rc<Self>,
        to: Address<T>,
        job: impl FnOnce(Rc<T>) -> F + Send + 'static,
    ) -> Answer<F::Output>
    where
        T: Addressee,
        F: Future<Output: Send> + 'static,
    {
        let ticket = self.tickets.borrow_mut().insert(Ticket::Awaited(None));
        let caller = self.mailbox.index();
        self.tell(to, move |state| {
            let post = Rc::clone(state.post());
            let work = job(Rc::clone(state));
            let mut task = Box::pin(async move {
                let value = Box::new(work.await);
                post.mailbox.send(caller, Letter::Answer { ticket, value });
            });
            // The first poll happens here, in the mail's order, and is often the only one.
            if task.as_mut().now_or_never().is_none() {
                state.post().host.system.spawn(task);
            }
        });
        Answer {
            post: Rc::clone(self),
            ticket: Some(ticket),
            value: PhantomData,
        }
    }

    /// Lets a shard start, or tells it not to.
    pub(crate) fn start(&self, shard: usize, dirs: Option<Arc<DataDirs>>) {
        self.mailbox.send(shard, Letter::Start(dirs));
    }

    /// Waits for [`Post::start`]. Pass the letters that came with it on to [`Post::deliver`].
    pub(crate) async fn started(&self) -> Option<(Arc<DataDirs>, Vec<Letter>)> {
        let mut letters = Vec::new();
        self.mailbox.receive(&mut letters).await;
        match letters.remove(0) {
            Letter::Start(dirs) => Some((dirs?, letters)),
            _ => unreachable!("nobody writes to a shard before it has started"),
        }
    }

    /// Handles `letters`, and all of this thread's mail after them.
    pub(crate) async fn deliver<T: Addressee>(state: Rc<T>, mut letters: Vec<Letter>) {
        let post = state.post();
        loop {
            for letter in letters.drain(..) {
                match letter {
                    Letter::Start(_) => unreachable!("a shard starts once"),
                    Letter::Job(job) => job(&state),
                    Letter::Answer { ticket, value } => post.file(ticket, value),
                }
            }
            post.host.system.yield_now().await;
            post.mailbox.receive(&mut letters).await;
        }
    }

    fn file(&self, ticket: usize, value: Box<dyn Any + Send>) {
        let mut tickets = self.tickets.borrow_mut();
        match std::mem::replace(&mut tickets[ticket], Ticket::Answered(value)) {
            Ticket::Awaited(waker) => waker.into_iter().for_each(Waker::wake),
            Ticket::Abandoned => drop(tickets.remove(ticket)),
            Ticket::Answered(_) => unreachable!("a call is answered once"),
        }
    }
}

/// The result of [`Post::call`].
pub(crate) struct Answer<R> {
    post: Rc<Post>,
    ticket: Option<usize>,
    value: PhantomData<fn() -> R>,
}

impl<R: 'static> Future for Answer<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let this = &mut *self;
        let ticket = this.ticket.expect("an answer is taken once");
        let mut tickets = this.post.tickets.borrow_mut();
        if let Ticket::Awaited(waker) = &mut tickets[ticket] {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        this.ticket = None;
        match tickets.remove(ticket) {
            Ticket::Answered(value) => Poll::Ready(*value.downcast().expect("answers are typed")),
            _ => unreachable!("only a drop abandons a ticket"),
        }
    }
}

impl<R> Drop for Answer<R> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut tickets = self.post.tickets.borrow_mut();
        if let Ticket::Answered(_) = std::mem::replace(&mut tickets[ticket], Ticket::Abandoned) {
            tickets.remove(ticket);
        }
    }
}
