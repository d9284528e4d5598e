//! The futures of requests that have been queued.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use skidway_protocol::{ApiRequest, decode_response};

use super::Connection;
use crate::Result;

/// A reply's bytes, without their length. Dropping it does not cancel the request.
pub(crate) struct PendingFrame {
    pub(crate) connection: Connection,
    pub(super) key: Option<usize>,
}

impl Future for PendingFrame {
    type Output = Result<Bytes>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let key = self.key.expect("a reply is not polled once it is ready");
        let answer = ready!(self.connection.requests().poll_answer(cx, key));
        self.key = None;
        Poll::Ready(answer)
    }
}

impl Drop for PendingFrame {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.connection.requests().abandon(key);
        }
    }
}

/// The decoded reply to an `R`. One that is malformed closes its connection.
pub(crate) struct Reply<R> {
    pub(super) frame: PendingFrame,
    pub(super) version: i16,
    pub(super) request: PhantomData<fn() -> R>,
}

impl<R: ApiRequest> Future for Reply<R> {
    type Output = Result<R::Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let frame = ready!(Pin::new(&mut self.frame).poll(cx))?;
        let decoded = decode_response(frame, self.version).map(|(_, response)| response);
        Poll::Ready(decoded.map_err(|cause| self.frame.connection.malformed(cause)))
    }
}
