//! Finding out from other nodes that this node's data directory is an old copy.

use std::cell::Cell;
use std::collections::BTreeMap;

use skidway_metadata::{FormatVersion, Generation, Image, MetadataRecord, decode_entry};
use skidway_records::NodeId;

use super::connection::ControlConnection;
use super::state::Driver;
use crate::raft::{ControlMessage, Log};

pub(crate) struct Generations {
    /// What the data directory had at the start.
    found: Generation,
    /// What it has reached since.
    pub(crate) reached: Cell<Option<Generation>>,
    /// Those in the log's last entries, which a start does not apply. Each is true all the same.
    unapplied: BTreeMap<NodeId, Generation>,
}

impl Generations {
    pub(crate) fn new(found: Generation, log: &Log) -> Self {
        let records = log.uncommitted().flat_map(|it| decode_entry(it)).flatten();
        let unapplied = records.filter_map(|record| match record {
            MetadataRecord::GenerationSet(node, generation) => Some((node, generation)),
            _ => None,
        });
        Self { found, reached: Cell::new(None), unapplied: unapplied.collect() }
    }
}

/// Must come before any of Raft's messages on a new connection, so that the other node casts no
/// vote first.
pub(crate) fn tell(driver: &Driver, connection: &ControlConnection) {
    if connection.version >= FormatVersion::V2 {
        let node = connection.peer.node;
        let unapplied = driver.generations.unapplied.get(&node).copied();
        let known = driver.image.borrow().generation(node);
        connection.send(&ControlMessage::Generation(known.max(unapplied.unwrap_or_default())));
    }
}

/// The log of `peer` has this node at the `known` generation.
pub(crate) fn hear(driver: &Driver, peer: NodeId, known: Generation) {
    let Generations { found, reached, .. } = &driver.generations;
    if known <= reached.get().unwrap_or(*found) {
        return;
    }
    let mut quorum = driver.quorum.borrow_mut();
    // A node without a log is a new node to Raft, and nothing counts on what it once had.
    if quorum.membership().get(driver.node).is_some() && quorum.abstain() {
        tracing::warn!(
            "the data directory is an old copy: node {peer} knows a later state of it. This node \
             votes and leads only after it has caught up, which takes a majority of other voters"
        );
    }
}

/// A virtual machine that is put back to a snapshot with its memory goes on without a new start.
pub(crate) fn halt_if_rolled_back(driver: &Driver, image: &Image) {
    let reached = driver.generations.reached.get();
    if reached.is_some_and(|reached| reached < image.generation(driver.node)) {
        driver.host.system.halt(
            "the cluster knows a later state of this node, as if it had been put back to a \
             snapshot while running: start it again, and it catches up",
        );
    }
}
