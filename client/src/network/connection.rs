//! One connection to one broker, and the futures of the requests on it.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_protocol::{ApiKey, ApiRequest, FrameError, decode_response, encode_request, shards};

use super::disconnect_diagnosis::PortMismatch;
use super::handshake::Capabilities;
use super::requests::{Expect, RequestQueue};
use super::{Route, TrafficClass};
use crate::client::Client;
use crate::config::Settings;
use crate::runtime::Scheduler;
use crate::sync::{Waiters, lock};
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// The largest frame that a server may send before the handshake shows that it is a broker.
const HANDSHAKE_FRAME_LIMIT: usize = 1 << 20;

/// A connection. Requests are sent in the order in which they are queued. Once closed it stays
/// closed, and [`Client::connection`] makes a new one.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Inner>);

struct Inner {
    route: Route,
    address: Arc<str>,
    settings: Arc<Settings>,
    scheduler: Arc<Scheduler>,
    /// What it tests for, if it was made only to find out what kind of port this is.
    probe: Option<PortMismatch>,
    connected: AtomicBool,
    closed: AtomicBool,
    /// Set when the handshake has succeeded.
    capabilities: OnceLock<Capabilities>,
    awaiting_handshake: Mutex<Waiters>,
    requests: Mutex<RequestQueue>,
}

/// Methods for sending requests.
impl Connection {
    pub(crate) fn node(&self) -> i32 {
        self.0.route.node
    }

    pub(crate) fn address(&self) -> &str {
        &self.0.address
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.load(Ordering::Acquire)
    }

    /// Whether the handshake has succeeded, though it may have been closed since.
    pub(crate) fn was_opened(&self) -> bool {
        self.0.capabilities.get().is_some()
    }

    /// The newest version of `R` among `ours` that the broker has too.
    pub(crate) fn version<R: ApiRequest>(&self, ours: RangeInclusive<i16>) -> Result<i16> {
        let ours = *ours.start()..=R::VERSIONS.max.min(*ours.end());
        let shared = self.0.capabilities.get().and_then(|its| its.version(R::KEY, &ours));
        shared.ok_or_else(|| {
            let api = ApiKey::try_from(R::KEY).map_or(String::new(), |api| format!("{api:?}"));
            let (oldest, newest) = ours.into_inner();
            let message = format!("{self} does not support {api} in versions {oldest} to {newest}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// The cluster's level of a feature such as `transaction.version`, or 0.
    pub(crate) fn feature(&self, name: &str) -> i16 {
        self.0.capabilities.get().map_or(0, |its| its.feature(name))
    }

    pub(crate) fn has_shards(&self) -> bool {
        self.0.capabilities.get().is_some_and(|its| its.has_shards)
    }

    /// Sends the request that `build` makes for the version agreed on.
    pub(crate) async fn call<R: ApiRequest>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        let version = self.version::<R>(versions)?;
        let reply = self.send(version, &build(version), Duration::ZERO);
        reply.await
    }

    /// Queues a request that the broker may hold for `wait` on purpose.
    pub(crate) fn send<R: ApiRequest>(
        &self,
        version: i16,
        request: &R,
        wait: Duration,
    ) -> Reply<R> {
        let timeout = self.0.settings.request_timeout.saturating_add(wait);
        self.send_within(version, request, timeout)
    }

    pub(crate) fn send_within<R: ApiRequest>(
        &self,
        version: i16,
        request: &R,
        timeout: Duration,
    ) -> Reply<R> {
        let frame = self.send_frame(Expect::Reply, timeout, |out, correlation_id| {
            let client_id = Some(self.0.settings.client_id.as_str());
            encode_request(out, version, correlation_id, client_id, request)
                .map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))
        });
        Reply { frame, version, request: PhantomData }
    }

    /// Queues the frame that `encode` appends for a correlation id.
    pub(crate) fn send_frame(
        &self,
        expect: Expect,
        timeout: Duration,
        encode: impl FnOnce(&mut BytesMut, i32) -> Result<()>,
    ) -> PendingFrame {
        let mut requests = self.requests();
        requests.check_session_expiry(|| self.0.scheduler.now());
        let key = Some(requests.call(expect, timeout, encode));
        drop(requests);
        self.0.scheduler.notify();
        PendingFrame { connection: self.clone(), key }
    }

    /// Fails the requests on it with `cause`, and has the driver close the socket.
    pub(crate) fn close(&self, cause: Error) {
        // Under the lock, so the closed flag, the cause and the failed requests appear together.
        let mut requests = self.requests();
        if !self.0.closed.swap(true, Ordering::AcqRel) {
            tracing::debug!(%cause, "connection closed");
            requests.fail(cause);
            drop(requests);
            lock(&self.0.awaiting_handshake).wake();
            self.0.scheduler.notify();
        }
    }

    /// Closes the connection because of a malformed reply, and returns the error to report.
    pub(crate) fn malformed(&self, cause: impl fmt::Display) -> Error {
        let message = format_args!("{self} sent a bad reply: {cause}");
        let error = Error::new(ErrorKind::Protocol, message);
        self.close(error.clone());
        error
    }

    /// Ready once the handshake has succeeded or failed.
    pub(crate) fn poll_opened(&self, cx: &Context<'_>) -> Poll<Result<()>> {
        let mut waiters = lock(&self.0.awaiting_handshake);
        if self.was_opened() {
            return Poll::Ready(Ok(()));
        }
        if let Some(failure) = self.requests().failure() {
            return Poll::Ready(Err(failure.clone()));
        }
        waiters.add(cx);
        Poll::Pending
    }

    pub(crate) async fn opened(self) -> Result<Self> {
        poll_fn(|cx| self.poll_opened(cx)).await.map(|()| self)
    }
}

/// Methods for the pool and the driver.
impl Connection {
    /// With `probe`, it only tests for that mismatch.
    pub(super) fn new(
        client: &Client,
        route: Route,
        address: Arc<str>,
        probe: Option<PortMismatch>,
    ) -> Self {
        Self(Arc::new(Inner {
            route,
            address,
            probe,
            settings: client.0.settings.clone(),
            scheduler: client.0.scheduler.clone(),
            connected: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            capabilities: OnceLock::new(),
            awaiting_handshake: Mutex::default(),
            requests: Mutex::default(),
        }))
    }

    pub(super) fn route(&self) -> Route {
        self.0.route
    }

    pub(super) fn is_probe(&self) -> bool {
        self.0.probe.is_some()
    }

    /// The TLS settings for its socket.
    #[cfg(feature = "tls")]
    pub(crate) fn tls(&self) -> Option<&crate::Tls> {
        self.0.settings.tls.as_ref().filter(|_| self.0.probe != Some(PortMismatch::HasNoTls))
    }

    /// Sends a request ahead of those that wait for a login. The login's own requests use this.
    pub(super) fn send_ahead<R: ApiRequest>(
        &self,
        version: i16,
        request: &R,
        client_id: Option<&str>,
    ) -> Reply<R> {
        let timeout = self.0.settings.connect_timeout;
        let key = Some(self.requests().call_ahead(timeout, |out, correlation_id| {
            encode_request(out, version, correlation_id, client_id, request)
                .map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))
        }));
        self.0.scheduler.notify();
        let connection = self.clone();
        Reply { frame: PendingFrame { connection, key }, version, request: PhantomData }
    }

    /// Sends the requests that waited for a login, and any that are made until `renew_at`.
    #[cfg(feature = "sasl")]
    pub(super) fn resume(&self, renew_at: Option<Instant>) {
        self.requests().resume(renew_at);
        self.0.scheduler.notify();
    }

    pub(super) fn requests(&self) -> MutexGuard<'_, RequestQueue> {
        lock(&self.0.requests)
    }

    pub(super) fn open(&self, capabilities: Capabilities) {
        self.0.capabilities.get_or_init(|| capabilities);
        lock(&self.0.awaiting_handshake).wake();
    }

    pub(crate) fn connected(&self) {
        self.0.connected.store(true, Ordering::Relaxed);
    }

    pub(crate) fn frame_limit(&self) -> usize {
        if self.was_opened() { self.0.settings.max_response_size } else { HANDSHAKE_FRAME_LIMIT }
    }

    /// Returns whether the frame may be a step of a login.
    pub(crate) fn deliver(&self, frame: Bytes, client: &Client) -> bool {
        let is_routed =
            matches!(self.route().class, TrafficClass::Data(Some(_))) && self.has_shards();
        if is_routed && shards::is_misplaced(&frame) {
            client.misplaced(self.node());
        }
        let mut requests = self.requests();
        let (was_due, is_renewing) = (requests.receive(frame), requests.is_holding());
        drop(requests);
        if !was_due {
            self.malformed("it answers no request that is pending");
        }
        is_renewing || (self.0.settings.has_login() && !self.was_opened())
    }

    /// The stream cannot be cut into frames. `start` holds its next bytes.
    pub(crate) fn on_bad_frame(&self, cause: FrameError, start: &[u8]) {
        let reason = match start {
            _ if self.was_opened() => return drop(self.malformed(cause)),
            [0x15 | 0x16, 3, ..] => "expects TLS, and the client is not set up for it",
            [b'H', b'T', b'T', b'P', ..] => "is an HTTP server, not a broker",
            _ => "does not speak Kafka's protocol",
        };
        let message = format_args!("{self} {reason}");
        self.close(Error::new(ErrorKind::Protocol, message));
    }

    /// Offers what is queued to `send` until it takes no more.
    pub(crate) fn drain(
        &self,
        mut send: impl FnMut(&[u8]) -> Poll<io::Result<usize>>,
    ) -> io::Result<()> {
        let mut requests = self.requests();
        while !requests.unsent().is_empty() {
            match send(requests.unsent())? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(size) => requests.sent(size),
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    /// Closes it if a reply is late. Returns when to ask again.
    pub(crate) fn expire(&self, now: Instant) -> Instant {
        let due = self.requests().deadline(now);
        match due {
            Some((deadline, _)) if now < deadline => return deadline,
            Some((_, timeout)) => {
                self.lost(ErrorKind::TimedOut, format_args!("no answer in {timeout:?}"))
            }
            None => {}
        }
        Instant::NEVER
    }

    pub(crate) fn on_io_error(&self, cause: &io::Error) {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                self.lost(ErrorKind::Disconnected, "it closed the connection")
            }
            _ => self.lost(ErrorKind::Disconnected, cause),
        }
    }

    /// Until the handshake has succeeded, any failure counts as an unreachable broker.
    fn lost(&self, kind: ErrorKind, cause: impl fmt::Display) {
        if self.was_opened() {
            return self.close(Error::new(kind, format_args!("lost {self}: {cause}")));
        }
        let hint = match self.0.connected.load(Ordering::Relaxed) {
            true if self.0.settings.has_tls() => {
                " (it accepted the connection; is this a broker's TLS port for clients?)"
            }
            true => " (it accepted the connection; is this a broker's plaintext port for clients?)",
            false => "",
        };
        let message = format_args!("cannot reach {self}: {cause}{hint}");
        self.close(Error::new(ErrorKind::Unreachable, message));
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address();
        match self.node() {
            ..0 => f.write_str(address),
            node => write!(f, "broker {node} at its advertised address {address}"),
        }
    }
}

/// A reply's bytes, without their length. Dropping it does not cancel the request.
pub(crate) struct PendingFrame {
    pub(crate) connection: Connection,
    key: Option<usize>,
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
    version: i16,
    request: PhantomData<fn() -> R>,
}

impl<R: ApiRequest> Future for Reply<R> {
    type Output = Result<R::Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let frame = ready!(Pin::new(&mut self.frame).poll(cx))?;
        let decoded = decode_response(frame, self.version).map(|(_, response)| response);
        Poll::Ready(decoded.map_err(|cause| self.frame.connection.malformed(cause)))
    }
}
