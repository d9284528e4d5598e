//! Why a request or a node fails.

use std::io;

use skidway_protocol::{ApiKey, DecodeError, EncodeError, FrameError};
use skidway_settings::Address;

/// A request that has no reply in the protocol. As in Kafka, its connection is closed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadRequest {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("version {1} of {0:?} is not supported")]
    Unsupported(ApiKey, i16),
    #[error("it sent {0:?} before it had logged in")]
    NotLoggedIn(ApiKey),
    #[error("its session expired, and it did not log in again")]
    SessionExpired,
    #[error("a produce with acks=0 failed with error {0}")]
    Unacknowledged(i16),
    #[error(transparent)]
    Encode(#[from] EncodeError),
}

/// Why a node could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// A data directory is unusable.
    #[error(transparent)]
    DataDir(#[from] skidway_storage::OpenError),
    /// A port for clients could not be bound.
    #[error(
        "cannot listen for clients on {address}: {error}; stop what holds that port, or choose \
         an address of this machine with --listen. A public name or a load balancer goes in --advertise"
    )]
    Listen {
        /// The address asked for.
        address: Address,
        /// The system's answer.
        error: io::Error,
    },
    /// The metadata or the peer port is unusable.
    #[error(transparent)]
    Controller(#[from] skidway_controller::StartError),
    /// The cluster won't have this node.
    #[error(transparent)]
    Refused(#[from] skidway_controller::FatalError),
}
