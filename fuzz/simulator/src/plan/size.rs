//! How many nodes, shards and partitions a run has.

use fastrand::Rng;

use super::{one_in, one_of};
use crate::NodeSpec;

/// One seed in this many is large. It is prime, so large seeds meet all else that a seed's
/// remainder decides.
const LARGE_EVERY: u64 = 53;
const FIRST_LARGE_SEED: u64 = 37;

/// How large a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// One node, on its own, with up to three shards and a few partitions.
    OneNode,
    /// From three to six such nodes, in one of several layouts.
    Cluster,
    /// One node with up to 64 shards and hundreds of partitions.
    LargeNode,
    /// From four to twelve such nodes.
    LargeCluster,
}

impl Size {
    /// The large form of this size.
    #[must_use]
    pub fn large(self) -> Self {
        if self.is_cluster() { Self::LargeCluster } else { Self::LargeNode }
    }

    pub(crate) fn for_seed(self, seed: u64) -> Self {
        if seed % LARGE_EVERY == FIRST_LARGE_SEED { self.large() } else { self }
    }

    pub(super) fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster | Self::LargeCluster)
    }
}

/// The numbers of a large run. They follow from the seed alone, whatever else is drawn before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LargeRun {
    nodes: i32,
    /// The most on one node.
    shards: usize,
    /// Of all the ordinary topics together.
    pub(super) partitions: i32,
    /// Whether all nodes begin with the same number of shards.
    equal_nodes: bool,
}

impl LargeRun {
    const LARGEST: Self = Self { nodes: 12, shards: 64, partitions: 400, equal_nodes: true };

    pub(super) fn draw(seed: u64, size: Size) -> Option<Self> {
        if size != size.large() {
            return None;
        }
        if seed.is_multiple_of(5) {
            return Some(Self::LARGEST);
        }
        let rng = &mut Rng::with_seed(seed).fork();
        Some(Self {
            nodes: rng.i32(4..=Self::LARGEST.nodes),
            shards: one_of(rng, &[5, 8, 16, 31, 48, Self::LARGEST.shards]),
            partitions: rng.i32(20..=Self::LARGEST.partitions),
            equal_nodes: seed.is_multiple_of(2),
        })
    }

    /// The number of brokers, and the voters. Those are the first brokers or follow the last.
    pub(super) fn draw_layout(self, rng: &mut Rng) -> (i32, Vec<i32>) {
        let voters = if self.nodes >= 5 && one_in(rng, 3) { 5 } else { 3 };
        let brokers = self.nodes - voters;
        if brokers >= 3 && one_in(rng, 3) {
            (brokers, (brokers + 1..=self.nodes).collect())
        } else {
            (self.nodes, (1..=voters).collect())
        }
    }

    pub(super) fn draw_resources(self, rng: &mut Rng, node: &mut NodeSpec) {
        let is_largest = self.equal_nodes || node.id.0 == 1;
        node.shards = if is_largest { self.shards } else { self.draw_shards(rng) };
        node.memory = one_of(rng, &[8 << 20, 64 << 20, 256 << 20]);
        node.open_files = one_of(rng, &[1024, 1 << 16]);
    }

    pub(super) fn draw_shards(self, rng: &mut Rng) -> usize {
        match rng.u32(..4) {
            0 => rng.usize(1..=3),
            1 => self.shards,
            _ => rng.usize(1..=self.shards),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_300_seeds_have_several_large_runs_and_the_largest() {
        let draw = |seed| LargeRun::draw(seed, Size::Cluster.for_seed(seed));
        let runs: Vec<_> = (0..300).filter_map(draw).collect();
        assert_eq!(runs.len(), 5);
        assert!(runs.contains(&LargeRun::LARGEST), "{runs:?}");
        assert!(runs.iter().any(|run| !run.equal_nodes), "{runs:?}");
    }
}
