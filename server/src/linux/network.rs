//! Listening, dialling and name resolution.

use std::cell::{Cell, RefCell};
use std::future::{poll_fn, ready};
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use skidway_host::{Clock, DetachedSocket, IoFuture, Listener, LocalFuture, Network, Socket};
use socket2::{Domain, Type};

use super::blocking::Pool;
use super::clock::LinuxClock;
use super::readiness::Watch;
use super::ring::Ring;
use super::socket::{Stream, TcpSocket, ip_address};
use super::zero_copy::ZeroCopy;

/// How long a listener rests when the process is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

const BIND_PATIENCE: Duration = Duration::from_secs(2);

/// The connections that a listener takes before its task must let the others run.
const ACCEPTS_IN_A_ROW: u32 = 32;

pub(super) struct LinuxNetwork {
    ring: Rc<Ring>,
    clock: Rc<LinuxClock>,
    lookups: Rc<Pool>,
    zero_copy: Rc<ZeroCopy>,
}

impl LinuxNetwork {
    pub(super) fn new(
        ring: &Rc<Ring>,
        clock: &Rc<LinuxClock>,
        lookups: &Rc<Pool>,
        zero_copy: Rc<ZeroCopy>,
    ) -> Self {
        Self {
            ring: Rc::clone(ring),
            clock: Rc::clone(clock),
            lookups: Rc::clone(lookups),
            zero_copy,
        }
    }

    fn resolve(&self, address: &str) -> IoFuture<Vec<SocketAddr>> {
        if let Ok(numeric) = address.parse() {
            return Box::pin(ready(Ok(vec![numeric])));
        }
        let address = address.to_owned();
        (self.lookups).run_alone(move || Ok(address.to_socket_addrs()?.collect()))
    }
}

impl Network for LinuxNetwork {
    fn listen(&self, address: &str) -> IoFuture<Box<dyn Listener>> {
        let (ring, clock) = (Rc::clone(&self.ring), Rc::clone(&self.clock));
        let (resolved, zero_copy) = (self.resolve(address), Rc::clone(&self.zero_copy));
        started(async move {
            let mut failure = no_address();
            for address in resolved.await? {
                match bind_patiently(&ring, &clock, &zero_copy, address).await {
                    Ok(listener) => return Ok(Box::new(listener) as _),
                    // Moving on would let two brokers share one name and port.
                    Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                    Err(error) => failure = error,
                }
            }
            Err(failure)
        })
    }

    fn look_up(&self, name: &str) -> IoFuture<Vec<SocketAddr>> {
        self.resolve(&format!("{name}:0"))
    }

    fn connect(&self, address: &str) -> IoFuture<Box<dyn Socket>> {
        let (ring, zero_copy) = (Rc::clone(&self.ring), Rc::clone(&self.zero_copy));
        let address = address.parse().or(Err(ErrorKind::InvalidInput));
        started(async move {
            let stream = dial(&ring, address?).await?;
            Ok(Box::new(TcpSocket::new(&ring, &zero_copy, stream)) as _)
        })
    }

    fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        let stream = socket.0.downcast().map_err(|_| ErrorKind::InvalidInput)?;
        Ok(Box::new(TcpSocket::new(
            &self.ring,
            &self.zero_copy,
            *stream,
        )))
    }
}

/// The kernel takes a killed process's ring apart in the background, and until then the ring holds
/// that process's port.
async fn bind_patiently(
    ring: &Rc<Ring>,
    clock: &Rc<LinuxClock>,
    zero_copy: &Rc<ZeroCopy>,
    address: SocketAddr,
) -> io::Result<TcpListener> {
    let deadline = clock.now() + BIND_PATIENCE;
    loop {
        match TcpListener::bind(ring, clock, zero_copy, address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && clock.now() < deadline => {
                clock.sleep_until(clock.now() + BIND_PATIENCE / 200).await;
            }
            outcome => return outcome,
        }
    }
}

/// Takes `operation` as far as it goes without waiting.
fn started<T: 'static>(operation: impl Future<Output = T> + 'static) -> LocalFuture<T> {
    let mut operation = Box::pin(operation);
    let mut nobody = Context::from_waker(Waker::noop());
    match operation.as_mut().poll(&mut nobody) {
        Poll::Ready(output) => Box::pin(ready(output)),
        Poll::Pending => operation,
    }
}

fn no_address() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "the name has no address")
}

fn new_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    let domain = Domain::for_address(address);
    socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)
}

async fn dial(ring: &Rc<Ring>, address: SocketAddr) -> io::Result<Stream> {
    let socket = new_socket(address)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
        connected => connected?,
    }
    let watch = Watch::reads_and_writes(ring, &socket);
    poll_fn(|cx| watch.write().poll(cx)).await;
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    let peer = socket.peer_addr()?;
    // Dialling an unused local port can be given that very port, and reach itself.
    if socket.local_addr()? == peer {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Stream::new(socket, ip_address(&peer))
}

struct TcpListener {
    watch: Watch,
    socket: socket2::Socket,
    address: SocketAddr,
    clock: Rc<LinuxClock>,
    zero_copy: Rc<ZeroCopy>,
    pause: RefCell<Option<LocalFuture<()>>>,
    /// Whether a shortage was logged, and the queue has not been emptied since.
    warned: Cell<bool>,
    accepted_in_a_row: Cell<u32>,
}

impl TcpListener {
    fn bind(
        ring: &Rc<Ring>,
        clock: &Rc<LinuxClock>,
        zero_copy: &Rc<ZeroCopy>,
        address: SocketAddr,
    ) -> io::Result<Self> {
        let socket = new_socket(address)?;
        // For a quick restart. Never `SO_REUSEPORT`: a second broker would silently share the port.
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        // The kernel cuts it to `net.core.somaxconn`.
        socket.listen(i32::MAX)?;
        Ok(Self {
            address: ip_address(&socket.local_addr()?),
            watch: Watch::reads(ring, &socket),
            socket,
            clock: Rc::clone(clock),
            zero_copy: Rc::clone(zero_copy),
            pause: RefCell::default(),
            warned: Cell::new(false),
            accepted_in_a_row: Cell::new(0),
        })
    }

    fn poll_may_accept(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut pause = self.pause.borrow_mut();
        if let Some(sleep) = &mut *pause {
            ready!(sleep.as_mut().poll(cx));
            *pause = None;
        }
        let count = self.accepted_in_a_row.take();
        ready!(self.watch.read().poll(cx));
        if count == ACCEPTS_IN_A_ROW {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.accepted_in_a_row.set(count + 1);
        Poll::Ready(())
    }

    fn accept(&self) -> io::Result<Stream> {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let (socket, peer) = self.socket.accept4(flags)?;
        Stream::new(socket, ip_address(&peer))
    }

    /// Leaves new connections in the kernel's queue for a while.
    fn rest(&self, shortage: &io::Error) {
        if !self.warned.replace(true) {
            tracing::warn!(
                "new connections to {} must wait: {shortage}; raise the limit on open files \
                 (ulimit -n, LimitNOFILE=) or connect fewer clients",
                self.address
            );
        }
        let sleep = self.clock.sleep_until(self.clock.now() + ACCEPT_PAUSE);
        self.pause.replace(Some(sleep));
    }
}

impl Listener for TcpListener {
    fn local_address(&self) -> SocketAddr {
        self.address
    }

    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Box<dyn Socket>>> {
        loop {
            ready!(self.poll_may_accept(cx));
            let error = match self.accept() {
                Ok(stream) => {
                    return Poll::Ready(Ok(Box::new(TcpSocket::new(
                        self.watch.ring(),
                        &self.zero_copy,
                        stream,
                    ))));
                }
                Err(error) => error,
            };
            match error.raw_os_error().unwrap_or(0) {
                libc::EAGAIN => {
                    self.watch.read().clear();
                    self.warned.set(false);
                }
                libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM => self.rest(&error),
                libc::EINVAL | libc::EACCES | libc::EPERM => return Poll::Ready(Err(error)),
                // Anything else befell that one connection while it was queued.
                _ => {}
            }
        }
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        // Frees the port now. The ring holds the socket open until its next turn.
        drop(self.socket.shutdown(Shutdown::Both));
    }
}
