//! Brokers coming and going, and what is believed of their logs when they return.

use std::collections::BTreeSet;

use skidway_records::NodeId;

use super::{Defaults, Policy, reconcile, reconcile_all};
use crate::{BrokerEpoch, BrokerState, Draft, MetadataRecord, Refusal, Registration};

/// Gives the broker a new epoch, which fences its previous run. Two live nodes with one id never
/// get this far: voters admit only one of them.
pub(super) fn register(
    draft: &mut Draft,
    policy: &Policy,
    registration: &Registration,
) -> Result<BrokerEpoch, Refusal> {
    let Registration { node, profile, .. } = registration;
    let before = draft.image().clone();
    let previous = before.broker(*node);
    if let Some(previous) = previous.filter(|it| it.profile.incarnation == profile.incarnation) {
        return Ok(previous.epoch);
    }
    if !profile.formats.contains(&before.format()) {
        return Err(Refusal::UnsupportedFormat(before.format()));
    }
    let epoch = before.next_broker_epoch();
    draft.push(MetadataRecord::BrokerRegistered {
        id: *node,
        epoch,
        profile: profile.clone().at(before.format()),
    });
    let same_disk = previous.is_some_and(|it| it.profile.directory == profile.directory);
    let damaged: BTreeSet<_> = registration.damaged.iter().collect();
    let offline: BTreeSet<_> = registration.offline.iter().collect();
    let defaults = Defaults::new(policy, draft.image());
    for topic in before.topics() {
        let kept_its_word = same_disk && (registration.intact || !topic.has_cached_writes);
        reconcile(draft, &defaults, topic.id, |id, revision| {
            revision.set_offline(*node, offline.contains(&id));
            let partition = revision.partition();
            let trusted = kept_its_word && !damaged.contains(&id);
            // A lone replica has nothing to be compared with.
            if trusted || partition.replicas.len() == 1 || !partition.counts_on(*node) {
                return;
            }
            revision.distrust(*node);
            if !same_disk {
                // Even a replica that fell behind long ago is better than an empty one.
                revision.recall_all();
            }
        });
    }
    Ok(epoch)
}

/// Changes several brokers at once, so that an ISR which loses them all keeps them all eligible.
pub(super) fn set_state(draft: &mut Draft, policy: &Policy, nodes: &[NodeId], state: BrokerState) {
    for &id in nodes {
        draft.push(MetadataRecord::BrokerChanged { id, state });
    }
    reconcile_all(draft, policy);
}

pub(crate) fn unregister(draft: &mut Draft, policy: &Policy, node: NodeId) {
    draft.push(MetadataRecord::BrokerUnregistered(node));
    reconcile_all(draft, policy);
}
