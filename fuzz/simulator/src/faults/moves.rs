//! Moves replicas between a node's shards, which clients must not notice.

use std::time::Duration;

use skidway_records::PartitionId;

use super::Nemesis;
use crate::Violation;
use crate::history::Time;
use crate::plan::{one_of, up_to};

impl Nemesis<'_> {
    /// Asks for moves in quick succession, so that some begin before the last have ended.
    pub(super) fn keep_moving_replicas(&mut self, until: Time) -> Result<(), Violation> {
        for _ in 0..self.rng.u32(1..=10) {
            self.move_replicas();
            let pause = up_to(&mut self.rng, Duration::from_millis(200));
            self.wait(pause.min(until.saturating_sub(self.env.now())))?;
        }
        Ok(())
    }

    /// In some runs, starts moves that the coming fault interrupts, or that meet the last one.
    pub(super) fn perhaps_move_replicas(&mut self) {
        if self.moves_around_faults && self.rng.bool() {
            self.move_replicas();
        }
    }

    /// Asks every broker to move its replicas of a few partitions, and does not wait.
    fn move_replicas(&mut self) {
        let history = self.env.history.borrow();
        let topics: Vec<_> = history.topics.iter().collect();
        for _ in 0..self.rng.u32(1..=4) {
            let (&topic, known) = one_of(&mut self.rng, &topics);
            let partition = PartitionId { topic, index: self.rng.i32(0..known.partitions) };
            for &id in &self.env.brokers {
                let node = self.cluster.node(id);
                let shard = self.rng.usize(..node.spec.shards);
                if let Some(handle) = node.handle() {
                    tracing::debug!("move {} to shard {shard} of {id}", history.name(partition));
                    handle.move_replica(partition, shard);
                }
            }
        }
    }
}
