//! The rules of one connection: which reply is whose, and when one is late.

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
    /// The socket's taking it, as with `acks=0`.
    Nothing,
}

#[derive(Default)]
pub(super) struct Wire {
    outbox: BytesMut,
    /// How many bytes have ever left the outbox.
    written: u64,
    last_correlation_id: i32,
    /// In the order in which they were sent, which is the order of their replies.
    calls: VecDeque<Call>,
    /// When the first call is late. A broker answers in order, so a call's time starts only once
    /// those before it have been answered.
    deadline: Option<Instant>,
    answers: Slab<Answer>,
    failure: Option<Error>,
}

struct Call {
    correlation_id: i32,
    expect: Expect,
    /// What `written` is once it has been sent.
    end: u64,
    timeout: Duration,
    answer: usize,
}

enum Answer {
    Awaited(Option<Waker>),
    Abandoned,
    Given(Result<Bytes>),
}

impl Wire {
    /// Queues the frame that `encode` appends for a correlation id, and returns the key to its
    /// answer. If `encode` fails, it has appended nothing.
    pub(super) fn call(
        &mut self,
        expect: Expect,
        timeout: Duration,
        encode: impl FnOnce(&mut BytesMut, i32) -> Result<()>,
    ) -> usize {
        let correlation_id = self.last_correlation_id.wrapping_add(1) & i32::MAX;
        let queued = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => encode(&mut self.outbox, correlation_id),
        };
        if let Err(error) = queued {
            return self.answers.insert(Answer::Given(Err(error)));
        }
        self.last_correlation_id = correlation_id;
        let answer = self.answers.insert(Answer::Awaited(None));
        self.calls.push_back(Call {
            correlation_id,
            expect,
            end: self.written + self.outbox.len() as u64,
            timeout,
            answer,
        });
        answer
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

    /// When the first call is late, and the time that it was allowed.
    pub(super) fn deadline(&mut self, now: Instant) -> Option<(Instant, Duration)> {
        let timeout = self.calls.front()?.timeout;
        Some((*self.deadline.get_or_insert(now + timeout), timeout))
    }

    /// For how long the first call has been waiting.
    pub(super) fn silence(&self, now: Instant) -> Duration {
        let first = self.calls.front().zip(self.deadline);
        first.map_or(Duration::ZERO, |(call, deadline)| {
            call.timeout.saturating_sub(deadline - now)
        })
    }

    pub(super) fn pending(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Fails every call, now and from now on. The first cause stands.
    pub(super) fn fail(&mut self, cause: Error) {
        let cause = self.failure.get_or_insert(cause).clone();
        self.outbox = BytesMut::new();
        while !self.calls.is_empty() {
            self.complete_first(Err(cause.clone()));
        }
    }

    /// The key is spent once this is ready.
    pub(super) fn poll_answer(&mut self, cx: &Context<'_>, key: usize) -> Poll<Result<Bytes>> {
        let waiting = Answer::Awaited(Some(cx.waker().clone()));
        match mem::replace(&mut self.answers[key], waiting) {
            Answer::Given(answer) => {
                self.answers.remove(key);
                Poll::Ready(answer)
            }
            _ => Poll::Pending,
        }
    }

    /// Nobody wants the answer any more. The request is still sent whole, and its reply read.
    pub(super) fn abandon(&mut self, key: usize) {
        if let Answer::Given(_) = mem::replace(&mut self.answers[key], Answer::Abandoned) {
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
        match mem::replace(&mut self.answers[call.answer], Answer::Given(answer)) {
            Answer::Awaited(Some(waker)) => waker.wake(),
            Answer::Abandoned => drop(self.answers.remove(call.answer)),
            _ => {}
        }
    }
}
