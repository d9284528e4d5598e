//! What a node tells the program that runs it.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::error::NodeError;

/// The ports that a node has bound.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// For clients, in the order of [`Settings::listeners`].
    pub clients: Vec<SocketAddr>,
    /// For other nodes, unless it is alone.
    pub peers: Option<SocketAddr>,
}

/// A step in a node's life, in this order.
#[derive(Debug)]
pub enum Event {
    /// Its logs are recovered and its ports are bound. It may yet have to wait for its cluster.
    Listening(Addresses),
    /// It has joined its cluster, and answers clients.
    Serving,
    /// It has stopped or failed to start. Its threads are about to end.
    Stopped(Result<(), NodeError>),
}

/// Whether a node should be restarted, and whether it should be relied on.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    /// Its shards and its disk make progress.
    pub live: bool,
    /// It serves, and is in the ISR of all its partitions.
    pub ready: Result<(), NotReady>,
}

/// Why a node is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    /// It is reading what came after its last checkpoint.
    #[error("recovering its logs")]
    Recovering,
    /// It has not registered, or has been fenced.
    #[error("waiting for the controller")]
    Joining,
    /// It hears no controller, and either a peer says that it is fenced, or most of its replicas
    /// have lost their peers too.
    #[error("cut off from the active controller")]
    CutOff,
    /// Its connections to other brokers fail, though the controller hears from them.
    #[error("cannot connect to the other brokers")]
    CannotConnect,
    /// An operation on its main data directory has had no answer for many seconds.
    #[error("its disk does not answer")]
    DiskStalled,
    /// Some of its replicas are out of sync.
    #[error("catching up with its partitions' leaders")]
    CatchingUp,
    /// It is no broker of its cluster any more, and waits to be stopped.
    #[error("decommissioned")]
    Decommissioned,
    /// It has been asked to stop.
    #[error("shutting down")]
    Stopping,
}

const READINESS: [Result<(), NotReady>; 9] = [
    Err(NotReady::Recovering),
    Err(NotReady::Joining),
    Err(NotReady::CutOff),
    Err(NotReady::CannotConnect),
    Err(NotReady::DiskStalled),
    Err(NotReady::CatchingUp),
    Err(NotReady::Decommissioned),
    Err(NotReady::Stopping),
    Ok(()),
];

/// A node's [`Health`], which the lifecycle thread writes and any may read.
#[derive(Default)]
pub(super) struct HealthCell {
    pub(super) is_stuck: AtomicBool,
    readiness: AtomicU8,
}

impl HealthCell {
    pub(super) fn set_readiness(&self, readiness: Result<(), NotReady>) {
        let index = READINESS.iter().position(|&known| known == readiness);
        self.readiness.store(index.expect("all are listed") as u8, Relaxed);
    }

    pub(super) fn get(&self) -> Health {
        Health {
            live: !self.is_stuck.load(Relaxed),
            ready: READINESS[usize::from(self.readiness.load(Relaxed))],
        }
    }
}
