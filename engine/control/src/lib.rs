//! The controller thread of a node: the metadata log on disk, the peer port, and the broker's link
//! to the active controller. It drives the rules of [`skidway_cluster`] through the host's traits.
//!
//! Read [`Control`] first. [`peer`] is the transport, which replication shares.

mod accept;
mod contact;
mod control;
mod dial;
mod driver;
mod error;
mod link;
mod links;
mod office;
pub mod peer;
mod questions;
mod session;
mod store;
mod tasks;
mod timers;
mod writer;

pub use contact::Contact;
pub use control::{Config, Control, Counters, Hooks};
pub use error::{AskError, ChangeVoterError, Fatal, StartError};
pub use store::examine::{ExaminedMetadata, examine};
pub use store::survivor::{Recovery, RecoveryError};
