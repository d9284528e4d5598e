//! The controller quorum: Raft's rules, and who takes part in them.
//!
//! Read [`Quorum`] first. It orders entries and snapshots whose contents it does not look into.
//! [`Membership`] says who votes and who observes, and [`Letter`] is what nodes say
//! to each other.

mod abstention;
mod codec;
mod consensus;
mod contacts;
mod letter;
mod log;
mod membership;
mod message;
mod node;
mod recovery;
mod roster;
mod snapshot;
mod status;
mod unwritten;

pub use letter::{Letter, Question};
pub use log::Log;
pub use membership::{Member, Membership};
pub use message::Message;
pub use node::{Effect, Quorum, TICKS_TO_ELECTION};
pub use roster::VoterError;
pub use status::{MemberStatus, Status};
pub use unwritten::Write;

skidway_metadata::schema!("quorum");
