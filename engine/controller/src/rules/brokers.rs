//! Brokers coming and going, and what is believed of their logs when they return.

use std::collections::BTreeSet;

use skidway_metadata::{
    BrokerEpoch, BrokerState, FormatVersion, Generation, MetadataDraft, MetadataRecord,
    Registration, RegistrationError,
};
use skidway_records::NodeId;
use skidway_settings::Settings;

use super::{Defaults, reconcile, revise};

/// Gives the broker a new epoch, which fences its previous run. Two live nodes with one id never
/// get this far: voters admit only one of them.
pub(super) fn register(
    draft: &mut MetadataDraft,
    settings: &Settings,
    registration: &Registration,
) -> Result<BrokerEpoch, RegistrationError> {
    let Registration { node, profile, .. } = registration;
    let before = draft.image().clone();
    let previous = before.broker(*node);
    if let Some(previous) = previous.filter(|it| it.profile.incarnation == profile.incarnation) {
        return Ok(previous.epoch);
    }
    if before.is_decommissioned(*node) {
        return Err(RegistrationError::Decommissioned(*node));
    }
    if !profile.formats.contains(&before.format()) {
        return Err(RegistrationError::UnsupportedFormat(before.format()));
    }
    let epoch = before.next_broker_epoch();
    draft.push(MetadataRecord::BrokerRegistered {
        id: *node,
        epoch,
        profile: profile.clone().at(before.format()),
    });
    let same_disk = previous.is_some_and(|it| it.profile.directory == profile.directory);
    if !same_disk && before.is_drained(*node) {
        draft.push(MetadataRecord::DrainedSet { id: *node, is_drained: false });
    }
    let is_old_copy = same_disk && registration.generation < before.generation(*node);
    if is_old_copy {
        tracing::warn!("broker {node} has started from an old copy of its data directory");
    }
    let is_latest = same_disk && !is_old_copy;
    let damaged: BTreeSet<_> = registration.damaged.iter().collect();
    let offline: BTreeSet<_> = registration.offline.iter().collect();
    let defaults = Defaults::new(settings, draft.image());
    for topic in before.topics() {
        let has_acknowledged_data = is_latest && (registration.intact || !topic.has_cached_writes);
        reconcile(draft, &defaults, topic.id, |id, revision| {
            revision.set_offline(*node, offline.contains(&id));
            let partition = revision.partition();
            let trusted = has_acknowledged_data && !damaged.contains(&id);
            if !partition.counts_on(*node) {
                return;
            }
            if partition.replicas.len() == 1 {
                // A lone replica has nothing to be compared with.
                if !trusted && topic.has_cached_writes {
                    revision.allow_loss();
                }
            } else if !is_latest {
                revision.rank_last(*node);
            } else if !trusted {
                revision.distrust(*node);
            } else if !registration.stopped_cleanly {
                revision.require_comparison(*node);
            }
        });
    }
    Ok(epoch)
}

/// A request that was delayed must not lower it.
pub(super) fn record_generation(draft: &mut MetadataDraft, node: NodeId, generation: Generation) {
    let image = draft.image();
    if image.format() >= FormatVersion::V2 && generation > image.generation(node) {
        draft.push(MetadataRecord::GenerationSet(node, generation));
    }
}

/// Changes several brokers at once, so that an ISR which loses them all keeps them all eligible.
pub(super) fn set_state(
    draft: &mut MetadataDraft,
    settings: &Settings,
    nodes: &[NodeId],
    state: BrokerState,
) {
    for &id in nodes {
        draft.push(MetadataRecord::BrokerChanged { id, state });
    }
    let (image, defaults) = (draft.image().clone(), Defaults::new(settings, draft.image()));
    for (id, partition) in image.partitions() {
        if partition.replicas.iter().any(|node| nodes.contains(node)) {
            revise(draft, &defaults, id, |_| {});
        }
    }
}
