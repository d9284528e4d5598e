//! Requests from one broker to another.
//!
//! They use the peer port, so they need no client login. A frame's header is empty, and its payload
//! is one Kafka request or response without its length. Responses come in any order.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;

use bytes::{Buf, Bytes, BytesMut};
use futures::FutureExt;
use futures::channel::oneshot;
use skidway_host::{Host, LocalFuture, Signal};
use skidway_protocol::{
    ApiRequest, LENGTH_SIZE, Request, decode_response, encode_request, encode_response,
};

use crate::connection::{ConnectionError, PeerConnection, until_broken};

/// With this many requests under way, a connection is not read.
const MAX_SERVING: usize = 16 << 10;

/// The node could not be reached, or was lost. It may have served the request, or may yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unanswered;

/// The calling end of a connection. It queues requests until it is [run](Self::run).
#[derive(Default)]
pub struct RpcClient {
    next_id: Cell<i32>,
    unsent: RefCell<Vec<Bytes>>,
    waiting: RefCell<BTreeMap<i32, oneshot::Sender<Bytes>>>,
    work: Signal,
}

impl RpcClient {
    /// Sends `request`, and waits for its response. Dropping the future cancels nothing.
    pub async fn call<R: ApiRequest>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, Unanswered> {
        let id = self.next_id.replace(self.next_id.get().wrapping_add(1));
        let (mut frame, (sender, response)) = (BytesMut::new(), oneshot::channel());
        encode_request(&mut frame, version, id, None, request).map_err(unanswered)?;
        self.waiting.borrow_mut().insert(id, sender);
        self.unsent.borrow_mut().push(without_length(frame));
        self.work.raise();
        let response = response.await.or(Err(Unanswered))?;
        Ok(decode_response(response, version).map_err(unanswered)?.1)
    }

    /// Carries the calls over `connection` until that fails.
    pub async fn run(&self, connection: &PeerConnection) -> Result<Infallible, ConnectionError> {
        let send = || {
            for request in self.unsent.take() {
                connection.queue(&[], [request]);
            }
        };
        let parts = vec![
            self.receive_responses(connection).boxed_local(),
            connection.keep_alive(&self.work, Vec::new()).boxed_local(),
            connection.send_until_broken(&self.work, send).boxed_local(),
        ];
        Err(until_broken(parts).await)
    }

    /// Fails every call that waits.
    pub fn fail_calls(&self) {
        self.waiting.take();
    }

    async fn receive_responses(
        &self,
        connection: &PeerConnection,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let response = connection.receive().await?.payload;
            if let Ok(id) = (&response[..]).try_get_i32()
                && let Some(caller) = self.waiting.borrow_mut().remove(&id)
            {
                // The caller may have stopped waiting.
                let _ = caller.send(response);
            }
        }
    }
}

/// The work on one request, unless the request ends the connection.
pub type PendingResponse = Result<LocalFuture<Option<Bytes>>, ConnectionError>;

/// Decodes `request`, and encodes what `handle` makes of it.
pub fn respond<R: ApiRequest + 'static>(
    request: &Request,
    handle: impl AsyncFnOnce(R) -> R::Response + 'static,
) -> PendingResponse {
    let (header, decoded) = (request.header(), request.decode()?);
    Ok(Box::pin(async move {
        let (response, mut frame) = (handle(decoded).await, BytesMut::new());
        encode_response(&mut frame, header, &response).map_err(unanswered).ok()?;
        Some(without_length(frame))
    }))
}

struct RpcServer {
    connection: PeerConnection,
    serving: Cell<usize>,
    /// Raised when a request has been served, and when there is something to send.
    work: Signal,
}

/// Gives each request on `connection` to `route`, until the connection fails.
pub async fn serve(
    host: &Host,
    connection: PeerConnection,
    route: impl Fn(&Request) -> PendingResponse,
) -> ConnectionError {
    let server = Rc::new(RpcServer { connection, serving: Cell::new(0), work: Signal::default() });
    let RpcServer { connection, work, .. } = &*server;
    until_broken(vec![
        server.receive_requests(host, route).boxed_local(),
        connection.keep_alive(work, Vec::new()).boxed_local(),
        connection.send_until_broken(work, || ()).boxed_local(),
    ])
    .await
}

impl RpcServer {
    async fn receive_requests(
        self: &Rc<Self>,
        host: &Host,
        route: impl Fn(&Request) -> PendingResponse,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            self.work.until(|| self.serving.get() < MAX_SERVING).await;
            let frame = self.connection.receive().await?.payload;
            if frame.is_empty() {
                continue;
            }
            let response = route(&Request::parse(frame)?)?;
            self.serving.update(|count| count + 1);
            // Weak, so that a long wait doesn't keep a broken connection open.
            let server = Rc::downgrade(self);
            host.spawn(async move {
                let response = response.await;
                if let Some(server) = server.upgrade() {
                    server.serving.update(|count| count - 1);
                    server.connection.queue(&[], response);
                    server.work.raise();
                }
            });
        }
    }
}

fn without_length(mut frame: BytesMut) -> Bytes {
    frame.advance(LENGTH_SIZE);
    frame.freeze()
}

fn unanswered(error: impl std::error::Error) -> Unanswered {
    tracing::warn!(%error, "a call between brokers failed");
    Unanswered
}
