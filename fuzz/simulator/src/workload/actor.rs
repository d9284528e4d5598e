//! What every workload has: a client, a random number generator, and its own cache of leaders.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use skidway_host::Host;
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId};

use super::RunEnv;
use crate::check::require;
use crate::history::TopicLifecycle;
use crate::plan::{TopicPlan, one_in, one_of, up_to};
use crate::{Check, Client, Violation};

pub(super) struct Actor {
    pub(super) name: String,
    pub(super) env: Rc<RunEnv>,
    pub(super) client: Client,
    pub(super) rng: Rng,
    /// Like a stock client, it ignores metadata older than what it has.
    leaders: BTreeMap<PartitionId, (LeaderEpoch, Option<NodeId>)>,
    epochs_told: BTreeMap<(NodeId, PartitionId), LeaderEpoch>,
}

impl Actor {
    pub(super) fn new(name: String, env: &Rc<RunEnv>, host: &Host, mut rng: Rng) -> Self {
        let timeout = env.plan.session * one_of(&mut rng, &[1, 1, 2, 4]) / 2;
        Self {
            name,
            env: Rc::clone(env),
            client: Client::new(host.clone(), timeout),
            rng,
            leaders: BTreeMap::new(),
            epochs_told: BTreeMap::new(),
        }
    }

    pub(super) fn any_broker(&mut self) -> NodeId {
        one_of(&mut self.rng, &self.env.brokers)
    }

    /// The leader that it last heard of, and its epoch.
    pub(super) fn leader(&self, partition: PartitionId) -> Option<(NodeId, LeaderEpoch)> {
        let &(epoch, leader) = self.leaders.get(&partition)?;
        Some((leader?, epoch))
    }

    /// The known partitions of the topics that `wanted` picks, except the bank's topics.
    pub(super) fn partitions(&self, wanted: impl Fn(&TopicPlan) -> bool) -> Vec<PartitionId> {
        self.all_partitions(|topic| !topic.transactional && wanted(topic))
    }

    pub(super) fn bank_partitions(&self) -> Vec<PartitionId> {
        self.all_partitions(|topic| topic.transactional)
    }

    pub(super) fn all_partitions(&self, wanted: impl Fn(&TopicPlan) -> bool) -> Vec<PartitionId> {
        let (history, mut partitions) = (self.env.history.borrow(), Vec::new());
        for (&topic, known) in &history.topics {
            if known.lifecycle == TopicLifecycle::Created && wanted(&known.plan) {
                partitions.extend((0..known.partitions).map(|index| PartitionId { topic, index }));
            }
        }
        partitions
    }

    pub(super) fn topic_name(&self, partition: PartitionId) -> String {
        let history = self.env.history.borrow();
        history.topics[&partition.topic].plan.name.clone()
    }

    /// Asks the leader that it last heard of for an offset. The epoch keeps a deposed leader from
    /// answering once a later one has.
    pub(super) async fn list_offset(&self, partition: PartitionId, time: i64) -> Option<Offset> {
        let (leader, epoch) = self.leader(partition)?;
        let named = (&*self.topic_name(partition), partition.index);
        self.client.list_offset(leader, named, Some(epoch), time).await.ok()
    }

    /// Whether to do something disruptive, at these `odds`. Never once the faults have ended.
    pub(super) fn disrupts(&mut self, odds: u32) -> bool {
        self.env.has_faults() && one_in(&mut self.rng, odds)
    }

    /// Asks any one broker for metadata.
    async fn refresh(&mut self) -> Result<(), Violation> {
        let node = self.any_broker();
        let Ok(metadata) = self.client.metadata(node).await else {
            return Ok(());
        };
        self.env.history.borrow_mut().saw_metadata(&metadata)?;
        for (id, state) in metadata.partitions() {
            let earlier = self.epochs_told.insert((node, id), state.epoch);
            require!(
                Check::OneLeaderPerEpoch,
                earlier <= Some(state.epoch),
                "node {node} went back from epoch {earlier:?} to {} of {id:?}",
                state.epoch
            );
            if self.leaders.get(&id).is_none_or(|known| known.0 <= state.epoch) {
                self.leaders.insert(id, (state.epoch, state.leader));
            }
        }
        Ok(())
    }

    /// Waits a little after a failure, and then refreshes.
    pub(super) async fn back_off(&mut self) -> Result<(), Violation> {
        let pause = Duration::from_millis(self.rng.u64(1..200));
        self.think(pause).await;
        self.refresh().await
    }

    /// Waits for `duration`, or until a fault is about to start. Returns whether one is.
    pub(super) async fn think(&self, duration: Duration) -> bool {
        let before_fault = self.env.before_fault.next();
        self.client.host().within(duration, before_fault).await.is_some()
    }

    /// As `think`, for a seeded time that is often far shorter than `longest`.
    pub(super) async fn think_up_to(&mut self, longest: Duration) -> bool {
        let duration = up_to(&mut self.rng, longest);
        self.think(duration).await
    }
}
