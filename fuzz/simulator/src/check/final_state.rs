//! Reads every replica of a settled cluster, and checks each partition.

use skidway_records::{NodeId, Offset, PartitionId};

use super::partition::{PartitionHistory, Replica};
use super::{Check, Violation, bank, compaction, require};
use crate::client::LATEST;
use crate::history::History;
use crate::history::TopicLifecycle::{Created, Deleted};
use crate::workload::RunEnv;
use crate::{Cluster, Log, Metadata, PartitionState, TopicPartition};

/// Makes every check that needs the faults to be over and the writers to have finished.
pub(crate) fn check_cluster(
    cluster: &Cluster,
    env: &RunEnv,
    metadata: &Metadata,
) -> Result<(), Violation> {
    check_topics(&env.history.borrow(), metadata)?;
    for (id, state) in metadata.partitions() {
        let name = match env.history.borrow().topics.get(&id.topic) {
            Some(it) if it.lifecycle == Created && !it.plan.transactional => it.plan.name.clone(),
            _ => continue,
        };
        // Only a retry asks for the metadata, which has every partition in it.
        let mut known = Some(state);
        let logs = cluster.eventually(|| read_replicas(cluster, (&name, id.index), known.take()));
        let unreadable = |why| Check::Recovers.fails(format!("{name}-{}: {why}", id.index));
        check_partition(env, id, logs.map_err(unreadable)?)?;
    }
    bank::check(cluster, env, metadata)
}

/// Checks the final metadata against the changes that were acknowledged.
fn check_topics(history: &History, metadata: &Metadata) -> Result<(), Violation> {
    for (id, topic) in &history.topics {
        let (name, lifecycle) = (&topic.plan.name, topic.lifecycle);
        let Some(state) = metadata.topics.get(name).filter(|state| state.id == *id) else {
            require!(Check::TopicsLast, lifecycle != Created, "{name} ({id}) is gone");
            continue;
        };
        require!(Check::TopicsLast, lifecycle != Deleted, "{name} ({id}) is back");
        require!(
            Check::TopicsLast,
            state.partitions.len() >= topic.partitions as usize,
            "{name} had {} partitions, and is now {state:?}",
            topic.partitions
        );
        require!(
            Check::TopicsLast,
            state.partitions.iter().all(|it| it.replicas.len() >= topic.plan.replicas),
            "{name} had {} replicas, and is now {state:?}",
            topic.plan.replicas
        );
    }
    Ok(())
}

/// A partition's replicas, the leader first, and its high watermark, if all are in sync.
pub(super) fn replicas_of(
    cluster: &Cluster,
    (topic, index): TopicPartition<'_>,
) -> Result<(Vec<NodeId>, Offset), String> {
    let metadata = cluster.block_on(cluster.client().metadata(cluster.running_brokers()[0]));
    let metadata = metadata.map_err(|error| error.to_string())?;
    let state = metadata.topics.get(topic).and_then(|it| it.partitions.get(index as usize));
    replicas_in(cluster, (topic, index), state)
}

fn replicas_in(
    cluster: &Cluster,
    named: TopicPartition<'_>,
    state: Option<&PartitionState>,
) -> Result<(Vec<NodeId>, Offset), String> {
    let state = state.filter(|it| it.is_fully_replicated()).ok_or(format!("it is {state:?}"))?;
    let leader = state.leader.expect("it has a leader");
    let end = cluster.block_on(cluster.client().list_offset(leader, named, None, LATEST));
    let end = end.map_err(|error| format!("leader {leader}: {error}"))?;
    let mut replicas = state.replicas.clone();
    replicas.sort_by_key(|&node| node != leader);
    Ok((replicas, end))
}

/// Every replica's log, the leader's first, once all have the leader's high watermark.
fn read_replicas(
    cluster: &Cluster,
    named: TopicPartition<'_>,
    known: Option<&PartitionState>,
) -> Result<Vec<(NodeId, Log)>, String> {
    let (sim, client) = (cluster.sim(), cluster.client());
    let (replicas, end) = match known {
        Some(_) => replicas_in(cluster, named, known)?,
        None => replicas_of(cluster, named)?,
    };
    let read = async |node| {
        // Only a leader answers ListOffsets, but an empty fetch reply carries the start too.
        let start = client.fetch(node, named, end).await?.start;
        client.read_log(node, named, start).await
    };
    let read = |node| match sim.block_on(read(node)) {
        Ok(log) if log.end == end => Ok((node, log)),
        Ok(log) => Err(format!("node {node} ends at {}, not {end}", log.end)),
        Err(error) => Err(format!("node {node}, up to {end}: {error}")),
    };
    replicas.into_iter().map(read).collect()
}

fn check_partition(
    env: &RunEnv,
    id: PartitionId,
    logs: Vec<(NodeId, Log)>,
) -> Result<(), Violation> {
    let mut history = env.history.borrow_mut();
    let replicas = logs.into_iter().map(|(node, log)| Replica::new(&mut history, id, node, log));
    let replicas: Vec<_> = replicas.collect::<Result<_, _>>()?;
    let known = PartitionHistory::new(&history, id);
    for replica in &replicas {
        known.check(replica, env.now())?;
    }
    env.count("check: acknowledgements and reads verified", known.expected_records.len());
    if known.topic.plan.compact {
        compaction::check(&known, &replicas)
    } else {
        known.check_agreement(&replicas)
    }
}
