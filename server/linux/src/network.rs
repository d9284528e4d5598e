//! Listening, connecting and name resolution.

use std::cell::{Cell, RefCell};
use std::future::{poll_fn, ready};
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use skidway_host::{Clock, DetachedSocket, IoFuture, Listener, LocalFuture, Network, Socket};

use crate::bind::{bind_all, new_socket, resolve};
use crate::blocking::BlockingPool;
use crate::clock::LinuxClock;
use crate::reactor::{Reactor, Watch};
use crate::socket::{Stream, TcpSocket, ip_address};
use crate::zero_copy::ZeroCopy;

/// How long a listener pauses when the process is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

const BIND_TIMEOUT: Duration = Duration::from_secs(2);

/// The connections that a listener takes before its task must let the others run.
const ACCEPTS_IN_A_ROW: u32 = 32;

#[derive(Clone)]
pub(crate) struct LinuxNetwork {
    pub(crate) reactor: Rc<Reactor>,
    pub(crate) clock: Rc<LinuxClock>,
    pub(crate) lookups: Rc<BlockingPool>,
    pub(crate) zero_copy: Option<Rc<ZeroCopy>>,
}

impl LinuxNetwork {
    fn watch(&self, stream: Stream) -> io::Result<Box<dyn Socket>> {
        TcpSocket::attach(&self.reactor, self.zero_copy.as_ref(), stream)
    }

    /// The kernel frees a killed process's ring in the background, and until then the ring holds
    /// that process's port. So a port that is in use is tried again for a while.
    async fn bind_with_retry(&self, addresses: &[SocketAddr]) -> io::Result<Vec<socket2::Socket>> {
        let clock = &self.clock;
        let deadline = clock.now() + BIND_TIMEOUT;
        loop {
            match bind_all(addresses) {
                Err(error) if error.kind() == ErrorKind::AddrInUse && clock.now() < deadline => {
                    clock.sleep_until(clock.now() + BIND_TIMEOUT / 200).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn resolve(&self, address: &str) -> IoFuture<Vec<SocketAddr>> {
        if let Ok(numeric) = address.parse() {
            return Box::pin(ready(Ok(vec![numeric])));
        }
        let address = address.to_owned();
        self.lookups.run_alone(move || resolve(&address))
    }
}

impl Network for LinuxNetwork {
    fn listen(&self, address: &str) -> IoFuture<Box<dyn Listener>> {
        let (network, resolved) = (self.clone(), self.resolve(address));
        started(async move {
            let sockets = network.bind_with_retry(&resolved.await?).await?;
            let listeners = sockets.into_iter().map(|it| TcpListener::new(&network, it));
            let all = listeners.collect::<io::Result<_>>()?;
            Ok(Box::new(Listeners { all, first: Cell::new(0) }) as _)
        })
    }

    fn look_up(&self, name: &str) -> IoFuture<Vec<SocketAddr>> {
        self.resolve(&format!("[{name}]:0"))
    }

    fn connect(&self, address: &str) -> IoFuture<Box<dyn Socket>> {
        let network = self.clone();
        let address = address.parse().or(Err(ErrorKind::InvalidInput));
        started(async move { network.watch(dial(&network.reactor, address?).await?) })
    }

    fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        self.watch(*socket.0.downcast().map_err(|_| ErrorKind::InvalidInput)?)
    }
}

/// Polls `operation` once, so that it starts now and not when it is first awaited.
fn started<T: 'static>(operation: impl Future<Output = T> + 'static) -> LocalFuture<T> {
    let mut operation = Box::pin(operation);
    let mut nobody = Context::from_waker(Waker::noop());
    match operation.as_mut().poll(&mut nobody) {
        Poll::Ready(output) => Box::pin(ready(output)),
        Poll::Pending => operation,
    }
}

async fn dial(reactor: &Rc<Reactor>, address: SocketAddr) -> io::Result<Stream> {
    let socket = new_socket(address)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
        connected => connected?,
    }
    let watch = Watch::reads_and_writes(reactor, &socket)?;
    poll_fn(|cx| watch.write().poll(cx)).await;
    drop(watch);
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    let peer = socket.peer_addr()?;
    // A connection to an unused local port can get that same port as its own, and reach itself.
    if socket.local_addr()? == peer {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Stream::new(socket, ip_address(&peer))
}

/// One for each address of a name. There is at least one.
struct Listeners {
    all: Vec<TcpListener>,
    /// Which one is polled first. It rotates, so that none is starved.
    first: Cell<usize>,
}

impl Listener for Listeners {
    fn local_address(&self) -> SocketAddr {
        self.all[0].address
    }

    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Box<dyn Socket>>> {
        let count = self.all.len();
        let first = self.first.replace((self.first.get() + 1) % count);
        let mut polls =
            self.all.iter().cycle().skip(first).take(count).map(|it| it.poll_accept(cx));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }
}

struct TcpListener {
    watch: Watch,
    socket: socket2::Socket,
    address: SocketAddr,
    network: LinuxNetwork,
    pause: RefCell<Option<LocalFuture<()>>>,
    /// Whether a shortage was logged, and the queue has not been emptied since.
    warned: Cell<bool>,
    accepted_in_a_row: Cell<u32>,
}

impl TcpListener {
    fn new(network: &LinuxNetwork, socket: socket2::Socket) -> io::Result<Self> {
        Ok(Self {
            address: ip_address(&socket.local_addr()?),
            watch: Watch::reads(&network.reactor, &socket)?,
            socket,
            network: network.clone(),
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

    fn accept(&self) -> io::Result<Box<dyn Socket>> {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let (socket, peer) = self.socket.accept4(flags)?;
        self.network.watch(Stream::new(socket, ip_address(&peer))?)
    }

    /// Leaves new connections in the kernel's queue for a while.
    fn pause_accepting(&self, shortage: &io::Error) {
        if !self.warned.replace(true) {
            tracing::warn!(
                "new connections to {} must wait: {shortage}; raise the limit on open files \
                 (ulimit -n, LimitNOFILE=) or connect fewer clients",
                self.address
            );
        }
        let clock = &self.network.clock;
        let sleep = clock.sleep_until(clock.now() + ACCEPT_PAUSE);
        self.pause.replace(Some(sleep));
    }

    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Box<dyn Socket>>> {
        loop {
            ready!(self.poll_may_accept(cx));
            let error = match self.accept() {
                Ok(socket) => return Poll::Ready(Ok(socket)),
                Err(error) => error,
            };
            match error.raw_os_error().unwrap_or(0) {
                libc::EAGAIN => {
                    self.watch.read().clear();
                    self.warned.set(false);
                }
                libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM | libc::ENOSPC => {
                    self.pause_accepting(&error)
                }
                libc::EINVAL | libc::EACCES | libc::EPERM => return Poll::Ready(Err(error)),
                // Any other error concerns only the one connection that was queued.
                _ => {}
            }
        }
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        // Frees the port now. A ring holds the socket open until its next turn.
        drop(self.socket.shutdown(Shutdown::Both));
    }
}
