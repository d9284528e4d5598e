//! Calls from one thread of the node to another, on top of the host's mail.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use skidway_host::Host;
use skidway_host::mail::{Mailbox, UnopenedMailbox};
use slab::Slab;

/// An `Rc` of each state on a thread that other threads may call. A job picks one by its type.
pub type Recipients = Vec<Box<dyn Any>>;

/// What travels between threads.
pub struct MailMessage(Message);

enum Message {
    Job(Box<dyn Job>),
    /// A call that has its result, and the caller's number for it.
    Answer(usize, Box<dyn Answer>),
}

/// Work for the receiving thread.
trait Job: Send {
    fn start(self: Box<Self>, mail: &Rc<ShardMail>);
}

trait Answer: Send {
    /// The `Option` that holds the result.
    fn result(&mut self) -> &mut dyn Any;
}

struct Tell<T, J> {
    job: J,
    state: PhantomData<fn(T)>,
}

impl<T: 'static, J: FnOnce(&Rc<T>) + Send> Job for Tell<T, J> {
    fn start(self: Box<Self>, mail: &Rc<ShardMail>) {
        (self.job)(&mail.recipient());
    }
}

/// One box takes the job there and brings the result back. So the thread that allocated it also
/// frees it, which is far cheaper than freeing another thread's memory.
struct Call<T, J, R> {
    caller: usize,
    number: usize,
    job: Option<J>,
    result: Option<R>,
    state: PhantomData<fn(T)>,
}

impl<T: 'static, J, F> Job for Call<T, J, F::Output>
where
    J: FnOnce(Rc<T>) -> F + Send + 'static,
    F: Future<Output: Send> + 'static,
{
    fn start(mut self: Box<Self>, mail: &Rc<ShardMail>) {
        let job = self.job.take().expect("a call starts once");
        let (replier, work) = (Rc::clone(mail), job(mail.recipient()));
        let mut task = Box::pin(work.map(move |result| {
            self.result = Some(result);
            replier.send(self.caller, Message::Answer(self.number, self));
        }));
        // The first poll happens here, in the mail's order, and is often the only one.
        if task.as_mut().now_or_never().is_none() {
            mail.host.system.spawn(task);
        }
    }
}

impl<T, J: Send, R: Send + 'static> Answer for Call<T, J, R> {
    fn result(&mut self) -> &mut dyn Any {
        &mut self.result
    }
}

enum PendingCall {
    Awaited(Option<Waker>),
    Answered(Box<dyn Answer>),
    /// Kept until its answer comes, so that its number isn't given to another call before then.
    Abandoned,
}

/// One thread's mail. Jobs sent to one thread start in the order of sending.
pub struct ShardMail {
    host: Host,
    mailbox: Mailbox<MailMessage>,
    recipients: RefCell<Recipients>,
    calls: RefCell<Slab<PendingCall>>,
    sent: Cell<u64>,
}

impl ShardMail {
    /// Call it on the thread that `mailbox` belongs to.
    pub fn open(host: Host, mailbox: UnopenedMailbox<MailMessage>) -> Rc<Self> {
        Rc::new(Self {
            host,
            mailbox: mailbox.open(),
            recipients: RefCell::default(),
            calls: RefCell::default(),
            sent: Cell::new(0),
        })
    }

    /// How many messages this thread has sent.
    pub fn messages_sent(&self) -> u64 {
        self.sent.get()
    }

    fn send(&self, thread: usize, message: Message) {
        self.sent.update(|count| count + 1);
        self.mailbox.send(thread, MailMessage(message));
    }

    fn recipient<T: 'static>(&self) -> Rc<T> {
        let recipients = self.recipients.borrow();
        let state = recipients.iter().rev().find_map(|it| it.downcast_ref());
        Rc::clone(state.expect("the thread has a state of that type"))
    }

    /// Runs `job` on another thread, with that thread's `T`.
    pub fn tell<T: 'static>(&self, thread: usize, job: impl FnOnce(&Rc<T>) + Send + 'static) {
        self.send(thread, Message::Job(Box::new(Tell { job, state: PhantomData })));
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
        let number = self.calls.borrow_mut().insert(PendingCall::Awaited(None));
        let (caller, job) = (self.mailbox.index(), Some(job));
        let call = Call { caller, number, job, result: None::<F::Output>, state: PhantomData };
        self.send(thread, Message::Job(Box::new(call)));
        CallResult { mail: Rc::clone(self), call: Some(number), value: PhantomData }
    }

    /// Lets jobs reach more of this thread's states, for as long as [`ShardMail::deliver`] runs.
    pub fn add_recipients(&self, recipients: Recipients) {
        self.recipients.borrow_mut().extend(recipients);
    }

    /// Handles all of this thread's mail.
    pub async fn deliver(self: Rc<Self>, recipients: Recipients) {
        /// The recipients hold the mail, so it must let go of them when the thread ends.
        struct Delivering(Rc<ShardMail>);

        impl Drop for Delivering {
            fn drop(&mut self) {
                drop(self.0.recipients.take());
            }
        }

        self.add_recipients(recipients);
        let (Delivering(mail), mut messages) = (&Delivering(self), Vec::new());
        loop {
            mail.mailbox.receive(&mut messages).await;
            for MailMessage(message) in messages.drain(..) {
                match message {
                    Message::Job(job) => job.start(mail),
                    Message::Answer(call, answer) => mail.complete(call, answer),
                }
            }
            mail.host.system.yield_now().await;
        }
    }

    fn complete(&self, call: usize, answer: Box<dyn Answer>) {
        let mut calls = self.calls.borrow_mut();
        match std::mem::replace(&mut calls[call], PendingCall::Answered(answer)) {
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
            if !waker.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
                *waker = Some(cx.waker().clone());
            }
            return Poll::Pending;
        }
        this.call = None;
        let PendingCall::Answered(mut answer) = calls.remove(call) else {
            unreachable!("only a drop abandons a call");
        };
        let result = answer.result().downcast_mut().and_then(Option::take);
        Poll::Ready(result.expect("an answer has a result of its call's type"))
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
