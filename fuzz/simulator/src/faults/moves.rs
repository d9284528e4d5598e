//! Moves replicas between a node's shards, which clients must not notice.

use std::time::Duration;

use skidway_records::PartitionId;

use super::Nemesis;
use crate::Violation;
use crate::history::Time;
use crate::plan::{one_in, one_of, up_to};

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

    /// In some runs, starts moves for the coming fault to interrupt.
    pub(super) fn move_before_fault(&mut self) {
        if self.moves_around_faults {
            self.move_replicas();
        }
    }

    /// In the same runs, at times moves replicas under the fault that has just begun.
    pub(super) fn move_during_fault(&mut self) -> Result<(), Violation> {
        if self.moves_around_faults && one_in(&mut self.rng, 3) {
            self.keep_moving_replicas(self.env.now() + self.env.plan.session / 4)?;
        }
        Ok(())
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
