//! Moving a partition's leadership and its replicas.

use std::collections::BTreeSet;

use skidway_metadata::{ConfigResource, Image, MetadataRecord, Partition};
use skidway_protocol::ResponseError::{
    BrokerIdNotRegistered, ElectionNotNeeded, EligibleLeadersNotAvailable,
    InvalidReplicaAssignment, NoReassignmentInProgress, PreferredLeaderNotAvailable,
    UnknownTopicOrPartition,
};
use skidway_records::{NodeId, PartitionId};
use skidway_settings::CordonedDirs;

use super::{AdminContext, AdminResult, Because};
use crate::rules::{self, Defaults, Revision, reconcile_all};

/// The kinds of election that an operator can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// Of the first replica, if it is in sync.
    Preferred,
    /// Of the best live replica of a leaderless partition, although records may be lost.
    Unclean,
}

/// Holds an election.
pub fn elect_leader(cx: &mut AdminContext, id: PartitionId, election: Election) -> AdminResult {
    let image = cx.draft.image();
    let partition = find(image, id)?;
    let preferred = partition.replicas.first().copied();
    let not_needed =
        || ElectionNotNeeded.because("Leader election not needed for topic partition.");
    let leader = match election {
        Election::Preferred if partition.leader == preferred => return Err(not_needed()),
        Election::Unclean if partition.leader.is_some() => return Err(not_needed()),
        Election::Preferred => {
            preferred.filter(|node| partition.isr.contains(node)).ok_or_else(|| {
                PreferredLeaderNotAvailable.because("The preferred leader was not available.")
            })
        }
        Election::Unclean => cx.controller.reports.best_active(image, id).ok_or_else(|| {
            EligibleLeadersNotAvailable
                .because("Eligible topic partition leaders are not available.")
        }),
    }?;
    revise(cx, id, |revision| match election {
        Election::Preferred => revision.elect(leader),
        Election::Unclean => revision.elect_uncleanly(leader),
    });
    Ok(())
}

/// Starts moving a partition to `target`. Its old replicas go once the new ones are in sync.
pub fn reassign(cx: &mut AdminContext, id: PartitionId, target: &[NodeId]) -> AdminResult {
    let image = cx.draft.image();
    let partition = find(image, id)?;
    let resized = partition.target().len() != target.len();
    check_assignment(image, target, &partition.replicas)?;
    // The operator has now stated a replication factor, which growth must not undo.
    if let Some(topic) = image.topic(id.topic).filter(|topic| topic.grows && resized) {
        cx.draft.push(MetadataRecord::TopicChanged {
            id: topic.id,
            grows: false,
            has_cached_writes: topic.has_cached_writes,
        });
    }
    revise(cx, id, |revision| {
        revision.reassign(target);
        revision.set_pinned(true);
    });
    Ok(())
}

/// Returns a partition to the replicas that it had before its reassignment.
pub fn cancel_reassignment(cx: &mut AdminContext, id: PartitionId) -> AdminResult {
    let partition = find(cx.draft.image(), id)?;
    if !partition.is_reassigning() {
        return Err(NoReassignmentInProgress.because("No partition reassignment is in progress."));
    }
    let is_original = |node: &NodeId| !partition.adding.contains(node);
    let needs_new = partition.adding.iter().any(|&node| partition.counts_on(node));
    if needs_new && !partition.isr.iter().any(is_original) {
        return Err(InvalidReplicaAssignment.because(
            "Unable to revert partition assignment: none of the original replicas is in sync.",
        ));
    }
    revise(cx, id, |revision| {
        revision.cancel_reassignment();
        // Or the controller would start the same move again.
        revision.set_pinned(true);
    });
    Ok(())
}

/// Forgets a broker that is gone for good. Its replicas are rebuilt elsewhere without further wait.
/// One that is cordoned becomes [decommissioned](Image::is_decommissioned).
pub fn unregister_broker(cx: &mut AdminContext, node: NodeId) -> AdminResult {
    if cx.draft.image().broker(node).is_none() {
        let message = format!("Broker ID {node} is not currently registered");
        return Err(BrokerIdNotRegistered.because(message));
    }
    let is_cordoned = cx.draft.image().is_cordoned(node);
    cx.draft.push(MetadataRecord::BrokerUnregistered(node));
    // Or a supervisor that restarts the node would bring it back, to be given replicas again.
    if is_cordoned {
        cx.draft.push(MetadataRecord::ConfigSet {
            resource: ConfigResource::Broker(node),
            name: CordonedDirs::NAME.into(),
            value: Some("*".into()),
        });
    }
    reconcile_all(cx.draft, &cx.controller.settings);
    Ok(())
}

/// Checks the replicas that an operator names for one partition, which is on `present` so far.
pub(super) fn check_assignment(
    image: &Image,
    replicas: &[NodeId],
    present: &[NodeId],
) -> AdminResult {
    let refuse = |what: String| {
        let message = format!("The manual partition assignment includes {what}.");
        Err(InvalidReplicaAssignment.because(message))
    };
    if replicas.is_empty() {
        return refuse("an empty replica list".into());
    }
    let mut seen = BTreeSet::new();
    for &node in replicas {
        if image.broker(node).is_none() {
            return refuse(format!("broker {node}, but no such broker is registered"));
        }
        if !present.contains(&node) && image.is_cordoned(node) {
            return refuse(format!("broker {node}, but all its log directories are cordoned"));
        }
        if !seen.insert(node) {
            return refuse(format!("the broker {node} more than once"));
        }
    }
    Ok(())
}

fn revise(cx: &mut AdminContext, id: PartitionId, change: impl FnOnce(&mut Revision)) {
    let defaults = Defaults::new(&cx.controller.settings, cx.draft.image());
    rules::revise(cx.draft, &defaults, id, change);
}

fn find(image: &Image, id: PartitionId) -> AdminResult<&Partition> {
    let unknown = || UnknownTopicOrPartition.because(format!("No such partition as {}.", id.index));
    image.partition(id).map(AsRef::as_ref).ok_or_else(unknown)
}
