//! Making a stopped node the only voter of its cluster.

use std::path::{Path, PathBuf};

use skidway_host::Host;
use skidway_metadata::{DecodeError, Image, decode_entry};
use skidway_records::NodeId;

use super::head::{Head, QuorumState};
use super::recover::{read_head, read_log};
use super::{HEAD, LOGS, Store, decode_state};
use crate::admin::{Recovered, recover};
use crate::driver::StartError;
use crate::raft::Log;

/// Why a node can't be what its cluster is recovered from.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    /// Flushed metadata is lost.
    #[error("{0:?} is damaged or missing: recover another node, or a backup of this one")]
    Damaged(PathBuf),
    /// It has no metadata yet.
    #[error("node {0} has no copy of a cluster's metadata yet: recover another node")]
    NeverJoined(NodeId),
    /// A later release wrote the metadata.
    #[error("cannot read the metadata: {0}")]
    Metadata(#[from] DecodeError),
    /// The files can't be read or written.
    #[error(transparent)]
    Files(#[from] StartError),
}

/// A recovery that has been worked out. [`prepare`](Self::prepare) it, show the operator what it
/// costs, and [`commit`](Self::commit) it. The data directory must be locked throughout.
#[derive(Debug)]
pub struct Recovery {
    /// The survivor.
    pub node: NodeId,
    /// The voters that it gives up.
    pub lost_voters: Vec<NodeId>,
    /// The metadata that it goes on from.
    pub outcome: Recovered,
    /// The directory was recovered before and has not been started since, so nothing changes.
    pub is_repeat: bool,
    dir: PathBuf,
    head: Head,
    log: Log,
}

impl Recovery {
    /// Reads the metadata directory `dir`, and writes nothing.
    pub async fn prepare(host: &Host, dir: &Path) -> Result<Self, RecoveryError> {
        let head = read_head(host, dir).await?;
        let head = head.ok_or_else(|| RecoveryError::Damaged(dir.join(HEAD)))?;
        let old = read_log(host, dir, &head).await?;
        let old = old.ok_or_else(|| RecoveryError::Damaged(dir.join(LOGS[head.file])))?;
        let (node, is_repeat) = (head.node, old.is_newly_recovered());
        let image = latest_image(&old)?.ok_or(RecoveryError::NeverJoined(node))?;
        let voters = old.latest_membership();
        let others = voters.voters().map(|it| it.node).filter(|&it| it != node);
        let (outcome, log) = if is_repeat {
            let unchanged = Recovered { image, out_of_sync: Vec::new(), absent: Vec::new() };
            (unchanged, old)
        } else {
            let outcome = recover(&image, node, host.clock.unix_millis());
            let (state, random) = (outcome.image.encode(), host.system.random());
            let log = old.recovered(node, head.directory, &state, random);
            (outcome, log.ok_or(RecoveryError::NeverJoined(node))?)
        };
        let lost_voters = others.collect();
        Ok(Self { node, lost_voters, outcome, is_repeat, dir: dir.into(), head, log })
    }

    /// Replaces the log, as a snapshot does: after a crash it is the old one or the new one, whole.
    /// A repeat writes too, since the run before may have ended short of its last flush.
    pub async fn commit(&self, host: &Host) -> Result<(), RecoveryError> {
        let quorum_state =
            QuorumState { cluster: self.log.cluster(), blank: false, sole_voter: true };
        let replaced =
            Store::resume(host, &self.dir, self.head, (&self.log, quorum_state), 0).await;
        replaced.map_err(|error| StartError::Io(self.dir.clone(), error))?;
        Ok(())
    }
}

/// The metadata with every entry of `log` applied, unless it has never been part of a cluster.
pub(super) fn latest_image(log: &Log) -> Result<Option<Image>, DecodeError> {
    let Some((state, proposals)) = log.state_and_proposals() else {
        return Ok(None);
    };
    let mut image = decode_state(&state)?;
    for proposal in proposals {
        for record in decode_entry(&proposal)? {
            image.apply(&record);
        }
    }
    Ok(Some(image))
}
