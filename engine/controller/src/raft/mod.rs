//! The controller quorum: Raft's rules, and who takes part in them.
//!
//! Read [`Quorum`] first. It orders entries and snapshots whose contents it does not look into.
//! [`Membership`] says who votes and who observes, and [`ControlMessage`] is what nodes say
//! to each other.

mod abstention;
mod codec;
mod consensus;
mod contacts;
mod control_message;
mod log;
mod membership;
mod membership_rules;
mod message;
mod node;
mod snapshot;
mod status;
mod unwritten;

pub use control_message::{ControlMessage, ControlRequest};
pub use log::Log;
pub use membership::{Member, Membership};
pub use membership_rules::VoterError;
pub use message::Message;
pub use node::{Effect, Quorum, TICKS_TO_ELECTION};
pub use snapshot::{Snapshot, SnapshotPoint};
pub use status::{MemberStatus, Status};
pub use unwritten::Write;

skidway_metadata::schema!("quorum");
