//! Whether this node is in touch with an active controller, and if not, whether anyone can be.
//!
//! A node that hears no controller cannot tell from that alone whether the cluster has none or has
//! gone on without it. Voters whose ports refuse connections prove the first. A peer that says that
//! the node has been fenced proves the second.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::join_all;
use skidway_metadata::BrokerState;
use skidway_records::NodeId;

use super::dial::{BACK_OFF_TICKS, is_refused};
use super::state::Driver;
use crate::raft::{ControlMessage, TICKS_TO_ELECTION};

/// An election takes less than this, once the old controller has been missed.
const GRACE_TICKS: usize = TICKS_TO_ELECTION;
/// Longer than a node waits between two calls.
const REDIAL_TICKS: usize = BACK_OFF_TICKS + 1;
/// How often a fenced peer is told so.
const NOTICE_TICKS: usize = 2;

/// A node's contact with the active controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contact {
    /// It is the controller, hears it, or did a moment ago.
    #[default]
    InTouch,
    /// Too many voters are known to be down for the rest to have a controller.
    NoMajority,
    /// There may be a controller that it does not hear.
    Lost,
}

#[derive(Default)]
pub(crate) struct ContactWatch {
    pub(crate) contact: Cell<Contact>,
    ticks_out_of_touch: Cell<usize>,
    /// For how long it has led with no working connection that another node opened.
    ticks_not_dialled: Cell<usize>,
    /// The latest index at which the metadata is known to have this node's broker fenced.
    pub(crate) fenced_at: Cell<u64>,
    /// The nodes whose last connection fell silent. A process that ends closes its connections, so a
    /// refusal at such a node's port may well be a firewall's.
    fell_silent: RefCell<BTreeSet<NodeId>>,
    down: RefCell<BTreeSet<NodeId>>,
    is_probing: Cell<bool>,
}

impl ContactWatch {
    /// The last connection to `node` has ended.
    pub(crate) fn on_disconnected(&self, node: NodeId, fell_silent: bool) {
        let mut nodes = self.fell_silent.borrow_mut();
        nodes.remove(&node);
        nodes.extend(fell_silent.then_some(node));
    }
}

/// The metadata at `index` has this node's broker fenced.
pub(crate) fn on_fenced(driver: &Driver, index: u64) {
    if index > driver.contact.fenced_at.get() {
        driver.contact.fenced_at.set(index);
        driver.changed.raise();
    }
}

pub(crate) fn tick(driver: &Rc<Driver>) {
    let watch = &driver.contact;
    if driver.ticks.get().is_multiple_of(NOTICE_TICKS) {
        notify_fenced_brokers(driver);
    }
    let leader = driver.quorum.borrow().leader();
    hand_over_if_not_dialled(driver, leader == Some(driver.node));
    let is_heard = |connection: Rc<super::connection::ControlConnection>| {
        connection.was_heard_within(TICKS_TO_ELECTION)
    };
    if leader.is_some_and(|it| it == driver.node || driver.connections.to(it).is_some_and(is_heard))
    {
        watch.ticks_out_of_touch.set(0);
    } else {
        watch.ticks_out_of_touch.update(|ticks| ticks + 1);
        // Until it has registered it serves nobody, and so need not be checked.
        if driver.session.epoch().is_some() && !watch.is_probing.replace(true) {
            driver.spawn(probe_voters);
        }
    }
    let contact = if watch.ticks_out_of_touch.get() < GRACE_TICKS {
        Contact::InTouch
    } else if others_may_have_majority(driver) {
        Contact::Lost
    } else {
        Contact::NoMajority
    };
    if watch.contact.replace(contact) != contact {
        driver.changed.raise();
    }
}

/// A controller that others can't connect to keeps its majority over the connections that it opens
/// itself. But it opens none to plain brokers, so it would fence them all.
fn hand_over_if_not_dialled(driver: &Driver, leads: bool) {
    let ticks = &driver.contact.ticks_not_dialled;
    let is_dialled = || {
        let mut connections = driver.connections.all().into_iter();
        connections
            .any(|connection| !connection.dialed && connection.was_heard_within(TICKS_TO_ELECTION))
    };
    if !leads || driver.quorum.borrow().is_sole_voter() || is_dialled() {
        return ticks.set(0);
    }
    ticks.update(|ticks| ticks + 1);
    if ticks.get() == REDIAL_TICKS {
        tracing::warn!("no node can connect to the peer port: handing over as active controller");
    }
    if ticks.get() >= REDIAL_TICKS {
        driver.update(|quorum| quorum.hand_over());
    }
}

/// A fenced broker may be unable to hear the controller, or to store what it hears.
fn notify_fenced_brokers(driver: &Driver) {
    let (image, index) = (driver.image.borrow(), driver.index.get());
    for broker in image.brokers().filter(|it| it.state == BrokerState::Fenced) {
        if broker.id == driver.node {
            on_fenced(driver, index);
        } else if let Some(connection) = driver.connections.to(broker.id) {
            connection.send(&ControlMessage::Fenced(index));
        }
    }
}

fn others_may_have_majority(driver: &Driver) -> bool {
    let (quorum, down) = (driver.quorum.borrow(), driver.contact.down.borrow());
    let voters = &quorum.me().voters;
    let may_run = |node: &&NodeId| **node != driver.node && !down.contains(node);
    2 * voters.keys().filter(may_run).count() > voters.len()
}

/// Keeps track of which voters are down, for as long as no controller is heard.
async fn probe_voters(driver: Rc<Driver>) {
    let watch = &driver.contact;
    let probe = async |(node, address): (NodeId, String)| {
        let may_be_down = node != driver.node
            && driver.connections.to(node).is_none()
            && !watch.fell_silent.borrow().contains(&node);
        let is_down = may_be_down && is_refused(&driver, &address, TICKS_TO_ELECTION).await;
        let mut down = watch.down.borrow_mut();
        down.remove(&node);
        down.extend(is_down.then_some(node));
    };
    while watch.ticks_out_of_touch.get() > 0 {
        join_all(driver.me().voters.into_iter().map(&probe)).await;
        driver.sleep(GRACE_TICKS / 2).await;
    }
    watch.down.take();
    watch.is_probing.set(false);
}
