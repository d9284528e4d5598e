//! The coordinators on one shard.

use std::rc::Rc;

use skidway_metadata::Image;
use skidway_replica::{MetadataUpdate, ShardReplicas};
use skidway_shard::{PerShard, RpcClients, ShardEnv};

use super::groups::Groups;
use super::load::Loads;
use super::transactions::Transactions;

/// A shard's coordinators of groups and of transactions.
pub struct ShardCoordinators {
    pub(super) env: Rc<ShardEnv>,
    pub(super) replicas: Rc<ShardReplicas>,
    pub(super) brokers: RpcClients,
    pub(super) groups: Groups,
    pub(super) transactions: Transactions,
    pub(super) loads: Loads,
}

impl PerShard for ShardCoordinators {
    fn env(&self) -> &ShardEnv {
        &self.env
    }
}

impl ShardCoordinators {
    /// It coordinates nothing until `replicas` lead a partition of an internal topic.
    pub fn new(replicas: &Rc<ShardReplicas>) -> Rc<Self> {
        let memory = &replicas.env.node.memory;
        Rc::new(Self {
            env: Rc::clone(&replicas.env),
            replicas: Rc::clone(replicas),
            brokers: RpcClients::default(),
            groups: Groups::new(memory.groups.for_thread()),
            transactions: Transactions::new(memory.transactions.for_thread()),
            loads: Loads::new(Rc::clone(replicas)),
        })
    }

    /// Acts on an `update` that the replicas have applied, before any request can see it.
    pub fn apply(self: &Rc<Self>, earlier: &Image, update: &MetadataUpdate) {
        if update.changed.iter().any(|it| it.metadata.is_internal())
            || !update.deleted.is_empty()
            || !update.failed.is_empty()
        {
            self.inspect();
        }
        self.groups.follow_topics(self, earlier, update);
    }

    /// The shard's connections for requests to other brokers.
    pub fn brokers(&self) -> &RpcClients {
        &self.brokers
    }

    /// The regular check of leaderships, which also updates the metrics.
    pub fn inspect(self: &Rc<Self>) {
        self.groups.review(self);
        self.transactions.review(self);
    }
}
