//! Checking the metadata directory of a node that is not running.

use std::path::{Path, PathBuf};

use skidway_host::Host;
use skidway_peer::codec::kafka_text;
use skidway_records::NodeId;

use super::recover::{read_head, read_log};
use super::survivor::latest_image;
use super::{HEAD, LOGS};
use crate::driver::StartError;

/// What [`examine`] found.
#[derive(Debug)]
pub struct ExaminedMetadata {
    /// Whose directory it is.
    pub node: Option<NodeId>,
    /// The id of its cluster, as clients are told it.
    pub cluster: Option<String>,
    /// The file that lacks something that was flushed, if one does.
    pub damaged: Option<PathBuf>,
}

/// Reads the metadata in `dir` as a start would, and writes nothing.
pub async fn examine(host: &Host, dir: &Path) -> Result<ExaminedMetadata, StartError> {
    let head = read_head(host, dir).await?;
    let log = match &head {
        Some(head) => read_log(host, dir, head).await?,
        None => None,
    };
    // After a recovery, the id in the head is not the one that clients see.
    let image = log.as_ref().and_then(|log| latest_image(log).ok()?);
    let cluster = image.and_then(|image| Some(image.cluster_id()?.0));
    let damaged = match &head {
        Some(_) if log.is_some() => None,
        Some(head) => Some(dir.join(LOGS[head.file])),
        None => Some(dir.join(HEAD)),
    };
    Ok(ExaminedMetadata {
        node: head.map(|head| head.node),
        cluster: cluster.or_else(|| head?.quorum_state.cluster).map(kafka_text),
        damaged,
    })
}
