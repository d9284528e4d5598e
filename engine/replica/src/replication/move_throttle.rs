//! Applies `balancer.rate` to the stream of a replica that the cluster's balancer is building.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::NodeId;
use skidway_shard::ShardEnv;

use crate::partition::Partition;
use crate::rules::MovePace;

/// The follower's share of the rate, if it is such a replica. A partition that has lost one of its
/// other replicas needs the new one as soon as it can be had.
pub(super) fn move_rate(env: &ShardEnv, partition: &Partition, follower: NodeId) -> Option<u64> {
    let assignment = partition.assignment();
    let (_, to) = assignment.balancing_move()?;
    (to == follower && assignment.is_in_sync_without(to)).then(|| {
        let view = env.view();
        let moves = view.image.reassigning_partitions().clamp(1, view.settings.balancer_max_moves);
        view.settings.balancer_rate / moves as u64
    })
}

/// It is boxed because few streams ever need it.
#[derive(Default)]
pub(super) struct MoveThrottle(Cell<Option<Box<MovePace>>>);

impl MoveThrottle {
    /// See [`MovePace::pause`].
    pub(super) fn pause(&self, lag: i64, rate: u64, now: Instant) -> Option<Duration> {
        let mut pace = self.0.take().unwrap_or_else(|| Box::new(MovePace::new(lag, now)));
        let pause = pace.pause(lag, rate, now);
        self.0.set(Some(pace));
        pause
    }

    /// See [`MovePace::on_sent`].
    pub(super) fn on_sent(&self, lag: i64, offsets: i64, bytes: usize) {
        if let Some(mut pace) = self.0.take() {
            pace.on_sent(lag, offsets, bytes);
            self.0.set(Some(pace));
        }
    }

    /// For a follower whose position is no longer known.
    pub(super) fn reset(&self) {
        self.0.take();
    }
}
