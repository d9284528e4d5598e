//! How far the voters are.

use serde::{Deserialize, Serialize};

use crate::Query;

/// Has a broker ask the active controller about the voters. It takes `Describe` on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VotersQuery {}

impl Query for VotersQuery {
    const NAME: &str = "voters";
    type Report = Vec<VoterReport>;
}

/// One voter, as the active controller sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VoterReport {
    /// Its node id.
    pub id: i32,
    /// Its peer port.
    pub address: String,
    /// How many committed entries of the metadata log it is not known to have.
    pub behind: u64,
    /// The time since it was last heard, if it ever was.
    pub silent_ms: Option<u64>,
}
