//! The control connections of a node, and the task that serves each.
//!
//! Every node dials every voter, so two voters have two connections. Either carries anything.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use skidway_host::Budget;
use skidway_peer::{Dialed, Hello, Peer, PeerConnection, Purpose};
use skidway_records::NodeId;

use super::connection::{ControlConnection, LIMITS};
use super::state::Driver;
use crate::raft::ControlMessage;

/// Messages handled before the thread's other tasks get a turn.
const BURST: usize = 32;

pub(crate) struct ControlConnections {
    /// At most one in each direction, both to the same run of the node, the newer last.
    by_node: RefCell<BTreeMap<NodeId, Vec<Rc<ControlConnection>>>>,
    /// The nodes whose last connection has ended.
    lost: RefCell<BTreeSet<NodeId>>,
    /// For the frames under way on all connections together.
    memory: Budget,
}

impl Default for ControlConnections {
    fn default() -> Self {
        Self {
            by_node: RefCell::default(),
            lost: RefCell::default(),
            memory: Budget::new(2 * LIMITS.payload + (64 << 20)),
        }
    }
}

impl ControlConnections {
    /// The connection to send on: the newer one, unless only the older is still heard from.
    pub(crate) fn to(&self, node: NodeId) -> Option<Rc<ControlConnection>> {
        let by_node = self.by_node.borrow();
        let connections = by_node.get(&node)?.iter();
        connections.max_by_key(|connection| !connection.has_missed_a_ping()).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Rc<ControlConnection>> {
        self.by_node.borrow().values().flatten().cloned().collect()
    }

    pub(crate) fn nodes(&self) -> usize {
        self.by_node.borrow().len()
    }

    /// The connections to another process with the node id of `peer`.
    pub(crate) fn duplicates(&self, peer: &Peer) -> Vec<Rc<ControlConnection>> {
        let mut connections = self.by_node.borrow().get(&peer.node).cloned().unwrap_or_default();
        connections.retain(|connection| connection.peer.incarnation != peer.incarnation);
        connections
    }

    fn add(&self, connection: &Rc<ControlConnection>) {
        let mut by_node = self.by_node.borrow_mut();
        let connections = by_node.entry(connection.peer.node).or_default();
        let outdated = |old: &mut Rc<ControlConnection>| {
            old.dialed == connection.dialed || old.peer.incarnation != connection.peer.incarnation
        };
        connections.extract_if(.., outdated).for_each(|old| old.close("a newer one replaced it"));
        connections.push(Rc::clone(connection));
    }

    fn remove(&self, connection: &Rc<ControlConnection>) {
        let mut by_node = self.by_node.borrow_mut();
        let connections = by_node.entry(connection.peer.node).or_default();
        connections.retain(|other| !Rc::ptr_eq(other, connection));
        if connections.is_empty() {
            by_node.remove(&connection.peer.node);
        }
    }
}

/// Serves a connection whose hello is agreed, until it ends. A caller is first sent its welcome.
pub(crate) async fn serve(driver: &Rc<Driver>, peer: Peer, dialed: bool, socket: Dialed) {
    let (node, framed) = (peer.node, Rc::new(PeerConnection::new(&driver.host, socket, LIMITS)));
    let connection = Rc::new(ControlConnection::new(peer, dialed, &framed));
    if !dialed {
        connection.send_hello(&Hello::new(Purpose::Control, driver.me(), node));
    }
    super::generations::tell(driver, &connection);
    driver.connections.add(&connection);
    if driver.connections.lost.borrow_mut().remove(&node) {
        tracing::info!("regained the connection to node {node}");
    }
    driver.update(|quorum| quorum.connected(connection.peer.clone()));
    driver.connected();

    let Err(error) = receive(driver, &connection, &framed).await;
    drop(framed);
    connection.close("it ended");
    driver.connections.remove(&connection);
    let remaining = driver.connections.to(node);
    driver.update(|quorum| match &remaining {
        Some(other) => quorum.connected(other.peer.clone()),
        None => quorum.disconnected(node),
    });
    if remaining.is_none() {
        driver.contact.on_disconnected(node, connection.has_missed_a_ping());
        driver.connections.lost.borrow_mut().insert(node);
        tracing::info!("lost the connection to node {node}: {error}");
        driver.spawn(|driver| super::dial::probe(driver, node));
    }
}

async fn receive(
    driver: &Rc<Driver>,
    connection: &Rc<ControlConnection>,
    framed: &PeerConnection,
) -> io::Result<std::convert::Infallible> {
    let memory = &driver.connections.memory;
    let mut _charge = None;
    loop {
        for _ in 0..BURST {
            let frame = poll_fn(|cx| {
                framed.check_secret().map_err(io::Error::other)?;
                connection.flush(cx, framed)?;
                let before = framed.reader().received();
                let frame = framed.poll_receive(cx);
                if framed.reader().received() > before {
                    connection.hear();
                    _charge = None;
                    if framed.reader().capacity() > memory.available().max(1 << 20) {
                        return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                    }
                    _charge = Some(memory.charge(framed.reader().capacity()));
                }
                frame
            });
            let frame = frame.await?;
            let message =
                ControlMessage::decode(&frame.header, frame.payload).map_err(io::Error::other)?;
            driver.receive(connection, message).map_err(io::Error::other)?;
        }
        driver.host.system.yield_now().await;
    }
}
