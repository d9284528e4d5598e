//! One connection's requests: matching replies to them, timeouts, and holding them during a login.

use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use slab::Slab;

use crate::time::Instant;
use crate::{Error, Result};

/// What completes a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    /// Its reply.
    Reply,
    /// Being written to the socket, as with `acks=0`.
    Nothing,
}

#[derive(Default)]
pub(super) struct RequestQueue {
    outbox: BytesMut,
    /// How many bytes have ever left the outbox.
    written: u64,
    last_correlation_id: i32,
    /// In the order in which they were sent, which is the order of their replies.
    calls: VecDeque<Call>,
    /// When the first call times out. A broker answers in order, so a call's timeout starts only
    /// once those before it have been answered.
    deadline: Option<Instant>,
    answers: Slab<ReplySlot>,
    failure: Option<Error>,
    /// From this time on, requests must wait for a new login. `None` if sessions do not expire.
    renew_at: Option<Instant>,
    /// The requests that wait for a login.
    held: Option<Held>,
    /// The task that logs in.
    renewer: Option<Waker>,
}

#[derive(Default)]
struct Held {
    outbox: BytesMut,
    /// Each `end` counts from the start of this outbox.
    calls: Vec<Call>,
}

struct Call {
    correlation_id: i32,
    expect: Expect,
    /// What `written` is once it has been sent.
    end: u64,
    timeout: Duration,
    answer: usize,
}

enum ReplySlot {
    Awaited(Option<Waker>),
    Abandoned,
    Given(Result<Bytes>),
}

impl RequestQueue {
    /// Queues the frame that `encode` appends for a correlation id, and returns the key to its
    /// answer. If `encode` fails, it has appended nothing.
    pub(super) fn call(
        &mut self,
        expect: Expect,
        timeout: Duration,
        encode: impl FnOnce(&mut BytesMut, i32) -> Result<()>,
    ) -> usize {
        let correlation_id = self.last_correlation_id.wrapping_add(1) & i32::MAX;
        let (outbox, before) = match &mut self.held {
            None => (&mut self.outbox, self.written),
            Some(held) => (&mut held.outbox, 0),
        };
        let queued = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => encode(outbox, correlation_id),
        };
        if let Err(error) = queued {
            return self.answers.insert(ReplySlot::Given(Err(error)));
        }
        self.last_correlation_id = correlation_id;
        let answer = self.answers.insert(ReplySlot::Awaited(None));
        let call =
            Call { correlation_id, expect, end: before + outbox.len() as u64, timeout, answer };
        match &mut self.held {
            None => self.calls.push_back(call),
            Some(held) => held.calls.push(call),
        }
        answer
    }

    /// Like [`call`](Self::call), but ahead of the requests that wait for a login.
    pub(super) fn call_ahead(
        &mut self,
        timeout: Duration,
        encode: impl FnOnce(&mut BytesMut, i32) -> Result<()>,
    ) -> usize {
        let held = self.held.take();
        let key = self.call(Expect::Reply, timeout, encode);
        self.held = held;
        key
    }

    /// Call it before each request. If the session is nearly over, that and later requests wait.
    ///
    /// A broker keeps an idle connection open after its session, so only a request starts a login.
    #[inline]
    pub(super) fn check_session_expiry(&mut self, now: impl FnOnce() -> Instant) {
        if self.renew_at.take_if(|at| now() >= *at).is_some() {
            self.held = Some(Held::default());
            self.renewer.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Ready with true once a request waits for a login, and with false once none ever will.
    #[cfg(feature = "sasl")]
    pub(super) fn poll_held(&mut self, cx: &Context<'_>) -> Poll<bool> {
        if self.renew_at.is_none() {
            return Poll::Ready(self.held.is_some());
        }
        self.renewer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Queues the requests that waited, in their order, however short the new session is.
    pub(super) fn resume(&mut self, renew_at: Option<Instant>) {
        self.renew_at = renew_at.filter(|_| self.failure.is_none());
        let Some(held) = self.held.take() else {
            return;
        };
        let before = self.written + self.outbox.len() as u64;
        self.outbox.extend_from_slice(&held.outbox);
        self.calls
            .extend(held.calls.into_iter().map(|call| Call { end: before + call.end, ..call }));
    }

    pub(super) fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Whether exactly one request has been answered, and the next is waiting.
    pub(super) fn awaits_second_reply(&self) -> bool {
        self.calls.front().is_some_and(|call| call.correlation_id == 2)
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.outbox
    }

    pub(super) fn sent(&mut self, size: usize) {
        self.outbox.advance(size);
        self.written += size as u64;
        self.complete_sent();
    }

    /// Hands a frame to its call, or returns false if it is not the reply that is due.
    pub(super) fn receive(&mut self, frame: Bytes) -> bool {
        let id = frame.first_chunk().copied().map(i32::from_be_bytes);
        let is_due = |call: &Call| call.expect == Expect::Reply && Some(call.correlation_id) == id;
        if !self.calls.front().is_some_and(is_due) {
            return false;
        }
        self.complete_first(Ok(frame));
        self.complete_sent();
        true
    }

    /// The first call's deadline and timeout.
    pub(super) fn deadline(&mut self, now: Instant) -> Option<(Instant, Duration)> {
        let timeout = self.calls.front()?.timeout;
        Some((*self.deadline.get_or_insert(now + timeout), timeout))
    }

    /// For how long the first call has been waiting.
    pub(super) fn silence(&self, now: Instant) -> Duration {
        let first = self.calls.front().zip(self.deadline);
        first.map_or(Duration::ZERO, |(call, deadline)| call.timeout.saturating_sub(deadline - now))
    }

    pub(super) fn pending(&self) -> usize {
        self.calls.len() + self.held.as_ref().map_or(0, |held| held.calls.len())
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Fails every call, including future ones. Only the first cause is kept.
    pub(super) fn fail(&mut self, cause: Error) {
        let cause = self.failure.get_or_insert(cause).clone();
        self.resume(None);
        self.renewer.take().into_iter().for_each(Waker::wake);
        self.outbox = BytesMut::new();
        while !self.calls.is_empty() {
            self.complete_first(Err(cause.clone()));
        }
    }

    /// The key is invalid once this is ready.
    pub(super) fn poll_answer(&mut self, cx: &Context<'_>, key: usize) -> Poll<Result<Bytes>> {
        let waiting = ReplySlot::Awaited(Some(cx.waker().clone()));
        match mem::replace(&mut self.answers[key], waiting) {
            ReplySlot::Given(answer) => {
                self.answers.remove(key);
                Poll::Ready(answer)
            }
            _ => Poll::Pending,
        }
    }

    /// Discards the reply when it comes. The request is still sent in full.
    pub(super) fn abandon(&mut self, key: usize) {
        if let ReplySlot::Given(_) = mem::replace(&mut self.answers[key], ReplySlot::Abandoned) {
            self.answers.remove(key);
        }
    }

    fn complete_sent(&mut self) {
        while let Some(call) = self.calls.front()
            && call.expect == Expect::Nothing
            && call.end <= self.written
        {
            self.complete_first(Ok(Bytes::new()));
        }
    }

    fn complete_first(&mut self, answer: Result<Bytes>) {
        let Some(call) = self.calls.pop_front() else {
            return;
        };
        self.deadline = None;
        match mem::replace(&mut self.answers[call.answer], ReplySlot::Given(answer)) {
            ReplySlot::Awaited(Some(waker)) => waker.wake(),
            ReplySlot::Abandoned => drop(self.answers.remove(call.answer)),
            _ => {}
        }
    }
}

#[cfg(all(test, feature = "sasl"))]
mod tests {
    use bytes::BufMut;

    use super::*;

    const RENEWAL: Instant = Instant(Duration::from_secs(5));

    /// A request that is nothing but the last byte of its correlation id.
    fn encode(out: &mut BytesMut, id: i32) -> Result<()> {
        out.put_u8(id as u8);
        Ok(())
    }

    fn call(requests: &mut RequestQueue, now: Instant, expect: Expect) -> usize {
        requests.check_session_expiry(|| now);
        requests.call(expect, Duration::MAX, encode)
    }

    fn answer(requests: &mut RequestQueue, id: i32) -> bool {
        requests.receive(id.to_be_bytes().to_vec().into())
    }

    #[test]
    fn requests_wait_out_a_login_and_then_leave_in_order() {
        let (mut requests, cx) = (RequestQueue::default(), Context::from_waker(Waker::noop()));
        requests.resume(Some(RENEWAL));
        call(&mut requests, Instant::default(), Expect::Reply);
        assert_eq!(requests.poll_held(&cx), Poll::Pending);
        let unanswered = call(&mut requests, RENEWAL, Expect::Nothing);
        assert_eq!(requests.poll_held(&cx), Poll::Ready(true));
        requests.call_ahead(Duration::MAX, encode);
        call(&mut requests, RENEWAL, Expect::Reply);
        assert_eq!(requests.unsent(), [1, 3]);
        requests.sent(2);
        assert!(answer(&mut requests, 1) && answer(&mut requests, 3));

        requests.resume(Some(RENEWAL));
        assert_eq!(requests.unsent(), [2, 4]);
        requests.sent(0);
        assert!(requests.poll_answer(&cx, unanswered).is_pending());
        requests.sent(1);
        assert!(requests.poll_answer(&cx, unanswered).is_ready());
        requests.sent(1);
        assert!(answer(&mut requests, 4));
        assert_eq!(requests.pending(), 0);
    }

    #[test]
    fn a_failed_login_fails_the_requests_that_waited_for_it() {
        let (mut requests, cx) = (RequestQueue::default(), Context::from_waker(Waker::noop()));
        requests.resume(Some(RENEWAL));
        let held = call(&mut requests, RENEWAL, Expect::Reply);
        requests.fail(Error::closed());
        assert!(matches!(requests.poll_answer(&cx, held), Poll::Ready(Err(_))));
        requests.resume(Some(RENEWAL));
        assert_eq!(requests.poll_held(&cx), Poll::Ready(false));
        assert!(requests.unsent().is_empty());
    }
}
