//! The control connections of a node, and the task that serves each.
//!
//! Every node dials every voter, so two voters have two links. Either carries anything.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use bytes::BytesMut;
use skidway_host::{Budget, Socket};
use skidway_peer::{FrameReader, Peer};
use skidway_records::NodeId;

use super::link::{LIMITS, Link};
use super::state::Driver;
use crate::raft::Letter;

/// Letters handled before the thread's other tasks get a turn.
const BURST: usize = 32;

pub(crate) struct Links {
    /// At most one in each direction, both to the same run of the node, the newer last.
    by_node: RefCell<BTreeMap<NodeId, Vec<Rc<Link>>>>,
    /// For the frames under way on all links together.
    memory: Budget,
}

impl Default for Links {
    fn default() -> Self {
        Self {
            by_node: RefCell::default(),
            memory: Budget::new(2 * LIMITS.payload + (64 << 20)),
        }
    }
}

impl Links {
    /// The link to send on: the newer one, unless only the older is still heard from.
    pub(crate) fn to(&self, node: NodeId) -> Option<Rc<Link>> {
        let by_node = self.by_node.borrow();
        let links = by_node.get(&node)?.iter();
        links.max_by_key(|link| !link.has_missed_a_ping()).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Rc<Link>> {
        self.by_node.borrow().values().flatten().cloned().collect()
    }

    pub(crate) fn nodes(&self) -> usize {
        self.by_node.borrow().len()
    }

    /// The links to another process with the node id of `peer`.
    pub(crate) fn rivals(&self, peer: &Peer) -> Vec<Rc<Link>> {
        let mut links = self
            .by_node
            .borrow()
            .get(&peer.node)
            .cloned()
            .unwrap_or_default();
        links.retain(|link| link.peer.incarnation != peer.incarnation);
        links
    }

    fn add(&self, link: &Rc<Link>) {
        let mut by_node = self.by_node.borrow_mut();
        let links = by_node.entry(link.peer.node).or_default();
        let outdated = |old: &mut Rc<Link>| {
            old.dialed == link.dialed || old.peer.incarnation != link.peer.incarnation
        };
        (links.extract_if(.., outdated)).for_each(|old| old.close("a newer one replaced it"));
        links.push(Rc::clone(link));
    }

    fn remove(&self, link: &Rc<Link>) {
        let mut by_node = self.by_node.borrow_mut();
        let links = by_node.entry(link.peer.node).or_default();
        links.retain(|other| !Rc::ptr_eq(other, link));
        if links.is_empty() {
            by_node.remove(&link.peer.node);
        }
    }
}

/// Serves a connection whose hello is agreed, until it ends.
pub(crate) async fn serve(
    driver: &Rc<Driver>,
    link: Link,
    socket: Box<dyn Socket>,
    unread: BytesMut,
) {
    let (link, node) = (Rc::new(link), |link: &Link| link.peer.node);
    let node = node(&link);
    super::generations::tell(driver, &link);
    driver.links.add(&link);
    driver.update(|quorum| quorum.connected(link.peer.clone()));
    driver.connected();

    let Err(error) = receive(driver, &link, &*socket, unread).await;
    drop(socket);
    link.close("it ended");
    driver.links.remove(&link);
    let remaining = driver.links.to(node);
    driver.update(|quorum| match &remaining {
        Some(other) => quorum.connected(other.peer.clone()),
        None => quorum.disconnected(node),
    });
    if remaining.is_none() {
        (driver.contact).on_disconnected(node, link.has_missed_a_ping());
        tracing::info!("lost the connection to node {node}: {error}");
        driver.spawn(|driver| super::dial::probe(driver, node));
    }
}

async fn receive(
    driver: &Driver,
    link: &Rc<Link>,
    socket: &dyn Socket,
    unread: BytesMut,
) -> io::Result<std::convert::Infallible> {
    let memory = &driver.links.memory;
    let (mut reader, mut _charge) = (FrameReader::new(LIMITS, unread), None);
    loop {
        for _ in 0..BURST {
            let frame = poll_fn(|cx| {
                link.flush(cx, socket)?;
                let before = reader.received();
                let frame = reader.poll_next(cx, socket);
                if reader.received() > before {
                    link.hear();
                    _charge = None;
                    if reader.capacity() > memory.available().max(1 << 20) {
                        return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
                    }
                    _charge = Some(memory.charge(reader.capacity()));
                }
                frame
            });
            let frame = frame.await?;
            let letter = Letter::decode(&frame.header, frame.payload).map_err(io::Error::other)?;
            driver.receive(link, letter).map_err(io::Error::other)?;
        }
        driver.host.system.yield_now().await;
    }
}
