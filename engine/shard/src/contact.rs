//! What a shard knows of its node's contact with the cluster, beyond the metadata.

use std::cell::{Cell, RefCell};

use skidway_metadata::{BrokerState, Nodes};
use skidway_records::NodeId;

use crate::view::MetadataView;

/// What the lifecycle thread tells every shard, whenever it changes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ContactStatus {
    /// It hears no controller, though the voters that it doesn't know to be down could have one.
    pub may_be_cut_off: bool,
    /// An index of the metadata at which this broker is fenced.
    pub fenced_at: u64,
    /// The brokers that some shard cannot reach, as the controller is told.
    pub unreachable: Nodes,
}

/// The latest [`ContactStatus`], and what follows from it.
#[derive(Default)]
pub struct ClusterContact {
    status: RefCell<ContactStatus>,
    is_fenced: Cell<bool>,
}

impl ClusterContact {
    /// Takes in a new status, and gives the one before. Call [`ClusterContact::review`] next.
    pub fn replace(&self, status: ContactStatus) -> ContactStatus {
        self.status.replace(status)
    }

    /// Works out from `view` whether `node` is fenced, and says whether that has changed.
    pub fn review(&self, node: NodeId, view: &MetadataView) -> bool {
        let is_fenced = self.status.borrow().fenced_at > view.index
            || view.image.state_of(node) == BrokerState::Fenced;
        self.is_fenced.replace(is_fenced) != is_fenced
    }

    /// Whether the broker is fenced, by the shard's own metadata or by newer that it lacks.
    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.is_fenced.get()
    }

    /// See [`ContactStatus::may_be_cut_off`].
    pub fn may_be_cut_off(&self) -> bool {
        self.status.borrow().may_be_cut_off
    }

    /// Whether the controller is told that this node cannot reach `node`.
    pub fn has_reported_unreachable(&self, node: NodeId) -> bool {
        self.status.borrow().unreachable.contains(&node)
    }
}
