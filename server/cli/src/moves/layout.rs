//! Reading a cluster's brokers and replicas before making a plan.

use std::collections::{BTreeMap, BTreeSet};

use skidway_client::admin::{Partition, Reassignment, Resource};
use skidway_client::{Admin, TopicPartition};

use super::plan::{Assignment, Broker, Goal, Layout};
use super::throttle;
use crate::brokers::{cordoned, disks, live};
use crate::failure::{Failure, Result};
use crate::output::print_notice;
use crate::phrases::{count, list};
use crate::target::Target;
use crate::topic;

/// What a plan starts from.
pub(super) struct Reading {
    /// A partition that is moving has the replicas that it is moving to.
    pub(super) layout: Layout,
    pub(super) moving: BTreeMap<TopicPartition, Reassignment>,
    /// The free space of each broker that tells.
    pub(super) free_bytes: BTreeMap<i32, u64>,
}

/// Fails if no plan can be made now, for example while another command is moving partitions.
pub(super) async fn read_layout(admin: &Admin, target: &Target, goal: &Goal) -> Result<Reading> {
    let (partitions, moving) = read_partitions(admin).await?;
    check_moves(admin, goal, &moving).await?;
    let cluster = admin.cluster().await?;
    let cordoned = cordoned(admin, target, &cluster).await;
    let brokers = BTreeMap::from_iter(cluster.brokers.iter().map(|it| {
        let (is_live, is_cordoned) = (!it.is_fenced, cordoned.contains(&it.id));
        (it.id, Broker { rack: it.rack.clone(), is_live, is_cordoned })
    }));
    check(admin, goal, &brokers, &partitions).await?;
    let mut sizes = BTreeMap::<TopicPartition, u64>::new();
    let mut free_bytes = BTreeMap::new();
    for (id, dirs) in disks(admin, target, live(&cluster)).await {
        let dirs = dirs.map_err(|failure| {
            failure.about(format!("reading the replica sizes of broker {id}"))
        })?;
        let free = dirs.iter().filter_map(|dir| dir.usable_bytes).reduce(u64::saturating_add);
        free_bytes.extend(free.map(|free| (id, free)));
        for (partition, bytes) in dirs.into_iter().flat_map(|dir| dir.replica_bytes) {
            let size = sizes.entry(partition).or_default();
            *size = bytes.max(*size);
        }
    }
    let is_named = |name: &str| match goal {
        Goal::Rebalance(topics) => topics.is_empty() || topics.iter().any(|it| it == name),
        Goal::Drain(_) | Goal::Resize(..) => true,
    };
    let partitions = partitions.into_iter().map(|it| Assignment {
        bytes: sizes.get(&it.id).copied().unwrap_or(0),
        is_pinned: it.leader.is_none() || !is_named(it.id.topic()) || moving.contains_key(&it.id),
        id: it.id,
        replicas: it.replicas,
        in_sync: it.in_sync,
    });
    let layout = Layout { brokers, partitions: partitions.collect() };
    Ok(Reading { layout, moving, free_bytes })
}

/// The controller starts moves at any time, and a partition has extra replicas while it moves. A
/// plan that took those for its own would raise the replication factor. So the partitions are read
/// before and after the moves: one that is not listed was at rest in at least one of the two.
async fn read_partitions(
    admin: &Admin,
) -> Result<(Vec<Partition>, BTreeMap<TopicPartition, Reassignment>)> {
    let earlier = topic::all_partitions(admin).await?;
    let mut earlier = BTreeMap::from_iter(earlier.into_iter().map(|it| (it.id.clone(), it)));
    let moving = admin.reassignments().await?;
    let moving = BTreeMap::from_iter(moving.into_iter().map(|it| (it.partition.clone(), it)));
    let mut partitions = topic::all_partitions(admin).await?;
    for it in &mut partitions {
        if let Some(Reassignment { replicas, removing, .. }) = moving.get(&it.id) {
            it.replicas = replicas.iter().copied().filter(|id| !removing.contains(id)).collect();
        } else if let Some(before) = earlier.remove(&it.id)
            && before.replicas.len() < it.replicas.len()
        {
            *it = before;
        }
    }
    Ok((partitions, moving))
}

/// The controller's own moves set no throttle configs. Those that do belong to another command, and
/// two would restore each other's throttles. But moves towards this same goal are taken over, so
/// that a command which was killed can be run again.
async fn check_moves(
    admin: &Admin,
    goal: &Goal,
    moving: &BTreeMap<TopicPartition, Reassignment>,
) -> Result {
    let serves_goal = |it: &Reassignment| match goal {
        Goal::Rebalance(_) => false,
        Goal::Drain(drained) => drained.iter().any(|id| it.removing.contains(id)),
        Goal::Resize(topic, count) => {
            it.partition.topic() == topic && it.replicas.len() == count + it.removing.len()
        }
    };
    let mut throttled = BTreeSet::new();
    for name in BTreeSet::from_iter(moving.keys().map(TopicPartition::topic)) {
        let lists = throttle::read(admin, &Resource::Topic(name.into())).await?;
        let entries = lists.iter().flatten().flat_map(|it| it.split(','));
        let indexes = entries.map(|it| it.split(':').next().and_then(|it| it.trim().parse().ok()));
        throttled.extend(indexes.map(|index: Option<i32>| (name, index)));
    }
    let is_throttled = |id: &TopicPartition| {
        [Some(id.partition()), None].iter().any(|&index| throttled.contains(&(id.topic(), index)))
    };
    let foreign = moving.values().filter(|it| is_throttled(&it.partition) && !serves_goal(it));
    if let foreign @ [first, ..] = &Vec::from_iter(foreign)[..] {
        let (number, first) = (count(foreign.len(), "partition"), &first.partition);
        let message = format!("another command is moving {number} already, such as {first}");
        let hint = "wait until `skidway cluster status` shows those moves no longer";
        return Err(Failure::failed(message).hint(hint));
    }
    Ok(())
}

async fn check(
    admin: &Admin,
    goal: &Goal,
    brokers: &BTreeMap<i32, Broker>,
    partitions: &[Partition],
) -> Result {
    match goal {
        Goal::Rebalance(topics) => {
            for name in topics {
                topic::find(admin, name).await?;
            }
            for (id, broker) in brokers.iter().filter(|(_, broker)| !broker.takes_replicas()) {
                let state = if broker.is_live { "cordoned" } else { "down" };
                print_notice(format!(
                    "warning: broker {id} is {state}, so its partitions stay where they are"
                ));
            }
        }
        Goal::Drain(drained) => {
            for id in drained {
                let mut held = partitions.iter().filter(|it| it.replicas.contains(id)).peekable();
                if held.peek().is_none() && !brokers.contains_key(id) {
                    return Err(Failure::failed(format!("there is no broker {id}"))
                        .hint(format!("the brokers are {}", list(brokers.keys()))));
                }
                check_leaders(held)?;
            }
        }
        Goal::Resize(topic, count) => {
            let named = partitions.iter().filter(|it| it.id.topic() == topic);
            check_leaders(named.filter(|it| it.replicas.len() != *count))?;
        }
    }
    Ok(())
}

fn check_leaders<'a>(mut partitions: impl Iterator<Item = &'a Partition>) -> Result {
    partitions.find(|it| it.leader.is_none()).map_or(Ok(()), |offline| {
        let message = format!("{} has no leader to copy it from", offline.id);
        let hint = format!("start one of its brokers: {}", list(&offline.replicas));
        Err(Failure::failed(message).hint(hint))
    })
}
