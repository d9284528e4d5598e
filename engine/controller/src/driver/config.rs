//! What the controller's thread is given by its node, and the figures that it gives back.

use std::path::PathBuf;

use bytes::Bytes;
use skidway_host::Host;
use skidway_metadata::{Generation, MetadataDraft};
use skidway_peer::Accepted;
use skidway_settings::Settings;

use super::job::{Job, JobResult};
use crate::{BalancerCounters, Controller};

/// What [`ControllerHandle::start`](crate::ControllerHandle::start) needs.
#[derive(Clone)]
pub struct Config {
    /// The node's settings.
    pub settings: Settings,
    /// The metadata directory, in a data directory that this process has locked.
    pub dir: PathBuf,
    /// The data directory holds partitions, so metadata that is missing has been lost.
    pub holds_partitions: bool,
    /// The generation that the data directory has.
    pub generation: Generation,
}

/// What the controller thread needs of the broker. No hook may call
/// [`ControllerHandle`](crate::ControllerHandle).
pub trait Hooks {
    /// On the active controller: decides a request that some node gave to
    /// [`ControllerHandle::forward`](crate::ControllerHandle::forward), and returns its reply. The
    /// bytes come from the network. Only tests of the quorum replace it.
    fn decide(
        &self,
        controller: &mut Controller,
        draft: &mut MetadataDraft,
        request: Bytes,
    ) -> Bytes {
        crate::api::decide(controller, draft, request)
    }

    /// Whether the shards and disks make progress. While they don't, the broker's session runs out.
    fn makes_progress(&self) -> bool;

    /// Whether the disk has room for more replicas.
    fn has_room(&self) -> bool;

    /// Takes a connection from a shard of another broker.
    fn accept_broker(&self, connection: Accepted);

    /// Runs a caller's handshake on any thread. Thousands may come at once. `host` is the
    /// controller thread's, for a node that has no other.
    fn run_handshake(&self, host: &Host, job: Job<Host>) -> JobResult {
        job(host.clone())
    }

    /// As [`Hooks::run_handshake`], for encoding or decoding a snapshot. That does not yield, so a
    /// shard should not do it.
    fn run_snapshot_job(&self, host: &Host, job: Job<Host>) -> JobResult {
        job(host.clone())
    }
}

/// Figures for metrics, as this node has seen them since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Terms in which it knew a leader.
    pub elections: u64,
    /// Snapshots that it took.
    pub snapshots: u64,
    /// Snapshots that a leader sent it.
    pub snapshots_installed: u64,
    /// Times that it began to rebuild a partition's lost replicas, as the active controller.
    pub heals: u64,
    /// What it did to balance the brokers, as the active controller.
    pub balancer: BalancerCounters,
}
