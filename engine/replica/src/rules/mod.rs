//! The rules by which a partition's leader keeps its followers in step.
//!
//! The leader pushes. For each follower it first [`reconcile`]s the two logs, by [`Order`]s and
//! [`Report`]s, then streams batches and hears what is stored. [`Leader`] turns what it hears into
//! the high watermark and into proposals to change the ISR.

mod leader;
mod message;
mod pace;
mod reconcile;

pub use leader::{Leader, Membership, Proposal};
pub use message::{Action, Order, Position, Push, Report, Round, State, Stored};
pub use pace::Pace;
pub use reconcile::{Epochs, Step, reconcile};
