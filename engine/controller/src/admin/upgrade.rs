//! Raising the cluster's version.

use std::collections::BTreeSet;

use skidway_metadata::{FormatVersion, Image, MetadataRecord, Versions};
use skidway_protocol::ResponseError::InvalidUpdateVersion;

use super::{AdminContext, AdminResult, Because};
use crate::Controller;

/// Raises the cluster's version if every node is running and supports it. The refusal names the
/// nodes that are not, or don't. Update `Controller::versions` first.
pub fn raise_format(cx: &mut AdminContext, version: FormatVersion) -> AdminResult {
    let current = cx.draft.image().format();
    if version == current {
        return Ok(());
    } else if version < current {
        let message = format!("The cluster is at version {current}, which can't be lowered.");
        return Err(InvalidUpdateVersion.because(message));
    }
    let obstacles = obstacles(cx.controller, cx.draft.image(), version);
    if !obstacles.is_empty() {
        let obstacles = obstacles.join("; ");
        let message = format!("The cluster can't go to version {version} yet: {obstacles}.");
        return Err(InvalidUpdateVersion.because(message));
    }
    cx.draft.push(MetadataRecord::FormatSet(version));
    Ok(())
}

/// Raises the cluster's version to this build's newest as soon as it can, unless some node leaves
/// that to an operator. Update `Controller::versions` first.
pub fn raise_format_automatically(cx: &mut AdminContext) {
    let agrees = |versions: &Versions| versions.upgrades_automatically;
    if cx.controller.versions.values().flatten().all(agrees) {
        raise_format(cx, FormatVersion::NEWEST).ok();
    }
}

/// A node that is down counts whatever it last ran: it may be on its way back to the old release.
fn obstacles(controller: &Controller, image: &Image, version: FormatVersion) -> Vec<String> {
    let brokers = image.brokers().map(|broker| broker.id);
    let nodes: BTreeSet<_> = controller.versions.keys().copied().chain(brokers).collect();
    let obstacle = |node| match controller.versions.get(&node) {
        Some(Some(versions)) if versions.supported.contains(&version) => None,
        Some(Some(versions)) => Some(format!("node {node} runs release {}", versions.release)),
        _ => Some(format!("node {node} is down")),
    };
    nodes.into_iter().filter_map(obstacle).collect()
}
