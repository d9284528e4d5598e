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
use skidway_host::mail::{Mailbox, UnopenedMailbox};
use skidway_storage::DataDirs;
use slab::Slab;

/// An `Rc` of each state on a thread that other threads may call. A job picks one by its type.
pub type Recipients = Vec<Box<dyn Any>>;

type Job = Box<dyn FnOnce(&Rc<ShardMail>, &Recipients) + Send>;

/// What travels between threads.
pub enum MailMessage {
    /// The first message to a shard: the recovered data directories, unless the node failed to start.
    Start(Option<Arc<DataDirs>>),
    /// Work for the receiving thread, which passes in its own state.
    Job(Job),
    /// The result of a call.
    CallResult {
        /// The caller's number for it.
        call: usize,
        /// What the job gave.
        value: Box<dyn Any + Send>,
    },
}

enum PendingCall {
    Awaited(Option<Waker>),
    Answered(Box<dyn Any + Send>),
    /// Kept until its answer comes, so that its number isn't given to another call before then.
    Abandoned,
}

/// One thread's mail. Jobs sent to one thread start in the order of sending.
pub struct ShardMail {
    host: Host,
    mailbox: Mailbox<MailMessage>,
    calls: RefCell<Slab<PendingCall>>,
}

impl ShardMail {
    /// Call it on the thread that `mailbox` belongs to.
    pub fn open(host: Host, mailbox: UnopenedMailbox<MailMessage>) -> Rc<Self> {
        Rc::new(Self { host, mailbox: mailbox.open(), calls: RefCell::default() })
    }

    fn send<T: 'static>(
        &self,
        thread: usize,
        job: impl FnOnce(&Rc<Self>, &Rc<T>) + Send + 'static,
    ) {
        let job = move |mail: &Rc<Self>, recipients: &Recipients| {
            let state = recipients.iter().find_map(|it| it.downcast_ref());
            job(mail, state.expect("the thread has a state of that type"));
        };
        self.mailbox.send(thread, MailMessage::Job(Box::new(job)));
    }

    /// Runs `job` on another thread, with that thread's `T`.
    pub fn tell<T: 'static>(&self, thread: usize, job: impl FnOnce(&Rc<T>) + Send + 'static) {
        self.send(thread, |_, state| job(state));
    }

    /// As [`ShardMail::tell`], but brings back the result. Dropping that cancels nothing.
    pub fn call<T: 'static, F>(
        self: &Rc<Self>,
        thread: usize,
        job: impl FnOnce(Rc<T>) -> F + Send + 'static,
    ) -> CallResult<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let call = self.calls.borrow_mut().insert(PendingCall::Awaited(None));
        let caller = self.mailbox.index();
        self.send(thread, move |mail, state| {
            let (replier, work) = (Rc::clone(mail), job(Rc::clone(state)));
            let mut task = Box::pin(async move {
                let value = Box::new(work.await);
                replier.mailbox.send(caller, MailMessage::CallResult { call, value });
            });
            // The first poll happens here, in the mail's order, and is often the only one.
            if task.as_mut().now_or_never().is_none() {
                mail.host.system.spawn(task);
            }
        });
        CallResult { mail: Rc::clone(self), call: Some(call), value: PhantomData }
    }

    /// Lets a shard start, or tells it not to.
    pub fn start(&self, shard: usize, dirs: Option<Arc<DataDirs>>) {
        self.mailbox.send(shard, MailMessage::Start(dirs));
    }

    /// Waits for [`ShardMail::start`]. Pass the messages that came with it on to
    /// [`ShardMail::deliver`].
    pub async fn started(&self) -> Option<(Arc<DataDirs>, Vec<MailMessage>)> {
        let mut messages = Vec::new();
        self.mailbox.receive(&mut messages).await;
        match messages.remove(0) {
            MailMessage::Start(dirs) => Some((dirs?, messages)),
            _ => unreachable!("nobody writes to a shard before it has started"),
        }
    }

    /// Handles `messages`, and all of this thread's mail after them.
    pub async fn deliver(self: Rc<Self>, recipients: Recipients, mut messages: Vec<MailMessage>) {
        loop {
            for message in messages.drain(..) {
                match message {
                    MailMessage::Start(_) => unreachable!("a shard starts once"),
                    MailMessage::Job(job) => job(&self, &recipients),
                    MailMessage::CallResult { call, value } => self.complete(call, value),
                }
            }
            self.host.system.yield_now().await;
            self.mailbox.receive(&mut messages).await;
        }
    }

    fn complete(&self, call: usize, value: Box<dyn Any + Send>) {
        let mut calls = self.calls.borrow_mut();
        match std::mem::replace(&mut calls[call], PendingCall::Answered(value)) {
            PendingCall::Awaited(waker) => waker.into_iter().for_each(Waker::wake),
            PendingCall::Abandoned => drop(calls.remove(call)),
            PendingCall::Answered(_) => unreachable!("a call is answered once"),
        }
    }
}

/// The result of [`ShardMail::call`].
pub struct CallResult<R> {
    mail: Rc<ShardMail>,
    call: Option<usize>,
    value: PhantomData<fn() -> R>,
}

impl<R: 'static> Future for CallResult<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let this = &mut *self;
        let call = this.call.expect("an answer is taken once");
        let mut calls = this.mail.calls.borrow_mut();
        if let PendingCall::Awaited(waker) = &mut calls[call] {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        this.call = None;
        match calls.remove(call) {
            PendingCall::Answered(value) => {
                Poll::Ready(*value.downcast().expect("answers are typed"))
            }
            _ => unreachable!("only a drop abandons a call"),
        }
    }
}

impl<R> Drop for CallResult<R> {
    fn drop(&mut self) {
        let Some(call) = self.call else { return };
        let mut calls = self.mail.calls.borrow_mut();
        if let PendingCall::Answered(_) =
            std::mem::replace(&mut calls[call], PendingCall::Abandoned)
        {
            calls.remove(call);
        }
    }
}
