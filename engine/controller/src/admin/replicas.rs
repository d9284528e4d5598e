//! Moving a partition's leadership and its replicas.

use std::collections::BTreeSet;

use skidway_metadata::{
    AssignedBy, ConfigResource, FormatVersion, Image, MetadataRecord, Partition,
};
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

/// Who chose the replicas of a reassignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// An operator, so the controller leaves them where they are from now on.
    ByHand,
    /// A tool that only evens out or empties brokers. The partition is as free to move as it was.
    Planned,
}

impl Choice {
    fn record(self, revision: &mut Revision) {
        if self == Self::ByHand {
            revision.set_assigned_by(AssignedBy::Operator);
        }
    }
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
pub fn reassign(
    cx: &mut AdminContext,
    id: PartitionId,
    target: &[NodeId],
    choice: Choice,
) -> AdminResult {
    let image = cx.draft.image();
    let partition = find(image, id)?;
    let before = partition.clone();
    let resized = before.target().len() != target.len();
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
        choice.record(revision);
    });
    after_reassignment(cx, id, &before);
    Ok(())
}

/// Returns a partition to the replicas that it had before its reassignment.
pub fn cancel_reassignment(cx: &mut AdminContext, id: PartitionId, choice: Choice) -> AdminResult {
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
    let before = partition.clone();
    revise(cx, id, |revision| {
        revision.cancel_reassignment();
        // Or the controller would start the same move again.
        choice.record(revision);
    });
    after_reassignment(cx, id, &before);
    Ok(())
}

/// Has the balancer give up its moves and wait, since a tool is about to plan its own.
pub fn pause_balancer(cx: &mut AdminContext) {
    cx.controller.balancer.give_way(cx.draft, &cx.controller.settings);
}

/// Keeps the balancer out of the operator's way, and from refilling a broker that lost its last
/// replica.
fn after_reassignment(cx: &mut AdminContext, id: PartitionId, before: &Partition) {
    cx.controller.balancer.start_delay();
    let image = cx.draft.image().clone();
    let Some(after) = image.partition(id).map(|it| it.target()) else {
        return;
    };
    // A broker that was only being filled has not been drained.
    let is_leaving = |node: &&NodeId| !after.contains(node) && !before.adding.contains(node);
    for &id in before.replicas.iter().filter(is_leaving) {
        let load = image.load(id);
        if load.replicas == load.removing
            && !image.is_drained(id)
            && image.format() >= FormatVersion::V2
        {
            tracing::info!("broker {id} is drained, so the balancer will give it no replicas");
            cx.draft.push(MetadataRecord::DrainedSet { id, is_drained: true });
        }
    }
    let is_refilled = |node: &&NodeId| image.is_drained(**node) && !before.target().contains(node);
    for &id in after.iter().filter(is_refilled) {
        cx.draft.push(MetadataRecord::DrainedSet { id, is_drained: false });
    }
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
