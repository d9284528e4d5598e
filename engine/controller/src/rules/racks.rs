//! Whether a partition's replicas are as evenly spread over racks as they can be.

use std::collections::BTreeMap;

use skidway_records::NodeId;

/// The brokers of a cluster, by rack.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Racks {
    members: Vec<Vec<NodeId>>,
    /// Each broker's index into `members`.
    rack_of: BTreeMap<NodeId, usize>,
}

impl Racks {
    /// It finds nothing doubled up unless every broker names its rack. While an operator adds
    /// `broker.rack` to one broker after another, the first would otherwise be given every partition.
    pub fn new<'a>(brokers: impl IntoIterator<Item = (NodeId, Option<&'a str>)>) -> Self {
        let mut by_name = BTreeMap::<&str, Vec<NodeId>>::new();
        for (node, rack) in brokers {
            let Some(rack) = rack else {
                return Self::default();
            };
            by_name.entry(rack).or_default().push(node);
        }
        let members = Vec::from_iter(by_name.into_values());
        let racks = members.iter().enumerate();
        let rack_of = racks.flat_map(|(rack, nodes)| nodes.iter().map(move |&node| (node, rack)));
        let rack_of = rack_of.collect();
        Self { members, rack_of }
    }

    /// Whether moving one of `replicas` to another broker, running or not, would spread them better.
    pub fn is_doubled_up(&self, replicas: &[NodeId]) -> bool {
        self.better_brokers(replicas).next().is_some()
    }

    /// The brokers to which a replica from the rack that has the most could move, to even them out.
    pub(super) fn better_brokers(&self, replicas: &[NodeId]) -> impl Iterator<Item = NodeId> {
        let most = self.most_in_a_rack(replicas);
        let racks = if most > 1 { &self.members[..] } else { &[] };
        let racks = racks.iter().enumerate();
        racks
            .filter(move |&(rack, _)| self.count(replicas, rack) + 1 < most)
            .flat_map(|(_, nodes)| nodes.iter().copied())
            .filter(|node| !replicas.contains(node))
    }

    /// Whether `node` is in a rack that has as many of `replicas` as any.
    pub(super) fn is_in_fullest_rack(&self, replicas: &[NodeId], node: NodeId) -> bool {
        let count = self.rack_of.get(&node).map(|&rack| self.count(replicas, rack));
        count == Some(self.most_in_a_rack(replicas))
    }

    fn most_in_a_rack(&self, replicas: &[NodeId]) -> usize {
        let counts = self.of(replicas).map(|rack| self.count(replicas, rack));
        counts.max().unwrap_or(0)
    }

    fn count(&self, replicas: &[NodeId], rack: usize) -> usize {
        self.of(replicas).filter(|&it| it == rack).count()
    }

    fn of(&self, replicas: &[NodeId]) -> impl Iterator<Item = usize> {
        replicas.iter().filter_map(|node| self.rack_of.get(node).copied())
    }
}
