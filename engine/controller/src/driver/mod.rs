//! The controller's thread: the metadata log on disk, the peer port, and the broker's session with
//! the active controller.

mod accept;
mod config;
mod connection;
mod connections;
mod contact;
mod control;
mod dial;
mod error;
mod generations;
mod handshake;
mod job;
mod mirror;
mod pending_handshakes;
mod requests;
mod role;
mod session;
mod shutdown;
mod snapshots;
mod start;
mod state;
mod store;
mod tasks;
mod timers;
mod writer;

pub use config::{Config, Counters, Hooks};
pub use contact::Contact;
pub use control::ControllerHandle;
pub use error::{ChangeVoterError, ControllerError, FatalError, StartError};
pub use job::{Job, JobResult};
pub use store::examine::{ExaminedMetadata, examine};
pub use store::survivor::{Recovery, RecoveryError};
