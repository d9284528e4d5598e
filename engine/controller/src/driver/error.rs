//! What can go wrong, with the cure where there is one.

use std::io;
use std::path::PathBuf;

use skidway_host::document::ReadError;
use skidway_metadata::{DecodeError, RegistrationError};
use skidway_records::NodeId;
use skidway_settings::SettingsError;

use crate::raft::VoterError;

/// Why the controller thread can't start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The disk failed.
    #[error("cannot use {0:?}: {1}")]
    Io(PathBuf, #[source] io::Error),
    /// Flushed metadata is lost, and no other voter has it.
    #[error(
        "{0:?} is damaged or missing, and no other voter has a copy of the metadata in it: \
         restore the data directory from a backup"
    )]
    Damaged(PathBuf),
    /// A later release wrote it.
    #[error(transparent)]
    Newer(ReadError),
    /// The directory is another node's.
    #[error(
        "{dir:?} belongs to node {stored}, not node {given}: start it with --node-id {stored}, \
         or use another --data-dir"
    )]
    OtherNode {
        /// The metadata directory.
        dir: PathBuf,
        /// The id that it was first used with.
        stored: NodeId,
        /// The id in the settings.
        given: NodeId,
    },
    /// The peer port would let anyone in.
    #[error(transparent)]
    Unprotected(#[from] SettingsError),
    /// The peer port can't be bound.
    #[error(
        "cannot listen for peers on {0}: {1}; free that address, or choose one of this machine's \
         with --peer-listen, where :PORT means all of its addresses"
    )]
    Listen(String, #[source] io::Error),
}

/// Why a running node must exit.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FatalError {
    /// Its peers won't talk to it.
    #[error("the cluster refused this node: {0}")]
    Peers(skidway_peer::HandshakeError),
    /// The controller won't have its broker.
    #[error(transparent)]
    Broker(RegistrationError),
    /// Committed metadata can't be read; the text is a [`DecodeError`]'s.
    #[error("cannot read the committed metadata: {0}")]
    Metadata(String),
}

impl From<DecodeError> for FatalError {
    fn from(error: DecodeError) -> Self {
        Self::Metadata(error.to_string())
    }
}

/// Why a request to the controller got no reply. What it asked for may take effect all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControllerError {
    /// Nobody could be asked.
    #[error("there is no active controller: a majority of the voters is down or out of reach")]
    NoMajority,
    /// The deadline came first.
    #[error("the active controller did not answer in time")]
    TimedOut,
    /// The answer made no sense.
    #[error("the active controller's answer is malformed")]
    Malformed,
}

/// Why a voter was not added or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeVoterError {
    /// The active controller declined.
    #[error(transparent)]
    Declined(#[from] VoterError),
    /// There was no answer.
    #[error(transparent)]
    Unanswered(#[from] ControllerError),
}
