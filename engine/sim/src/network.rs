//! The links between machines. `connection` is TCP over them; `stack` is what a process sees.

mod connection;
mod socket;
mod stack;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::{Rc, Weak};
use std::time::Duration;

use skidway_host::Network;

use self::connection::Endpoint;
use self::socket::Detached;
use self::stack::{Port, Stack};
use crate::SimMachine;
use crate::process::Process;
use crate::tap::Tap;
use crate::world::{MICROSECOND, MILLISECOND, Nanos, World, nanos};

/// A machine's network interface.
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) ip: IpAddr,
    tap: Rc<Tap>,
    powered: Cell<bool>,
    last_port: Cell<u16>,
    ports: RefCell<BTreeMap<u16, Weak<Port>>>,
    endpoints: RefCell<Vec<Weak<Endpoint>>>,
    detached: Detached,
}

impl Interface {
    /// The next ephemeral port on which nobody listens.
    fn free_port(&self) -> u16 {
        loop {
            let port = self.last_port.get().wrapping_add(1).max(32768);
            self.last_port.set(port);
            if self.listener(port).is_none() {
                return port;
            }
        }
    }

    fn listener(&self, port: u16) -> Option<Rc<Port>> {
        self.ports.borrow().get(&port)?.upgrade()
    }

    fn add_endpoint(&self, endpoint: &Rc<Endpoint>) {
        let mut endpoints = self.endpoints.borrow_mut();
        if endpoints.len() == endpoints.capacity() {
            endpoints.retain(|it| it.strong_count() > 0);
            let kept = endpoints.len();
            endpoints.reserve(kept);
        }
        endpoints.push(Rc::downgrade(endpoint));
    }

    fn open_endpoints(&self) -> Vec<Rc<Endpoint>> {
        let endpoints = self.endpoints.borrow();
        endpoints.iter().filter_map(Weak::upgrade).filter(|it| it.is_open()).collect()
    }

    /// Forgets the process's ports and sockets, and passes its open connections to `end`.
    fn abandon(&self, end: impl Fn(&Rc<Endpoint>)) {
        self.ports.take();
        self.open_endpoints().iter().for_each(end);
        self.detached.clear();
    }
}

/// A link has a direction: from, to.
type Link = (IpAddr, IpAddr);

struct Fabric {
    world: Rc<World>,
    interfaces: RefCell<BTreeMap<IpAddr, Rc<Interface>>>,
    /// The address of each machine, by its name.
    machines: RefCell<BTreeMap<String, IpAddr>>,
    socket_buffer: Cell<Option<usize>>,
    cut: RefCell<BTreeSet<Link>>,
    /// Pairs of a machine and another that it may not dial.
    blocked: RefCell<BTreeSet<Link>>,
    delays: RefCell<BTreeMap<Link, Nanos>>,
    /// Names with configured addresses. They take precedence over the machines' own names.
    names: RefCell<BTreeMap<String, Vec<IpAddr>>>,
    /// How long the lookups of each machine take, if any time at all.
    lookup_times: RefCell<BTreeMap<IpAddr, Nanos>>,
    /// Endpoints whose next segment could not get through.
    stalled: RefCell<Vec<Rc<Endpoint>>>,
}

impl Fabric {
    fn carries(&self, from: &Interface, to: &Interface) -> bool {
        to.powered.get() && !self.cut.borrow().contains(&(from.ip, to.ip))
    }

    fn blocks(&self, caller: &Interface, callee: &Interface) -> bool {
        self.blocked.borrow().contains(&(caller.ip, callee.ip))
    }

    fn latency(&self, from: &Interface, to: &Interface) -> Nanos {
        let delay = self.delays.borrow().get(&(from.ip, to.ip)).copied();
        self.world.latency(30 * MICROSECOND..300 * MICROSECOND) + delay.unwrap_or(0)
    }

    /// Has every stalled stream try again, each when its retransmission timer fires.
    fn retransmit(&self) {
        for endpoint in self.stalled.take() {
            endpoint.deliver_at(self.world.now() + self.world.pick(0..50 * MILLISECOND));
        }
    }
}

/// A test's handle on the network. Clones are handles to the same one.
///
/// A machine's name resolves to its address, and it reaches itself at `localhost` and 127.0.0.1.
/// Unlike a real host, it lets a test dial a machine's name without looking it up.
#[derive(Clone)]
pub struct SimNetwork(Rc<Fabric>);

impl SimNetwork {
    pub(crate) fn new(world: &Rc<World>) -> Self {
        Self(Rc::new(Fabric {
            world: Rc::clone(world),
            interfaces: RefCell::default(),
            machines: RefCell::default(),
            socket_buffer: Cell::new(None),
            cut: RefCell::default(),
            blocked: RefCell::default(),
            delays: RefCell::default(),
            names: RefCell::default(),
            lookup_times: RefCell::default(),
            stalled: RefCell::default(),
        }))
    }

    pub(crate) fn add_interface(&self, name: &str, tap: &Rc<Tap>) -> Rc<Interface> {
        let mut interfaces = self.0.interfaces.borrow_mut();
        let ip = Ipv4Addr::new(10, 0, 0, 1).to_bits() + interfaces.len() as u32;
        let interface = Rc::new(Interface {
            name: name.into(),
            ip: Ipv4Addr::from_bits(ip).into(),
            tap: Rc::clone(tap),
            powered: Cell::new(true),
            last_port: Cell::new(0),
            ports: RefCell::default(),
            endpoints: RefCell::default(),
            detached: Detached::default(),
        });
        interfaces.insert(interface.ip, Rc::clone(&interface));
        self.0.machines.borrow_mut().insert(name.into(), interface.ip);
        interface
    }

    pub(crate) fn plug_in(&self, at: &Rc<Interface>, process: &Rc<Process>) -> Rc<dyn Network> {
        Rc::new(Stack {
            fabric: Rc::clone(&self.0),
            interface: Rc::clone(at),
            process: Rc::clone(process),
        })
    }

    /// Does what a kernel does for a dead process: it closes some connections and resets others.
    pub(crate) fn close_all(&self, interface: &Interface) {
        interface.abandon(|endpoint| {
            if self.0.world.one_in(2) {
                endpoint.close();
            } else {
                endpoint.abort();
            }
        });
    }

    pub(crate) fn power_off(&self, interface: &Interface) {
        interface.powered.set(false);
        interface.abandon(Endpoint::close_silently);
    }

    pub(crate) fn power_on(&self, interface: &Interface) {
        if !interface.powered.replace(true) {
            self.0.retransmit();
        }
    }

    pub(crate) fn clear(&self) {
        self.0.stalled.take();
    }

    /// Fixes how many unread bytes each direction of a new connection holds. Otherwise the seed
    /// picks from 16 KiB to 512 KiB.
    pub fn set_socket_buffer(&self, bytes: usize) {
        self.0.socket_buffer.set(Some(bytes));
    }

    /// Stops what `from` sends to `to`. Streams stall and lose nothing; dialling either way waits.
    pub fn cut_one_way(&self, from: &SimMachine, to: &SimMachine) {
        self.0.cut.borrow_mut().insert((from.ip(), to.ip()));
    }

    /// Stops the connections that `from` dials to `to`, new and old, as a firewall's rule for
    /// outgoing traffic does. Those that `to` dials work, in both directions.
    pub fn block_dialling(&self, from: &SimMachine, to: &SimMachine) {
        self.0.blocked.borrow_mut().insert((from.ip(), to.ip()));
    }

    /// Stops both directions between two machines.
    pub fn cut(&self, one: &SimMachine, other: &SimMachine) {
        self.cut_one_way(one, other);
        self.cut_one_way(other, one);
    }

    /// Stops both directions between a machine and every other that exists now.
    pub fn isolate(&self, machine: &SimMachine) {
        let (ip, interfaces) = (machine.ip(), self.0.interfaces.borrow());
        let others = interfaces.values().filter(|other| other.ip != ip);
        let links = others.flat_map(|other| [(ip, other.ip), (other.ip, ip)]);
        self.0.cut.borrow_mut().extend(links);
    }

    /// Adds `extra` to the latency from `from` to `to`.
    pub fn delay(&self, from: &SimMachine, to: &SimMachine, extra: Duration) {
        self.0.delays.borrow_mut().insert((from.ip(), to.ip()), nanos(extra));
    }

    /// Makes lookups of `name` give the addresses of `machines`, in this order. With none, they fail.
    pub fn set_addresses(&self, name: &str, machines: &[&SimMachine]) {
        let addresses = machines.iter().map(|machine| machine.ip()).collect();
        self.0.names.borrow_mut().insert(name.into(), addresses);
    }

    /// Makes each lookup that `machine` begins from now on take this long. At first they take no time.
    pub fn set_lookup_time(&self, machine: &SimMachine, time: Duration) {
        self.0.lookup_times.borrow_mut().insert(machine.ip(), nanos(time));
    }

    /// Undoes the cuts and delays between two machines. Stalled streams resume within 50 ms.
    pub fn heal(&self, one: &SimMachine, other: &SimMachine) {
        for link in [(one.ip(), other.ip()), (other.ip(), one.ip())] {
            self.0.cut.borrow_mut().remove(&link);
            self.0.blocked.borrow_mut().remove(&link);
            self.0.delays.borrow_mut().remove(&link);
        }
        self.0.retransmit();
    }

    /// Undoes every cut and delay.
    pub fn heal_all(&self) {
        self.0.cut.take();
        self.0.blocked.take();
        self.0.delays.take();
        self.0.retransmit();
    }

    /// Resets every connection between two machines, losing a seeded part of what is on its way.
    pub fn reset_connections(&self, one: &SimMachine, other: &SimMachine) {
        for endpoint in one.interface().open_endpoints() {
            if endpoint.remote.ip == other.ip() {
                endpoint.reset_both();
            }
        }
    }

    /// How many connections a machine holds open.
    pub fn connections(&self, machine: &SimMachine) -> usize {
        machine.interface().open_endpoints().len()
    }

    /// How many of a machine's open connections lead to one of `others`, whichever end dialled.
    pub fn connections_with(&self, machine: &SimMachine, others: &[&SimMachine]) -> usize {
        let others: BTreeSet<_> = others.iter().map(|other| other.ip()).collect();
        let endpoints = machine.interface().open_endpoints();
        endpoints.iter().filter(|it| others.contains(&it.remote.ip)).count()
    }
}
