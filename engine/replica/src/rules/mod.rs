//! The rules by which a partition's leader keeps its followers in step.
//!
//! The leader pushes. For each follower it first [`reconcile`]s the two logs, by [`ReplicationRequest`]s and
//! [`ReplicationReport`]s, then streams batches and hears what is stored. [`Leader`] turns what it hears into
//! the high watermark and into proposals to change the ISR.

mod leader;
mod message;
mod pace;
mod reconcile;

pub use leader::{IsrState, Leader, Proposal};
pub use message::{
    FollowerState, Position, Push, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
    Stored,
};
pub use pace::RateLimiter;
pub use reconcile::{Epochs, ReconcileStep, reconcile};
