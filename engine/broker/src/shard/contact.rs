//! What a shard knows of its node's contact with the cluster, beyond the metadata.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use skidway_metadata::{BrokerState, Nodes};
use skidway_records::{NodeId, PartitionId};

use super::Shard;
use crate::mail::Address;
use crate::replication::Reachability;
use crate::supervisor::BrokerLifecycle;

/// What the supervisor tells every shard, whenever it changes.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ContactStatus {
    /// It hears no controller, though the voters that it doesn't know to be down could have one.
    pub(crate) may_be_cut_off: bool,
    /// An index of the metadata at which this broker is fenced.
    pub(crate) fenced_at: u64,
    /// The brokers that some shard cannot reach, as the controller is told.
    pub(crate) unreachable: Nodes,
}

#[derive(Default)]
pub(crate) struct ClusterContact {
    status: RefCell<ContactStatus>,
    is_fenced: Cell<bool>,
    /// What the supervisor last heard of this shard's links.
    reported: RefCell<Reachability>,
}

/// What a node in doubt does not claim, though its metadata says so.
pub(crate) enum DoubtedLeaderships {
    /// It is fenced.
    Everything,
    /// Some replicas are suspended, and these are the leaders among them.
    Leaderships(BTreeSet<PartitionId>),
}

impl DoubtedLeaderships {
    pub(crate) fn covers(&self, partition: PartitionId) -> bool {
        match self {
            Self::Everything => true,
            Self::Leaderships(partitions) => partitions.contains(&partition),
        }
    }
}

impl ClusterContact {
    /// Whether the broker is fenced, by the shard's own metadata or by newer that it lacks.
    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced.get()
    }

    pub(crate) fn may_be_cut_off(&self) -> bool {
        self.status.borrow().may_be_cut_off
    }

    pub(crate) fn has_reported_unreachable(&self, node: NodeId) -> bool {
        self.status.borrow().unreachable.contains(&node)
    }
}

impl Shard {
    pub(crate) fn set_contact(&self, status: ContactStatus) {
        let before = self.contact.status.replace(status);
        if self.review_fencing() || before.may_be_cut_off != self.contact.may_be_cut_off() {
            self.review_suspensions();
        }
    }

    /// Says whether [`ClusterContact::is_fenced`] has changed.
    pub(super) fn review_fencing(&self) -> bool {
        let view = self.view();
        let is_fenced = self.contact.status.borrow().fenced_at > view.index
            || view.image.state_of(self.node_id()) == BrokerState::Fenced;
        self.contact.is_fenced.replace(is_fenced) != is_fenced
    }

    pub(super) fn review_suspensions(&self) {
        (self.topics.local().iter()).for_each(|partition| partition.review_suspension(self));
        if self.contact.is_fenced() {
            self.append_queue.on_fenced();
        }
    }

    /// Has the controller told of followers that are out of reach. Call it after every `interval`.
    pub(super) fn review_senders(&self, interval: Duration) {
        let (index, found) = (self.index, self.senders.review(self, interval));
        if self.contact.reported.replace(found.clone()) != found {
            let report = move |it: &Rc<BrokerLifecycle>| it.on_reachability(index, found);
            (self.mail).tell(Address::new(self.node.resources.shards), report);
        }
    }

    /// What to leave out when telling clients who leads, if the node has cause to doubt that.
    pub(crate) async fn doubted(self: &Rc<Self>) -> Option<DoubtedLeaderships> {
        if self.contact.is_fenced() {
            return Some(DoubtedLeaderships::Everything);
        } else if !self.contact.may_be_cut_off() {
            return None;
        }
        let list = |shard: Rc<Self>| async move {
            let suspended = shard.topics.local().into_iter();
            let suspended = suspended.filter(|partition| partition.is_suspended());
            Vec::from_iter(suspended.map(|it| (it.id, it.leadership().is_ok())))
        };
        let calls = (0..self.node.shards.len()).map(|index| self.on(index, list));
        let suspended = Box::pin(join_all(calls)).await.concat();
        let led = suspended.iter().filter(|&&(_, leads)| leads);
        (!suspended.is_empty())
            .then(|| DoubtedLeaderships::Leaderships(led.map(|&(id, _)| id).collect()))
    }
}
