//! The rules by which a partition's leader keeps its followers in step.
//!
//! The leader pushes. For each follower it first [`reconcile`]s the two logs, by
//! [`ReplicationRequest`]s and [`ReplicationReport`]s, then streams batches and hears what is
//! stored. [`Leader`] turns what it hears into the high watermark and into proposals to change the
//! ISR.
//!
//! [`Balancer`] decides which replicas move to another shard of their node.

mod balancer;
mod leader;
mod message;
mod move_pace;
mod reconcile;

pub use balancer::{Balancer, LoadThresholds, MOVES_AT_ONCE, ReplicaLoad, ReplicaMove, ShardLoad};
pub use leader::{IsrState, Leader, Proposal};
pub use message::{
    FollowerState, Position, Push, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
    Stored,
};
pub(crate) use move_pace::MovePace;
pub use reconcile::{Epochs, ReconcileStep, reconcile};

/// The most entries in one frame.
pub(crate) const MAX_ENTRIES: usize = 4096;

/// A frame's payload stops growing here, so that a partition waits for at most this much of others.
pub(crate) const FULL_PAYLOAD: usize = 1 << 20;
