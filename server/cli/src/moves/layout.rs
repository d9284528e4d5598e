//! Reading a cluster's brokers and replicas before making a plan.

use std::collections::BTreeMap;

use skidway_client::admin::Partition;
use skidway_client::{Admin, TopicPartition};

use super::plan::{Assignment, Broker, Goal, Layout};
use crate::brokers::{disks, live};
use crate::failure::{Failure, Result};
use crate::output::print_notice;
use crate::phrases::{count, list};
use crate::target::Target;
use crate::topic;

/// Fails if no plan can be made now, for example while partitions are already moving.
pub(super) async fn read_layout(admin: &Admin, target: &Target, goal: &Goal) -> Result<Layout> {
    if let moving @ [first, ..] = &admin.reassignments().await?[..] {
        let (number, first) = (count(moving.len(), "partition"), &first.partition);
        let message = format!("the cluster is moving {number} already, such as {first}");
        let hint = "wait until `skidway cluster status` shows none moving";
        return Err(Failure::failed(message).hint(hint));
    }
    let (cluster, partitions) = (admin.cluster().await?, topic::all_partitions(admin).await?);
    let brokers = cluster.brokers.iter();
    let brokers =
        brokers.map(|it| (it.id, Broker { rack: it.rack.clone(), is_live: !it.is_fenced }));
    let brokers = BTreeMap::from_iter(brokers);
    check(admin, goal, &brokers, &partitions).await?;
    let mut sizes = BTreeMap::<TopicPartition, u64>::new();
    for (id, dirs) in disks(admin, target, live(&cluster)).await {
        let dirs = dirs.map_err(|failure| {
            failure.about(format!("reading the replica sizes of broker {id}"))
        })?;
        for (partition, bytes) in dirs.into_iter().flat_map(|dir| dir.replica_bytes) {
            let size = sizes.entry(partition).or_default();
            *size = bytes.max(*size);
        }
    }
    let is_named = |name: &str| match goal {
        Goal::Rebalance(topics) => topics.is_empty() || topics.iter().any(|it| it == name),
        Goal::Drain(_) => true,
    };
    let partitions = partitions.into_iter().map(|it| Assignment {
        bytes: sizes.get(&it.id).copied().unwrap_or(0),
        is_pinned: it.leader.is_none() || !is_named(it.id.topic()),
        id: it.id,
        replicas: it.replicas,
    });
    Ok(Layout { brokers, partitions: partitions.collect() })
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
            for (id, _) in brokers.iter().filter(|(_, broker)| !broker.is_live) {
                print_notice(format!(
                    "warning: broker {id} is down, so its partitions stay where they are"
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
                if let Some(offline) = held.find(|it| it.leader.is_none()) {
                    let message = format!("{} has no leader to copy it from", offline.id);
                    let hint = format!("start one of its brokers: {}", list(&offline.replicas));
                    return Err(Failure::failed(message).hint(hint));
                }
            }
        }
    }
    Ok(())
}
