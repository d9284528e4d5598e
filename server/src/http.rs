//! The HTTP port's connections, on one thread that never waits for any one client.
//!
//! [`Routes`] answers their requests, and [`HttpAccess`] says what a request may see.

mod access;
mod admission;
mod broker_rules;
mod hosts;
mod message;
mod passwords;
mod routes;

use std::cell::Cell;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures::future::{select, select_all};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, JoinHandle, LocalSet};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::TlsAcceptor;

pub(crate) use self::access::HttpAccess;
use self::message::{HttpClient, Request};
use self::routes::Routes;
use crate::monitor::Monitor;
use crate::tls::Certificates;

/// Beyond this, a new connection closes the one that has been idle longest, so that clients that
/// hang cannot block a health check.
pub(crate) const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// The time that a client has, from connecting or from one request, to read the response and send
/// its next request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Starts the port's thread.
pub(crate) fn serve(
    sockets: Vec<socket2::Socket>,
    monitor: Monitor,
    access: HttpAccess,
) -> io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_io().enable_time().build()?;
    let listeners = sockets.into_iter().map(|it| TcpListener::from_std(it.into()));
    let listeners: Vec<_> = runtime.block_on(async { listeners.collect::<io::Result<_>>() })?;
    let run = move || {
        let certificates = Arc::clone(&monitor.node_info.certificates);
        let port = HttpPort { certificates, routes: Routes::new(monitor, access) };
        LocalSet::new().block_on(&runtime, Rc::new(port).accept(listeners));
    };
    thread::Builder::new().name("http".into()).spawn(run).map(drop)
}

struct HttpPort {
    certificates: Arc<Certificates>,
    routes: Routes,
}

struct Connection {
    task: JoinHandle<()>,
    /// When it was accepted, or its latest request came.
    active_at: Rc<Cell<Instant>>,
}

impl HttpPort {
    async fn accept(self: Rc<Self>, mut listeners: Vec<TcpListener>) {
        let mut connections: Vec<Connection> = Vec::new();
        loop {
            listeners.rotate_left(1);
            let accepting = listeners.iter().map(|it| Box::pin(it.accept()));
            let Ok((stream, address)) = select_all(accepting).await.0 else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            connections.retain(|it| !it.task.is_finished());
            if connections.len() == MAX_CONNECTIONS {
                connections.sort_by_key(|it| it.active_at.get());
                connections.remove(0).task.abort();
            }
            let active_at = Rc::new(Cell::new(Instant::now()));
            let served = Rc::clone(&self).serve(stream, address, Rc::clone(&active_at));
            let task = task::spawn_local(served);
            connections.push(Connection { task, active_at });
            // Let it be read now, before a burst of later connections can close it.
            task::yield_now().await;
        }
    }

    async fn serve(
        self: Rc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        active_at: Rc<Cell<Instant>>,
    ) {
        let timed_out = async {
            while active_at.get().elapsed() < REQUEST_TIMEOUT {
                sleep_until(active_at.get() + REQUEST_TIMEOUT).await;
            }
        };
        let served = async {
            let ip = address.ip().to_canonical();
            if let Err(error) = self.serve_stream(stream, ip, &active_at).await {
                tracing::debug!(%address, %error, "an HTTP connection failed");
            }
        };
        select(pin!(served), pin!(timed_out)).await;
    }

    /// Does the TLS handshake, if the port has TLS, and then answers requests.
    async fn serve_stream(
        &self,
        stream: TcpStream,
        ip: IpAddr,
        active_at: &Cell<Instant>,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let reached = stream.local_addr()?.ip().to_canonical();
        let mut client = HttpClient { ip, reached, has_tls: false, certified: None };
        let Some((config, tls)) = self.certificates.for_http() else {
            return self.answer(stream, &client, active_at).await;
        };
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let subject = chain.first().and_then(|it| skidway_security::subject_of(it));
        client.has_tls = true;
        client.certified = subject.and_then(|subject| tls.principals.apply(&subject));
        self.answer(stream, &client, active_at).await
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        client: &HttpClient,
        active_at: &Cell<Instant>,
    ) -> io::Result<()> {
        let service = service_fn(|request: Request| async move {
            active_at.set(Instant::now());
            // A client that pipelines gets no more turns than the others.
            task::yield_now().await;
            Ok::<_, Infallible>(self.routes.answer(&request, client).await)
        });
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(MAX_REQUEST_BYTES)
            .max_header_size(MAX_REQUEST_BYTES)
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service);
        connection.await.map_err(io::Error::other)
    }
}
