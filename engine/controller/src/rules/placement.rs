//! Which brokers get a partition's replicas.

use skidway_metadata::{Image, Load, Nodes, Topic};
use skidway_records::NodeId;

/// Places the partitions of one topic. It spreads each over racks first, then the topic over
/// brokers, and settles ties in favour of the broker with the least of all topics.
pub(crate) struct ReplicaPlacer<'a> {
    brokers: Vec<Candidate<'a>>,
    rng: &'a mut fastrand::Rng,
}

struct Candidate<'a> {
    id: NodeId,
    rack: Option<&'a str>,
    active: bool,
    /// It gets nothing, but the replicas that it has still count for its rack.
    is_cordoned: bool,
    of_topic: Load,
    of_others: Load,
}

impl<'a> ReplicaPlacer<'a> {
    /// For a new topic, or for more replicas of `topic`.
    pub(crate) fn new(image: &'a Image, topic: Option<&Topic>, rng: &'a mut fastrand::Rng) -> Self {
        let candidate = |broker: &'a skidway_metadata::Broker| Candidate {
            id: broker.id,
            rack: broker.profile.rack.as_deref(),
            active: image.is_active(broker.id),
            is_cordoned: image.is_cordoned(broker.id),
            of_topic: Load::default(),
            of_others: image.load(broker.id),
        };
        let brokers = image.brokers().map(candidate).collect();
        let mut placement = Self { brokers, rng };
        for partition in topic.into_iter().flat_map(|topic| &topic.partitions) {
            placement.count(&partition.replicas);
        }
        for broker in &mut placement.brokers {
            broker.of_others.replicas -= broker.of_topic.replicas;
            broker.of_others.preferred -= broker.of_topic.preferred;
        }
        placement
    }

    /// The replicas of one more partition: `count`, if there are so many brokers. The first
    /// `min_isr` go to active brokers, so that it takes records at once. For the rest, a fenced
    /// broker in another rack beats an active one in the same.
    pub(crate) fn partition(&mut self, count: usize, min_isr: usize) -> Nodes {
        self.rng.shuffle(&mut self.brokers);
        let leader = self.brokers.iter().filter(|it| !it.is_cordoned).min_by_key(|broker| {
            let Candidate { of_topic, of_others, .. } = broker;
            (!broker.active, of_topic.preferred, of_others.preferred, of_topic.replicas)
        });
        let mut replicas: Nodes = leader.map(|broker| broker.id).into_iter().collect();
        while replicas.len() < count {
            let needs_active = replicas.len() < min_isr;
            let next = self.best_beside(&replicas, |broker| broker.active || !needs_active);
            match next.or_else(|| self.best_beside(&replicas, |_| true)) {
                Some(next) => replicas.push(next),
                None => break,
            }
        }
        // The second replica takes over when the first fails, so it must not always be the same.
        if let Some(followers) = replicas.get_mut(1..) {
            self.rng.shuffle(followers);
        }
        self.count(&replicas);
        replicas
    }

    /// One more broker for a partition that is on `replicas`, of those that are `allowed`.
    pub(super) fn replica(
        &mut self,
        replicas: &[NodeId],
        allowed: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        self.rng.shuffle(&mut self.brokers);
        let node = self.best_beside(replicas, |broker| allowed(broker.id))?;
        self.broker(node)?.of_topic.replicas += 1;
        Some(node)
    }

    fn best_beside(
        &self,
        replicas: &[NodeId],
        allowed: impl Fn(&Candidate) -> bool,
    ) -> Option<NodeId> {
        let (taken, free): (Vec<_>, Vec<_>) =
            self.brokers.iter().partition(|broker| replicas.contains(&broker.id));
        let free = free.into_iter().filter(|broker| !broker.is_cordoned && allowed(broker));
        let best = free.min_by_key(|broker| {
            let neighbours = taken.iter().filter(|other| other.rack == broker.rack);
            let loads = (broker.of_topic.replicas, broker.of_others.replicas);
            (neighbours.count(), !broker.active, loads)
        });
        best.map(|broker| broker.id)
    }

    fn count(&mut self, replicas: &[NodeId]) {
        for (position, &node) in replicas.iter().enumerate() {
            if let Some(broker) = self.broker(node) {
                broker.of_topic.replicas += 1;
                broker.of_topic.preferred += usize::from(position == 0);
            }
        }
    }

    fn broker(&mut self, id: NodeId) -> Option<&mut Candidate<'a>> {
        self.brokers.iter_mut().find(|broker| broker.id == id)
    }
}
