//! Listening and dialling.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures::channel::oneshot;
use skidway_host::{DetachedSocket, IoFuture, Listener, Network, Socket};

use super::connection::Endpoint;
use super::socket::SimSocket;
use super::{Fabric, Interface};
use crate::process::Process;
use crate::world::{MILLISECOND, Nanos, or_hang};

/// The network as one process sees it.
#[derive(Clone)]
pub(super) struct Stack {
    pub(super) fabric: Rc<Fabric>,
    pub(super) interface: Rc<Interface>,
    pub(super) process: Rc<Process>,
}

type Dialled = io::Result<Box<dyn Socket>>;

impl Stack {
    fn resolve(&self, address: &str) -> io::Result<SocketAddr> {
        if let Ok(address) = address.parse() {
            return Ok(address);
        }
        let (name, port) = address.rsplit_once(':').ok_or(ErrorKind::InvalidInput)?;
        let port = port.parse().or(Err(ErrorKind::InvalidInput))?;
        Ok(SocketAddr::new(self.machine_named(name)?, port))
    }

    fn machine_named(&self, name: &str) -> io::Result<IpAddr> {
        match self.fabric.machines.borrow().get(name) {
            Some(&ip) => Ok(ip),
            None if name == "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            None => Err(io::Error::other(format!("no host is named {name:?}"))),
        }
    }

    fn addresses_of(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        let ips = match self.fabric.names.borrow().get(name) {
            Some(ips) if ips.is_empty() => return Err(io::Error::other("the name server fails")),
            Some(ips) => ips.clone(),
            None => vec![self.machine_named(name)?],
        };
        Ok(ips.into_iter().map(|ip| SocketAddr::new(ip, 0)).collect())
    }

    fn is_own(&self, ip: IpAddr) -> bool {
        ip == self.interface.ip || ip.is_loopback() || ip.is_unspecified()
    }

    fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let mut address = self.resolve(address)?;
        if !self.is_own(address.ip()) || !self.process.is_alive() {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        if address.port() == 0 {
            address.set_port(self.interface.free_port());
        }
        if self.interface.listener(address.port()).is_some() {
            return Err(ErrorKind::AddrInUse.into());
        }
        let port =
            Rc::new(Port { address, backlog: RefCell::default(), acceptor: Cell::default() });
        self.interface.ports.borrow_mut().insert(address.port(), Rc::downgrade(&port));
        Ok(Box::new(SimListener(port)))
    }

    fn interface_at(&self, ip: IpAddr) -> Option<Rc<Interface>> {
        if self.is_own(ip) {
            return Some(Rc::clone(&self.interface));
        }
        self.fabric.interfaces.borrow().get(&ip).cloned()
    }

    /// Tries a handshake after `wait`, and again until it gets through or the caller gives up.
    fn dial(self, to: SocketAddr, wait: Nanos, answer: oneshot::Sender<Dialled>) {
        let Some(remote) = self.interface_at(to.ip()) else {
            return drop(answer.send(Err(ErrorKind::HostUnreachable.into())));
        };
        let (fabric, here) = (Rc::clone(&self.fabric), Rc::clone(&self.interface));
        let round_trip = fabric.latency(&here, &remote) + fabric.latency(&remote, &here);
        let world = Rc::clone(&fabric.world);
        world.call_at(world.now() + wait + round_trip, move || {
            if answer.is_canceled() || !self.process.is_alive() {
                return;
            }
            let is_linked = fabric.carries(&here, &remote) && fabric.carries(&remote, &here);
            if is_linked && !fabric.blocks(&here, &remote) {
                drop(answer.send(self.handshake(&remote, to)));
            } else {
                self.dial(to, 200 * MILLISECOND, answer);
            }
        });
    }

    fn handshake(&self, remote: &Rc<Interface>, to: SocketAddr) -> Dialled {
        let port = remote.listener(to.port()).filter(|port| {
            let bound = port.address.ip();
            bound == to.ip() || bound.is_unspecified() || to.ip().is_unspecified()
        });
        let port = port.ok_or(ErrorKind::ConnectionRefused)?;
        let loopback = Some(to.ip()).filter(IpAddr::is_loopback);
        let from = loopback.unwrap_or(self.interface.ip);
        let from = SocketAddr::new(from, self.interface.free_port());
        let [here, there] = Endpoint::pair(&self.fabric, (&self.interface, from), (remote, to));
        let accepted = SimSocket { endpoint: Rc::clone(&there), peer: Rc::clone(&here) };
        port.backlog.borrow_mut().push_back(accepted);
        port.acceptor.take().into_iter().for_each(Waker::wake);
        Ok(Box::new(SimSocket { endpoint: here, peer: there }))
    }
}

impl Network for Stack {
    fn listen(&self, address: &str) -> IoFuture<Box<dyn Listener>> {
        Box::pin(std::future::ready(self.bind(address)))
    }

    fn look_up(&self, name: &str) -> IoFuture<Vec<SocketAddr>> {
        let found = self.addresses_of(name);
        let times = self.fabric.lookup_times.borrow();
        let Some(&time) = times.get(&self.interface.ip).filter(|&&time| time > 0) else {
            return Box::pin(std::future::ready(found));
        };
        let (world, (answer, answered)) = (&self.fabric.world, oneshot::channel());
        world.call_at(world.now() + time, move || drop(answer.send(found)));
        Box::pin(async move { answered.await.map_err(io::Error::other)? })
    }

    fn connect(&self, address: &str) -> IoFuture<Box<dyn Socket>> {
        let (answer, dialled) = oneshot::channel();
        match self.resolve(address) {
            Ok(to) => self.clone().dial(to, 0, answer),
            Err(error) => drop(answer.send(Err(error))),
        }
        Box::pin(or_hang(dialled))
    }

    fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        self.interface.detached.attach(socket)
    }
}

/// A bound port. The kernel completes handshakes whether or not the process accepts them.
pub(super) struct Port {
    address: SocketAddr,
    backlog: RefCell<VecDeque<SimSocket>>,
    acceptor: Cell<Option<Waker>>,
}

struct SimListener(Rc<Port>);

impl Listener for SimListener {
    fn local_address(&self) -> SocketAddr {
        self.0.address
    }

    fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Box<dyn Socket>>> {
        if let Some(socket) = self.0.backlog.borrow_mut().pop_front() {
            return Poll::Ready(Ok(Box::new(socket)));
        }
        self.0.acceptor.set(Some(cx.waker().clone()));
        Poll::Pending
    }
}
