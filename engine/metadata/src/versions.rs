//! What a node says of its release, and the version in which two nodes talk.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use skidway_records::NodeId;

use crate::FormatVersion;

/// The release of this build.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The only release that does not name itself to other nodes.
pub const FIRST_RELEASE: &str = "0.1.0";

/// Every node that the quorum knows of, with `None` for one that is not connected.
pub type VersionsByNode = BTreeMap<NodeId, Option<Versions>>;

/// What a running node can speak, and what it knows its cluster to speak.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versions {
    /// Its release.
    pub release: String,
    /// The versions that it works with.
    pub supported: RangeInclusive<FormatVersion>,
    /// The cluster's version in its copy of the metadata, which may be behind.
    pub cluster: FormatVersion,
    /// Its `cluster.upgrade.automatic`.
    pub upgrades_automatically: bool,
}

impl Default for Versions {
    /// Those of this build, before it has read any metadata.
    fn default() -> Self {
        Self {
            release: RELEASE.into(),
            supported: FormatVersion::OLDEST..=FormatVersion::NEWEST,
            cluster: FormatVersion::OLDEST,
            upgrades_automatically: true,
        }
    }
}

impl Versions {
    /// The version of a connection between two nodes: the cluster's, even if both could speak a
    /// later one. It only ever rises, so the node that knows the higher one is right.
    pub fn in_force(&self, other: &Self) -> FormatVersion {
        self.cluster.max(other.cluster)
    }

    /// Why `node`, which has these versions, can't be in a cluster at `version`, if it can't.
    pub fn mismatch(&self, node: NodeId, version: FormatVersion) -> Option<String> {
        let (release, oldest, newest) =
            (&self.release, self.supported.start(), self.supported.end());
        let (limit, cure) = if version > *newest {
            (format!("up to {newest}"), "a newer")
        } else if version < *oldest {
            (format!("from {oldest} on"), "an earlier")
        } else {
            return None;
        };
        Some(format!(
            "the cluster is at version {version}, but node {node} runs release {release}, which \
             supports versions {limit}: run {cure} Skidway on node {node}"
        ))
    }
}
