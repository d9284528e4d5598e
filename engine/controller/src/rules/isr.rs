//! Changes to an ISR that a replica asks for.

use skidway_metadata::{
    Image, IsrChange, IsrMember, MetadataDraft, Partition, RemainingLog, Resignation, Sender,
};
use skidway_records::{LeaderEpoch, NodeId, PartitionId};
use skidway_settings::Settings;

use super::{Defaults, is_current, revise};

pub(super) fn change(
    draft: &mut MetadataDraft,
    settings: &Settings,
    leader: NodeId,
    changes: &[IsrChange],
) {
    let defaults = Defaults::new(settings, draft.image());
    for change in changes {
        let (image, id) = (draft.image(), change.partition);
        let Some(old) = image.partition(id) else {
            continue;
        };
        let proposed_to = (Some(leader), change.leader_epoch, change.partition_epoch);
        if (old.leader, old.leader_epoch, old.epoch) != proposed_to {
            continue;
        }
        let named = |node: NodeId| change.isr.iter().any(|member| member.node == node);
        let valid = named(leader) && change.isr.iter().all(|it| may_be_in_isr(image, old, it));
        revise(draft, &defaults, id, |revision| {
            // A refusal uses the epoch up too. Otherwise a delayed copy of the request might pass
            // later, when the leader no longer waits for the replicas that it adds.
            revision.touch();
            if valid {
                for node in revision.partition().isr.clone() {
                    if !named(node) {
                        revision.withdraw(node);
                    }
                }
                change.isr.iter().for_each(|it| revision.admit(it.node));
            }
        });
    }
}

fn may_be_in_isr(image: &Image, partition: &Partition, member: &IsrMember) -> bool {
    let node = member.node;
    // A replica that restarted after it caught up may have lost what it caught up with.
    let same_run = member.epoch.is_some_and(|epoch| is_current(image, Sender { node, epoch }));
    partition.isr.contains(&node)
        || (partition.replicas.contains(&node) && image.is_active(node) && same_run)
}

pub(super) fn resign(
    draft: &mut MetadataDraft,
    settings: &Settings,
    node: NodeId,
    replicas: &[Resignation],
) {
    let defaults = Defaults::new(settings, draft.image());
    for resignation in replicas {
        let (image, id) = (draft.image(), resignation.partition);
        let Some(old) = image.partition(id) else {
            continue;
        };
        // A new epoch doesn't bring lost records back, so a loss counts however late it is heard.
        let believed = old.isr.contains(&node) || old.eligible.contains(&node);
        let timely = old.leader_epoch == resignation.leader_epoch && old.replicas.contains(&node);
        if timely || (believed && resignation.remains != RemainingLog::Whole) {
            revise(draft, &defaults, id, |revision| {
                revision.renew_leader_epoch();
                match resignation.remains {
                    RemainingLog::Whole => revision.withdraw(node),
                    // If it is late, the replica may have been rebuilt since.
                    RemainingLog::Offline if timely => revision.set_offline(node, true),
                    RemainingLog::Part | RemainingLog::Offline => revision.distrust(node),
                }
            });
        }
    }
}

/// Replaces each leader that lacks committed records with `node`, if that is still complete.
/// Otherwise the leader may have committed records of its own since, and an operator must choose.
pub(super) fn reject_leaders(
    draft: &mut MetadataDraft,
    settings: &Settings,
    node: NodeId,
    leaders: &[(PartitionId, LeaderEpoch)],
) {
    let defaults = Defaults::new(settings, draft.image());
    for &(id, leader_epoch) in leaders {
        let image = draft.image();
        if let Some(old) = image.partition(id).filter(|it| it.leader_epoch == leader_epoch)
            && let Some(leader) = old.leader.filter(|&leader| leader != node)
            && (old.isr.contains(&node) || old.eligible.contains(&node))
            && image.is_active(node)
        {
            revise(draft, &defaults, id, |revision| {
                revision.elect(node);
                revision.rank_last(leader);
            });
        }
    }
}
